//! Unigram: the division of a text whose scores have the largest sum.
//!
//! Rounding decides ties, and depends on the sum of all that came before. So [`Unigram::tokenize`] takes that sum,
//! and also says whether its division wins by so much that the sum could not have mattered.

use super::neighbours::Neighbours;
use super::trie::{Node, Trie};
use super::{BLANK, Token, UNKNOWN};
use crate::TokenId;
use crate::tokenizer::Id;
use crate::tokenizer::load::both;

const UNKNOWN_PENALTY: f64 = 10.0;
/// SentencePiece brings its sums back to zero when one passes this.
const LARGEST_SUM: f64 = 100_000.0;
/// The bounds on rounding hold for scores up to this, which no trainer comes near.
const LARGEST_SCORE: f64 = 100.0;

/// How the reference adds scores up.
#[derive(Clone, Copy, PartialEq)]
pub enum Sums {
    /// `tokenizers`, where each blank starts a word: in `f64`, from that blank.
    ByWord,
    /// `tokenizers` otherwise: in `f64`, from the start of the text.
    ByText,
    /// SentencePiece 0.2.3: in `f32`, from the start of the text.
    SentencePiece,
}

pub struct Unigram {
    trie: Trie,
    pub scores: Scores,
    pub neighbours: Neighbours,
}

pub struct Scores {
    pub sums: Sums,
    by_id: Vec<f64>,
    starts_word: Vec<bool>,
    pub unknown: f64,
    /// The most by which one character can change, through rounding, the gap between two sums.
    rounding: f64,
    /// Inside a token that starts below this, no sum reaches [`LARGEST_SUM`].
    safe_sum: f64,
}

/// The best path to a place between characters.
#[derive(Clone, Copy)]
struct Arrival {
    sum: f64,
    /// The sum of the best path that comes with another last token.
    runner_up: f64,
    start: u32,
    id: TokenId,
}

/// Memory that is kept from word to word.
#[derive(Default)]
pub struct Lattice {
    characters: Vec<char>,
    best: Vec<Arrival>,
}

impl Scores {
    /// `least` is the lowest score of an ordinary piece.
    pub fn new(pieces: &[(&str, TokenId)], by_id: Vec<f64>, least: f64, sums: Sums) -> Self {
        let mut starts_word = vec![false; by_id.len()];
        pieces.iter().for_each(|&(text, id)| starts_word[id as usize] = text.starts_with(BLANK));
        let is_single = sums == Sums::SentencePiece;
        let unknown = round(least - UNKNOWN_PENALTY, is_single);
        let largest = by_id.iter().fold(unknown.abs(), |largest, score| largest.max(score.abs()));
        let longest = pieces.iter().map(|(text, _)| text.len()).max().unwrap_or(0);
        // Below 2¹⁷ an `f32` sum is off by up to 2⁻⁸ a token, and two paths may be off in opposite ways.
        let rounding = if is_single { 1.0 / 128.0 } else { 1e-5 };
        Self {
            sums,
            by_id,
            starts_word,
            unknown,
            rounding: if largest <= LARGEST_SCORE { rounding } else { f64::INFINITY },
            safe_sum: if is_single { LARGEST_SUM - largest * (longest + 1) as f64 } else { f64::INFINITY },
        }
    }

    #[inline]
    pub fn add(&self, sum: f64, score: f64) -> f64 {
        round(sum + score, self.sums == Sums::SentencePiece)
    }

    /// The sum after these tokens.
    pub fn after<T: Id>(&self, sum: f64, ids: &[T]) -> f64 {
        let score = |&id: &T| self.by_id[id.into() as usize];
        let last_word = || ids.iter().rposition(|&id| self.starts_word[id.into() as usize]);
        match self.sums {
            Sums::SentencePiece => ids.iter().fold(sum as f32, |sum, id| sum + score(id) as f32).into(),
            Sums::ByWord if let Some(start) = last_word() => {
                ids[start..].iter().fold(0.0, |sum, id| sum + score(id))
            }
            _ => ids.iter().fold(sum, |sum, id| sum + score(id)),
        }
    }

    /// Whether SentencePiece may have brought its sums back to zero on the way to this one.
    pub fn is_near_reset(&self, sum: f64) -> bool {
        sum.abs() >= self.safe_sum
    }
}

impl Unigram {
    pub fn new(pieces: &[(&str, TokenId)], scores: impl FnOnce() -> Scores) -> Self {
        let (trie, (scores, neighbours)) = both(
            || Trie::new(pieces),
            || {
                let mut neighbours = Neighbours::new(pieces.len());
                pieces.iter().for_each(|(text, _)| neighbours.insert_all(text));
                (scores(), neighbours)
            },
        );
        Self { trie, scores, neighbours }
    }

    pub fn id(&self, text: &str) -> Option<TokenId> {
        self.trie.id(text)
    }

    /// The score that makes a user's own symbol win over any division of it.
    pub fn user_score(text: &str) -> f32 {
        (0.1 * (text.len() as f64 - 1.0)) as f32
    }

    /// Whether the reference starts its sum afresh for `word`.
    pub fn starts_afresh(&self, word: &str) -> bool {
        self.scores.sums == Sums::ByWord && word.starts_with(BLANK)
    }

    /// Appends the tokens of `word`, and adds their scores to `sum`. Returns whether any sum would give the same.
    pub fn tokenize(
        &self,
        word: &str,
        sum: &mut f64,
        lattice: &mut Lattice,
        tokens: &mut Vec<Token>,
    ) -> bool {
        let Lattice { characters, best } = lattice;
        characters.clear();
        characters.extend(word.chars());
        let unreached =
            Arrival { sum: f64::NEG_INFINITY, runner_up: f64::NEG_INFINITY, start: 0, id: UNKNOWN };
        best.clear();
        best.resize(characters.len() + 1, unreached);
        let starts_afresh = self.starts_afresh(word);
        best[0].sum = if starts_afresh { 0.0 } else { *sum };
        match self.scores.sums {
            Sums::SentencePiece => self.search::<true>(characters, best),
            _ => self.search::<false>(characters, best),
        }
        *sum = best[characters.len()].sum;

        let (first, mut place, mut end, mut lead) = (tokens.len(), characters.len(), word.len(), f64::MAX);
        while place > 0 {
            let Arrival { sum, runner_up, start, id } = best[place];
            tokens.push(Token { id, end });
            lead = lead.min(sum - runner_up);
            end -= characters[start as usize..place].iter().map(|own| own.len_utf8()).sum::<usize>();
            place = start as usize;
        }
        tokens[first..].reverse();
        starts_afresh || lead > self.scores.rounding * (characters.len() + 1) as f64
    }

    /// Viterbi's search, with sums in `f32` if they are `SINGLE`.
    fn search<const SINGLE: bool>(&self, characters: &[char], best: &mut [Arrival]) {
        let mut frontier = 0;
        for start in 0..characters.len() {
            let mut sum = best[start].sum;
            if SINGLE && sum.abs() > LARGEST_SUM {
                let open = &mut best[start..=frontier.max(start)];
                open.iter_mut().for_each(|arrival| arrival.sum = round(arrival.sum - sum, true));
                sum = 0.0;
            }
            let mut arrive = |end: usize, id: TokenId, score: f64| {
                let (arrival, sum) = (&mut best[end], round(sum + score, SINGLE));
                if sum > arrival.sum || arrival.sum == f64::NEG_INFINITY {
                    *arrival = Arrival { sum, runner_up: arrival.sum, start: start as u32, id };
                } else if sum > arrival.runner_up {
                    arrival.runner_up = sum;
                }
                frontier = frontier.max(end);
            };
            let (mut node, mut is_known) = (Node::ROOT, false);
            for (&character, end) in characters[start..].iter().zip(start + 1..) {
                let Some(child) = self.trie.child(node, character) else { break };
                if let Some(id) = child.id() {
                    is_known |= end == start + 1;
                    arrive(end, id, self.scores.by_id[id as usize]);
                }
                if !child.has_children {
                    break;
                }
                node = child;
            }
            if !is_known {
                arrive(start + 1, UNKNOWN, self.scores.unknown);
            }
        }
    }
}

/// The sum of two `f32`s comes out the same by way of `f64`.
#[inline(always)]
fn round(sum: f64, is_single: bool) -> f64 {
    if is_single { f64::from(sum as f32) } else { sum }
}
