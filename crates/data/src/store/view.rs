//! Shards, and the part of them that a split keeps, seen as one stream of tokens and documents.

use std::ops::Range;
use std::sync::Arc;

use tokenloom_base::Result;
use tokenloom_tokenizer::Preference;

use super::column::{self, Column, PerColumn};
use super::ids::Ids;
use super::loss::Bits;
use super::shard::{Contents, Held, Shard};

/// Consecutive tokens of a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u64,
    pub length: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.start + self.length
    }
}

/// A place between documents: how many documents, and how many tokens, come before it.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub document: u64,
    pub token: u64,
}

pub(super) struct Shards {
    pub list: Vec<Arc<Shard>>,
    starts: Vec<Mark>,
    /// Whether any of them has each column.
    pub has: PerColumn<bool>,
    pub documents: u64,
    pub tokens: u64,
}

impl Shards {
    pub fn new(list: Vec<Arc<Shard>>) -> Self {
        let (mut starts, mut end) = (Vec::with_capacity(list.len()), Mark::default());
        for shard in &list {
            starts.push(end);
            end = Mark { document: end.document + shard.documents, token: end.token + shard.tokens };
        }
        let has = Column::ALL.map(|column| list.iter().any(|shard| shard.has[column as usize]));
        Self { list, starts, has, documents: end.document, tokens: end.token }
    }
}

/// Stretches of consecutive documents, or part of a lone one.
#[derive(Default)]
pub(super) struct Selection {
    /// Where each stretch starts, among the documents that are kept and in the shards.
    pub stretches: Vec<(Mark, Mark)>,
    pub documents: u64,
    pub tokens: u64,
    /// The one stretch is cut out of a document, and counts as a whole one.
    pub partial: bool,
}

impl Selection {
    /// The stretch that holds `place`, by the given `count`, and where it ends.
    #[inline]
    fn find(&self, place: u64, count: impl Fn(&Mark) -> u64) -> (Mark, Mark, u64) {
        let index = self.stretches.partition_point(|(kept, _)| count(kept) <= place) - 1;
        let end = self
            .stretches
            .get(index + 1)
            .map_or(Mark { document: self.documents, token: self.tokens }, |next| next.0);
        (self.stretches[index].0, self.stretches[index].1, count(&end))
    }
}

/// Reads a store, and holds on to the shard that it read last. Callers keep within the store.
pub(crate) struct Cursor<'a> {
    shards: &'a Shards,
    selection: Option<&'a Selection>,
    current: Option<Current<'a>>,
}

struct Current<'a> {
    shard: &'a Shard,
    start: Mark,
    contents: Held<'a>,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(shards: &'a Shards, selection: Option<&'a Selection>) -> Self {
        Self { shards, selection, current: None }
    }

    /// The shard that it read last.
    pub(super) fn shard(&self) -> Option<&'a Shard> {
        self.current.as_ref().map(|current| current.shard)
    }

    /// The shard that holds `place`, by the given `count`.
    #[inline(always)]
    fn seek(&mut self, place: u64, count: impl Fn(&Mark) -> u64) -> Result<&Current<'a>> {
        let holds = |Current { shard, start, .. }: &Current| {
            place.wrapping_sub(count(start)) < count(&Mark { document: shard.documents, token: shard.tokens })
        };
        if !self.current.as_ref().is_some_and(holds) {
            let index = self.shards.starts.partition_point(|start| count(start) <= place) - 1;
            let shard = &*self.shards.list[index];
            self.current =
                Some(Current { shard, start: self.shards.starts[index], contents: shard.contents()? });
        }
        Ok(self.current.as_ref().expect("it was just set"))
    }

    /// Calls `visit` with the `length` ids from `start`, in as many parts as they are stored in.
    #[inline(always)]
    pub fn read(&mut self, start: u64, length: u64, mut visit: impl FnMut(Ids)) -> Result<()> {
        self.walk(
            start,
            length,
            #[inline(always)]
            |contents, tokens| visit(contents.ids().slice(tokens)),
        )
    }

    /// The same with their loss bits, which the store has to have.
    #[inline(always)]
    pub fn read_marked(&mut self, start: u64, length: u64, mut visit: impl FnMut(Ids, Bits)) -> Result<()> {
        self.walk(start, length, |contents, tokens| {
            visit(contents.ids().slice(tokens.clone()), Bits { bytes: contents.column(Column::Loss), tokens })
        })
    }

    #[inline(always)]
    fn walk(
        &mut self,
        mut start: u64,
        length: u64,
        mut visit: impl FnMut(&Contents, Range<usize>),
    ) -> Result<()> {
        let end = start + length;
        while start < end {
            let (from, wanted) = self.selection.map_or((start, end - start), |selection| {
                let (kept, stored, stretch_end) = selection.find(start, |mark| mark.token);
                (stored.token + start - kept.token, end.min(stretch_end) - start)
            });
            let current = self.seek(from, |mark| mark.token)?;
            let within = from - current.start.token;
            let count = wanted.min(current.shard.tokens - within);
            visit(&current.contents, within as usize..(within + count) as usize);
            start += count;
        }
        Ok(())
    }

    /// The preference of the document that holds `token`.
    pub fn preference(&mut self, token: u64) -> Result<Preference> {
        self.find(token).map(|(preference, _)| preference)
    }

    /// The chosen and the rejected side of the pair that starts at `start`. Each has a token.
    pub fn sides(&mut self, start: u64) -> Result<[Span; 2]> {
        match self.find(start)? {
            (Preference::Pair { chosen_tokens }, both) if (1..both).contains(&chosen_tokens.into()) => {
                let length = chosen_tokens.into();
                Ok([Span { start, length }, Span { start: start + length, length: both - length }])
            }
            _ => {
                let shard = self.shard().expect("it has just read one");
                Err(shard
                    .damaged(Column::Pairs.name(), format_args!("the pair at token {start} has one side")))
            }
        }
    }

    /// The preference and the length of the document that holds `token`.
    fn find(&mut self, token: u64) -> Result<(Preference, u64)> {
        let token = self.selection.map_or(token, |selection| {
            let (kept, stored, _) = selection.find(token, |mark| mark.token);
            stored.token + token - kept.token
        });
        let Current { shard, start, contents } = self.seek(token, |mark| mark.token)?;
        let (mut document, mut past) = (0, shard.documents);
        while document + 1 < past {
            let middle = document.midpoint(past);
            (document, past) = if contents.offset(middle) <= token - start.token {
                (middle, past)
            } else {
                (document, middle)
            };
        }
        let [pairs, label] = [Column::Pairs, Column::Label].map(|column| contents.column(column));
        let length = contents.offset(past).min(shard.tokens).saturating_sub(contents.offset(document));
        Ok((column::preference(pairs, label, document as usize), length))
    }

    #[inline]
    pub fn span(&mut self, document: u64) -> Result<Span> {
        let mut found = Span::default();
        self.spans(document..document + 1, |span| {
            found = span;
            false
        })?;
        Ok(found)
    }

    /// Calls `visit` with each of these documents in turn, for as long as it returns true.
    #[inline]
    pub fn spans(&mut self, documents: Range<u64>, mut visit: impl FnMut(Span) -> bool) -> Result<()> {
        let mut next = documents.start;
        while next < documents.end {
            let (kept, stored, stretch_end) = match self.selection {
                Some(selection) if selection.partial => {
                    visit(Span { start: 0, length: selection.tokens });
                    return Ok(());
                }
                Some(selection) => selection.find(next, |mark| mark.document),
                None => (Mark::default(), Mark::default(), u64::MAX),
            };
            let from = stored.document + next - kept.document;
            let Current { shard, start, contents } = self.seek(from, |mark| mark.document)?;
            let first = from - start.document;
            let count = (documents.end.min(stretch_end) - next).min(shard.documents - first);
            let shift = start.token.wrapping_add(kept.token).wrapping_sub(stored.token);
            let mut offset = contents.offset(first);
            for document in first..first + count {
                let end = contents.offset(document + 1);
                let ends_fit =
                    (document > 0 || offset == 0) && (document + 1 < shard.documents || end == shard.tokens);
                if end < offset || end > shard.tokens || !ends_fit {
                    return Err(shard.bad_offsets(document));
                }
                if !visit(Span { start: offset.wrapping_add(shift), length: end - offset }) {
                    return Ok(());
                }
                offset = end;
            }
            next += count;
        }
        Ok(())
    }

    /// Calls `visit` with each of these documents in turn.
    #[inline]
    pub fn each_span(&mut self, documents: Range<u64>, mut visit: impl FnMut(Span)) -> Result<()> {
        self.spans(documents, |span| {
            visit(span);
            true
        })
    }
}
