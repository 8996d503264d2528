//! BPE on characters: of all neighbours that can be merged, the lowest in rank, and the leftmost of equals.

use aho_corasick::AhoCorasick;
use foldhash::{HashMap, HashMapExt};
use tokenloom_base::{Result, error};

use super::neighbours::Neighbours;
use super::queue::MergeQueue;
use super::{PieceIds, Token, UNKNOWN, sole_character};
use crate::TokenId;
use crate::tokenizer::added::longest_matcher;
use crate::tokenizer::load::both;

/// Up to this many symbols, searching all pairs for each merge is quicker than a queue.
const SCANNED_SYMBOLS: usize = 63;
const CHARACTERS: usize = char::MAX as usize + 1;
/// Symbols from here on are characters that are no piece. SentencePiece may still merge them into one.
const FIRST_NON_PIECE: TokenId = 1 << 31;
const NO_MERGE: Merge = Merge { rank: u32::MAX, id: UNKNOWN };

#[derive(Clone, Copy)]
pub struct Merge {
    rank: u32,
    id: TokenId,
}

pub struct Bpe {
    /// The id of each character plus one, or zero.
    characters: Vec<TokenId>,
    merges: HashMap<u64, Merge>,
    /// The symbols that a model's trainer was told to keep whole, and their ids.
    kept: Option<(AhoCorasick, Vec<TokenId>)>,
    pub neighbours: Neighbours,
}

/// A merge as it is loaded.
pub struct Rule {
    pair: u64,
    merge: Merge,
    /// The characters that it makes neighbours.
    joint: [char; 2],
}

impl Rule {
    pub fn new(left: (&str, TokenId), right: (&str, TokenId), rank: u32, id: TokenId) -> Self {
        let joint = [left.0.chars().next_back(), right.0.chars().next()].map(Option::unwrap_or_default);
        Self { pair: key(left.1, right.1), merge: Merge { rank, id }, joint }
    }
}

impl Bpe {
    /// Of two rules for one pair, the later counts.
    pub fn new(pieces: &[(&str, TokenId)], rules: [Vec<Rule>; 2]) -> Self {
        let all = || rules.iter().flatten();
        let (merges, (characters, neighbours)) = both(
            || {
                let mut merges = HashMap::with_capacity(rules[0].len() + rules[1].len());
                merges.extend(all().map(|rule| (rule.pair, rule.merge)));
                merges
            },
            || {
                let (mut characters, mut neighbours) = (vec![0; CHARACTERS], Neighbours::new(pieces.len()));
                for &(text, id) in pieces {
                    sole_character(text).inspect(|&character| characters[character as usize] = id + 1);
                }
                all().for_each(|&Rule { joint: [first, second], .. }| neighbours.insert(first, second));
                (characters, neighbours)
            },
        );
        Self { characters, merges, kept: None, neighbours }
    }

    /// SentencePiece merges any neighbours that spell a piece, the best-scored first. `scores` is by id.
    pub fn of_scores(pieces: &[(&str, TokenId)], scores: &[f64], kept: &[(&str, TokenId)]) -> Result<Self> {
        let ids = PieceIds::new(pieces.iter().copied());
        let ids = ids.ok_or_else(|| error!(Input, "it lists a piece twice, or over two million pieces"))?;
        let symbol = |text: &str| ids.get(text).or_else(|| sole_character(text).map(non_piece));
        let rules = |pieces: &[(&str, TokenId)]| {
            let mut rules = Vec::with_capacity(2 * pieces.len());
            for &(text, id) in pieces {
                // Adding zero makes the two zeros one, and a float's bits order as it does, but for the sign.
                let bits = (scores[id as usize] as f32 + 0.0).to_bits();
                let rank = if bits >> 31 == 1 { bits } else { !bits & !(1 << 31) };
                let halves = text.char_indices().skip(1).map(|(at, _)| text.split_at(at));
                rules.extend(halves.filter_map(|(left, right)| {
                    Some(Rule::new((left, symbol(left)?), (right, symbol(right)?), rank, id))
                }));
            }
            rules
        };
        let (early, late) = pieces.split_at(pieces.len() / 2);
        let mut bpe = Self::new(pieces, both(|| rules(early), || rules(late)).into());
        if !kept.is_empty() {
            kept.iter().for_each(|(text, _)| bpe.neighbours.insert_all(text));
            let matcher = longest_matcher(kept.iter().map(|&(text, _)| text))?;
            bpe.kept = Some((matcher, kept.iter().map(|&(_, id)| id).collect()));
        }
        Ok(bpe)
    }

    #[inline]
    fn symbol(&self, character: char) -> TokenId {
        self.characters[character as usize].checked_sub(1).unwrap_or(non_piece(character))
    }

    pub fn has_piece(&self, character: char) -> bool {
        self.symbol(character) < FIRST_NON_PIECE
    }

    #[inline]
    fn merge_of(&self, left: TokenId, right: TokenId) -> Merge {
        self.merges.get(&key(left, right)).copied().unwrap_or(NO_MERGE)
    }

    /// Appends the tokens of `word`.
    pub fn tokenize(&self, word: &str, merges: &mut Vec<Merge>, tokens: &mut Vec<Token>) {
        let mut done = 0;
        if let Some((matcher, ids)) = &self.kept {
            for found in matcher.find_iter(word) {
                self.tokenize_from(&word[..found.start()], done, merges, tokens);
                tokens.push(Token { id: ids[found.pattern()], end: found.end() });
                done = found.end();
            }
        }
        self.tokenize_from(word, done, merges, tokens);
    }

    fn tokenize_from(&self, word: &str, start: usize, merges: &mut Vec<Merge>, tokens: &mut Vec<Token>) {
        let (mut first, mut before) = (tokens.len(), ' ');
        let is_long = word.len() - start > SCANNED_SYMBOLS;
        for (at, character) in word[start..].char_indices() {
            if is_long && !self.neighbours.contains(std::mem::replace(&mut before, character), character) {
                self.merge(first, merges, tokens);
                first = tokens.len();
            }
            tokens.push(Token { id: self.symbol(character), end: start + at + character.len_utf8() });
        }
        self.merge(first, merges, tokens);
    }

    /// Merges the tokens from `first` on.
    fn merge(&self, first: usize, merges: &mut Vec<Merge>, tokens: &mut Vec<Token>) {
        let symbols = &mut tokens[first..];
        merges.clear();
        merges.extend(symbols.windows(2).map(|pair| self.merge_of(pair[0].id, pair[1].id)));
        merges.push(NO_MERGE);
        // A token takes the place of its left part, and its right part is marked by an end of zero.
        if symbols.len() <= SCANNED_SYMBOLS {
            self.merge_by_scan(symbols, merges);
        } else {
            self.merge_by_queue(symbols, merges);
        }
        let mut count = first;
        for index in first..tokens.len() {
            let Token { id, end } = tokens[index];
            tokens[count] = Token { id: if id < FIRST_NON_PIECE { id } else { UNKNOWN }, end };
            count += usize::from(end != 0);
        }
        tokens.truncate(count);
    }

    fn merge_by_scan(&self, symbols: &mut [Token], merges: &mut [Merge]) {
        let mut live = (1_u64 << symbols.len()) - 1;
        loop {
            let ranked = merges.iter().zip(0..).map(|(merge, place)| u64::from(merge.rank) << 8 | place);
            let left = usize::from(ranked.min().unwrap_or(0) as u8);
            let Merge { rank, id } = merges[left];
            if rank == NO_MERGE.rank {
                return;
            }
            let right = (live & (!1 << left)).trailing_zeros() as usize;
            live ^= 1 << right;
            symbols[left] = Token { id, end: std::mem::take(&mut symbols[right].end) };
            merges[right] = NO_MERGE;
            let after = symbols.get((live & (!1 << left)).trailing_zeros() as usize);
            merges[left] = after.map_or(NO_MERGE, |after| self.merge_of(id, after.id));
            if let Some(before) = (live & !(u64::MAX << left)).checked_ilog2() {
                merges[before as usize] = self.merge_of(symbols[before as usize].id, id);
            }
        }
    }

    /// In about linear time: a linked list, and a queue whose stale entries are skipped.
    fn merge_by_queue(&self, symbols: &mut [Token], merges: &mut [Merge]) {
        let push = |queue: &mut MergeQueue, merge: Merge, place: usize| {
            if merge.rank != NO_MERGE.rank {
                queue.push(merge.rank, place as u32);
            }
        };
        // How many characters a token has, kept at its first and its last: the list's links both ways.
        let (mut lengths, mut queue) = (vec![1_u32; symbols.len()], MergeQueue::default());
        merges.iter().enumerate().for_each(|(place, &merge)| push(&mut queue, merge, place));
        while let Some((queued_rank, left)) = queue.pop() {
            let left = left as usize;
            let Merge { rank, id } = merges[left];
            if rank != queued_rank {
                continue;
            }
            let right = left + lengths[left] as usize;
            let after = right + lengths[right] as usize;
            (lengths[left], lengths[after - 1]) = ((after - left) as u32, (after - left) as u32);
            symbols[left] = Token { id, end: std::mem::take(&mut symbols[right].end) };
            merges[right] = NO_MERGE;
            merges[left] = symbols.get(after).map_or(NO_MERGE, |after| self.merge_of(id, after.id));
            push(&mut queue, merges[left], left);
            if left > 0 {
                let before = left - lengths[left - 1] as usize;
                merges[before] = self.merge_of(symbols[before].id, id);
                push(&mut queue, merges[before], before);
            }
        }
    }
}

#[inline]
fn key(left: TokenId, right: TokenId) -> u64 {
    u64::from(left) << 32 | u64::from(right)
}

#[inline]
fn non_piece(character: char) -> TokenId {
    FIRST_NON_PIECE + u32::from(character)
}
