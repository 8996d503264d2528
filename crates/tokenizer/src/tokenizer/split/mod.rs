//! Splits text into the words that byte-level BPE merges within, without a regex.
//!
//! Each 64 bytes become one bit mask a class of character ([`block`]), and shifts give the starts of
//! words. Any other pattern is [`compiled`]. The plain twin of each splitter is its pattern, run as a regex.

mod block;
mod characters;
mod cl100k;
mod class;
mod compiled;
mod gpt2;
mod scan;
#[cfg(test)]
pub(super) mod tests;
mod twin;

#[cfg(target_arch = "x86_64")]
pub(super) use block::Avx2;
pub(super) use block::{BLOCK_BYTES, Classifier, Portable, with_widest};
use characters::class_of;
use cl100k::Cl100kSplitter;
use class::{KIND, LETTER, NUMBER, SPACE, UPPER};
pub use compiled::CompiledTwin;
pub(super) use compiled::{Compiled, Dialect, MarkedSplitter, Step};
use gpt2::Gpt2Splitter;
use serde_json::{Value, json};
pub use twin::SplitterTwin;

tokenloom_base::choice! {
    /// A known rule for splitting text into words, which tokens then never cross.
    #[derive(Default)]
    pub enum Pattern {
        /// GPT-2's: letters, digits or punctuation, each with a blank before.
        #[default]
        Gpt2 = "gpt2",
        /// GPT-4's: digits go in threes, and line breaks stay with punctuation.
        Cl100k = "cl100k",
        /// Llama 3's: as cl100k, but for white space at the very end.
        Llama3 = "llama3",
        /// Qwen's: as Llama 3's, with each digit alone.
        Qwen = "qwen",
        /// GPT-4o's: as Llama 3's, but words also break where their case does.
        O200k = "o200k",
        /// SmolLM2's: as GPT-2's, with each digit alone.
        Smollm2 = "smollm2",
    }
}

/// How a vocabulary splits text.
pub enum Words {
    Known(Pattern),
    Compiled(Box<Compiled>),
    /// A regex of tiktoken's that cannot be compiled.
    Regex(fancy_regex::Regex),
}

impl Words {
    /// Whether text may be cut between these two characters, and each side split alone.
    pub fn always_splits(&self, before: char, after: char) -> bool {
        match self {
            Self::Known(pattern) => pattern.always_splits(before, after),
            Self::Compiled(compiled) => compiled.always_splits(before, after),
            Self::Regex(_) => false,
        }
    }
}

/// What one block of text holds. Bit i stands for the byte at `offset + i`.
pub(super) struct Block {
    pub offset: usize,
    pub starts: u64,
    /// The first bytes of characters outside ASCII.
    pub leads: u64,
    /// Blanks that follow a blank. A splitter may leave out any.
    pub blanks: u64,
}

pub(super) trait Splitter {
    fn next_block(&mut self) -> Option<Block>;
}

/// Work on the blocks of a text, compiled once for each splitter.
pub(super) trait BlockWork {
    fn run(self, splitter: impl Splitter);
}

/// tiktoken's own spellings, whose possessive quantifiers other regex engines read differently.
const TIKTOKEN_SPELLINGS: [(Pattern, &str); 2] = [
    (Pattern::Gpt2, r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"),
    (
        Pattern::Cl100k,
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
    ),
];

impl Pattern {
    /// The pattern as a regex. SmolLM2's is applied after each digit has been set apart.
    pub(super) fn regex(self) -> String {
        const CONTRACTION: &str = "'s|'t|'re|'ve|'m|'ll|'d";
        const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
        const OTHERS: &str = r" ?[^\s\p{L}\p{N}]+";
        const WHITE: &str = r"\s+(?!\S)|\s+";
        let llama = |digits, end| {
            format!(
                r"(?i:{CONTRACTION})|{LEAD}\p{{L}}+|\p{{N}}{digits}|{OTHERS}[\r\n]*|{end}\s*[\r\n]+|{WHITE}"
            )
        };
        match self {
            Self::Gpt2 | Self::Smollm2 => format!(r"{CONTRACTION}| ?\p{{L}}+| ?\p{{N}}+|{OTHERS}|{WHITE}"),
            Self::Cl100k => llama("{1,3}", r"\s+\z|"),
            Self::Llama3 => llama("{1,3}", ""),
            Self::Qwen => llama("", ""),
            Self::O200k => {
                let (upper, lower) = (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
                let word =
                    |uppers, lowers| format!("{LEAD}{upper}{uppers}{lower}{lowers}(?i:{CONTRACTION})?");
                let (mixed, capitals) = (word('*', '+'), word('+', '*'));
                format!(r"{mixed}|{capitals}|\p{{N}}{{1,3}}|{OTHERS}[\r\n/]*|\s*[\r\n]+|{WHITE}")
            }
        }
    }

    /// The pattern that a `tokenizer.json` spells so.
    pub(super) fn of_regex(regex: &str) -> Option<Self> {
        let known = [Self::Gpt2, Self::Cl100k, Self::Llama3, Self::Qwen, Self::O200k];
        known.into_iter().find(|pattern| pattern.regex() == regex)
    }

    /// The pattern that tiktoken is given so.
    pub(super) fn of_tiktoken_regex(regex: &str) -> Option<Self> {
        let own = TIKTOKEN_SPELLINGS.iter().find(|(_, spelling)| *spelling == regex);
        own.map(|&(pattern, _)| pattern).or_else(|| Self::of_regex(regex))
    }

    /// The `pre_tokenizer` of a byte-level `tokenizer.json` with this pattern.
    pub(crate) fn pre_tokenizer_json(self) -> Value {
        let bytes = |splits| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": splits});
        let steps = match self {
            Self::Gpt2 => return bytes(true),
            Self::Smollm2 => [json!({"type": "Digits", "individual_digits": true}), bytes(true)],
            _ => [
                json!({"type": "Split", "pattern": {"Regex": self.regex()}, "behavior": "Isolated", "invert": false}),
                bytes(false),
            ],
        };
        json!({"type": "Sequence", "pretokenizers": steps})
    }

    /// Hands `work` the blocks of `text`, with the widest instructions that this CPU has.
    pub(super) fn split(self, text: &str, work: impl BlockWork) {
        with_widest!(|classifier| self.split_with(classifier, text, work));
    }

    #[inline(always)]
    pub(super) fn split_with(self, classifier: impl Classifier, text: &str, work: impl BlockWork) {
        match self {
            Self::Gpt2 | Self::Smollm2 => {
                work.run(Gpt2Splitter::new(text, self == Self::Smollm2, classifier))
            }
            _ => work.run(Cl100kSplitter::new(text, self, classifier)),
        }
    }

    /// Calls `visit` with each word of `text`, in order.
    pub(crate) fn for_each_word<'a>(self, text: &'a str, visit: impl FnMut(&'a str)) {
        self.split(text, EachWord { text, visit });
    }

    /// The last place where `text`, whatever follows it, can be cut with no change to any word.
    pub(crate) fn last_cut(self, text: &str) -> Option<usize> {
        super::cuts::last(text, |_, before, after| self.always_splits(before, after))
    }

    /// Whether text may be cut between these two characters, and each side split alone.
    ///
    /// A word ends where a letter or a number meets another class, and where anything else meets white
    /// space. Since the left side then does not end in white space, it splits as it did before.
    pub(super) fn always_splits(self, before: char, after: char) -> bool {
        let (class, newlines_trail) = (class_of(after.into()), !matches!(self, Self::Gpt2 | Self::Smollm2));
        match class_of(before.into()) & KIND {
            SPACE => false,
            LETTER if self == Self::O200k => class & (LETTER | UPPER) == 0 && after != '\'',
            LETTER => class & LETTER == 0,
            NUMBER => class != NUMBER,
            _ => class == SPACE && !(newlines_trail && matches!(after, '\r' | '\n')),
        }
    }
}

struct EachWord<'a, F> {
    text: &'a str,
    visit: F,
}

impl<'a, F: FnMut(&'a str)> BlockWork for EachWord<'a, F> {
    #[inline(always)]
    fn run(mut self, mut splitter: impl Splitter) {
        let mut from = 0;
        while let Some(Block { offset, mut starts, .. }) = splitter.next_block() {
            starts &= !u64::from(offset == 0);
            while starts != 0 {
                let at = offset + starts.trailing_zeros() as usize;
                (self.visit)(&self.text[from..at]);
                (from, starts) = (at, starts & (starts - 1));
            }
        }
        if from < self.text.len() {
            (self.visit)(&self.text[from..]);
        }
    }
}
