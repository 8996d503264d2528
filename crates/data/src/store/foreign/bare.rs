//! Bare ids say nothing of their width, so a file that is plainly something else is refused by name.
//!
//! Nothing is ever read on a guess: ids are as wide as the user says, or else 16 bits.

use std::collections::BTreeSet;

use tokenloom_base::{Result, ensure, error};

use crate::Dtype;

const SAMPLE_BYTES: usize = 16 << 10;
/// No vocabulary is larger, and bytes that are read in the wrong width or order mostly are.
const LARGEST_ID: f64 = (1 << 20) as f64;
const SAVE: &str = "write them with `numpy.save`, whose files are read in any integer type";

/// What a file that starts with `head` is, and what to do, if its ids are wrapped in something that is not read.
pub(super) fn wrapping(head: &[u8]) -> Option<String> {
    let (what, advice) = match head {
        [b'P', b'K', 3, 4, ..] => ("a zip archive, as PyTorch's .pt and NumPy's .npz files are", None),
        [0x80, 2, 0x8A, 0x0A, ..] => ("a PyTorch file", None),
        [0x80, 4 | 5, 0x95, _, _, _, 0, 0, 0, 0, 0, ..] => ("a Python pickle", None),
        [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => ("a safetensors file", None),
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file", None),
        [b'G', b'G', b'U', b'F', ..] => ("a GGUF file", None),
        [b'P', b'A', b'R', b'1', ..] => ("Parquet", Some("pass --input-format parquet")),
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] => ("Arrow", Some("pass --input-format arrow")),
        _ => {
            let tool = match head {
                [0x1F, 0x8B, 8, 0..32, ..] => "gzip",
                [0x28, 0xB5, 0x2F, 0xFD, ..] => "zstd",
                [0xFD, b'7', b'z', b'X', b'Z', ..] => "xz",
                [b'B', b'Z', b'h', b'1'..=b'9', ..] => "bzip2",
                [4, 0x22, 0x4D, 0x18, ..] => "lz4",
                _ => return None,
            };
            return Some(format!(
                "this is compressed with {tool}, and ids are read where they lie; decompress it"
            ));
        }
    };
    let advice = advice.map_or_else(|| format!("take the ids out, and {SAVE}"), String::from);
    Some(format!("this is {what}, and not bare ids; {advice}"))
}

/// The width of the ids in `file`: the `given` one, or 16 bits.
pub(super) fn width(file: &[u8], given: Option<Dtype>) -> Result<Dtype> {
    ensure!(!file.is_empty(), Input, "the file is empty");
    if let Some(refusal) = wrapping(file) {
        return Err(error!(Store, "{refusal}").reworded(|message| message.naming("--input-format")));
    }
    let sample = &file[..file.len().min(SAMPLE_BYTES)];
    let is_wide = holds_ids(sample, |id| i32::from_le_bytes(id).into());
    match (given, other_type(sample, is_wide)) {
        (Some(Dtype::U16), _) => {}
        (_, Some(other)) => {
            return Err(error!(
                Store,
                "its ids look like {other}, and bare ids are little-endian uint16 or uint32; {SAVE}, \
                 or pass --dtype uint16 if they are that"
            ));
        }
        (None, None) => {
            ensure!(
                !is_wide,
                Store,
                "its ids look 32 bits wide; pass --dtype uint32, or --dtype uint16 if they are not"
            );
            ensure!(
                !is_text(sample),
                Store,
                "it looks like text, or ids of 8 bits; read text with --input-format, or pass --dtype uint16 if it is ids of that type"
            );
        }
        (Some(Dtype::U32), None) => {
            let values = sample.as_chunks().0.iter().map(|&id| i32::from_le_bytes(id));
            let large = values.clone().filter(|id| f64::from(id.unsigned_abs()) > LARGEST_ID).count();
            ensure!(
                values.len() < 16 || 2 * large < values.len(),
                Store,
                "most of its ids would be over a million as uint32, so they look 16 bits wide; leave out --dtype"
            );
            if let Some(negative) = values.clone().find(|id| is_wide && *id < 0) {
                return Err(error!(Store, "it has the int32 value {negative}, which is no id"));
            }
        }
    }
    let (dtype, size) = (given.unwrap_or(Dtype::U16), file.len() as u64);
    ensure!(
        size.is_multiple_of(dtype.size_bytes()),
        Store,
        "its {size} bytes are not a whole number of {dtype} ids; it was cut, or is no token file"
    );
    Ok(dtype)
}

/// The type of `sample`'s ids, as numpy names it, if it is one that no setting reads.
fn other_type(sample: &[u8], is_wide: bool) -> Option<&'static str> {
    let types = [
        ("int64", holds_ids(sample, |id| i64::from_le_bytes(id) as f64)),
        ("big-endian int64", holds_ids(sample, |id| i64::from_be_bytes(id) as f64)),
        ("big-endian int32", !is_wide && holds_ids(sample, |id| i32::from_be_bytes(id).into())),
        ("float64", holds_ids(sample, f64::from_le_bytes)),
        ("float32", holds_ids(sample, |id| f32::from_le_bytes(id).into())),
        ("big-endian uint16", !is_wide && is_swapped(sample)),
    ];
    types.into_iter().find_map(|(name, fits)| fits.then_some(name))
}

/// Whether every value that `decode` makes could be an id or padding, and they vary enough to tell.
fn holds_ids<const N: usize>(sample: &[u8], decode: impl Fn([u8; N]) -> f64) -> bool {
    let values = sample.as_chunks().0.iter().map(|&bytes| decode(bytes));
    let could_be = |value: f64| value.fract() == 0.0 && (-100.0..LARGEST_ID).contains(&value);
    // In 16-bit ids of a tiny vocabulary, every pair makes a small number too.
    let is_tiny = sample.as_chunks().0.iter().all(|&id| u16::from_le_bytes(id) < 16);
    values.clone().all(|value| could_be(value) && (!is_tiny || value < 16.0))
        && values.filter(|&value| value > 0.0).count() >= 3
}

/// Among distinct ids the low bytes are spread evenly, and the high ones lean to zero.
fn is_swapped(sample: &[u8]) -> bool {
    let ids: BTreeSet<[u8; 2]> = sample.as_chunks().0.iter().copied().collect();
    let sum = |byte: usize| ids.iter().map(|id| u32::from(id[byte])).sum::<u32>();
    ids.len() >= 256 && 3 * sum(0) < 2 * sum(1)
}

fn is_text(sample: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(sample).map_or_else(|fault| fault.error_len().is_none(), |_| true);
    is_utf8
        && sample.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace())
        && BTreeSet::from_iter(sample).len() >= 16
}
