//! Writes one shard as its ids arrive, in constant memory.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tokenloom_base::Result;
use tokenloom_base::error::OnFile;
use tokenloom_base::files::{PendingFile, sync_folder};
use xxhash_rust::xxh3::Xxh3Default;

use super::digest::Digester;
use super::ids::{Dtype, Part};
use super::index;
use super::loss::Packer;
use super::manifest::{FileHashes, ShardEntry};

pub(super) struct ShardWriter {
    folder: PathBuf,
    name: String,
    dtype: Dtype,
    ids: PendingFile,
    offsets: PendingFile,
    keys: PendingFile,
    loss: Option<(PendingFile, Packer)>,
    ids_hash: Box<Xxh3Default>,
    digester: Digester,
    pub tokens: u64,
}

impl ShardWriter {
    pub fn create(folder: &Path, name: String, dtype: Dtype, has_loss: bool) -> Result<Self> {
        let create = |extension| PendingFile::create(&folder.join(&name).with_extension(extension));
        let (ids, mut offsets, keys) = (create("bin")?, create("idx")?, create("keys")?);
        offsets.write(&[0; index::HEADER_BYTES + 8])?;
        let loss = has_loss.then(|| create("loss")).transpose()?.map(|file| (file, Packer::default()));
        let (ids_hash, digester) = Default::default();
        Ok(Self {
            folder: folder.to_owned(),
            name,
            dtype,
            ids,
            offsets,
            keys,
            loss,
            ids_hash,
            digester,
            tokens: 0,
        })
    }

    /// Writes `tokens`, in which documents end at `ends`.
    pub fn write(&mut self, tokens: Part, ends: &[usize]) -> Result<()> {
        self.ids.write(tokens.ids.bytes())?;
        self.ids_hash.update(tokens.ids.bytes());
        if let Some(((file, packer), marks)) = self.loss.as_mut().zip(tokens.loss) {
            packer.extend(marks);
            file.write(packer.bytes.drain(..).as_slice())?;
        }
        for part in tokens.cut_at(ends) {
            self.tokens += part.ids.len() as u64;
            if let Some(key) = self.digester.feed(part) {
                self.offsets.write(&self.tokens.to_le_bytes())?;
                self.keys.write(&key.to_le_bytes())?;
            }
        }
        Ok(())
    }

    /// Gives the files their names. The last ids have to have ended a document.
    pub fn finish(mut self) -> Result<ShardEntry> {
        let (digest, tokens) = (self.digester.digest, self.tokens);
        self.offsets.rewrite_start(&index::header(self.dtype, digest.documents, tokens))?;
        let has_loss = self.loss.is_some();
        if let Some((mut file, packer)) = self.loss {
            file.write(&packer.finish())?;
            file.commit()?;
        }
        [self.ids, self.offsets, self.keys].into_iter().try_for_each(PendingFile::commit)?;
        sync_folder(&self.folder);
        let hash = |extension| hash_file(&self.folder.join(&self.name).with_extension(extension), |_| ());
        Ok(ShardEntry {
            documents: digest.documents,
            tokens,
            bin_bytes: tokens * self.dtype.size_bytes(),
            idx_bytes: index::file_bytes(digest.documents),
            digest: format!("{:016x}", digest.value),
            xxh3_128: FileHashes {
                bin: format!("{:032x}", self.ids_hash.digest128()),
                idx: hash("idx")?,
                keys: hash("keys")?,
                loss: has_loss.then(|| hash("loss")).transpose()?,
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
