//! Where raw text can be cut, so that each side is normalized, split and encoded alone and no id changes.
//!
//! Most characters are *inert*: the normalizer makes one character of them, their image, and never combines them
//! with what precedes. Between two of those, text can be cut if the pre-tokenizer parts their images, or if no piece
//! holds the two side by side. A character that is not inert may change the one before it, so the cut before that one
//! is lost too. For ASCII the answers are in a table of pairs.

use super::memo::Memo;
use super::normalizer::{self, Step};
use super::pre_tokenizer::PreTokenizer;
use super::{BLANK, Method, Pieces, bert};

/// Bits of an entry in the table of pairs: text can be cut between them; it can, but both are white space; the
/// second needs a closer look.
const CUT: u32 = 1;
const WHITE_CUT: u32 = 1 << 8;
const CLOSER: u32 = 1 << 16;
/// A run of white space is cut at every eighth place, so that its parts are short enough for the cache.
const RUN_CUTS: u64 = 0x8080_8080_8080_8080;

/// A character's image, and flags.
#[derive(Clone, Copy)]
struct Class(u32);

impl Class {
    const INERT: u32 = 1 << 21;
    /// It leaves the next character alone.
    const CLOSED: u32 = 1 << 22;
    /// It is white space at some step.
    const WHITE: u32 = 1 << 23;
    /// What the next character becomes may depend on this one.
    const BINDS: u32 = 1 << 24;
    /// A blank before which text can be cut, whatever it follows.
    const FREE: u32 = 1 << 25;
    /// The pre-tokenizer starts a word with it, and ends one with it.
    const STARTS: u32 = 1 << 26;
    const ENDS: u32 = 1 << 27;
    /// It may be in a run that the model makes one unknown token of.
    const FUSES: u32 = 1 << 28;
    /// Such a run cannot be cut beside it, and joined again afterwards.
    const HOLDS: u32 = 1 << 29;

    #[inline(always)]
    fn is(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    fn image(self) -> u32 {
        self.0 & (Self::INERT - 1)
    }

    /// Whether text that ends with it surely ends in a word, once it is normalized.
    fn is_solid(self) -> bool {
        self.is(Self::INERT) && !self.is(Self::WHITE)
    }
}

#[derive(Default)]
pub struct Boundaries {
    classes: Memo,
    /// By two bytes, as a little-endian number.
    pairs: Vec<u32>,
    /// What a blank is when it reaches the model.
    blank: char,
    frees_blanks: bool,
    is_context_free: bool,
}

impl Boundaries {
    /// Fills in those of `pieces`, which is otherwise complete.
    pub fn find(pieces: &mut Pieces) {
        let Pieces { steps, pre_tokenizer, method, boundaries, .. } = pieces;
        *boundaries = Self::default();
        boundaries.blank = match &steps[..] {
            [Step::SentencePiece(own)] => own.blank,
            _ if pre_tokenizer.writes_blanks() => BLANK,
            _ => ' ',
        };
        boundaries.is_context_free =
            steps.iter().all(Step::is_context_free) && !pre_tokenizer.drops_white_space();
        // A part drops the blanks at its end when it squeezes them, so no later step may need them.
        let mut from_squeeze = steps.iter().skip_while(|step| !matches!(step, Step::Squeeze(_)));
        let squeezes_last = !(matches!(from_squeeze.next(), Some(Step::Squeeze(BLANK)))
            && pre_tokenizer.drops_white_space())
            && from_squeeze.all(|step| matches!(step, Step::Strip { .. }));
        let starts_piece = method.neighbours().is_none_or(|neighbours| !neighbours.has_inner_blank);
        boundaries.frees_blanks = squeezes_last && (pre_tokenizer.splits() || starts_piece);

        let classes: Vec<_> = (0..128_u8).map(|byte| pieces.class(byte.into())).collect();
        let mut pairs = vec![0; 1 << 16];
        pairs[0xC0 << 8..].fill(CLOSER);
        for (row, (&after, byte)) in pairs.chunks_mut(256).zip(classes.iter().zip(0_u8..)) {
            if !(after.is(Class::INERT) && after.is(Class::CLOSED)) {
                row.fill(CLOSER);
                continue;
            }
            for (entry, &before) in row.iter_mut().zip(&classes) {
                let is_run = byte == b' ' && before.is(Class::WHITE) && after.is(Class::FREE);
                *entry = if is_run { WHITE_CUT } else { u32::from(pieces.parts(before, after)) * CUT };
            }
        }
        pieces.boundaries.pairs = pairs;
    }
}

impl Pieces {
    #[inline(always)]
    fn class(&self, character: char) -> Class {
        Class(self.boundaries.classes.get(character, || self.classify(character)))
    }

    fn classify(&self, character: char) -> u32 {
        let Boundaries { blank, frees_blanks, is_context_free, .. } = self.boundaries;
        let image = normalizer::image(&self.steps, character);
        let flag = |flag: u32, is_set: bool| if is_set { flag } else { 0 };
        let always = flag(Class::CLOSED, image.is_closed) | flag(Class::WHITE, image.is_white);
        let Some(own) = image.character else { return always | Class::BINDS };
        let is_blank = own == ' ' || own.is_whitespace() && self.pre_tokenizer.drops_white_space();
        let own = if is_blank { blank } else { own };
        let is_bert = self.pre_tokenizer == PreTokenizer::Bert;
        let is_isolated = is_bert && (image.is_padded || bert::is_punctuation(own));
        let is_edge = self.unknown.edges.contains(&own);
        let (fuses, holds) = match &self.method {
            Method::Bpe(bpe) => (self.unknown.fuses() && !bpe.has_piece(own), true),
            Method::Unigram(unigram) => {
                (is_edge || unigram.id(own.encode_utf8(&mut [0; 4])).is_none(), is_edge)
            }
            Method::WordPiece(_) => (false, false),
        };
        u32::from(own)
            | Class::INERT
            | always
            | flag(Class::BINDS, image.is_white && !is_context_free || !image.is_closed)
            | flag(Class::FREE, is_blank && frees_blanks && !fuses)
            | flag(Class::STARTS, is_isolated || own == blank && self.pre_tokenizer.splits())
            | flag(Class::ENDS, is_isolated)
            | flag(Class::FUSES, fuses)
            | flag(Class::HOLDS, holds)
    }

    /// Whether text can be cut between these two, if the characters around them change neither.
    #[inline(always)]
    fn parts(&self, before: Class, after: Class) -> bool {
        if before.is(Class::BINDS) {
            return after.is(Class::FREE) && before.is(Class::CLOSED) && !before.is(Class::WHITE);
        }
        let no_piece_spans = self.method.neighbours().is_some_and(|neighbours| {
            let (both, either) = (Class(before.0 & after.0), Class(before.0 | after.0));
            !(neighbours.contains(before.image(), after.image())
                | both.is(Class::FUSES) & either.is(Class::HOLDS))
        });
        after.is(Class::INERT)
            & (after.is(Class::STARTS | Class::FREE) | before.is(Class::ENDS) | no_piece_spans)
    }

    /// Sets `starts` to a bit for each byte of `text`, which is set where a cut starts a part.
    pub(super) fn mark_starts(&self, text: &str, starts: &mut Vec<u64>, closer: &mut Vec<u64>) {
        let Some(pairs) = self.boundaries.pairs.first_chunk() else { return };
        starts.clear();
        closer.clear();
        let bytes = text.as_bytes();
        for offset in (0..bytes.len()).step_by(64) {
            let [cuts, unusual] = match offset.checked_sub(1).and_then(|at| bytes[at..].first_chunk()) {
                Some(block) => look_up(pairs, block),
                None => {
                    let (rest, mut block) = (&bytes[offset..bytes.len().min(offset + 64)], [0; 65]);
                    block[0] = bytes[offset.saturating_sub(1)];
                    block[1..=rest.len()].copy_from_slice(rest);
                    look_up(pairs, &block).map(|bits| bits & u64::MAX >> (64 - rest.len()))
                }
            };
            starts.push(cuts);
            closer.push(unusual);
        }
        let mut done = 0;
        for (&(mut bits), offset) in closer.iter().zip((0..).step_by(64)) {
            while bits != 0 && done < offset + 64 {
                let at = offset + bits.trailing_zeros() as usize;
                if at >= done {
                    done = self.mark_closely(text, at, starts);
                }
                bits &= bits - 1;
            }
        }
        starts.iter_mut().take(1).for_each(|first| *first |= 1);
    }

    /// Marks character by character from `start`, until the table is right again, and returns that place.
    fn mark_closely(&self, text: &str, start: usize, starts: &mut [u64]) -> usize {
        let mut set = |at: usize, is_cut: bool| {
            let bits = &mut starts[at / 64];
            *bits = *bits & !(1 << (at % 64)) | u64::from(is_cut) << (at % 64);
        };
        let (mut before_at, before) = text[..start].char_indices().next_back().unwrap_or((0, ' '));
        let (mut before, mut is_sure) = (self.class(before), true);
        for (at, character) in text[start..].char_indices() {
            let (at, after) = (start + at, self.class(character));
            set(at, is_sure & self.parts(before, after));
            if !after.is(Class::INERT) {
                set(before_at, false);
            }
            (is_sure, before, before_at) = (before.is(Class::CLOSED), after, at);
            if character.is_ascii() && is_sure && after.is(Class::INERT) && after.is(Class::CLOSED) {
                return at + 1;
            }
        }
        text.len()
    }

    /// Whether `text`, once it is normalized, surely ends with the image of its last character, and that is in a word.
    pub(super) fn ends_solidly(&self, text: &str) -> bool {
        let mut classes = text.chars().rev().map(|character| self.class(character));
        classes.next().is_some_and(Class::is_solid) && classes.next().is_none_or(|own| own.is(Class::CLOSED))
    }

    /// Whether `text` can be cut at `at`, whatever follows it. Such a cut also keeps the white space at the text's
    /// start and end whole.
    pub fn is_cut(&self, text: &str, at: usize) -> bool {
        let Some((left, right)) = text.split_at_checked(at) else { return false };
        let mut later = right.chars().map(|character| self.class(character));
        let (Some(before), Some(after)) = (left.chars().next_back(), later.next()) else { return false };
        self.parts(self.class(before), after)
            && self.ends_solidly(left)
            && later.next().is_some_and(|next| next.is(Class::INERT))
    }

    /// Whether `character` reaches the model as a blank.
    pub fn is_blank(&self, character: char) -> bool {
        let class = self.class(character);
        class.is(Class::INERT) && class.image() == u32::from(self.boundaries.blank)
    }
}

/// The cuts before the last 64 of these bytes, and those of them that need a closer look.
#[inline(always)]
fn look_up(pairs: &[u32; 1 << 16], block: &[u8; 65]) -> [u64; 2] {
    let mut masks = [0; 3];
    for start in (0..64).step_by(8) {
        let entry =
            |at: usize| pairs[usize::from(u16::from_le_bytes([block[start + at], block[start + at + 1]]))];
        // An entry's bits are a byte apart, so eight entries add up to a byte of each mask.
        let eight = (0..8).fold(0, |eight, at| eight | entry(at) << at);
        for (mask, byte) in masks.iter_mut().zip(eight.to_le_bytes()) {
            *mask |= u64::from(byte) << start;
        }
    }
    let [cuts, white, closer] = masks;
    // A run's last blank stays with the word after it.
    [cuts | white & (!(white >> 1) | RUN_CUTS), closer]
}
