//! The rules that are plain ratios: Gopher's, FineWeb's, and two of our own against generated spam.

use super::preset::Preset;
use super::ratio;
use super::repetition::repeats;
use super::words::{Word, Words};
use crate::stage::Verdict;

const WIDE_MARKS: &str = "—–“”„’´«»…、，。：；！？（）【】「」《》〈〉％～．━►∶";
/// Variety is measured over stretches of this many words, since it falls with a text's length.
const VARIETY_WORDS: usize = 100;

pub fn gopher(text: &str, words: &Words, preset: &Preset) -> Verdict {
    let total =
        |measure: &dyn Fn(&Word) -> usize| words.distinct.iter().map(|word| word.count * measure(word)).sum();
    let is_mark = |character: char| character.is_ascii_punctuation() || WIDE_MARKS.contains(character);
    let is_word = |word: &Word| usize::from(word.has_letter || !word.text.chars().all(is_mark));
    let (all, count): (usize, usize) = (words.ids.len(), total(&is_word));
    preset.at_least("few-words", count as f64)?;
    preset.at_most("many-words", count as f64)?;
    let mean_length = ratio(total(&|word| is_word(word) * word.chars), count);
    preset.at_least("short-words", mean_length)?;
    preset.at_most("long-words", mean_length)?;
    let occurrences = |mark: &str| memchr::memmem::find_iter(text.as_bytes(), mark).count();
    preset.at_most("hashes", ratio(occurrences("#"), all))?;
    preset.at_most("ellipses", ratio(occurrences("...") + occurrences("…"), all))?;
    gopher_lines(text, preset)?;
    preset.at_least("few-letter-words", ratio(total(&|word| word.has_letter.into()), all))?;
    let enough = preset.limit("few-stop-words").unwrap_or(0.0).ceil() as usize;
    let stop_words =
        words.distinct.iter().filter(|word| preset.stop_words.iter().any(|stop| stop == word.text));
    preset.at_least("few-stop-words", stop_words.take(enough).count() as f64)
}

fn share(lines: &[&str], fits: impl Fn(&str) -> bool) -> f64 {
    ratio(lines.iter().filter(|line| fits(line)).count(), lines.len())
}

pub fn gopher_lines(text: &str, preset: &Preset) -> Verdict {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    preset.at_most("bullet-lines", share(&lines, |line| line.starts_with(['•', '-'])))?;
    preset.at_most("ellipsis-lines", share(&lines, |line| line.ends_with("...") || line.ends_with('…')))
}

/// Returns the number of line breaks.
pub fn fineweb_lines(text: &str, preset: &Preset) -> Verdict<usize> {
    let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().is_empty()).collect();
    preset.at_least("unpunctuated-lines", share(&lines, preset.ends_sentence))?;
    let short = preset.limit("short-line-chars").unwrap_or(0.0) as usize;
    preset.at_most("short-lines", share(&lines, |line| line.chars().nth(short).is_none()))?;
    let breaks = memchr::memchr_iter(b'\n', text.as_bytes()).count();
    preset
        .at_most("copied-line-chars", ratio(repeats(lines.into_iter()).1, text.chars().count() - breaks))?;
    Ok(breaks)
}

pub fn fineweb(text: &str, count_words: impl FnOnce() -> usize, preset: &Preset) -> Verdict {
    let breaks = fineweb_lines(text, preset)?;
    // Counting words again after an edit is slow, and there are at least as many as runs between spaces.
    let fewest_words = text.split_ascii_whitespace().count();
    preset
        .at_most("list-like", ratio(breaks, fewest_words))
        .or_else(|_| preset.at_most("list-like", ratio(breaks, count_words())))
}

/// Catches what shuffling hides from the rules on n-grams: one word pushed in everywhere, or a small
/// stock of words in random order.
pub fn spam(words: &Words, preset: &Preset) -> Verdict {
    let ids: Vec<_> =
        words.ids.iter().map(|&id| id as usize).filter(|&id| words.distinct[id].has_letter).collect();
    let keywords =
        words.distinct.iter().filter(|word| word.has_letter && word.text.len() > 3 && word.count >= 10);
    preset
        .at_most("keyword-stuffing", ratio(keywords.map(|word| word.count).max().unwrap_or(0), ids.len()))?;

    let (mut last_stretch, mut fresh) = (vec![usize::MAX; words.distinct.len()], 0);
    let measured = ids.len() - ids.len() % VARIETY_WORDS;
    for (at, &id) in ids[..measured].iter().enumerate() {
        fresh +=
            usize::from(std::mem::replace(&mut last_stretch[id], at / VARIETY_WORDS) != at / VARIETY_WORDS);
    }
    preset.at_least("few-distinct-words", if measured == 0 { 1.0 } else { ratio(fresh, measured) })
}
