//! The splitting of normalized text into the words that a model takes.

use regex_syntax::is_word_character;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;

use super::{BLANK, Start, bert};

#[derive(Clone, Copy, PartialEq)]
pub enum PreTokenizer {
    /// The text is one word.
    None,
    Bert,
    /// Runs of letters and digits, and runs of other marks, between white space.
    Whitespace,
    /// Writes each blank as [`BLANK`]. If it `splits`, each of those starts a word.
    Metaspace {
        prepend: PrependScheme,
        splits: bool,
    },
    /// `WhitespaceSplit`, and then a `Metaspace` that always prepends and splits.
    WhitespaceMetaspace,
}

impl PreTokenizer {
    /// Whether all white space parts words, and a run of it does no more than one blank.
    pub fn drops_white_space(self) -> bool {
        matches!(self, Self::Bert | Self::Whitespace | Self::WhitespaceMetaspace)
    }

    pub fn writes_blanks(self) -> bool {
        matches!(self, Self::Metaspace { .. } | Self::WhitespaceMetaspace)
    }

    /// Whether each blank starts a word.
    pub fn splits(self) -> bool {
        !matches!(self, Self::None | Self::Metaspace { splits: false, .. })
    }

    /// Calls `visit` with each word of `text`. None is empty.
    pub fn for_each_word(self, text: &str, start: Start, buffer: &mut String, mut visit: impl FnMut(&str)) {
        let mut metaspace = |text: &str, prepends: bool, splits: bool| {
            buffer.clear();
            buffer.extend((prepends && !text.starts_with([' ', BLANK])).then_some(BLANK));
            let mut done = 0;
            for character in text.chars() {
                let is_blank = matches!(character, ' ' | BLANK);
                if is_blank && splits && done < buffer.len() {
                    visit(&buffer[std::mem::replace(&mut done, buffer.len())..]);
                }
                buffer.push(if is_blank { BLANK } else { character });
            }
            visit(&buffer[done..]);
        };
        match self {
            _ if text.is_empty() => {}
            Self::None => visit(text),
            Self::Bert => bert::for_each_word(text, visit),
            Self::Whitespace => {
                for mut rest in text.split_whitespace() {
                    while let Some(is_word) = rest.chars().next().map(is_word_character) {
                        let end = rest.find(|next| is_word_character(next) != is_word).unwrap_or(rest.len());
                        visit(&rest[..end]);
                        rest = &rest[end..];
                    }
                }
            }
            Self::Metaspace { prepend, splits } => {
                let prepends = match prepend {
                    PrependScheme::Always => start != Start::Inside,
                    PrependScheme::First => start == Start::Text,
                    PrependScheme::Never => false,
                };
                metaspace(text, prepends, splits);
            }
            Self::WhitespaceMetaspace => {
                for (index, word) in text.split(char::is_whitespace).enumerate() {
                    if !word.is_empty() {
                        metaspace(word, index > 0 || start != Start::Inside, true);
                    }
                }
            }
        }
    }
}
