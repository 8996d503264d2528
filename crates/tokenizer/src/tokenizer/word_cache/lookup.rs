//! The inner loop: a run of words against the cache.
//!
//! It stands apart and calls nothing, so that its values stay in registers.
#![allow(unsafe_code)]

use std::hint::{cold_path, select_unpredictable};

use crate::prefetch::prefetch;

use super::Id;
use super::lines::{self, KEY_BYTES, Key, Lines, Packed};

/// How many words before its turn a line is asked for.
pub const AHEAD: usize = 32;

/// A text whose every word can be read as 16 bytes, even at its end.
pub struct Keys<'a> {
    text: &'a [u8],
    /// From here on, words are read from `tail`, which is the rest of the text and then zeros.
    limit: usize,
    tail: [u8; 2 * KEY_BYTES],
}

impl<'a> Keys<'a> {
    #[inline(always)]
    pub fn new(text: &'a [u8]) -> Self {
        let (limit, mut tail) = (text.len().saturating_sub(KEY_BYTES), [0; _]);
        tail[..text.len() - limit].copy_from_slice(&text[limit..]);
        Self { text, limit, tail }
    }

    /// The key of the word from `start` to `end`.
    #[inline(always)]
    pub fn of(&self, start: usize, end: usize) -> Key {
        let (at, tail) = (start.min(self.text.len()), self.tail.as_ptr().wrapping_sub(self.limit));
        let source = select_unpredictable(at < self.limit, self.text.as_ptr(), tail);
        // SAFETY: before `limit`, the text has 16 more bytes. From there to its end is at most 16 into `tail`.
        lines::key_of(unsafe { source.wrapping_add(at).cast::<[u8; KEY_BYTES]>().read() }, end - start)
    }
}

/// Appends the ids of the words that are in a line. Each of the others goes in `absent`, as its index and
/// the place of its ids, and their number is returned. `starts` ends with [`AHEAD`] empty words.
#[inline(never)]
pub fn copy_cached<T: Id>(
    keys: &Keys,
    starts: &[usize],
    lines: &mut Lines,
    ids: &mut Vec<T>,
    absent: &mut [(usize, usize)],
) -> usize {
    let words = starts.len() - AHEAD - 1;
    ids.reserve((words + 1) * size_of::<Packed>() / size_of::<T>());
    let ask = |word: &[usize], lines: &Lines| {
        let key = keys.of(word[0], word[1]);
        let line = lines::line_of(key);
        prefetch(&lines[line]);
        (key, line)
    };
    let mut asked = [(0, 0); AHEAD];
    for (slot, word) in asked.iter_mut().zip(starts.windows(2)).take(words) {
        *slot = ask(word, lines);
    }

    let (mut length, base, mut count) = (ids.len(), ids.as_mut_ptr(), 0);
    for (index, later) in starts[AHEAD..].windows(2).enumerate() {
        let (key, line) = asked[index % AHEAD];
        let line = &mut lines[line % lines.len()];
        'word: {
            if line[0] != key {
                cold_path();
                if line[2] != key {
                    absent[count] = (index, length);
                    count += 1;
                    break 'word;
                }
                *line = [line[2], line[3], line[0], line[1]];
            }
            let packed: &Packed = bytemuck::cast_ref(&line[1]);
            // SAFETY: an entry's count is of the ids inside it, so each word has taken less than was reserved for it.
            unsafe { base.add(length).cast::<Packed>().write_unaligned(*packed) };
            length += usize::from(packed[15]);
        }
        asked[index % AHEAD] = ask(later, lines);
    }
    // SAFETY: each word wrote at least as many ids as it added to `length`.
    unsafe { ids.set_len(length) };
    count
}
