//! Other tools' token files, read where they lie: Megatron pairs, llm.c shards and bare ids.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokenloom_base::error::OnFile;
use tokenloom_base::files::with_suffix;
use tokenloom_base::job::Output;
use tokenloom_base::{Result, ensure, error};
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

/// The `.bin` file that `path` stands for: itself, its `.idx`, or the prefix of both.
pub(crate) fn token_file(path: &Path) -> Option<PathBuf> {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "bin" && path.is_file() => Some(path.to_owned()),
        Some(extension) if extension == "idx" && path.is_file() => Some(path.with_extension("bin")),
        _ => (!path.exists() && with_suffix(path, ".idx").is_file()).then(|| with_suffix(path, ".bin")),
    }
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
    /// their prefix), an llm.c shard, or bare ids as nanoGPT writes them. Bare ids are `raw_dtype`
    /// wide, by default 16 bits.
    pub fn open_foreign(path: impl AsRef<Path>, raw_dtype: Option<Dtype>) -> Result<Self> {
        let path = token_file(path.as_ref()).unwrap_or_else(|| path.as_ref().to_owned());
        check_export(&path)?;
        let (ids, name, index_path) =
            (map_whole(&path)?, path.display().to_string(), path.with_extension("idx"));
        let files = |header_bytes, index| Files { ids: path.clone(), header_bytes, index };
        let index = index_path.is_file().then(|| map_whole(&index_path)).transpose()?;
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
        } else if let Some((dtype, tokens)) = llmc_header(&ids).map_err(|error| error.at(&name))? {
            tokenizer = (dtype == Dtype::U16).then(Tokenizer::gpt2);
            (StoreFormat::Llmc, Shard::on_disk(files(LLMC_HEADER_BYTES, IndexFile::None), dtype, tokens, 0)?)
        } else {
            let dtype = raw_width(&ids, raw_dtype).map_err(|error| error.at(&name))?;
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

fn raw_width(file: &[u8], given: Option<Dtype>) -> Result<Dtype> {
    ensure!(!file.is_empty(), Input, "the file is empty");
    ensure!(
        !file.starts_with(b"PK\x03\x04") && !file.starts_with(b"\x93NUMPY"),
        Store,
        "this is a PyTorch or NumPy file, and not bare ids"
    );
    // In 32-bit ids the high halves are all tiny, which no run of real 16-bit ids looks like.
    let sample = &file.as_chunks::<4>().0[..(file.len() / 4).min(4096)];
    let looks_wide = sample.len() >= 16
        && sample.iter().all(|id| id[2] < 4 && id[3] == 0)
        && sample.iter().any(|id| id[0] >= 16 || id[1] > 0);
    let dtype = match given {
        None if looks_wide => {
            return Err(error!(
                Store,
                "its ids look 32 bits wide; pass --dtype uint32, or --dtype uint16 if they are not"
            ));
        }
        given => given.unwrap_or(Dtype::U16),
    };
    let size = file.len() as u64;
    ensure!(
        size.is_multiple_of(dtype.size_bytes()),
        Store,
        "its {size} bytes are not a whole number of {dtype} ids; it was cut, or is no token file"
    );
    Ok(dtype)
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
