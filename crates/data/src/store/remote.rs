//! A store that lives at a URL. Opening it reads the manifest and the tokenizer, and its shards come through the cache.

use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;
use tokenloom_base::error::OnFile;
use tokenloom_base::files::write_atomically;
use tokenloom_base::{Error, Result, ensure, error};
use tokenloom_location::Location;
use tokenloom_tokenizer::Files;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::cache::{CacheOptions, Claim, Folder, Prefetcher, RemoteFile};
use super::column::{Column, PerColumn};
use super::manifest::{self, Manifest, ShardEntry, TokenizerEntry};
use super::shard::{Contents, Shard};
use super::{Dtype, Store, index};

/// A manifest or a tokenizer is far smaller.
const MAX_SMALL_FILE_BYTES: u64 = 1 << 30;

/// What a reader needs of a shard. Of a remote one, no other file is fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// With their loss bits.
    Ids,
    Loss,
    /// Where documents and the sides of pairs end, and labels.
    Index,
    Keys,
}

impl Need {
    fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Ids => &["bin", "loss"],
            Self::Loss => &["loss"],
            Self::Index => &["idx", "pairs", "label"],
            Self::Keys => &["keys"],
        }
    }
}

pub(super) struct RemoteShard {
    store: Location,
    name: String,
    folder: Arc<Folder>,
    files: Vec<Listed>,
}

/// A file as the manifest lists it.
struct Listed {
    extension: &'static str,
    hash: u128,
    /// That of the kept fields has to be asked for.
    size_bytes: Option<u64>,
    file: OnceLock<Arc<RemoteFile>>,
}

impl RemoteShard {
    fn new(store: &Location, entry: &ShardEntry, dtype: Dtype, folder: &Arc<Folder>) -> Option<Self> {
        let listed = |(extension, hash): (_, &String)| {
            let size_bytes = entry.files().find(|(own, _)| *own == extension).map(|(_, size)| size);
            Some(Listed {
                extension,
                hash: u128::from_str_radix(hash, 16).ok()?,
                size_bytes,
                file: OnceLock::new(),
            })
        };
        let files = entry.xxh3_128.by_extension().map(listed).collect::<Option<_>>()?;
        let sizes = (entry.tokens.saturating_mul(dtype.size_bytes()), index::file_bytes(entry.documents));
        (sizes == (entry.bin_bytes, entry.idx_bytes)).then(|| Self {
            store: store.clone(),
            name: entry.name.clone(),
            folder: Arc::clone(folder),
            files,
        })
    }

    pub fn location(&self, extension: &str) -> Location {
        self.store.join(format!("{}.{extension}", self.name))
    }

    pub fn has(&self, extension: &str) -> bool {
        self.files.iter().any(|listed| listed.extension == extension)
    }

    fn file(&self, extension: &str) -> Result<Option<&Arc<RemoteFile>>> {
        let Some(listed) = self.files.iter().find(|listed| listed.extension == extension) else {
            return Ok(None);
        };
        if listed.file.get().is_none() {
            let location = self.location(extension);
            let asked =
                || location.size_bytes().map(Option::unwrap_or_default).map_err(unreadable(&location));
            let expected = (listed.size_bytes.map_or_else(asked, Ok)?, listed.hash);
            let _ = listed.file.set(Arc::new(RemoteFile::new(location, extension, expected, &self.folder)));
        }
        Ok(listed.file.get())
    }

    /// The file with this extension, if the shard has one.
    pub fn map(&self, extension: &str) -> Result<Option<Arc<Mmap>>> {
        self.file(extension)?.map(RemoteFile::get).transpose()
    }

    pub fn contents(&self, need: Need, dtype: Dtype) -> Result<Contents> {
        let map =
            |extension| if need.extensions().contains(&extension) { self.map(extension) } else { Ok(None) };
        let mut columns = PerColumn::default();
        for column in Column::SERVED {
            columns[column as usize] = map(column.name())?;
        }
        Ok(Contents::Fetched { ids: map("bin")?, dtype, index: map("idx")?, columns })
    }

    /// Reads each file from where it lives, and not from the cache. `progress` hears of each block of ids.
    pub fn verify(&self, mut progress: impl FnMut(u64)) -> Vec<Error> {
        let verify = |&Listed { extension, .. }: &Listed| {
            let file = self.file(extension)?.expect("it is listed");
            file.read_checked(|block| {
                progress(if extension == "bin" { block.len() as u64 } else { 0 });
                Ok(())
            })
        };
        self.files.iter().map(verify).filter_map(Result::err).collect()
    }
}

fn unreadable(location: &Location) -> impl Fn(std::io::Error) -> Error {
    move |cause| location.failed("read", &cause)
}

fn read_small(location: &Location) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = location.open().and_then(|body| body.take(MAX_SMALL_FILE_BYTES).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(unreadable(location))
}

/// A folder in the cache that holds the tokenizer's files. They are never evicted.
fn fetch_tokenizer(entry: &TokenizerEntry, store: &Location, cache: &Folder) -> Result<PathBuf> {
    let folder =
        cache.path.join(format!("tokenizer-{:016x}", xxh3_64(format!("{:?}", entry.files).as_bytes())));
    for (name, hash) in entry.files.iter().filter(|(name, _)| Files::knows(name)) {
        let (path, is_whole) =
            (folder.join(name), |bytes: &[u8]| format!("{:032x}", xxh3_128(bytes)) == *hash);
        if !std::fs::read(&path).is_ok_and(|bytes| is_whole(&bytes)) {
            let bytes = read_small(&store.join(name))?;
            ensure!(is_whole(&bytes), Store, "{store}: its tokenizer's file {name} was altered");
            std::fs::create_dir_all(&folder).on("create", &folder)?;
            write_atomically(&path, &bytes)?;
        }
    }
    Ok(folder)
}

impl Store {
    /// The store at `location`, unless there is no store's manifest there.
    pub(crate) fn open_remote(location: &Location, cache: &CacheOptions) -> Result<Option<Self>> {
        let path = location.join(manifest::FILE_NAME);
        let text = match read_small(&path) {
            // A bucket that may not be listed refuses a name that it lacks.
            Err(error)
                if matches!(error.io_kind(), Some(ErrorKind::NotFound | ErrorKind::PermissionDenied)) =>
            {
                return Ok(None);
            }
            bytes => String::from_utf8_lossy(&bytes?).into_owned(),
        };
        if !text.contains("tokenloom-store") {
            return Ok(None);
        }
        let (manifest, folder) =
            (Manifest::parse(&text).map_err(|error| error.at(&path))?, Arc::new(cache.folder()?));
        let tokenizer = manifest.description.tokenizer.as_ref();
        let tokenizer_folder =
            tokenizer.map(|entry| fetch_tokenizer(entry, location, &folder)).transpose()?;
        let shard = |entry: &ShardEntry, dtype| {
            let damaged =
                || error!(Store, "{path}: the manifest is damaged, in the entry of shard `{}`", entry.name);
            let remote = RemoteShard::new(location, entry, dtype, &folder).ok_or_else(damaged)?;
            Ok(Shard::remote(remote, dtype, entry.tokens, entry.documents))
        };
        Self::from_manifest(manifest, location.to_string(), &tokenizer_folder.unwrap_or_default(), shard)
            .map(Some)
    }

    /// The same, where that is an error.
    pub(super) fn require_remote(location: &Location, cache: &CacheOptions) -> Result<Self> {
        if let Some(store) = Self::open_remote(location, cache)? {
            return Ok(store);
        }
        read_small(&location.join(manifest::FILE_NAME))?;
        Err(error!(Store, "{location} is no store, since its {} is another program's", manifest::FILE_NAME))
    }

    fn remote_shards(&self) -> impl Iterator<Item = &RemoteShard> {
        self.shards.list.iter().filter_map(|shard| shard.remote.as_ref())
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.remote_shards().next().is_some()
    }

    /// What the files that batches are made of take in the cache, for each shard.
    pub(crate) fn remote_bytes(&self) -> Vec<u64> {
        let is_served = |listed: &&Listed| {
            [Need::Ids, Need::Index].iter().any(|need| need.extensions().contains(&listed.extension))
        };
        let files = self.shards.list.iter().map(|shard| shard.remote.iter().flat_map(|remote| &remote.files));
        files.map(|files| files.filter(is_served).filter_map(|listed| listed.size_bytes).sum()).collect()
    }

    /// The files that meet these `needs` in each of these shards, with that shard's distance.
    pub(crate) fn remote_files(
        &self,
        shards: impl Iterator<Item = (usize, u32)>,
        needs: &[Need],
    ) -> Result<Vec<(Arc<RemoteFile>, u32)>> {
        let mut files = Vec::new();
        for (shard, distance) in shards {
            let Some(remote) = &self.shards.list[shard].remote else { continue };
            for extension in needs.iter().flat_map(|need| need.extensions()) {
                files.extend(remote.file(extension)?.map(|file| (Arc::clone(file), distance)));
            }
        }
        Ok(files)
    }

    /// A reader of its cache, if it is remote.
    pub(crate) fn prefetcher(&self, claim: Claim) -> Result<Option<Prefetcher>> {
        self.remote_shards().next().map(|remote| Prefetcher::new(&remote.folder, claim)).transpose()
    }

    /// Fetches these files of every shard, side by side, until the result is dropped. It is for a scan of the small
    /// files, which would otherwise wait for each in turn.
    pub(crate) fn prefetch(&self, needs: &[Need]) -> Result<Option<Prefetcher>> {
        let Some(prefetcher) = self.prefetcher(Claim::default())? else { return Ok(None) };
        prefetcher.want(self.remote_files((0..self.shards.list.len()).map(|shard| (shard, 1)), needs)?)?;
        Ok(Some(prefetcher))
    }
}
