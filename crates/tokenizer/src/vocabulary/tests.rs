//! The trainer against its plain twin, and the limits that only counts made by hand can reach.

use std::cmp::Reverse;

use tokenloom_corpus::ReadReport;

use super::count::Counted;
use super::merge::MergerBuilder;
use super::words::{MAX_WORD_BYTES, WordCounts, Words};
use super::{Algorithm, Alphabet, Ties, TokenizerTrainer, TrainedTokenizer};
use crate::TokenId;

const LETTERS: TokenId = 3;

/// BPE as the textbook has it: count every pair anew for each merge.
fn plain(mut words: Vec<(Vec<TokenId>, u64)>, ties: Ties, min_count: u64) -> Vec<([TokenId; 2], u64)> {
    let mut merges = Vec::new();
    loop {
        let mut counts: Vec<([TokenId; 2], u64)> = Vec::new();
        for (word, count) in &words {
            for &pair in word.array_windows() {
                match counts.iter_mut().find(|known| known.0 == pair) {
                    Some(known) => known.1 += count,
                    None => counts.push((pair, *count)),
                }
            }
        }
        if ties == Ties::Smallest {
            counts.sort_unstable();
        }
        let best = counts.into_iter().min_by_key(|pair| Reverse(pair.1));
        let Some(best) = best.filter(|best| best.1 >= min_count) else { return merges };
        for (word, _) in &mut words {
            while let Some(at) = word.array_windows().position(|&pair| pair == best.0) {
                word.splice(at..at + 2, [LETTERS + merges.len() as TokenId]);
            }
        }
        merges.push(best);
    }
}

#[test]
fn merges_equal_the_plain_twins() {
    let mut random = fastrand::Rng::with_seed(6);
    for round in 0..600 {
        let letters = random.u32(1..=LETTERS);
        let words: Vec<(Vec<_>, _)> = (0..random.usize(1..12))
            .map(|_| ((0..random.usize(1..24)).map(|_| random.u32(..letters)).collect(), random.u64(1..4)))
            .collect();
        let (ties, min_count) = ([Ties::Smallest, Ties::FirstSeen][round % 2], random.u64(1..4));
        let mut merger = MergerBuilder::new(LETTERS as usize, 0, ties, min_count);
        words.iter().for_each(|(word, count)| merger.add_word(word.iter().copied(), *count));
        assert_eq!(
            merger.build().collect::<Vec<_>>(),
            plain(words.clone(), ties, min_count),
            "{ties}: {words:?}"
        );
    }
}

fn train(trainer: &TokenizerTrainer, counts: &[(&str, u64)], size: u64) -> TrainedTokenizer {
    let words = Words::from_counts(counts.iter().copied());
    let counted = Counted { words, read: ReadReport::default(), sampled_bytes: 0 };
    trainer.learn(&counted, &trainer.settle().unwrap(), Some(size)).unwrap()
}

#[test]
fn a_count_of_five_billion_is_kept_whole() {
    // In 32 bits the first count would wrap to below the second.
    let counts = [("ab", 5_000_000_000), ("cd", 1_000_000_000), ("abe", 7)];
    for alphabet in [Alphabet::Bytes, Alphabet::Characters] {
        let trained = train(&TokenizerTrainer::new(Algorithm::Bpe).alphabet(alphabet), &counts, 300);
        let merges: Vec<_> = trained.merges().iter().map(|merge| (&*merge.left, merge.count)).collect();
        assert_eq!(merges, [("a", 5_000_000_007), ("c", 1_000_000_000), ("ab", 7)]);
    }
    // The unknown token, five letters, three that continue a word, and room for one merge.
    let word_piece = train(&TokenizerTrainer::new(Algorithm::WordPiece), &counts, 10);
    assert!(word_piece.json().contains("\"ab\": 9"), "{}", word_piece.json());
}

#[test]
fn tallies_add_up_to_the_same_words_however_the_work_was_shared() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut word =
        |length| (0..length).map(|_| ['a', 'b', '\0', '字'][random.usize(..4)]).collect::<String>();
    let mut words: Vec<_> = (0..3000).map(|index| word(1 + index % 20)).collect();
    words.extend((0..30).map(|_| word(40 * MAX_WORD_BYTES)));
    words.extend_from_within(..);
    let count = |workers: usize| {
        let mut tables: Vec<_> = (0..workers).map(|_| WordCounts::default()).collect();
        for (index, word) in words.iter().enumerate() {
            let table = &mut tables[index * 31 / 7 % workers];
            table.place = (index as u64) << 32;
            table.count(word, word);
        }
        tables.into_iter().reduce(WordCounts::absorb).unwrap().into_words()
    };
    let (alone, shared) = (count(1), count(5));
    assert!(alone.iter().eq(shared.iter()));
    for (word, count) in alone.iter().filter(|(word, _)| word.len() < 20) {
        assert_eq!(count as usize, words.iter().filter(|other| *other == word).count(), "{word:?}");
    }
    let listed: u64 = alone.iter().map(|(word, count)| word.len() as u64 * count).sum();
    assert!(alone.left_out_bytes > 0);
    assert_eq!(listed + alone.left_out_bytes, words.concat().len() as u64);
}
