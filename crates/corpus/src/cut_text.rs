//! Cuts text at lines, at paragraphs, or inside one long document.

use std::io;

use tokenloom_location::is_read_failure;

use super::chunk::Body;
use super::input::Opened;
use super::reader::{CHUNK_BYTES, Cut, LastCut, count_lines};
use super::transcode;

pub(super) fn lines(held: &[u8], complete: bool, body: Body) -> Cut {
    match memchr::memrchr(b'\n', held) {
        _ if complete => Cut::Ready(held.len(), body),
        Some(end) => Cut::Ready(end + 1, body),
        None => Cut::Short,
    }
}

pub(super) fn paragraphs(held: &[u8], complete: bool) -> Cut {
    if complete {
        return Cut::Ready(held.len(), Body::Paragraphs);
    }
    let breaks = || memchr::memrchr_iter(b'\n', held);
    let last_blank =
        breaks().zip(breaks().skip(1)).find(|&(end, before)| held[before..end].trim_ascii().is_empty());
    last_blank.map_or(Cut::Short, |(end, _)| Cut::Ready(end + 1, Body::Paragraphs))
}

/// The next part of a file that is one document. `first` is true until a part has gone out.
pub(super) fn part(held: &[u8], complete: bool, first: &mut bool, last_cut: &LastCut) -> Cut {
    let count = match valid_start(held) {
        _ if complete => Some(held.len()),
        Some(text) => last_cut(text).filter(|&at| at > 0),
        // The worker that gets this part says what is wrong with it.
        None => Some(held.len()),
    };
    count.map_or(Cut::Short, |count| {
        Cut::Ready(count, Body::Part { first: std::mem::take(first), last: complete })
    })
}

/// The text of `bytes`, less a character that is cut off at the end, or nothing if they are not UTF-8.
fn valid_start(bytes: &[u8]) -> Option<&str> {
    match simdutf8::compat::from_utf8(bytes) {
        Ok(text) => Some(text),
        Err(fault) if fault.error_len().is_none() => {
            simdutf8::basic::from_utf8(&bytes[..fault.valid_up_to()]).ok()
        }
        Err(_) => None,
    }
}

/// Reads a text to its end, and says what is wrong with it, if anything.
pub(super) fn first_fault(Opened { mut buffer, encoding, .. }: Opened) -> io::Result<Option<String>> {
    let mut line = 1;
    loop {
        buffer.read(CHUNK_BYTES);
        let held = &buffer.bytes;
        let valid = valid_start(held).map(str::len);
        match (valid, buffer.fault.take()) {
            (_, Some(cause)) if is_read_failure(&cause) => return Err(cause),
            (_, Some(cause)) => return Ok(Some(format!("it cannot be read to its end ({cause})"))),
            (Some(valid), _) if !buffer.ended => line += count_lines(&buffer.take(valid)),
            (Some(valid), _) if valid == held.len() => return Ok(None),
            _ => {
                return Ok(Some(format!(
                    "from line {line} on, {}",
                    transcode::explain(held, held, encoding)
                )));
            }
        }
    }
}
