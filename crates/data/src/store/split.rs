//! Training and validation parts of a store, as views. No token is copied or rewritten.

use std::sync::Arc;

use tokenloom_base::{Result, choice, ensure};

use super::digest::{Digest, Digester};
use super::ids::Part;
use super::view::{Mark, Selection, Span};
use super::{Column, Need, Store};

choice! {
    /// One side of a split.
    pub enum Split {
        /// What is not held out.
        Train = "train",
        /// What is held out.
        Validation = "validation",
    }
}

impl Store {
    /// One side of the split that holds out `validation_share` of the documents.
    ///
    /// A hash of a document's ids decides its side. So copies fall on one side, and a document stays
    /// where it is when the data grows or is reordered. A lone document, or a format without
    /// boundaries, splits by position, with the end held out.
    pub fn split(&self, side: Split, validation_share: f64) -> Result<Self> {
        ensure!(
            validation_share > 0.0 && validation_share < 1.0,
            Settings,
            "validation_share is {validation_share}, and must lie between 0 and 1"
        );
        ensure!(self.selection.is_none(), Settings, "{} is one side of a split already", self.name());
        ensure!(
            self.chat().is_none() || self.document_count() > 1,
            Input,
            "{} holds one conversation, which cannot be split",
            self.name()
        );
        let threshold = (validation_share * 2_f64.powi(32)).round() as u64;
        let selection = match self.document_count() {
            0 | 1 => self.select_by_position(side, validation_share),
            _ => self.select_by_key(|key| (u64::from(key) < threshold) == (side == Split::Validation))?,
        };
        let mut about = (*self.about).clone();
        about.whole = Some(Arc::clone(&self.about));
        about.split = Some((side, validation_share));
        about.name = format!("the {side} split of {}", self.name());
        about.digest = about.digest.then(Digest { value: threshold << 1 | side as u64, documents: 1 });
        if selection.partial && side == Split::Train {
            about.added.after.clear();
        }
        Ok(Self {
            shards: Arc::clone(&self.shards),
            selection: Some(Arc::new(selection)),
            about: Arc::new(about),
        })
    }

    /// The held-out side of the split that this is a side of, or else itself.
    pub(crate) fn held_out(&self) -> Result<Self> {
        let Some(((_, share), about)) = self.about.split.zip(self.about.whole.clone()) else {
            return Ok(self.clone());
        };
        Self { shards: Arc::clone(&self.shards), selection: None, about }.split(Split::Validation, share)
    }

    /// What it is called, split or not.
    pub(crate) fn whole_name(&self) -> &str {
        self.about.whole.as_ref().map_or(self.name(), |whole| &whole.name)
    }

    /// The same store less some whole documents, each given in order with its number and its span.
    pub(crate) fn without(&self, left_out: &[(u64, Span)]) -> Self {
        let whole = [(Mark::default(), Mark::default())];
        let before = self.selection.as_ref().map_or(&whole[..], |selection| &selection.stretches);
        let end = Mark { document: self.document_count(), token: self.token_count() };
        let (mut after, mut left_out) = (Selection::default(), left_out.iter().peekable());
        for (index, &(first, stored)) in before.iter().enumerate() {
            let (mut from, last) = (first, before.get(index + 1).map_or(end, |next| next.0));
            while from.document < last.document {
                let gap = left_out.next_if(|(document, _)| *document < last.document);
                let to = gap.map_or(last, |&(document, span)| Mark { document, token: span.start });
                if to.document > from.document {
                    let source = Mark {
                        document: stored.document + from.document - first.document,
                        token: stored.token + from.token - first.token,
                    };
                    after.stretches.push((Mark { document: after.documents, token: after.tokens }, source));
                    after.documents += to.document - from.document;
                    after.tokens += to.token - from.token;
                }
                from =
                    gap.map_or(last, |&(document, span)| Mark { document: document + 1, token: span.end() });
            }
        }
        Self { selection: Some(Arc::new(after)), ..self.clone() }
    }

    fn select_by_position(&self, side: Split, validation_share: f64) -> Selection {
        let held_out = (self.token_count() as f64 * validation_share).round() as u64;
        let boundary = self.token_count() - held_out;
        let (token, tokens) = if side == Split::Train { (0, boundary) } else { (boundary, held_out) };
        let stretches = vec![(Mark::default(), Mark { document: 0, token })];
        Selection { stretches, documents: self.document_count().min(tokens), tokens, partial: true }
    }

    fn select_by_key(&self, keeps: impl Fn(u32) -> bool) -> Result<Selection> {
        let (mut selection, mut document, mut kept_last) = (Selection::default(), 0, false);
        let _fetching = self.prefetch(&[Need::Keys, Need::Index])?;
        let (mut reader, mut digester, mut outcome) = (self.cursor(), Digester::default(), Ok(()));
        for shard in &self.shards.list {
            let stored = shard.map_column(Column::Keys)?;
            let mut stored =
                stored.iter().flat_map(|keys| keys.as_chunks().0).map(|&key| u32::from_le_bytes(key));
            self.cursor().spans(document..document + shard.documents, |span| {
                let key = stored.next().or_else(|| {
                    let mut key = None;
                    // A document lies in one shard, so it comes in one part.
                    outcome =
                        reader.read(span.start, span.length, |ids| key = digester.feed(Part::whole(ids)));
                    key
                });
                let kept = key.is_some_and(&keeps);
                if kept && !kept_last {
                    let among_kept = Mark { document: selection.documents, token: selection.tokens };
                    selection.stretches.push((among_kept, Mark { document, token: span.start }));
                }
                selection.documents += u64::from(kept);
                selection.tokens += if kept { span.length } else { 0 };
                (document, kept_last) = (document + 1, kept);
                outcome.is_ok()
            })?;
            outcome.clone()?;
        }
        Ok(selection)
    }
}
