//! Byte-pair merging of one word: always the lowest-ranked pair, and the leftmost of equals.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::tables::{NO_MERGE, Tables};

/// Appends the symbols of `word`, which is not empty, to `symbols`.
#[inline(always)]
pub fn merge(tables: &Tables, word: &[u8], symbols: &mut Vec<u32>) {
    if word.len() <= 16 {
        return by_scan::<16>(tables, word, symbols);
    }
    for part in word.chunk_by(|&first, &second| tables.joinable(first, second)) {
        match part.len() {
            1 => symbols.push(part[0].into()),
            2..=64 => by_scan::<64>(tables, part, symbols),
            _ => by_heap(tables, part, symbols),
        }
    }
}

/// For words of up to `N` bytes. Each round is one vector minimum over keys of (rank, place).
#[inline(always)]
fn by_scan<const N: usize>(tables: &Tables, word: &[u8], symbols: &mut Vec<u32>) {
    const PLACE_BITS: u32 = 6;
    const SPENT: u32 = NO_MERGE << PLACE_BITS;
    let key = |merged: u32, place: usize| merged << PLACE_BITS | place as u32;

    let (mut tokens, mut keys) = ([0; N], [SPENT; N]);
    for (token, &byte) in tokens.iter_mut().zip(word) {
        *token = byte.into();
    }
    for (place, pair) in word.windows(2).enumerate() {
        keys[place] = key(tables.merged_bytes(pair[0], pair[1]), place);
    }
    // Bit i is set while a token starts at byte i.
    let mut starts = u64::MAX >> (64 - word.len());
    loop {
        let best = keys.iter().fold(SPENT, |best, &key| best.min(key));
        if best >= SPENT {
            break;
        }
        let (merged, left) = (best >> PLACE_BITS, best as usize % N);
        let later = starts & (!1 << left);
        let right = later.trailing_zeros() as usize;
        starts &= !(1 << right);
        tokens[left] = merged;
        keys[right % N] = SPENT;
        keys[left] = match later & (later - 1) {
            0 => SPENT,
            rest => key(tables.merged(merged, tokens[rest.trailing_zeros() as usize % N]), left),
        };
        if let Some(before) = (starts & !(u64::MAX << left)).checked_ilog2() {
            let before = before as usize % N;
            keys[before] = key(tables.merged(tokens[before], merged), before);
        }
    }
    while starts != 0 {
        symbols.push(tokens[starts.trailing_zeros() as usize % N]);
        starts &= starts - 1;
    }
}

/// For words of any length, in O(n log n): a linked list, and a heap whose stale entries are skipped.
#[inline(never)]
fn by_heap(tables: &Tables, word: &[u8], symbols: &mut Vec<u32>) {
    const PLACE_BITS: u32 = 40;
    const ABSORBED: u32 = u32::MAX;
    let entry = |merged: u32, place: usize| {
        (merged != NO_MERGE).then_some(Reverse(u64::from(merged) << PLACE_BITS | place as u64))
    };

    let mut tokens: Vec<u32> = word.iter().map(|&byte| byte.into()).collect();
    // A token's length in bytes, kept at its first and its last byte: the list's links both ways.
    let mut lengths = vec![1_u32; word.len()];
    let pairs = word.windows(2).enumerate();
    let mut heap: BinaryHeap<_> =
        pairs.filter_map(|(place, pair)| entry(tables.merged_bytes(pair[0], pair[1]), place)).collect();
    while let Some(Reverse(best)) = heap.pop() {
        let (merged, left) = ((best >> PLACE_BITS) as u32, (best & ((1 << PLACE_BITS) - 1)) as usize);
        let right = left + lengths[left] as usize;
        if tokens[left] == ABSORBED
            || right >= word.len()
            || tables.merged(tokens[left], tokens[right]) != merged
        {
            continue;
        }
        let end = right + lengths[right] as usize;
        (tokens[left], tokens[right]) = (merged, ABSORBED);
        (lengths[left], lengths[end - 1]) = ((end - left) as u32, (end - left) as u32);
        if end < word.len() {
            heap.extend(entry(tables.merged(merged, tokens[end]), left));
        }
        if left > 0 {
            let before = left - lengths[left - 1] as usize;
            heap.extend(entry(tables.merged(tokens[before], merged), before));
        }
    }
    symbols.extend(tokens.into_iter().filter(|&token| token != ABSORBED));
}
