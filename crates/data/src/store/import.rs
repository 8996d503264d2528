//! Copies ids into a store of our own, and on request finds the documents in them.
//!
//! This is the one place where structure is taken from ids, and only because the user names the id.

use std::path::{Path, PathBuf};

use tokenloom_base::job::{Call, Job, Output, Runner, Stamps};
use tokenloom_base::{Result, ensure};
use tokenloom_corpus::ReadReport;
use tokenloom_location::{Destination, Existing, Uploadable};
use tokenloom_tokenizer::TokenId;

use super::ids::Part;
use super::manifest::{self, Added, Description, Manifest, ShardEntry, TokenizerEntry};
use super::prepare::{DEFAULT_SHARD_BYTES, existing_store, is_shard_file};
use super::{Store, writer::ShardWriter};

/// The id that marks documents in a bare stream of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boundary {
    /// A document ends with this id, as in nanoGPT's files.
    After(TokenId),
    /// A document starts with this id, as in llm.c's.
    Before(TokenId),
}

/// Writes any [`Store`] to a folder: one in memory, one side of a split, or another tool's files.
#[derive(Clone, Debug)]
#[must_use]
pub struct Import {
    out: PathBuf,
    boundary: Option<Boundary>,
    shard_bytes: u64,
    overwrite: bool,
}

impl Import {
    /// A job that writes to `out`, which is a folder or a bucket's URL.
    pub fn new(out: impl AsRef<Path>) -> Self {
        Self {
            out: out.as_ref().to_owned(),
            boundary: None,
            shard_bytes: DEFAULT_SHARD_BYTES,
            overwrite: false,
        }
    }

    /// Cuts documents at an id. Without it, the source's own boundaries are kept.
    pub fn boundary(self, boundary: Boundary) -> Self {
        Self { boundary: Some(boundary), ..self }
    }

    /// A shard ends with the first document that takes its ids to this size. The default is 256 MiB.
    pub fn shard_bytes(self, shard_bytes: u64) -> Self {
        Self { shard_bytes, ..self }
    }

    /// Allows replacing a store in the folder.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Writes the store, and opens it.
    pub fn run(&self, source: &Store) -> Result<Store> {
        ensure!(source.token_count() > 0, Input, "{} has no tokens to import", source.name());
        if self.boundary.is_none() {
            source.require_boundaries("a store")?;
        }
        ensure!(
            self.boundary.is_none() || source.chat().is_none(),
            Settings,
            "{} holds conversations, which would be cut apart at every such id",
            source.name()
        );
        let plan = format!(
            "import of {:016x} at {:?} in shards of {}",
            source.digest(),
            self.boundary,
            self.shard_bytes
        );
        let hash = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(plan.as_bytes()));
        let destination = Destination::at_the_end(&self.out, &hash)?;
        let output = manifest::output(destination.folder(), hash.clone());
        let job = Plan { import: self, source, hash, inputs: source.stamps(), output };
        destination.run(&Runner { job, overwrite: self.overwrite }, Call::Run)?;
        Store::open(&self.out)
    }

    /// The id at which documents are cut stands around each, if the file's own end or start has it too.
    fn added(&self, source: &Store) -> Result<Added> {
        let at = |place: u64, id| {
            Ok(source.tokens(place..place + 1)?.into_iter().filter(|&found| found == id).collect())
        };
        match self.boundary {
            None => Ok(source.added().clone()),
            Some(Boundary::After(id)) => {
                at(source.token_count() - 1, id).map(|after| Added { after, ..Added::default() })
            }
            Some(Boundary::Before(id)) => at(0, id).map(|before| Added { before, ..Added::default() }),
        }
    }

    fn write_shards(&self, source: &Store, inputs: &Stamps, folder: &Path) -> Result<Vec<ShardEntry>> {
        let (dtype, tokens) = (source.dtype(), source.token_count());
        let (mut shards, mut writer) = (Vec::new(), None);
        let mut write = |part: Part| {
            let mut current: ShardWriter = match writer.take() {
                Some(current) => current,
                None => ShardWriter::create(folder, manifest::shard_name(shards.len()), dtype)?,
            };
            current.write(part.ids, [part])?;
            match part.ends && current.tokens * dtype.size_bytes() >= self.shard_bytes {
                true => shards.push(current.finish()?),
                false => writer = Some(current),
            }
            Ok(())
        };

        let (mut cursor, mut document, mut widened, mut found) = (source.cursor(), 0, Vec::new(), false);
        source.for_each_block(inputs, 0..tokens, dtype, |start, ids| {
            let end = start + ids.len() as u64;
            let mut cuts = Vec::new();
            if let Some(boundary @ (Boundary::After(id) | Boundary::Before(id))) = self.boundary {
                widened.clear();
                ids.append_to(&mut widened);
                let places = (start..).zip(&widened).filter(|(_, found)| **found == id);
                cuts.extend(places.map(|(place, _)| place + u64::from(boundary == Boundary::After(id))));
                found |= !cuts.is_empty();
                ensure!(
                    found || end < tokens,
                    Input,
                    "id {id} is nowhere in {}, so it marks no documents",
                    source.name()
                );
            } else {
                cursor.spans(document..source.document_count(), |span| {
                    cuts.extend(Some(span.end()).filter(|&cut| cut <= end));
                    span.end() <= end
                })?;
                document += cuts.len() as u64;
            }
            cuts.extend((end == tokens).then_some(end));
            cuts.dedup();
            // A cut at the block's very start closes the document that the last block left open.
            let loss = source.loss_mask(start..end)?;
            let (block, mut from) = (Part { loss: loss.as_deref(), ..Part::whole(ids) }, 0);
            for cut in cuts.into_iter().filter(|&cut| cut > 0).map(|cut| (cut - start) as usize) {
                let mut part = block.slice(std::mem::replace(&mut from, cut)..cut, true);
                if source.has_preferences() {
                    part.preference = cursor.locate(start + cut as u64 - 1)?.preference;
                }
                write(part)?;
            }
            if from < ids.len() { write(block.slice(from..ids.len(), false)) } else { Ok(()) }
        })?;
        shards.extend(writer.map(ShardWriter::finish).transpose()?);
        Ok(shards)
    }
}

struct Plan<'a> {
    import: &'a Import,
    source: &'a Store,
    hash: String,
    inputs: Stamps,
    output: Output,
}

/// Where a shard ends is known only once it is written, so there are no tasks to keep.
impl Job for Plan<'_> {
    const RESULT: &'static str = "a store";
    const MANIFEST: &'static str = manifest::FILE_NAME;

    fn output(&self) -> &Output {
        &self.output
    }

    fn inputs(&self) -> &Stamps {
        &self.inputs
    }

    fn holds_a_result(&self) -> bool {
        Manifest::is_at(&self.output.path(Self::MANIFEST))
    }

    fn is_committed(&self) -> bool {
        Manifest::of(&self.output).is_some_and(|manifest| manifest.plan == self.hash)
    }

    fn listed(&self) -> Result<Option<Vec<String>>> {
        Ok(Manifest::of(&self.output).map(|manifest| manifest.files()))
    }

    fn stage(&self) -> Result<Vec<(String, String)>> {
        let Self { import, source, .. } = self;
        let description = Description {
            tokenizer: source.tokenizer().map(TokenizerEntry::of),
            dtype: source.dtype(),
            added: import.added(source)?,
            special: source.special().unwrap_or_default(),
            chat: source.chat().cloned(),
            keep: Vec::new(),
            inputs: Vec::new(),
        };
        let shards = import.write_shards(source, &self.inputs, self.output.work())?;
        let documents = shards.iter().map(|shard| shard.documents).sum();
        // Megatron's files may hold documents with no tokens.
        let empty = if import.boundary.is_none() { source.document_count() - documents } else { 0 };
        let mut report = ReadReport::default();
        (report.documents, report.empty) = (documents, empty);
        Manifest::new(description, self.hash.clone(), shards, report).stage(&self.output)
    }
}

impl Uploadable for Plan<'_> {
    fn existing(&self, manifest: &Path) -> Option<Existing> {
        existing_store(manifest, &self.hash)
    }

    fn is_part(name: &str) -> bool {
        is_shard_file(name)
    }
}
