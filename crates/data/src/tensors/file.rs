//! Opens a safetensors file, and checks its whole layout before any tensor is read.
//!
//! The header is read here, since the `safetensors` crate's errors for a cut file or a wrong size name no tensor.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokenloom_base::error::OnFile;
use tokenloom_base::{Result, ensure, error};

use super::{METADATA_KEY, ORDER_KEY};
use crate::store;

/// What a tensor is, apart from its values. It prints as `F32 [2, 3]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TensorSpec {
    /// Its name in the file.
    #[serde(skip)]
    pub name: String,
    /// Its type, as safetensors spells it: `F32`, `BF16`, `I64`, …
    pub dtype: String,
    /// Its size along each axis.
    pub shape: Vec<u64>,
}

impl TensorSpec {
    /// A tensor to be written.
    pub fn new(name: impl Into<String>, dtype: impl Into<String>, shape: impl Into<Vec<u64>>) -> Self {
        Self { name: name.into(), dtype: dtype.into(), shape: shape.into() }
    }

    pub(super) fn value_bits(&self) -> Result<u64> {
        let dtype: safetensors::Dtype = serde_json::from_value(self.dtype.as_str().into())
            .map_err(|_| error!(Input, "`{}` has the unknown type {:?}", self.name, self.dtype))?;
        Ok(dtype.bitsize() as u64)
    }

    pub(super) fn size_bytes(&self) -> Result<u64> {
        let bits = self.shape.iter().try_fold(self.value_bits()?, |bits, &size| bits.checked_mul(size));
        Ok(bits
            .ok_or_else(|| error!(Input, "`{}` is {self}, which no file can hold", self.name))?
            .div_ceil(8))
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}

/// One tensor of a [`TensorFile`].
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct StoredTensor<'a> {
    /// Its name, type and shape.
    pub spec: &'a TensorSpec,
    /// Its values: little-endian, row-major, and not always aligned.
    pub bytes: &'a [u8],
}

impl fmt::Debug for StoredTensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredTensor").field("spec", self.spec).finish_non_exhaustive()
    }
}

/// A safetensors file, mapped into memory.
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    contents: Mmap,
    header: Header,
}

#[derive(Debug)]
struct Header {
    tensors: Vec<(TensorSpec, Range<usize>)>,
    index_of: HashMap<String, usize>,
    metadata: BTreeMap<String, String>,
}

impl TensorFile {
    #[doc(hidden)]
    pub const MISSING_KEY: &str = "tokenloom.missing";
    #[doc(hidden)]
    pub const OPTIONAL_KEY: &str = "tokenloom.optional";

    /// Opens a file. If it is cut or damaged, the error names the first tensor that is affected.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let found = path.metadata().on("read", path)?;
        ensure!(found.is_file(), Input, "{} is not a regular file; name a safetensors file", path.display());
        let contents = store::map(path, found.len())?;
        let header = Header::read(&contents).map_err(|error| error.at(path.display()))?;
        Ok(Self { path: path.to_owned(), contents, header })
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its tensors in the order that was recorded, or else by name with `2` before `10`.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = StoredTensor<'_>> {
        (0..self.header.tensors.len()).map(|index| self.at(index))
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<StoredTensor<'_>> {
        self.header.index_of.get(name).map(|&index| self.at(index))
    }

    /// The text stored under `key`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata.get(key).map(String::as_str)
    }

    pub(super) fn has_order(&self) -> bool {
        self.metadata(ORDER_KEY).is_some()
    }

    /// Whether it is a recording of a watched model.
    pub(super) fn is_watched(&self) -> bool {
        self.metadata(Self::OPTIONAL_KEY).is_some()
    }

    /// The names that the metadata lists under `key`.
    pub(super) fn names(&self, key: &str) -> Result<HashSet<String>> {
        let names = names_in(&self.header.metadata, key).map_err(|error| error.at(self.path.display()))?;
        Ok(names.into_iter().collect())
    }

    fn at(&self, index: usize) -> StoredTensor<'_> {
        let (spec, place) = &self.header.tensors[index];
        StoredTensor { spec, bytes: &self.contents[place.clone()] }
    }
}

impl Header {
    fn read(contents: &[u8]) -> Result<Self> {
        let (length, rest) = contents
            .split_first_chunk()
            .filter(|(_, rest)| rest.trim_ascii_start().starts_with(b"{"))
            .ok_or_else(|| not_safetensors(contents))?;
        let length = u64::from_le_bytes(*length);
        ensure!(
            length <= rest.len() as u64,
            Input,
            "the header should have {length} bytes and has {}; the file was cut, so copy or write it again",
            rest.len()
        );
        let mut entries: Map<String, Value> = serde_json::from_slice(&rest[..length as usize])
            .map_err(|cause| error!(Input, "the header is damaged: {cause}"))?;
        let metadata: Option<BTreeMap<_, String>> =
            serde_json::from_value(entries.remove(METADATA_KEY).unwrap_or_default())
                .map_err(|cause| error!(Input, "the header's metadata is damaged: {cause}"))?;
        let metadata = metadata.unwrap_or_default();

        let mut tensors = place(entries, 8 + length as usize, contents.len())?;
        let order = names_in(&metadata, ORDER_KEY)?;
        // A tool that adds or removes tensors may keep the metadata, so the list need not match.
        let rank: HashMap<_, _> = order.iter().zip(0..).collect();
        tensors.sort_by_cached_key(|(spec, _)| {
            (rank.get(&spec.name).copied().unwrap_or(u64::MAX), natural_key(&spec.name))
        });
        let index_of = tensors.iter().map(|(spec, _)| spec.name.clone()).zip(0..).collect();
        Ok(Self { tensors, index_of, metadata })
    }
}

fn names_in(metadata: &BTreeMap<String, String>, key: &str) -> Result<Vec<String>> {
    serde_json::from_str(metadata.get(key).map_or("[]", String::as_str))
        .map_err(|cause| error!(Input, "`{key}` is not a list of names: {cause}"))
}

/// Finds each tensor's bytes. Together they must fill the file from `start` to its end.
fn place(
    entries: Map<String, Value>,
    start: usize,
    file_bytes: usize,
) -> Result<Vec<(TensorSpec, Range<usize>)>> {
    #[derive(Deserialize)]
    struct Entry {
        dtype: String,
        shape: Vec<u64>,
        data_offsets: (u64, u64),
    }
    let parse = |(name, entry): (String, Value)| match serde_json::from_value(entry) {
        Ok(Entry { dtype, shape, data_offsets }) => Ok((TensorSpec { name, dtype, shape }, data_offsets)),
        Err(cause) => Err(error!(Input, "the header's entry for `{name}` is damaged: {cause}")),
    };
    let mut listed = entries.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
    listed.sort_by_key(|&(_, offsets)| offsets);

    let (mut tensors, mut at) = (Vec::new(), start);
    for (spec, (from, to)) in listed {
        let (name, needed, left) = (&spec.name, spec.size_bytes()?, (file_bytes - at) as u64);
        ensure!(
            from == (at - start) as u64 && to.checked_sub(from) == Some(needed),
            Input,
            "the header is damaged: `{name}` is {spec}, which takes {needed} bytes from {}, but it is placed at {from}..{to}",
            at - start
        );
        ensure!(
            needed <= left,
            Input,
            "`{name}` is {spec} and should have {needed} bytes, but has {left}; the file was cut, so copy or write it again"
        );
        tensors.push((spec, at..at + needed as usize));
        at += needed as usize;
    }
    ensure!(at == file_bytes, Input, "the file is damaged: {} bytes follow its last tensor", file_bytes - at);
    Ok(tensors)
}

fn not_safetensors(contents: &[u8]) -> tokenloom_base::Error {
    let found = match contents {
        [] => "it is empty",
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive, as torch.save writes; use safetensors.torch.save_file"
        }
        _ if contents.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; run `git lfs pull`"
        }
        _ => "it does not begin with a length and a JSON header",
    };
    error!(Input, "this is no safetensors file: {found}")
}

/// A key under which runs of digits sort as numbers.
fn natural_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())).collect()
}
