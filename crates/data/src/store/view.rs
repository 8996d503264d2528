//! Shards, and the part of them that a split keeps, seen as one stream of tokens and documents.

use std::ops::Range;
use std::sync::Arc;

use tokenloom_base::Result;
use tokenloom_tokenizer::Preference;

use super::column::{self, Column, PerColumn};
use super::ids::Ids;
use super::loss::Bits;
use super::remote::Need;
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

/// The documents and the tokens that a store keeps of one shard.
pub(crate) struct ShardRange {
    pub documents: Range<u64>,
    pub tokens: Range<u64>,
}

/// Where a token stands in its document.
#[derive(Clone, Copy)]
pub(crate) struct Located {
    /// Its number in the whole store, whatever a split keeps. None where the format has no boundaries.
    pub document: Option<u64>,
    /// The tokens before it: in the document, or else in the store.
    pub offset: u64,
    /// The document's tokens from it on.
    pub remaining: u64,
    pub preference: Preference,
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

    /// What `selection` keeps of each.
    pub fn ranges(&self, selection: Option<&Selection>) -> Vec<ShardRange> {
        let kept = |start: u64, length: u64, count: fn(&Mark) -> u64| {
            let [from, to] = [start, start + length]
                .map(|stored| selection.map_or(stored, |own| own.kept_by(stored, count)));
            from..to
        };
        let range = |(shard, start): (&Arc<Shard>, &Mark)| ShardRange {
            documents: kept(start.document, shard.documents, |mark| mark.document),
            tokens: kept(start.token, shard.tokens, |mark| mark.token),
        };
        self.list.iter().zip(&self.starts).map(range).collect()
    }

    /// The shard that has document `number`, and its index there.
    pub fn of_document(&self, number: u64) -> (&Shard, u64) {
        let index = self.starts.partition_point(|start| start.document <= number) - 1;
        (&self.list[index], number - self.starts[index].document)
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

    /// How many of the shards' first `tokens` it keeps.
    pub fn kept_of(&self, tokens: u64) -> u64 {
        self.kept_by(tokens, |mark| mark.token)
    }

    /// The same, by the given `count`.
    fn kept_by(&self, place: u64, count: fn(&Mark) -> u64) -> u64 {
        let next = self.stretches.partition_point(|(_, stored)| count(stored) <= place);
        let Some((kept, stored)) = self.stretches[..next].last() else { return 0 };
        let end = self
            .stretches
            .get(next)
            .map_or(Mark { document: self.documents, token: self.tokens }, |next| next.0);
        (count(kept) + place - count(stored)).min(count(&end))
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
    fn seek(&mut self, place: u64, count: impl Fn(&Mark) -> u64, need: Need) -> Result<&Current<'a>> {
        let holds = |Current { shard, start, contents }: &Current| {
            place.wrapping_sub(count(start)) < count(&Mark { document: shard.documents, token: shard.tokens })
                && contents.meets(need)
        };
        if !self.current.as_ref().is_some_and(holds) {
            let index = self.shards.starts.partition_point(|start| count(start) <= place) - 1;
            let shard = &*self.shards.list[index];
            self.current =
                Some(Current { shard, start: self.shards.starts[index], contents: shard.contents(need)? });
        }
        Ok(self.current.as_ref().expect("it was just set"))
    }

    /// Calls `visit` with the `length` ids from `start`, in as many parts as they are stored in.
    #[inline(always)]
    pub fn read(&mut self, start: u64, length: u64, mut visit: impl FnMut(Ids)) -> Result<()> {
        self.walk(
            start,
            length,
            Need::Ids,
            #[inline(always)]
            |contents, tokens| visit(contents.ids().slice(tokens)),
        )
    }

    /// The same with their loss bits, which the store has to have.
    #[inline(always)]
    pub fn read_marked(&mut self, start: u64, length: u64, mut visit: impl FnMut(Ids, Bits)) -> Result<()> {
        self.walk(start, length, Need::Ids, |contents, tokens| {
            visit(contents.ids().slice(tokens.clone()), Bits { bytes: contents.column(Column::Loss), tokens })
        })
    }

    /// The same with the bits alone.
    pub fn read_bits(&mut self, start: u64, length: u64, mut visit: impl FnMut(Bits)) -> Result<()> {
        self.walk(start, length, Need::Loss, |contents, tokens| {
            visit(Bits { bytes: contents.column(Column::Loss), tokens })
        })
    }

    #[inline(always)]
    fn walk(
        &mut self,
        mut start: u64,
        length: u64,
        need: Need,
        mut visit: impl FnMut(&Contents, Range<usize>),
    ) -> Result<()> {
        let end = start + length;
        while start < end {
            let (from, wanted) = self.selection.map_or((start, end - start), |selection| {
                let (kept, stored, stretch_end) = selection.find(start, |mark| mark.token);
                (stored.token + start - kept.token, end.min(stretch_end) - start)
            });
            let current = self.seek(from, |mark| mark.token, need)?;
            let within = from - current.start.token;
            let count = wanted.min(current.shard.tokens - within);
            visit(&current.contents, within as usize..(within + count) as usize);
            start += count;
        }
        Ok(())
    }

    /// The document that holds `token`.
    pub fn locate(&mut self, token: u64) -> Result<Located> {
        let token = self.selection.map_or(token, |selection| {
            let (kept, stored, _) = selection.find(token, |mark| mark.token);
            stored.token + token - kept.token
        });
        let Current { shard, start, contents } = self.seek(token, |mark| mark.token, Need::Index)?;
        if shard.documents == 0 {
            return Ok(Located {
                document: None,
                offset: token,
                remaining: u64::MAX,
                preference: Preference::None,
            });
        }
        let (token, mut index, mut past) = (token - start.token, 0, shard.documents);
        while index + 1 < past {
            let middle = index.midpoint(past);
            (index, past) = if contents.offset(middle) <= token { (middle, past) } else { (index, middle) };
        }
        let (from, to) = (contents.offset(index), contents.offset(past));
        if !(from..to).contains(&token) || to > shard.tokens {
            return Err(shard.bad_offsets(index));
        }
        let [pairs, label] = [Column::Pairs, Column::Label].map(|column| contents.column(column));
        let (document, preference) =
            (Some(start.document + index), column::preference(pairs, label, index as usize));
        Ok(Located { document, offset: token - from, remaining: to - token, preference })
    }

    /// The chosen and the rejected side of the pair that starts at `start`. Each has a token.
    pub fn sides(&mut self, start: u64) -> Result<[Span; 2]> {
        let Located { preference, remaining, .. } = self.locate(start)?;
        match preference {
            Preference::Pair { chosen_tokens } if (1..remaining).contains(&chosen_tokens.into()) => {
                let length = chosen_tokens.into();
                Ok([Span { start, length }, Span { start: start + length, length: remaining - length }])
            }
            _ => {
                let shard = self.shard().expect("it has just read one");
                Err(shard
                    .damaged(Column::Pairs.name(), format_args!("the pair at token {start} has one side")))
            }
        }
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
            let Current { shard, start, contents } = self.seek(from, |mark| mark.document, Need::Index)?;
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
