//! A compiled splitter's plain twin: the same steps, run by the engine that they were written for.

use tokenizers::pattern::Invert;
use tokenizers::utils::SysRegex;
use tokenizers::{NormalizedString, SplitDelimiterBehavior as Behavior};

use super::{Compiled, Dialect, MarkedSplitter, Step};
use crate::tokenizer::split::{BlockWork, EachWord, Portable, with_widest};

/// Holds a compiled splitter to its regexes, for the property tests and the fuzzer.
pub struct CompiledTwin {
    compiled: Compiled,
    steps: Vec<Step>,
    engine: Engine,
}

enum Engine {
    Oniguruma(Vec<SysRegex>),
    FancyRegex(fancy_regex::Regex),
}

impl CompiledTwin {
    /// The twin of a `tokenizer.json`'s splits, if they compile. Each is a regex, and a number that picks its options.
    pub fn of_splits<'a>(splits: impl Iterator<Item = (&'a str, u8)>) -> Option<Self> {
        use Behavior::*;
        let step = |(regex, options): (&str, u8)| {
            let behaviors = [Isolated, Removed, Contiguous, MergedWithPrevious, MergedWithNext];
            Step {
                regex: regex.into(),
                behavior: behaviors[usize::from(options / 2 % 5)],
                invert: options % 2 == 1,
            }
        };
        Self::new(&splits.map(step).collect::<Vec<_>>(), Dialect::Oniguruma)
    }

    pub(super) fn new(steps: &[Step], dialect: Dialect) -> Option<Self> {
        let compiled = Compiled::new(steps, dialect).ok()?;
        let engine = match dialect {
            Dialect::Oniguruma => Engine::Oniguruma(
                steps.iter().map(|step| SysRegex::new(&step.regex).ok()).collect::<Option<_>>()?,
            ),
            Dialect::FancyRegex => Engine::FancyRegex(fancy_regex::Regex::new(&steps.first()?.regex).ok()?),
        };
        Some(Self { compiled, steps: steps.into(), engine })
    }

    /// Panics unless the vector and the portable splitter give the regexes' words, and give them also when
    /// `text` is first cut at every place where workers may cut it.
    pub fn assert_agrees(&self, text: &str) {
        let (expected, steps) = (self.words(text), &self.steps);
        let split = |text: &str, is_portable: bool, words: &mut Vec<String>| {
            self.compiled.split(text, &mut Vec::new(), &mut |marked| {
                let each = EachWord { text: marked.text, visit: |word: &str| words.push(word.into()) };
                match is_portable {
                    true => each.run(MarkedSplitter::new(marked, Portable)),
                    false => with_widest!(|classifier| each.run(MarkedSplitter::new(marked, classifier))),
                }
            });
        };
        let check = |words: Vec<String>, how: &str| {
            let same = words.iter().zip(&expected).take_while(|(ours, theirs)| ours == theirs).count();
            let near = |words: &[String]| {
                words[same.saturating_sub(1)..].iter().take(4).cloned().collect::<Vec<_>>()
            };
            assert!(
                words == expected,
                "{steps:?}, {how}, {text:.200?}: {:?}, not {:?}",
                near(&words),
                near(&expected)
            );
        };
        for is_portable in [true, false] {
            let mut words = Vec::new();
            split(text, is_portable, &mut words);
            check(words, "whole");
        }
        let (mut words, mut from) = (Vec::new(), 0);
        for (before, (at, after)) in text.chars().zip(text.char_indices().skip(1)) {
            if self.compiled.always_splits(before, after) {
                split(&text[std::mem::replace(&mut from, at)..at], false, &mut words);
            }
        }
        split(&text[from..], false, &mut words);
        check(words, "in pieces");
    }

    fn words(&self, text: &str) -> Vec<String> {
        let mut words = vec![text.to_owned()];
        match &self.engine {
            Engine::FancyRegex(regex) => {
                words = regex.find_iter(text).flatten().map(|word| word.as_str().into()).collect()
            }
            Engine::Oniguruma(regexes) => {
                for (step, regex) in self.steps.iter().zip(regexes) {
                    let split = |word: &String| match (NormalizedString::from(&**word), step.invert) {
                        (word, true) => word.split(Invert(regex), step.behavior),
                        (word, false) => word.split(regex, step.behavior),
                    };
                    words = words.iter().flat_map(split).flatten().map(|word| word.get().into()).collect();
                }
            }
        }
        words.retain(|word| !word.is_empty());
        words
    }
}
