//! Shingles, their Jaccard similarity, and MinHash signatures that estimate it.
//!
//! A signature is made with one permutation: a shingle's hash picks a bin, and each bin keeps its least.
//! That costs one step a shingle where classic MinHash takes one a bin. A bin that stays empty borrows
//! from another, in an order that is the same for every text (Shrivastava's optimal densification).

use crate::text::{TokenKind, extend, mix, tokenize};

pub const BINS: usize = 128;

pub type Signature = [u16; BINS];

/// A text with a number for who says it, which is 0 outside a conversation.
pub type Spoken<'a> = (u64, &'a str);

/// Calls `visit` with the hash of the shingle that ends at each token: five words or operators, or three characters of
/// a script without spaces. The first few are shorter, so that the shortest text has some. None spans two
/// texts, and two speakers share none.
fn for_each_shingle<const OPERATORS: bool>(texts: &[Spoken], mut visit: impl FnMut(u64)) {
    for &(speaker, text) in texts {
        let (mut last, salt) = ([0; 5], mix(speaker));
        tokenize::<OPERATORS>(text, |token, kind| {
            if kind == TokenKind::Hyphen {
                return;
            }
            let unspaced = kind == TokenKind::Character;
            last = [token, last[0], last[1], last[2], last[3]];
            let three = last[..3].iter().copied().fold(0, extend);
            visit(mix(salt ^ if unspaced { three } else { last[3..].iter().copied().fold(three, extend) }));
        });
    }
}

/// Nothing, for a text with no letter or digit. It only proposes pairs, and leaves operators out.
pub fn signature(texts: &[Spoken]) -> Option<Signature> {
    let mut least = [u64::MAX; BINS];
    for_each_shingle::<false>(texts, |hash| {
        let bin = &mut least[hash as usize % BINS];
        *bin = hash.min(*bin);
    });
    least.iter().any(|&hash| hash != u64::MAX).then(|| {
        std::array::from_fn(|bin| {
            let others = (1..).map(|attempt| mix((bin as u64) << 32 | attempt) as usize % BINS);
            let hash =
                std::iter::once(bin).chain(others).map(|bin| least[bin]).find(|&hash| hash != u64::MAX);
            // The high bits of a least hash are mostly zeros, and the lowest are its bin.
            (hash.unwrap_or_default() >> 8) as u16
        })
    })
}

pub fn estimate(a: &Signature, b: &Signature) -> f64 {
    a.iter().zip(b).filter(|(a, b)| a == b).count() as f64 / BINS as f64
}

pub type Shingles = foldhash::HashSet<u64>;

pub fn shingles(texts: &[Spoken]) -> Shingles {
    let bytes: usize = texts.iter().map(|(_, text)| text.len()).sum();
    let mut shingles = Shingles::with_capacity_and_hasher(bytes / 5, Default::default());
    for_each_shingle::<true>(texts, |hash| _ = shingles.insert(hash));
    shingles
}

pub fn jaccard(a: &Shingles, b: &Shingles) -> f64 {
    let shared = a.intersection(b).count();
    shared as f64 / (a.len() + b.len() - shared).max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_estimate_the_exact_similarity_without_bias() {
        let mut random = fastrand::Rng::with_seed(3);
        for length in [12, 60, 2000] {
            let errors = (0..200).map(|_| {
                let mut words: Vec<_> = (0..length).map(|_| random.u32(..).to_string()).collect();
                let a = words.join(" ");
                (0..1 + random.usize(..=length / 20)).for_each(|_| words[random.usize(..length)].push('x'));
                let b = words.join(" ");
                let (a, b) = ([(0, &*a)], [(0, &*b)]);
                estimate(&signature(&a).unwrap(), &signature(&b).unwrap())
                    - jaccard(&shingles(&a), &shingles(&b))
            });
            let errors: Vec<_> = errors.collect();
            assert!((errors.iter().sum::<f64>() / 200.0).abs() < 0.01, "{length}");
            // Independent bins would spread by up to 0.044. A short text's bins borrow from each other.
            let spread = (errors.iter().map(|error| error * error).sum::<f64>() / 200.0).sqrt();
            assert!(spread < if length < BINS { 0.06 } else { 0.044 }, "{length}: {spread}");
        }
    }
}
