//! Where a long document can be cut, so that several workers encode it and no id changes.

use super::model::Core;
use super::{Special, Tokenizer};

/// The most text that an engine which holds all of it, many times over, is given at once.
const MAX_UNCUT_BYTES: usize = 32 << 20;
/// How far from its end a text is searched. One with no cut comes again and again, a quarter of this longer each time.
const SEARCHED_BYTES: usize = 1 << 20;

impl Tokenizer {
    /// The last place near its end where `text`, whatever follows it, can be cut.
    #[doc(hidden)]
    pub fn last_cut(&self, text: &str, special: Special) -> Option<usize> {
        let clear = |at| !self.model.added.touches(text, at, special == Special::Parse);
        match &self.model.core {
            Core::Bytes(core) => {
                last(text, |at, before, after| core.always_splits(before, after) && clear(at))
            }
            Core::Pieces(pieces) => {
                let needs_blank = pieces.cuts_need_blank(&self.model.added, special)?;
                last(text, |at, _, after| {
                    pieces.is_cut(text, at) && (!needs_blank || pieces.is_blank(after)) && clear(at)
                })
            }
            Core::General(general) if general.splits_at_white_space() => last(text, |at, before, after| {
                (before.is_ascii_graphic() || is_han(before)) && matches!(after, ' ' | '\n') && clear(at)
            }),
            _ => None,
        }
    }
}

/// The last place between two characters that `allows` accepts.
pub(super) fn last(text: &str, allows: impl Fn(usize, char, char) -> bool) -> Option<usize> {
    let near_end = text.char_indices().rev().take_while(|(at, _)| text.len() - at <= SEARCHED_BYTES);
    let mut neighbours = near_end.zip(text.chars().rev().skip(1));
    neighbours.find(|&((at, after), before)| allows(at, before, after)).map(|((at, _), _)| at)
}

/// The common Han characters and their full stop, which no normalization changes or joins.
pub(super) fn is_han(character: char) -> bool {
    matches!(character, '\u{4E00}'..='\u{9FFF}' | '。')
}

pub(super) fn check_uncut(text: &str) -> tokenloom_base::Result<()> {
    tokenloom_base::ensure!(
        text.len() <= MAX_UNCUT_BYTES,
        Limit,
        "this tokenizer takes at most {} MiB of text at once, and a document has {}; \
         divide it, for instance with --documents paragraph",
        MAX_UNCUT_BYTES >> 20,
        text.len().div_ceil(1 << 20)
    );
    Ok(())
}
