//! Writes a store in the formats of other trainers.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tokenloom_base::files::{PendingFile, check_local};
use tokenloom_base::job::{Commit, Output, Stamps};
use tokenloom_base::{Result, choice, ensure};
use tokenloom_tokenizer::Loss;

use super::foreign::{LLMC_HEADER_BYTES, llmc_magic_and_version};
use super::ids::Dtype;
use super::{Store, megatron};

choice! {
    /// The token files of other trainers.
    pub enum ExportFormat {
        /// Megatron-Core's `PREFIX.bin` and `PREFIX.idx`.
        Megatron = "megatron",
        /// llm.c's shards, `PREFIX_000000.bin` and on, with no boundaries.
        Llmc = "llmc",
        /// Bare ids in `PREFIX.bin`, as nanoGPT reads them, with no boundaries.
        Raw = "raw",
    }
}

/// Writes a store's ids, unchanged and in order, for another trainer.
#[derive(Clone, Debug)]
#[must_use]
pub struct Export {
    format: ExportFormat,
    prefix: PathBuf,
    shard_tokens: u64,
    overwrite: bool,
    ids_only: bool,
}

impl Export {
    /// A job that writes files whose names start with `prefix`.
    pub fn new(format: ExportFormat, prefix: impl AsRef<Path>) -> Self {
        Self {
            format,
            prefix: prefix.as_ref().to_owned(),
            shard_tokens: 100_000_000,
            overwrite: false,
            ids_only: false,
        }
    }

    /// The most tokens in one llm.c shard, by default 100 million. llm.c needs a whole batch in
    /// every shard, so they are made even and no small one is left over.
    pub fn shard_tokens(self, shard_tokens: u64) -> Self {
        Self { shard_tokens, ..self }
    }

    /// Allows replacing files that exist.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Allows leaving a store's loss bits behind, for which none of the formats has a place.
    pub fn ids_only(self, ids_only: bool) -> Self {
        Self { ids_only, ..self }
    }

    /// Writes the files, and returns their paths. None appears until all are written.
    pub fn run(&self, store: &Store) -> Result<Vec<PathBuf>> {
        check_local(&self.prefix)?;
        let tokens = store.token_count();
        ensure!(tokens > 0, Input, "{} has no tokens to export", store.name());
        ensure!(
            !store.holds_pairs(),
            Settings,
            "{} holds preference pairs, which the {} format has no place for",
            store.name(),
            self.format
        );
        ensure!(
            self.ids_only || store.chat().is_none_or(|chat| chat.loss == Loss::All),
            Settings,
            "{} marks which tokens count in the loss, and the {} format cannot, so prompts would be trained too; pass --ids-only to accept that",
            store.name(),
            self.format
        );
        ensure!(
            (1..1 << 31).contains(&self.shard_tokens),
            Settings,
            "shard_tokens is {}, and must be from 1 to 2^31 - 1",
            self.shard_tokens
        );
        let shards = tokens.div_ceil(self.shard_tokens);
        ensure!(shards < 1_000_000, Settings, "that would make {shards} shards; raise --shard-tokens");
        let is_folder = self.prefix.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(
            !is_folder,
            Settings,
            "{} is a folder, and the files need a name to start with",
            self.prefix.display()
        );
        let names: Vec<_> = match self.format {
            ExportFormat::Megatron => vec![".bin".into(), ".idx".into()],
            ExportFormat::Llmc => (0..shards).map(llmc_shard).collect(),
            ExportFormat::Raw => vec![".bin".into()],
        };
        let claim = format!("{tokens} of {:016x} as {} in {shards}", store.digest(), self.format);
        let (output, inputs) = (Output::at_prefix(&self.prefix, claim), store.stamps());
        output.write(self.overwrite, || {
            let old = self.replaced(store, &output, &names)?;
            // The first file comes last, so that what a kill leaves is never the start of an export.
            let staged = |name: &String| format!("part{name}");
            let paths: Vec<_> = names.iter().map(|name| output.work().join(staged(name))).collect();
            inputs.guard(|| self.write(store, &inputs, &paths))?;
            let new = names.iter().rev().map(|name| (staged(name), name.clone())).collect();
            Ok(Commit { old, new, folders: Vec::new() })
        })?;
        Ok(names.iter().map(|name| output.path(name)).collect())
    }

    /// The files that have the new ones' names, and those of an earlier export that would be read with them.
    fn replaced(&self, store: &Store, output: &Output, names: &[String]) -> Result<Vec<String>> {
        let starts_with = |name: &String, magic: &[u8]| {
            let mut head = vec![0; magic.len()];
            let read = std::fs::File::open(output.path(name)).and_then(|mut file| file.read_exact(&mut head));
            read.is_ok() && head == magic
        };
        let magics = [Dtype::U16, Dtype::U32].map(|dtype| llmc_magic_and_version(dtype)[0].to_le_bytes());
        let is_shard = |name: &String| magics.iter().any(|magic| starts_with(name, magic));
        let mut old: Vec<_> = names.iter().filter(|name| output.path(name).exists()).cloned().collect();
        match self.format {
            ExportFormat::Megatron => {}
            ExportFormat::Llmc => old.extend((names.len() as u64..).map(llmc_shard).take_while(is_shard)),
            ExportFormat::Raw => {
                old.extend(Some(".idx".into()).filter(|name| starts_with(name, megatron::MAGIC)))
            }
        }
        let sources = store.shards.list.iter().flat_map(|shard| shard.paths());
        let sources: Vec<_> = sources.filter_map(|path| path.canonicalize().ok()).collect();
        for path in old.iter().map(|name| output.path(name)) {
            let (is_source, shown) =
                (path.canonicalize().is_ok_and(|path| sources.contains(&path)), path.display());
            ensure!(!is_source, Settings, "{shown} is what is being exported; choose another prefix");
            ensure!(self.overwrite, Settings, "{shown} exists; choose another prefix, or pass --overwrite");
            ensure!(path.is_file(), Io, "cannot write {shown}: it is not a regular file");
        }
        Ok(old)
    }

    fn write(&self, store: &Store, inputs: &Stamps, paths: &[PathBuf]) -> Result<()> {
        let write_ids = |tokens: Range<u64>, dtype, header: &[u8], path: &Path| {
            let mut file = PendingFile::create(path)?;
            file.write(header)?;
            store.for_each_block(inputs, tokens, dtype, |_, ids| file.write(ids.bytes()))?;
            file.commit()
        };
        // A store that was made wider than it needs to be still suits the readers of 16-bit files.
        let (tokens, vocab_size) =
            (store.token_count(), store.tokenizer().map(|tokenizer| tokenizer.vocab_size()));
        let dtype = vocab_size.map_or(Ok(store.dtype()), |size| Dtype::choose(size, None))?;
        match self.format {
            ExportFormat::Megatron => {
                store.require_boundaries("Megatron's format")?;
                let is_wide = vocab_size.is_some_and(|size| size >= megatron::NARROW_VOCABULARY);
                let dtype = if is_wide { Dtype::U32 } else { dtype };
                let mut index = PendingFile::create(&paths[1])?;
                megatron::write_index(store, dtype, &mut index)?;
                write_ids(0..tokens, dtype, &[], &paths[0])?;
                index.commit()
            }
            ExportFormat::Llmc => (0..).zip(paths).try_for_each(|(shard, path)| {
                let edge = |shard: u128| (u128::from(tokens) * shard / paths.len() as u128) as u64;
                let mut header = [0; LLMC_HEADER_BYTES as usize / 4];
                header[..2].copy_from_slice(&llmc_magic_and_version(dtype));
                header[2] = (edge(shard + 1) - edge(shard)) as u32;
                write_ids(edge(shard)..edge(shard + 1), dtype, bytemuck::cast_slice(&header), path)
            }),
            ExportFormat::Raw => write_ids(0..tokens, dtype, &[], &paths[0]),
        }
    }
}

fn llmc_shard(shard: u64) -> String {
    format!("_{shard:06}.bin")
}
