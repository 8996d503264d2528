//! Writes one shard as its ids arrive, in constant memory.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tokenloom_base::Result;
use tokenloom_base::error::OnFile;
use tokenloom_base::files::{PendingFile, sync_folder};
use xxhash_rust::xxh3::Xxh3Default;

use super::column::{Column, ColumnEncoder, PerColumn};
use super::digest::Digester;
use super::ids::{Dtype, Ids, Part, Run};
use super::index;
use super::manifest::{FileHashes, ShardEntry};

pub(super) struct ShardWriter {
    folder: PathBuf,
    name: String,
    dtype: Dtype,
    ids: PendingFile,
    offsets: PendingFile,
    /// Each is made when its first bytes come.
    columns: PerColumn<Option<PendingFile>>,
    encoder: ColumnEncoder,
    ids_hash: Box<Xxh3Default>,
    digester: Digester,
    pub tokens: u64,
}

impl ShardWriter {
    pub fn create(folder: &Path, name: String, dtype: Dtype) -> Result<Self> {
        let create = |extension| PendingFile::create(&folder.join(&name).with_extension(extension));
        let (ids, mut offsets) = (create("bin")?, create("idx")?);
        offsets.write(&[0; index::HEADER_BYTES + 8])?;
        let (mut columns, encoder, ids_hash, digester): (PerColumn<_>, _, _, _) = Default::default();
        columns[Column::Keys as usize] = Some(create(Column::Keys.name())?);
        let folder = folder.to_owned();
        Ok(Self { folder, name, dtype, ids, offsets, columns, encoder, ids_hash, digester, tokens: 0 })
    }

    /// Writes `ids`, which are those of `parts`.
    pub fn write<'a>(&mut self, ids: Ids, parts: impl IntoIterator<Item = Part<'a>>) -> Result<()> {
        self.ids.write(ids.bytes())?;
        self.ids_hash.update(ids.bytes());
        for part in parts {
            self.tokens += part.ids.len() as u64;
            self.encoder.push(part);
            if let Some(key) = self.digester.feed(part) {
                self.offsets.write(&self.tokens.to_le_bytes())?;
                self.encoder.bytes[Column::Keys as usize].extend(key.to_le_bytes());
            }
        }
        self.write_columns()
    }

    /// Writes a run of documents with their origins.
    pub fn write_run(&mut self, run: &Run) -> Result<()> {
        self.encoder.push_origins(&run.origins);
        self.write(run.ids.ids(), run.parts())
    }

    fn write_columns(&mut self) -> Result<()> {
        for (column, (file, bytes)) in
            Column::ALL.iter().zip(self.columns.iter_mut().zip(&mut self.encoder.bytes))
        {
            if file.is_none() && !bytes.is_empty() {
                *file =
                    Some(PendingFile::create(&self.folder.join(&self.name).with_extension(column.name()))?);
            }
            file.iter_mut().try_for_each(|file| file.write(bytes))?;
            bytes.clear();
        }
        Ok(())
    }

    /// Gives the files their names. The last ids have to have ended a document.
    pub fn finish(mut self) -> Result<ShardEntry> {
        let (digest, tokens) = (self.digester.digest, self.tokens);
        self.offsets.rewrite_start(&index::header(self.dtype, digest.documents, tokens))?;
        self.encoder.finish();
        self.write_columns()?;
        let written: Vec<_> =
            Column::ALL.into_iter().filter(|&own| self.columns[own as usize].is_some()).collect();
        self.columns
            .into_iter()
            .flatten()
            .chain([self.ids, self.offsets])
            .try_for_each(PendingFile::commit)?;
        sync_folder(&self.folder);
        let hash = |extension| hash_file(&self.folder.join(&self.name).with_extension(extension), |_| ());
        let columns = written.into_iter().map(|column| Ok((column.name().into(), hash(column.name())?)));
        Ok(ShardEntry {
            documents: digest.documents,
            tokens,
            bin_bytes: tokens * self.dtype.size_bytes(),
            idx_bytes: index::file_bytes(digest.documents),
            digest: format!("{:016x}", digest.value),
            lines_before: 0,
            xxh3_128: FileHashes {
                bin: format!("{:032x}", self.ids_hash.digest128()),
                idx: hash("idx")?,
                columns: columns.collect::<Result<_>>()?,
            },
            name: self.name,
        })
    }
}

/// The hash that `xxhsum -H2` prints. `progress` hears of each block that is read.
pub(super) fn hash_file(path: &Path, mut progress: impl FnMut(u64)) -> Result<String> {
    let (mut file, mut hash, mut block) =
        (File::open(path).on("read", path)?, Xxh3Default::new(), vec![0; 256 << 10]);
    loop {
        match file.read(&mut block).on("read", path)? {
            0 => return Ok(format!("{:032x}", hash.digest128())),
            count => {
                hash.update(&block[..count]);
                progress(count as u64);
            }
        }
    }
}
