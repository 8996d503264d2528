//! Other tools' token files, read where they lie: Megatron pairs, llm.c shards, NumPy arrays and bare ids.

mod bare;
mod npy;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokenloom_base::error::OnFile;
use tokenloom_base::files::with_suffix;
use tokenloom_base::job::Output;
use tokenloom_base::{Result, ensure};
use tokenloom_tokenizer::Tokenizer;
use xxhash_rust::xxh3::Xxh3Default;

use super::digest::Digest;
use super::shard::{Files, IndexFile, Shard, map};
use super::{About, Dtype, Store, StoreFormat, megatron};

/// An llm.c shard starts with 256 `i32`s: magic, version, the token count, and zeros.
pub(super) const LLMC_HEADER_BYTES: u64 = 1024;
const LLMC_EVALUATION_MAGIC: u32 = 20_240_522;

pub(super) fn llmc_magic_and_version(dtype: Dtype) -> [u32; 2] {
    match dtype {
        Dtype::U16 => [20_240_520, 1],
        Dtype::U32 => [20_240_801, 7],
    }
}

/// The token file that `path` stands for: itself, or the `.bin` file of an `.idx` or of the prefix of both.
pub(crate) fn token_file(path: &Path) -> Option<PathBuf> {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if (extension == "bin" || extension == "npy") && path.is_file() => {
            Some(path.to_owned())
        }
        Some(extension) if extension == "idx" && path.is_file() => Some(path.with_extension("bin")),
        Some(_) if wraps_ids(path) => Some(path.to_owned()),
        _ => (!path.exists() && with_suffix(path, ".idx").is_file()).then(|| with_suffix(path, ".bin")),
    }
}

/// Whether `path` is of tensors, or a compressed token file, which reading it as text would give wrong advice on. Its name
/// is not enough, since `.pt` is Portuguese too.
fn wraps_ids(path: &Path) -> bool {
    let has = |path: &Path, names: &[&str]| {
        path.extension().is_some_and(|own| names.iter().any(|name| own.eq_ignore_ascii_case(name)))
    };
    let is_named_so = has(path, &["npz", "pt", "pth", "pkl", "safetensors", "h5", "hdf5"])
        || has(&path.with_extension(""), &["bin", "npy"]);
    let mut head = Vec::new();
    is_named_so
        && path.is_file()
        && std::fs::File::open(path).and_then(|file| file.take(16).read_to_end(&mut head)).is_ok()
        && bare::wrapping(&head).is_some()
}

/// Refuses a file that was named in the middle of an export's commit, since others may have been missed.
pub(crate) fn check_export(path: &Path) -> Result<()> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    for prefix in [&*stem].into_iter().chain(stem.rsplit_once('_').map(|(prefix, _)| prefix)) {
        let prefix = path.with_file_name(prefix);
        ensure!(
            !Output::at_prefix(&prefix, String::new()).settle()?,
            Store,
            "the export to {} was incomplete when its files were named, and is whole now; run this again",
            prefix.display()
        );
    }
    Ok(())
}

fn map_whole(path: &Path) -> Result<memmap2::Mmap> {
    map(path, path.metadata().on("read", path)?.len())
}

impl Store {
    /// Opens another tool's token file, known by its content: a Megatron pair (by either file or
    /// their prefix), an llm.c shard, a NumPy array of integers, or bare ids as nanoGPT writes them.
    /// Bare ids are `raw_dtype` wide, by default 16 bits.
    pub fn open_foreign(path: impl AsRef<Path>, raw_dtype: Option<Dtype>) -> Result<Self> {
        let path = token_file(path.as_ref()).unwrap_or_else(|| path.as_ref().to_owned());
        check_export(&path)?;
        let (ids, name, index_path) =
            (map_whole(&path)?, path.display().to_string(), path.with_extension("idx"));
        let files = |header_bytes, index| Files { ids: path.clone(), header_bytes, index };
        let may_have_index = !ids.starts_with(npy::MAGIC) && bare::wrapping(&ids).is_none();
        let index = (may_have_index && index_path.is_file()).then(|| map_whole(&index_path)).transpose()?;
        let mut tokenizer = None;
        let (format, shard) = if let Some(index) =
            index.as_ref().filter(|index| !index.starts_with(b"TLOOMIDX"))
        {
            ensure!(
                index.starts_with(megatron::MAGIC),
                Store,
                "{} is not a Megatron index, or its start is damaged",
                index_path.display()
            );
            let header = megatron::Header::parse(index).map_err(|error| error.at(index_path.display()))?;
            (
                StoreFormat::Megatron,
                Shard::on_disk(
                    files(0, IndexFile::Megatron(header)),
                    header.dtype,
                    header.tokens,
                    header.documents,
                )?,
            )
        } else if ids.starts_with(npy::MAGIC) {
            let array = npy::Array::parse(&ids).map_err(|error| error.at(&name))?;
            let shard = match array.mappable() {
                Some(dtype) => Shard::on_disk(
                    files(array.header_bytes as u64, IndexFile::None),
                    dtype,
                    array.len() as u64,
                    0,
                )?,
                None => {
                    let (ids, dtype) = array.converted(raw_dtype).map_err(|error| error.at(&name))?;
                    Shard::in_memory(ids, dtype, vec![0], Default::default())
                }
            };
            (StoreFormat::Npy, shard)
        } else if let Some((dtype, tokens)) = llmc_header(&ids).map_err(|error| error.at(&name))? {
            tokenizer = (dtype == Dtype::U16).then(Tokenizer::gpt2);
            (StoreFormat::Llmc, Shard::on_disk(files(LLMC_HEADER_BYTES, IndexFile::None), dtype, tokens, 0)?)
        } else {
            let dtype = bare::width(&ids, raw_dtype).map_err(|error| error.at(&name))?;
            (
                StoreFormat::Raw,
                Shard::on_disk(files(0, IndexFile::None), dtype, ids.len() as u64 / dtype.size_bytes(), 0)?,
            )
        };
        let digest = sampled_digest([&ids, index.as_deref().unwrap_or_default()]);
        Ok(Self::new(vec![Arc::new(shard)], About { name, format, tokenizer, digest, ..About::default() }))
    }
}

fn llmc_header(file: &[u8]) -> Result<Option<(Dtype, u64)>> {
    let Some(words) = file.as_chunks().0.first_chunk::<3>() else { return Ok(None) };
    let [magic, version, tokens] = words.map(u32::from_le_bytes);
    ensure!(
        magic != LLMC_EVALUATION_MAGIC,
        Store,
        "this is an llm.c evaluation file, which holds no stream of tokens"
    );
    let Some(dtype) =
        [Dtype::U16, Dtype::U32].into_iter().find(|&dtype| llmc_magic_and_version(dtype)[0] == magic)
    else {
        return Ok(None);
    };
    let expected = llmc_magic_and_version(dtype)[1];
    ensure!(version == expected, Store, "expected version {expected} of llm.c's format, and found {version}");
    Ok(Some((dtype, tokens.into())))
}

/// These formats store no hash, and reading them whole would make every start slow. So a saved state
/// knows them by their sizes and by 16 evenly spread samples of each file.
fn sampled_digest(files: [&[u8]; 2]) -> Digest {
    const SAMPLES: usize = 16;
    const SAMPLE_BYTES: usize = 4096;
    let mut hash = Xxh3Default::new();
    for file in files {
        hash.update(&(file.len() as u64).to_le_bytes());
        for sample in 0..SAMPLES {
            let start = file.len().saturating_sub(SAMPLE_BYTES) * sample / (SAMPLES - 1);
            hash.update(&file[start..file.len().min(start + SAMPLE_BYTES)]);
        }
    }
    Digest { value: hash.digest(), documents: 1 }
}
