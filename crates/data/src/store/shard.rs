//! One shard: its ids and its document offsets, in memory, or mapped from files or from the cache when first needed.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;
use tokenloom_base::error::OnFile;
use tokenloom_base::job::Stamp;
use tokenloom_base::{Error, Result, ensure, error};
use xxhash_rust::xxh3::xxh3_128;

use super::column::{Column, PerColumn};
use super::ids::{Dtype, IdBuffer, Ids};
use super::origin::Inputs;
use super::remote::{Need, RemoteShard};
use super::{index, manifest::FileHashes, megatron};

/// A mapping holds no file open, but Linux allows a process only 65,530 of them. Shards past this
/// many are mapped for each use and then let go.
const MAX_KEPT_SHARDS: usize = 8192;
static KEPT_SHARDS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Shard {
    pub tokens: u64,
    /// Zero where the format has no boundaries.
    pub documents: u64,
    pub dtype: Dtype,
    /// Whether it has each column.
    pub has: PerColumn<bool>,
    pub files: Option<Files>,
    pub remote: Option<RemoteShard>,
    pub inputs: Inputs,
    /// Each file as it was on opening. It is mapped later, when its name may stand for another.
    opened: Vec<(PathBuf, Stamp)>,
    kept: OnceLock<Contents>,
}

pub(super) struct Files {
    pub ids: PathBuf,
    pub header_bytes: u64,
    pub index: IndexFile,
}

impl Files {
    fn column(&self, column: Column) -> Option<PathBuf> {
        matches!(&self.index, IndexFile::Native(hashes) if hashes.has(column))
            .then(|| self.ids.with_extension(column.name()))
    }
}

pub(super) enum IndexFile {
    None,
    Native(FileHashes),
    Megatron(megatron::Header),
}

impl Shard {
    /// `offsets` has one entry more than there are documents.
    pub fn in_memory(ids: IdBuffer, dtype: Dtype, offsets: Vec<u64>, columns: PerColumn<Vec<u8>>) -> Self {
        let (tokens, documents) = (ids.ids().len() as u64, offsets.len() as u64 - 1);
        let has = columns.each_ref().map(|bytes| !bytes.is_empty());
        let kept = Contents::Memory { ids, offsets, columns }.into();
        Self {
            tokens,
            documents,
            dtype,
            has,
            files: None,
            remote: None,
            inputs: Inputs::default(),
            opened: Vec::new(),
            kept,
        }
    }

    /// Checks the files' sizes and headers, and maps nothing yet.
    pub fn on_disk(files: Files, dtype: Dtype, tokens: u64, documents: u64) -> Result<Self> {
        let mut opened = Vec::new();
        let mut note =
            |path: PathBuf, size_bytes| check_size(&path, size_bytes).map(|stamp| opened.push((path, stamp)));
        let index = files.ids.with_extension("idx");
        note(
            files.ids.clone(),
            tokens.saturating_mul(dtype.size_bytes()).saturating_add(files.header_bytes),
        )?;
        match files.index {
            IndexFile::None => {}
            IndexFile::Megatron(header) => note(index, header.file_bytes)?,
            IndexFile::Native(_) => {
                index::check(&index, dtype, documents, tokens)?;
                note(index, index::file_bytes(documents))?;
            }
        }
        for column in Column::ALL {
            let Some(path) = files.column(column) else { continue };
            let found = || path.metadata().on("read", &path).map(|found| found.len());
            note(path.clone(), column.file_bytes(tokens, documents).map_or_else(found, Ok)?)?;
        }
        let has = Column::ALL.map(|column| files.column(column).is_some());
        Ok(Self {
            tokens,
            documents,
            dtype,
            has,
            files: Some(files),
            remote: None,
            inputs: Inputs::default(),
            opened,
            kept: OnceLock::new(),
        })
    }

    pub fn remote(remote: RemoteShard, dtype: Dtype, tokens: u64, documents: u64) -> Self {
        Self {
            tokens,
            documents,
            dtype,
            has: Column::ALL.map(|column| remote.has(column.name())),
            files: None,
            remote: Some(remote),
            inputs: Inputs::default(),
            opened: Vec::new(),
            kept: OnceLock::new(),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.opened.iter().map(|(path, _)| path.as_path())
    }

    /// Maps a file if it is the one that was opened, or has the same bytes: it may only have been touched.
    fn map(&self, files: &Files, path: &Path) -> Result<Mmap> {
        let (contents, stamp) = map_stamped(path)?;
        let has_its_hash = || match &files.index {
            IndexFile::Native(hashes) => hashes.by_extension().any(|(extension, hash)| {
                path.extension() == Some(extension.as_ref())
                    && *hash == format!("{:032x}", xxh3_128(&contents))
            }),
            _ => false,
        };
        ensure!(
            self.opened.iter().any(|opened| opened.0 == path && opened.1 == stamp) || has_its_hash(),
            Store,
            "{} was cut or replaced while it was in use; open it again, and write a new store to another folder",
            path.display()
        );
        Ok(contents)
    }

    #[inline]
    pub fn contents(&self, need: Need) -> Result<Held<'_>> {
        match self.kept.get() {
            Some(contents) => Ok(Held::Kept(contents)),
            None => self.map_files(need),
        }
    }

    #[cold]
    fn map_files(&self, need: Need) -> Result<Held<'_>> {
        if let Some(remote) = &self.remote {
            return Ok(Held::Passing(Box::new(remote.contents(need, self.dtype)?), need));
        }
        let files = self.files.as_ref().expect("a shard with no files is always kept");
        let index_path = files.ids.with_extension("idx");
        let offsets = match files.index {
            IndexFile::None => Offsets::None,
            IndexFile::Native(_) => Offsets::Native(self.map(files, &index_path)?),
            IndexFile::Megatron(header) => Offsets::Megatron(self.map(files, &index_path)?, header),
        };
        let ids = self.map(files, &files.ids)?;
        let mut columns = PerColumn::default();
        for column in Column::SERVED {
            columns[column as usize] = self.map_column(column)?;
        }
        let contents = Contents::Mapped {
            ids,
            header_bytes: files.header_bytes as usize,
            dtype: self.dtype,
            offsets,
            columns,
        };
        if KEPT_SHARDS.load(Ordering::Relaxed) >= MAX_KEPT_SHARDS {
            return Ok(Held::Passing(Box::new(contents), need));
        }
        Ok(Held::Kept(self.kept.get_or_init(|| {
            KEPT_SHARDS.fetch_add(1, Ordering::Relaxed);
            contents
        })))
    }

    /// The file of `column`, if it has one.
    pub fn map_column(&self, column: Column) -> Result<Option<Arc<Mmap>>> {
        match (&self.files, &self.remote) {
            (Some(files), _) => {
                files.column(column).map(|path| self.map(files, &path).map(Arc::new)).transpose()
            }
            (_, Some(remote)) => remote.map(column.name()),
            (None, None) => Ok(None),
        }
    }

    /// Calls `read` with the bytes of `column`, which are none if it lacks that.
    pub fn read_column<T>(&self, column: Column, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Ok(match self.kept.get() {
            Some(contents @ Contents::Memory { .. }) => read(contents.column(column)),
            _ => read(bytes_of(&self.map_column(column)?)),
        })
    }

    pub fn bad_offsets(&self, document: u64) -> Error {
        self.damaged("idx", format_args!("the offsets of document {document} are out of order"))
    }

    pub fn damaged(&self, extension: &str, how: std::fmt::Arguments) -> Error {
        let path = self.files.as_ref().map(|files| files.ids.with_extension(extension).display().to_string());
        let name = path.or_else(|| Some(self.remote.as_ref()?.location(extension).to_string()));
        error!(Store, "{} is damaged: {how}; make the store again", name.unwrap_or_default())
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        if self.files.is_some() && self.kept.get().is_some() {
            KEPT_SHARDS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

pub(super) fn check_size(path: &Path, expected_bytes: u64) -> Result<Stamp> {
    let found = path.metadata().on("read", path)?;
    let found_bytes = found.len();
    ensure!(
        found_bytes == expected_bytes,
        Store,
        "{} should have {expected_bytes} bytes and has {found_bytes}; it was cut or altered, so copy or make it again",
        path.display()
    );
    Ok(Stamp::new(&found))
}

pub(crate) fn map(path: &Path, expected_bytes: u64) -> Result<Mmap> {
    check_size(path, expected_bytes)?;
    map_stamped(path).map(|(contents, _)| contents)
}

fn map_stamped(path: &Path) -> Result<(Mmap, Stamp)> {
    let file = File::open(path).on("read", path)?;
    Ok((map_file(&file, path)?, Stamp::new(&file.metadata().on("read", path)?)))
}

pub(super) fn map_file(file: &File, path: &Path) -> Result<Mmap> {
    // SAFETY: the mapping is only read as plain integers. tokenloom replaces files by renaming and
    // never writes into one, and the docs ask that nothing else does while they are in use.
    unsafe { Mmap::map(file) }.on("map", path)
}

#[inline]
fn bytes_of(file: &Option<Arc<Mmap>>) -> &[u8] {
    file.as_ref().map_or(&[], |file| file)
}

pub(super) enum Contents {
    Memory {
        ids: IdBuffer,
        offsets: Vec<u64>,
        columns: PerColumn<Vec<u8>>,
    },
    Mapped {
        ids: Mmap,
        header_bytes: usize,
        dtype: Dtype,
        offsets: Offsets,
        columns: PerColumn<Option<Arc<Mmap>>>,
    },
    /// Those files of a remote shard that meet one [`Need`].
    Fetched {
        ids: Option<Arc<Mmap>>,
        dtype: Dtype,
        index: Option<Arc<Mmap>>,
        columns: PerColumn<Option<Arc<Mmap>>>,
    },
}

pub(super) enum Offsets {
    None,
    Native(Mmap),
    Megatron(Mmap, megatron::Header),
}

impl Contents {
    #[inline]
    pub fn ids(&self) -> Ids<'_> {
        match self {
            Self::Memory { ids, .. } => ids.ids(),
            Self::Mapped { ids, header_bytes, dtype, .. } => Ids::from_bytes(&ids[*header_bytes..], *dtype),
            Self::Fetched { ids, dtype, .. } => Ids::from_bytes(bytes_of(ids), *dtype),
        }
    }

    /// The bytes of `column`, or none if the shard lacks it.
    #[inline]
    pub fn column(&self, column: Column) -> &[u8] {
        match self {
            Self::Memory { columns, .. } => &columns[column as usize],
            Self::Mapped { columns, .. } | Self::Fetched { columns, .. } => {
                bytes_of(&columns[column as usize])
            }
        }
    }

    /// Where document `index` starts, as the file has it. One past the last document gives the end.
    #[inline]
    pub fn offset(&self, index: u64) -> u64 {
        match self {
            Self::Memory { offsets, .. } => offsets[index as usize],
            Self::Mapped { offsets: Offsets::Native(file), .. } => index::offset(file, index),
            Self::Mapped { offsets: Offsets::Megatron(file, header), .. } => header.offset(file, index),
            Self::Mapped { offsets: Offsets::None, .. } => 0,
            Self::Fetched { index: file, .. } => index::offset(bytes_of(file), index),
        }
    }
}

pub(super) enum Held<'a> {
    Kept(&'a Contents),
    Passing(Box<Contents>, Need),
}

impl Held<'_> {
    #[inline]
    pub fn meets(&self, need: Need) -> bool {
        !matches!(self, Self::Passing(contents, own) if *own != need && matches!(**contents, Contents::Fetched { .. }))
    }
}

impl Deref for Held<'_> {
    type Target = Contents;

    #[inline]
    fn deref(&self) -> &Contents {
        match self {
            Self::Kept(contents) => contents,
            Self::Passing(contents, _) => contents,
        }
    }
}
