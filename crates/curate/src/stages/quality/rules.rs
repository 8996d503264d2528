//! The rules that are plain ratios: Gopher's, FineWeb's, and two of our own against generated spam.

use super::repetition::repeats;
use super::words::{Word, Words};
use super::{Limits, ratio};
use crate::stage::Verdict;

/// The commoner of the marks that end a sentence, in many scripts.
const SENTENCE_ENDS: [char; 14] = ['.', '!', '?', '。', '！', '？', '．', '｡', '‼', '⁇', '؟', '۔', '।', '։'];
const WIDE_MARKS: &str = "—–“”„’´«»…、，。：；！？（）【】「」《》〈〉％～．━►∶";
const SHORT_LINE_CHARS: usize = 30;
/// Variety is measured over stretches of this many words, since it falls with a text's length.
const VARIETY_WORDS: usize = 100;

pub fn gopher(text: &str, words: &Words, limits: &Limits) -> Verdict {
    let total =
        |measure: &dyn Fn(&Word) -> usize| words.distinct.iter().map(|word| word.count * measure(word)).sum();
    let is_mark = |character: char| character.is_ascii_punctuation() || WIDE_MARKS.contains(character);
    let is_word = |word: &Word| usize::from(word.has_letter || !word.text.chars().all(is_mark));
    let (all, count): (usize, usize) = (words.ids.len(), total(&is_word));
    limits.at_least("few-words", count as f64)?;
    limits.at_most("many-words", count as f64)?;
    let mean_length = ratio(total(&|word| is_word(word) * word.chars), count);
    limits.at_least("short-words", mean_length)?;
    limits.at_most("long-words", mean_length)?;
    let occurrences = |mark: &str| memchr::memmem::find_iter(text.as_bytes(), mark).count();
    limits.at_most("hashes", ratio(occurrences("#"), all))?;
    limits.at_most("ellipses", ratio(occurrences("...") + occurrences("…"), all))?;

    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let share = |fits: fn(&str) -> bool| ratio(lines.iter().filter(|line| fits(line)).count(), lines.len());
    limits.at_most("bullet-lines", share(|line| line.starts_with(['•', '-'])))?;
    limits.at_most("ellipsis-lines", share(|line| line.ends_with("...") || line.ends_with('…')))?;
    limits.at_least("few-letter-words", ratio(total(&|word| word.has_letter.into()), all))?;
    let stop_words = words.distinct.iter().filter(|word| limits.preset.stop_words.contains(&word.text));
    limits.at_least("few-stop-words", stop_words.take(2).count() as f64)
}

pub fn fineweb(text: &str, count_words: impl FnOnce() -> usize, limits: &Limits) -> Verdict {
    let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().is_empty()).collect();
    let share = |fits: fn(&str) -> bool| ratio(lines.iter().filter(|line| fits(line)).count(), lines.len());
    limits.at_least("unpunctuated-lines", share(|line| line.ends_with(SENTENCE_ENDS)))?;
    limits.at_most("short-lines", share(|line| line.chars().nth(SHORT_LINE_CHARS).is_none()))?;
    let breaks = memchr::memchr_iter(b'\n', text.as_bytes()).count();
    limits
        .at_most("copied-line-chars", ratio(repeats(lines.into_iter()).1, text.chars().count() - breaks))?;
    // Counting words again after an edit is slow, and there are at least as many as runs between spaces.
    let fewest_words = text.split_ascii_whitespace().count();
    limits
        .at_most("list-like", ratio(breaks, fewest_words))
        .or_else(|_| limits.at_most("list-like", ratio(breaks, count_words())))
}

/// Catches what shuffling hides from the rules on n-grams: one word pushed in everywhere, or a small
/// stock of words in random order.
pub fn spam(words: &Words, limits: &Limits) -> Verdict {
    let ids: Vec<_> =
        words.ids.iter().map(|&id| id as usize).filter(|&id| words.distinct[id].has_letter).collect();
    let keywords =
        words.distinct.iter().filter(|word| word.has_letter && word.text.len() > 3 && word.count >= 10);
    limits
        .at_most("keyword-stuffing", ratio(keywords.map(|word| word.count).max().unwrap_or(0), ids.len()))?;

    let (mut last_stretch, mut fresh) = (vec![usize::MAX; words.distinct.len()], 0);
    let measured = ids.len() - ids.len() % VARIETY_WORDS;
    for (at, &id) in ids[..measured].iter().enumerate() {
        fresh +=
            usize::from(std::mem::replace(&mut last_stretch[id], at / VARIETY_WORDS) != at / VARIETY_WORDS);
    }
    limits.at_least("few-distinct-words", if measured == 0 { 1.0 } else { ratio(fresh, measured) })
}
