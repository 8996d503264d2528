//! SentencePiece's Unigram: the division of a text whose scores have the largest sum.
//!
//! Rounding decides ties, so the sums are made as SentencePiece 0.2.3 makes them: in `f32`, from the
//! start of the text, and brought back to zero when they grow large.

use foldhash::HashMap;

use crate::TokenId;

const UNKNOWN_PENALTY: f32 = 10.0;
const LARGEST_SUM: f32 = 100_000.0;

pub struct Unigram {
    /// A trie on characters: from a node and a character to the next node. The root is 0.
    edges: HashMap<(u32, char), u32>,
    /// The piece that ends at each node, with its score.
    pieces: Vec<Option<(TokenId, f32)>>,
    unknown_score: f32,
}

/// The last token on the best path to a place.
#[derive(Clone, Copy)]
struct Arrival {
    sum: f32,
    start: u32,
    id: Option<TokenId>,
}

impl Unigram {
    pub fn new<'a>(scored: impl Iterator<Item = (&'a str, TokenId, f32)>, least_score: f32) -> Self {
        let (mut edges, mut pieces) = (HashMap::default(), vec![None]);
        for (text, id, score) in scored {
            let node = text.chars().fold(0, |node, character| {
                *edges.entry((node, character)).or_insert_with(|| {
                    pieces.push(None);
                    pieces.len() as u32 - 1
                })
            });
            pieces[node as usize] = Some((id, score));
        }
        Self { edges, pieces, unknown_score: least_score - UNKNOWN_PENALTY }
    }

    /// The score that makes a user's own symbol win over any division of it.
    pub fn user_score(text: &str) -> f32 {
        (0.1 * (text.len() as f64 - 1.0)) as f32
    }

    /// Calls `visit` with the text of each token, and its id unless it is unknown.
    pub fn divide<'a>(&self, text: &'a str, mut visit: impl FnMut(&'a str, Option<TokenId>)) {
        let mut best: Vec<Option<Arrival>> = vec![None; text.len() + 1];
        let mut frontier = 0;
        for (start, first) in text.char_indices() {
            let mut sum = best[start].map_or(0.0, |arrival| arrival.sum);
            if sum.abs() > LARGEST_SUM {
                best[start..=frontier].iter_mut().flatten().for_each(|arrival| arrival.sum -= sum);
                sum = 0.0;
            }
            let (mut node, mut end) = (0, start);
            for character in text[start..].chars() {
                let next = self.edges.get(&(node, character));
                let piece =
                    next.and_then(|&next| self.pieces[next as usize]).map(|(id, score)| (Some(id), score));
                end += character.len_utf8();
                let unknown = (end == start + first.len_utf8()).then_some((None, self.unknown_score));
                if let Some((id, score)) = piece.or(unknown) {
                    frontier = frontier.max(end);
                    if best[end].is_none_or(|arrival| sum + score > arrival.sum) {
                        best[end] = Some(Arrival { sum: sum + score, start: start as u32, id });
                    }
                }
                let Some(&next) = next else { break };
                node = next;
            }
        }
        let (mut path, mut end) = (Vec::new(), text.len());
        while let Some(Arrival { start, id, .. }) = best[end] {
            path.push((&text[start as usize..end], id));
            end = start as usize;
        }
        path.into_iter().rev().for_each(|(text, id)| visit(text, id));
    }
}
