//! Gopher's rules against repeated paragraphs, lines and n-grams.

use foldhash::{HashMap, HashMapExt, HashSet};

use super::preset::Preset;
use super::ratio;
use super::words::Words;
use crate::stage::Verdict;

/// The rules for n from 2 to 10.
const NGRAM_RULES: [&str; 9] = [
    "top-2-gram",
    "top-3-gram",
    "top-4-gram",
    "repeated-5-grams",
    "repeated-6-grams",
    "repeated-7-grams",
    "repeated-8-grams",
    "repeated-9-grams",
    "repeated-10-grams",
];

/// The share of `parts` that repeat an earlier one, and the characters in those.
pub fn repeats<'a>(parts: impl Iterator<Item = &'a str>) -> (f64, usize) {
    let (mut seen, mut count, mut chars) = (HashSet::default(), 0, 0);
    for part in parts.filter(|part| !seen.insert(*part)) {
        (count, chars) = (count + 1, chars + part.chars().count());
    }
    (ratio(count, count + seen.len()), chars)
}

pub fn judge_lines(text: &str, preset: &Preset) -> Verdict {
    let length = text.chars().count();
    let paragraphs = text.trim().split("\n\n").map(|part| part.trim_start_matches('\n'));
    let (share, chars) = repeats(paragraphs.filter(|part| !part.is_empty()));
    preset.at_most("repeated-paragraphs", share)?;
    preset.at_most("repeated-paragraph-chars", ratio(chars, length))?;
    // A line break at either end makes an empty line there.
    let ends =
        [text.starts_with('\n'), text.ends_with('\n')].into_iter().filter(|&breaks| breaks).map(|_| "");
    let (share, chars) = repeats(text.split('\n').filter(|line| !line.is_empty()).chain(ends));
    preset.at_most("repeated-lines", share)?;
    preset.at_most("repeated-line-chars", ratio(chars, length))
}

pub fn judge_ngrams(text: &str, words: &Words, preset: &Preset) -> Verdict {
    let length = text.chars().count();
    NGRAM_RULES
        .iter()
        .zip(ngram_chars(words))
        .try_for_each(|(rule, chars)| preset.at_most(rule, ratio(chars, length)))
}

/// For n from 2 to 4, the characters in all copies of the commonest n-gram. From 5 on, those in repeats.
///
/// An n-gram can repeat only where the one a word shorter does, so each round looks at fewer places.
fn ngram_chars(words: &Words) -> impl Iterator<Item = usize> {
    let Words { ids, distinct } = words;
    // Each place where an n-gram that occurs twice starts, with that n-gram's number.
    let mut places: Vec<(u32, u32)> =
        (0..).zip(ids.iter().copied()).filter(|&(_, id)| distinct[id as usize].count > 1).collect();
    let mut numbers = HashMap::with_capacity(places.len());
    (2..).map(move |n: usize| {
        let mut counts = Vec::<usize>::new();
        numbers.clear();
        places.retain_mut(|(at, number)| {
            let Some(&last) = ids.get(*at as usize + n - 1).filter(|&&id| distinct[id as usize].count > 1)
            else {
                return false;
            };
            *number =
                *numbers.entry(u64::from(*number) << 32 | u64::from(last)).or_insert(counts.len() as u32);
            counts.resize(numbers.len(), 0);
            counts[*number as usize] += 1;
            true
        });
        places.retain(|&(_, number)| counts[number as usize] > 1);
        let chars_at =
            |at: u32| ids[at as usize..][..n].iter().map(|&id| distinct[id as usize].chars).sum::<usize>();
        if n <= 4 {
            // The first of the commonest counts, even if it occurs once, and with a space between words.
            let top = places
                .iter()
                .rev()
                .map(|&(at, number)| (at, counts[number as usize]))
                .max_by_key(|top| top.1);
            let (at, count) = top.unwrap_or((0, 1));
            return if ids.len() < n { 0 } else { (chars_at(at) + n - 1) * count };
        }
        let (mut seen, mut chars, mut next) = (vec![false; counts.len()], 0, 0);
        for &(at, number) in &places {
            if at >= next && std::mem::replace(&mut seen[number as usize], true) {
                (chars, next) = (chars + chars_at(at), at + n as u32);
            }
        }
        chars
    })
}

#[cfg(test)]
mod tests {
    use super::super::words::english;
    use super::*;

    fn plain_ngram_chars(words: &[&str], n: usize) -> usize {
        let copies = |ngram: &&[&str]| words.windows(n).filter(|other| other == ngram).count();
        if n <= 4 {
            return words
                .windows(n)
                .rev()
                .max_by_key(copies)
                .map_or(0, |top| top.join(" ").len() * copies(&top));
        }
        let (mut seen, mut chars, mut at) = (HashSet::default(), 0, 0);
        while let Some(ngram) = words.get(at..at + n) {
            (chars, at) =
                if seen.insert(ngram) { (chars, at + 1) } else { (chars + ngram.concat().len(), at + n) };
        }
        chars
    }

    #[test]
    fn ngram_measures_equal_their_plain_twin() {
        let (mut random, vocabulary) =
            (fastrand::Rng::with_seed(1), ["a", "bb", "ccc", "dddd", "e", "ff", "ggg"]);
        for _ in 0..300 {
            let choices = random.usize(1..=vocabulary.len());
            let words: Vec<_> =
                (0..random.usize(..120)).map(|_| vocabulary[random.usize(..choices)]).collect();
            let (text, expected) = (words.join(" "), (2..=10).map(|n| plain_ngram_chars(&words, n)));
            assert!(ngram_chars(&Words::of(&text, english)).take(9).eq(expected), "{text}");
        }
    }
}
