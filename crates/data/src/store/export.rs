//! Writes a store in the formats of other trainers.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tokenloom_base::error::OnFile;
use tokenloom_base::files::PendingFile;
use tokenloom_base::{Result, choice, ensure};
use tokenloom_tokenizer::Loss;

use super::foreign::{LLMC_HEADER_BYTES, llmc_magic_and_version, with_suffix};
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

    /// Writes the files, and returns their paths. Each appears whole or not at all.
    pub fn run(&self, store: &Store) -> Result<Vec<PathBuf>> {
        let (tokens, named) = (store.token_count(), |suffix: &str| with_suffix(&self.prefix, suffix));
        ensure!(tokens > 0, Input, "{} has no tokens to export", store.name());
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
        let llmc_shard = |shard: u64| named(&format!("_{shard:06}.bin"));
        let shards = tokens.div_ceil(self.shard_tokens);
        ensure!(shards < 1_000_000, Settings, "that would make {shards} shards; raise --shard-tokens");
        let (paths, stale): (Vec<_>, Vec<_>) = match self.format {
            ExportFormat::Megatron => (vec![named(".bin"), named(".idx")], Vec::new()),
            ExportFormat::Llmc => (
                (0..shards).map(llmc_shard).collect(),
                (shards..).map(llmc_shard).take_while(|path| path.exists()).collect(),
            ),
            ExportFormat::Raw => {
                (vec![named(".bin")], Some(named(".idx")).into_iter().filter(|path| path.exists()).collect())
            }
        };
        let is_folder = self.prefix.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(
            !is_folder,
            Settings,
            "{} is a folder, and the files need a name to start with",
            self.prefix.display()
        );
        let sources: Vec<_> = store
            .shards
            .list
            .iter()
            .filter_map(|shard| shard.files.as_ref()?.ids.canonicalize().ok())
            .collect();
        for path in paths.iter().chain(&stale).filter(|path| path.exists()) {
            let is_source = path.canonicalize().is_ok_and(|path| sources.contains(&path));
            ensure!(
                !is_source,
                Settings,
                "{} is what is being exported; choose another prefix",
                path.display()
            );
            ensure!(
                self.overwrite,
                Settings,
                "{} exists; choose another prefix, or pass --overwrite",
                path.display()
            );
        }
        if let Some(folder) = self.prefix.parent() {
            std::fs::create_dir_all(folder).on("create", folder)?;
        }

        // A store that was made wider than it needs to be still suits the readers of 16-bit files.
        let vocab_size = store.tokenizer().map(|tokenizer| tokenizer.vocab_size());
        let dtype = vocab_size.map_or(Ok(store.dtype()), |size| Dtype::choose(size, None))?;
        match self.format {
            ExportFormat::Megatron => {
                store.require_boundaries("Megatron's format")?;
                let dtype = if vocab_size.is_some_and(|size| size >= megatron::NARROW_VOCABULARY) {
                    Dtype::U32
                } else {
                    dtype
                };
                let mut index = PendingFile::create(&paths[1])?;
                megatron::write_index(store, dtype, &mut index)?;
                write_ids(store, 0..tokens, dtype, &[], &paths[0])?;
                index.commit()?;
            }
            ExportFormat::Llmc => {
                let edge = |shard: u64| (u128::from(tokens) * u128::from(shard) / u128::from(shards)) as u64;
                for (shard, path) in (0..).zip(&paths) {
                    let mut header = [0; LLMC_HEADER_BYTES as usize / 4];
                    header[..2].copy_from_slice(&llmc_magic_and_version(dtype));
                    header[2] = (edge(shard + 1) - edge(shard)) as u32;
                    write_ids(
                        store,
                        edge(shard)..edge(shard + 1),
                        dtype,
                        bytemuck::cast_slice(&header),
                        path,
                    )?;
                }
            }
            ExportFormat::Raw => write_ids(store, 0..tokens, dtype, &[], &paths[0])?,
        }
        stale.iter().try_for_each(|path| std::fs::remove_file(path).on("remove", path))?;
        Ok(paths)
    }
}

fn write_ids(store: &Store, tokens: Range<u64>, dtype: Dtype, header: &[u8], path: &Path) -> Result<()> {
    let mut file = PendingFile::create(path)?;
    file.write(header)?;
    store.for_each_block(tokens, dtype, |_, ids| file.write(ids.bytes()))?;
    file.commit()
}
