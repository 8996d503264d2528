//! Stored ids: in memory, in our own folders, here or in a bucket, or in other tools' files.
//!
//! Whatever lies under it, a [`Store`] is one stream of tokens with recorded document boundaries.

mod cache;
mod column;
mod digest;
mod export;
mod foreign;
mod ids;
mod import;
mod index;
mod inspect;
mod loss;
mod manifest;
mod megatron;
mod memory;
mod origin;
mod prepare;
mod remote;
mod search;
mod shard;
mod split;
mod tokenize;
mod view;
mod writer;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use cache::CacheOptions;
pub(crate) use cache::{Claim, Prefetcher};
pub(crate) use column::Column;
use digest::Digest;
pub use export::{Export, ExportFormat};
pub(crate) use foreign::{check_export, token_file};
pub use ids::Dtype;
use ids::IdBuffer;
pub(crate) use ids::{Ids, Part, in_own_width};
pub use import::{Boundary, Import};
pub use inspect::{LengthBucket, StoreFormat, StoreInfo};
pub(crate) use loss::Bits;
pub(crate) use manifest::Added;
use manifest::{Manifest, ShardEntry, TokenizerEntry};
pub(crate) use memory::MemoryStore;
use origin::Inputs;
pub use origin::Origin;
pub use prepare::Prepare;
pub(crate) use remote::Need;
pub(crate) use shard::map;
use shard::{Files, IndexFile, Shard};
pub use split::Split;
pub use tokenize::TokenizeOptions;
pub(crate) use tokenize::{Runs, Tokenizing};
use tokenloom_base::job::{Stamp, Stamps};
use tokenloom_base::{Result, ensure, error};
use tokenloom_corpus::ReadReport;
use tokenloom_location::Location;
use tokenloom_tokenizer::{ChatSettings, Special, TokenId, Tokenizer};
pub(crate) use view::{Cursor, Located, ShardRange, Span};

/// Tokenized documents, ready to be cut into rows. It is cheap to clone.
///
/// ```
/// # use tokenloom_data::{Store, Tokenizer};
/// let store = Store::from_text("One ring of the bell.", &Tokenizer::gpt2())?;
/// assert_eq!((store.document_count(), store.token_count()), (1, 6));
/// # Ok::<(), tokenloom_data::Error>(())
/// ```
#[derive(Clone)]
pub struct Store {
    shards: Arc<view::Shards>,
    /// The part of the shards that a split keeps.
    selection: Option<Arc<view::Selection>>,
    about: Arc<About>,
}

#[derive(Clone, Default)]
struct About {
    /// For messages.
    name: String,
    format: StoreFormat,
    tokenizer: Option<Tokenizer>,
    added: Added,
    /// What became of text that spelt a special token, if that is known.
    special: Option<Special>,
    chat: Option<ChatSettings>,
    digest: Digest,
    report: ReadReport,
    split: Option<(Split, f64)>,
    /// For one side of a split: what was split.
    whole: Option<Arc<About>>,
}

impl Store {
    fn new(shards: Vec<Arc<Shard>>, about: About) -> Self {
        Self { shards: Arc::new(view::Shards::new(shards)), selection: None, about: Arc::new(about) }
    }

    /// Opens a folder that [`Prepare`] wrote, by its path or its URL. It checks sizes and headers, and reads no token.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(folder, &CacheOptions::default())
    }

    /// The same, with the cache that a remote store's shards are fetched into.
    pub fn open_with(folder: impl AsRef<Path>, cache: &CacheOptions) -> Result<Self> {
        Self::open_knowing(folder.as_ref(), cache, None)
    }

    /// A local store whose tokenizer is the `known` one does not load it again.
    fn open_knowing(folder: &Path, cache: &CacheOptions, known: Option<TokenizerEntry>) -> Result<Self> {
        if Location::is_url(folder) {
            return Self::require_remote(&Location::parse(folder)?, cache);
        }
        let name = folder.display().to_string();
        let path = folder.join(manifest::FILE_NAME);
        let output = manifest::output(folder, String::new());
        output.settle()?;
        let Some(stamp) = Stamp::at(&path) else {
            folder.metadata().map_err(|cause| tokenloom_base::Error::io("read", folder, &cause))?;
            let unfinished = output.work().exists();
            ensure!(
                !unfinished,
                Store,
                "{name} is unfinished; run the same `tokenloom prepare` again to finish it"
            );
            return Err(error!(
                Store,
                "{name} is no store, since it has no {}; make one with `tokenloom prepare`",
                manifest::FILE_NAME
            ));
        };
        let shard = |entry: &ShardEntry, dtype| {
            let ids = folder.join(&entry.name).with_extension("bin");
            let files = Files { ids, header_bytes: 0, index: IndexFile::Native(entry.xxh3_128.clone()) };
            Shard::on_disk(files, dtype, entry.tokens, entry.documents)
        };
        let mut manifest = Manifest::read(&path)?;
        if let Some((entry, known)) = manifest.description.tokenizer.as_mut().zip(known) {
            entry.share_source(known);
        }
        let store = Self::from_manifest(manifest, name.clone(), folder, shard);
        ensure!(
            Stamp::at(&path) == Some(stamp),
            Store,
            "{name} was replaced as it was opened; open it again"
        );
        store
    }

    fn from_manifest(
        Manifest { description, shards: entries, report, .. }: Manifest,
        name: String,
        tokenizer_folder: &Path,
        shard: impl Fn(&ShardEntry, Dtype) -> Result<Shard>,
    ) -> Result<Self> {
        let tokenizer = description
            .tokenizer
            .map(|entry| entry.load(tokenizer_folder).map_err(|error| error.at(&name)))
            .transpose()?;
        let digest = entries.iter().filter_map(|entry| entry.digest()).fold(Digest::default(), Digest::then);
        let names: Arc<[_]> =
            description.inputs.into_iter().map(|input| input.path.unwrap_or(input.name)).collect();
        let shards = entries.iter().map(|entry| {
            let mut shard = shard(entry, description.dtype)?;
            shard.inputs = Inputs { names: Arc::clone(&names), lines_before: entry.lines_before };
            Ok(Arc::new(shard))
        });
        Ok(Self::new(
            shards.collect::<Result<_>>()?,
            About {
                name,
                format: StoreFormat::Tokenloom,
                tokenizer,
                added: description.added,
                special: Some(description.special),
                chat: description.chat,
                digest,
                report,
                split: None,
                whole: None,
            },
        ))
    }

    /// Whether `path` is a store's folder, finished or not, and so no folder of text.
    pub(crate) fn is_at(path: &Path) -> bool {
        Manifest::is_at(&path.join(manifest::FILE_NAME))
            || manifest::output(path, String::new()).work().is_dir()
    }

    /// The documents of `stores`, one store after another. No token is copied.
    pub fn concat(stores: &[Self]) -> Result<Self> {
        let (first, later) =
            stores.split_first().ok_or_else(|| error!(Settings, "there are no stores to join"))?;
        if later.is_empty() {
            return Ok(first.clone());
        }
        Self::check_one_tokenizer(stores)?;
        ensure!(
            stores.iter().all(|store| store.selection.is_none()),
            Settings,
            "join stores first, and split them after"
        );
        let mut about =
            About { name: format!("{} and {} more", first.name(), later.len()), ..(*first.about).clone() };
        for store in later {
            ensure!(
                store.has_boundaries() == first.has_boundaries(),
                Settings,
                "of {} and {}, only one records where documents end, so they cannot be joined",
                first.name(),
                store.name()
            );
            ensure!(
                store.chat().is_some() == first.chat().is_some(),
                Settings,
                "of {} and {}, only one holds conversations, so they cannot be joined; mix them with --weights",
                first.name(),
                store.name()
            );
            ensure!(
                store.holds_pairs() == first.holds_pairs(),
                Settings,
                "of {} and {}, only one holds preference pairs, so they cannot be joined",
                first.name(),
                store.name()
            );
            about.digest = about.digest.then(store.about.digest);
            about.report.add(store.about.report.clone());
            about.tokenizer = about.tokenizer.or_else(|| store.about.tokenizer.clone());
            if about.added != store.about.added {
                about.added = Added::default();
            }
        }
        Ok(Self::new(stores.iter().flat_map(|store| store.shards.list.iter().cloned()).collect(), about))
    }

    pub(crate) fn check_one_tokenizer(stores: &[Self]) -> Result<()> {
        let Some((first, tokenizer)) = stores.iter().find_map(|store| Some((store, store.tokenizer()?)))
        else {
            return Ok(());
        };
        let check = |store: &Self| store.clone().with_tokenizer(tokenizer).map(drop);
        stores
            .iter()
            .try_for_each(check)
            .map_err(|error| error.at(format_args!("to go with {}", first.name())))
    }

    /// Says which tokenizer the ids belong to. A store that records another one refuses.
    pub fn with_tokenizer(mut self, tokenizer: &Tokenizer) -> Result<Self> {
        match self.tokenizer() {
            Some(own) => ensure!(
                own.hash() == tokenizer.hash(),
                Settings,
                "{} was made with the tokenizer {}, and its ids mean nothing to {}; prepare it again, or leave out --tokenizer",
                self.name(),
                own.name(),
                tokenizer.name()
            ),
            None => Arc::make_mut(&mut self.about).tokenizer = Some(tokenizer.clone()),
        }
        Ok(self)
    }

    /// The tokenizer that made the ids, if it is known.
    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.about.tokenizer.as_ref()
    }

    /// What became of the records that were read to make this store.
    pub fn read_report(&self) -> &ReadReport {
        &self.about.report
    }

    /// The number of tokens, those added around documents included.
    pub fn token_count(&self) -> u64 {
        self.selection.as_ref().map_or(self.shards.tokens, |selection| selection.tokens)
    }

    /// The number of documents. It is 0 for a format that does not record them.
    pub fn document_count(&self) -> u64 {
        self.selection.as_ref().map_or(self.shards.documents, |selection| selection.documents)
    }

    /// The ids at these places in the stream of all tokens.
    pub fn tokens(&self, range: Range<u64>) -> Result<Vec<TokenId>> {
        self.check_range(&range)?;
        let mut ids = Vec::with_capacity((range.end - range.start) as usize);
        self.cursor().read(range.start, range.end - range.start, |part| part.append_to(&mut ids))?;
        Ok(ids)
    }

    /// Where document `index` lies in the stream of all tokens.
    pub fn document_range(&self, index: u64) -> Result<Range<u64>> {
        self.require_boundaries("finding a document")?;
        let count = self.document_count();
        ensure!(
            index < count,
            OutOfRange,
            "there is no document {index} among {count}; they are counted from 0"
        );
        self.cursor().span(index).map(|span| span.start..span.end())
    }

    /// The ids of document `index`.
    pub fn document(&self, index: u64) -> Result<Vec<TokenId>> {
        self.tokens(self.document_range(index)?)
    }

    /// Where the sequences of document `index` lie: the chosen and the rejected side of a pair, or else the
    /// document alone.
    pub fn sequence_ranges(&self, index: u64) -> Result<Vec<Range<u64>>> {
        let Range { start, end } = self.document_range(index)?;
        let whole = Span { start, length: end - start };
        let spans = if self.holds_pairs() { self.cursor().sides(start)?.to_vec() } else { vec![whole] };
        Ok(spans.into_iter().map(|span| span.start..span.end()).collect())
    }

    /// The tokens that it keeps of the whole store's document `number`: none, if a split leaves that out.
    pub(crate) fn kept_of_document(&self, number: u64) -> Result<Range<u64>> {
        let Range { start, end } = Self { selection: None, ..self.clone() }.document_range(number)?;
        Ok(self.selection.as_ref().map_or(start..end, |kept| kept.kept_of(start)..kept.kept_of(end)))
    }

    /// The files under it, for a job to watch.
    fn stamps(&self) -> Stamps {
        let mut stamps = Stamps::default();
        self.shards.list.iter().flat_map(|shard| shard.paths()).for_each(|path| stamps.add(path, None));
        stamps
    }

    /// Calls `visit` with these tokens in the given width, a block at a time, and where each starts.
    fn for_each_block(
        &self,
        stamps: &Stamps,
        tokens: Range<u64>,
        dtype: Dtype,
        mut visit: impl FnMut(u64, Ids) -> Result<()>,
    ) -> Result<()> {
        const BLOCK_TOKENS: u64 = 1 << 17;
        let (mut cursor, mut block) = (self.cursor(), IdBuffer::new(dtype));
        for start in tokens.clone().step_by(BLOCK_TOKENS as usize) {
            let mut largest = 0;
            block.clear();
            // To read a mapping past the end of a file that was cut is a fault, and no error.
            stamps.check_only(cursor.shard().into_iter().flat_map(Shard::paths))?;
            cursor.read(start, BLOCK_TOKENS.min(tokens.end - start), |ids| {
                largest = largest.max(ids.max().unwrap_or(0));
                block.extend(ids);
            })?;
            if let Some(tokenizer) = self.tokenizer() {
                tokenizer.token_bytes(largest).map_err(|error| error.at(self.name()))?;
            }
            visit(start, block.ids())?;
        }
        Ok(())
    }

    fn check_range(&self, range: &Range<u64>) -> Result<()> {
        let count = self.token_count();
        ensure!(
            range.start <= range.end && range.end <= count,
            OutOfRange,
            "there are no tokens {range:?} among {count}"
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn has_column(&self, column: Column) -> bool {
        self.shards.has[column as usize]
    }

    pub(crate) fn holds_pairs(&self) -> bool {
        self.chat().is_some_and(|chat| chat.pairs)
    }

    pub(crate) fn has_preferences(&self) -> bool {
        self.has_column(Column::Pairs) || self.has_column(Column::Label)
    }

    pub(crate) fn special(&self) -> Option<Special> {
        self.about.special
    }

    pub(crate) fn cursor(&self) -> Cursor<'_> {
        Cursor::new(&self.shards, self.selection.as_deref())
    }

    /// What it keeps of each shard.
    pub(crate) fn shard_ranges(&self) -> Vec<ShardRange> {
        self.shards.ranges(self.selection.as_deref())
    }

    pub(crate) fn name(&self) -> &str {
        &self.about.name
    }

    /// The side and the held-out share, if this is one side of a split.
    pub(crate) fn split_taken(&self) -> Option<(Split, f64)> {
        self.about.split
    }

    pub(crate) fn added(&self) -> &Added {
        &self.about.added
    }

    /// A hash of the documents, whatever shards and width they are kept in.
    pub(crate) fn digest(&self) -> u64 {
        self.about.digest.value
    }

    fn has_boundaries(&self) -> bool {
        self.shards.documents > 0 || self.shards.tokens == 0
    }

    pub(crate) fn require_boundaries(&self, purpose: &str) -> Result<()> {
        ensure!(
            self.has_boundaries(),
            Settings,
            "{purpose} needs to know where documents end, and {} ({}) does not record that; \
             make a store that does with `tokenloom import --split-after ID` or `--split-before ID`",
            self.name(),
            self.about.format
        );
        Ok(())
    }

    /// The widest width among the shards.
    fn dtype(&self) -> Dtype {
        self.shards
            .list
            .iter()
            .map(|shard| shard.dtype)
            .max_by_key(|dtype| dtype.size_bytes())
            .unwrap_or(Dtype::U16)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Store({}: {} documents, {} tokens)",
            self.name(),
            self.document_count(),
            self.token_count()
        )
    }
}
