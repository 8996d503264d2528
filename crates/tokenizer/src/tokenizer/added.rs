//! Tokens that are found by their spelling, before any model sees the text, as Hugging Face finds them.

use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::Deserialize;
use tokenloom_base::{Result, error};

use super::{Special, TokenId};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AddedToken {
    pub id: TokenId,
    pub content: String,
    /// Special tokens are found only on request. The others always are.
    pub special: bool,
    /// Whether it is looked for after normalizing.
    pub normalized: bool,
    /// Whether it takes the white space before it, and after it.
    pub lstrip: bool,
    pub rstrip: bool,
    pub single_word: bool,
    /// It is spelt as part of ordinary words, so it is found only straight after this token.
    #[serde(skip)]
    pub only_after: Option<TokenId>,
}

impl AddedToken {
    pub fn special(content: &str, id: TokenId) -> Self {
        Self { id, content: content.into(), special: true, ..Self::default() }
    }
}

/// A stretch of text, and the added token that it spells, if any.
pub type Stretch = (Range<usize>, Option<TokenId>);

/// A search for tokens, and each of its patterns' ids.
type Matcher = (AhoCorasick, Vec<TokenId>);

#[derive(Default)]
pub struct AddedTokens {
    by_id: Vec<AddedToken>,
    has_plain: bool,
    /// Whether a plain one is normalized, and whether a special one is.
    has_normalized: [bool; 2],
    /// For those that are not normalized, and for those that are.
    matchers: OnceLock<Result<[Option<Matcher>; 2]>>,
}

impl FromIterator<AddedToken> for AddedTokens {
    fn from_iter<I: IntoIterator<Item = AddedToken>>(tokens: I) -> Self {
        let mut added = Self::default();
        tokens.into_iter().for_each(|token| added.insert(token));
        added
    }
}

impl AddedTokens {
    /// Adds `token`, in place of any other with its id.
    pub fn insert(&mut self, token: AddedToken) {
        self.has_plain |= !token.special;
        self.has_normalized[usize::from(token.special)] |= token.normalized;
        match self.by_id.binary_search_by_key(&token.id, |token| token.id) {
            Ok(at) => self.by_id[at] = token,
            Err(at) => self.by_id.insert(at, token),
        }
    }

    pub fn iter(&self) -> std::slice::Iter<'_, AddedToken> {
        self.by_id.iter()
    }

    pub fn get(&self, id: TokenId) -> Option<&AddedToken> {
        self.by_id.binary_search_by_key(&id, |token| token.id).ok().map(|at| &self.by_id[at])
    }

    /// Whether any is found even where special tokens stay text.
    pub fn has_plain(&self) -> bool {
        self.has_plain
    }

    /// Whether one of those that are found is looked for after normalizing.
    pub fn has_normalized(&self, special: Special) -> bool {
        self.has_normalized[0] || self.has_normalized[1] && special == Special::Parse
    }

    /// Those that text can spell.
    pub fn found(&self, special: Special) -> impl Iterator<Item = &AddedToken> {
        self.iter().filter(move |token| special == Special::Parse || !token.special)
    }

    /// Divides `text` at the tokens that are, or are not, `normalized`. `parses` is asked about each special one.
    pub fn split(
        &self,
        normalized: bool,
        text: &str,
        parses: impl Fn(Range<usize>) -> bool,
    ) -> Result<Vec<Stretch>> {
        let (mut stretches, mut done) = (Vec::<Stretch>::new(), 0);
        if let Some((matcher, ids)) = &self.matchers()?[usize::from(normalized)] {
            for found in matcher.find_iter(text) {
                let Some(token) = self.get(ids[found.pattern()]) else { continue };
                let follows =
                    |id| found.start() == done && stretches.last().is_some_and(|last| last.1 == Some(id));
                if token.special && !parses(found.range()) || !token.only_after.is_none_or(follows) {
                    continue;
                }
                let neighbours =
                    [text[..found.start()].chars().next_back(), text[found.end()..].chars().next()];
                if token.single_word && neighbours.into_iter().flatten().any(regex_syntax::is_word_character)
                {
                    continue;
                }
                let start = if token.lstrip { text[..found.start()].trim_end().len() } else { found.start() };
                let end = if token.rstrip {
                    text.len() - text[found.end()..].trim_start().len()
                } else {
                    found.end()
                };
                stretches.extend((done < start).then_some((done..start, None)));
                stretches.push((start.max(done).min(end)..end, Some(token.id)));
                done = end;
            }
        }
        stretches.extend((done < text.len()).then_some((done..text.len(), None)));
        Ok(stretches)
    }

    /// The searches, which are built when they are first needed.
    pub fn matchers(&self) -> Result<&[Option<Matcher>; 2]> {
        let matchers = self.matchers.get_or_init(|| Ok([self.matcher(false)?, self.matcher(true)?]));
        matchers.as_ref().map_err(Clone::clone)
    }

    fn matcher(&self, normalized: bool) -> Result<Option<Matcher>> {
        let tokens =
            || self.iter().filter(|token| token.normalized == normalized && !token.content.is_empty());
        let build = || {
            Ok((
                longest_matcher(tokens().map(|token| &*token.content))?,
                tokens().map(|token| token.id).collect(),
            ))
        };
        tokens().next().map(|_| build()).transpose()
    }

    /// Whether a token could stand across `at`, or end there, whatever follows `text`.
    pub fn touches(&self, text: &str, at: usize, with_special: bool) -> bool {
        let (before, after) = text.as_bytes().split_at(at);
        self.iter().filter(|token| with_special || !token.special).any(|token| {
            let spelling = token.content.as_bytes();
            (1..=spelling.len()).map(|cut| spelling.split_at(cut)).any(|(head, tail)| {
                before.ends_with(head) && (after.starts_with(tail) || tail.starts_with(after))
            })
        })
    }
}

/// Finds the leftmost of `spellings`, and the longest of those that start together.
pub fn longest_matcher<'a>(spellings: impl Iterator<Item = &'a str>) -> Result<AhoCorasick> {
    let built = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings);
    built.map_err(|cause| error!(Limit, "the tokenizer has too many added tokens: {cause}"))
}
