//! The inner loop: a run of words against the cache.
//!
//! It stands apart and calls nothing, so that its values stay in registers.
#![allow(unsafe_code)]

use std::hint::{black_box, cold_path};

use super::Id;
use super::lines::{self, KEY_BYTES, Key, Line, Lines, Packed};
use crate::prefetch::prefetch;

/// How many words before its turn a line is asked for.
pub const AHEAD: usize = 32;

/// Appends the ids of the words that are in a line. Each of the others goes in `absent`, as its index and
/// the place of its ids, and their number is returned. `starts` ends with [`AHEAD`] empty words.
///
/// # Safety
/// `text` must have [`KEY_BYTES`] bytes from each start on.
#[inline(never)]
pub unsafe fn copy_cached<T: Id>(
    text: &[u8],
    starts: &[u32],
    lines: &mut Lines,
    ids: &mut Vec<T>,
    absent: &mut [(usize, usize)],
) -> usize {
    let words = starts.len() - AHEAD - 1;
    ids.reserve((words + 1) * size_of::<Packed>() / size_of::<T>());
    let lines = lines.as_mut_ptr();
    let ask = |start: u32, end: u32| {
        // SAFETY: the caller's promise.
        let bytes = unsafe { text.as_ptr().add(start as usize).cast::<[u8; KEY_BYTES]>().read() };
        let key = lines::key_of(bytes, end.wrapping_sub(start) as usize);
        let line = lines.wrapping_add(lines::line_of(key));
        prefetch(line);
        (key, line)
    };
    let (mut keys, mut homes) = ([0; AHEAD], [lines; AHEAD]);
    for (slot, word) in starts.windows(2).take(words.min(AHEAD)).enumerate() {
        (keys[slot], homes[slot]) = ask(word[0], word[1]);
    }

    let (base, mut count) = (ids.as_mut_ptr(), 0);
    let mut out = base.wrapping_add(ids.len());
    for (round, ends) in starts[AHEAD + 1..].chunks(AHEAD).enumerate() {
        let mut start = starts[(round + 1) * AHEAD];
        for (slot, ((key, home), &end)) in keys.iter_mut().zip(&mut homes).zip(ends).enumerate() {
            // SAFETY: `line_of` gives an index in the table, which nothing else borrows meanwhile.
            let line = unsafe { &mut **home };
            if line[0] == *key || promote(line, key) {
                // SAFETY: an entry's count is of the ids inside it, so each word takes less than was reserved for it.
                unsafe { out.cast::<u8>().copy_from((&raw const line[1]).cast(), size_of::<Packed>()) };
                out = out.wrapping_add(bytemuck::bytes_of(&line[1])[15].into());
            } else {
                absent[count] = (round * AHEAD + slot, (out.addr() - base.addr()) / size_of::<T>());
                count += 1;
            }
            (*key, *home) = ask(std::mem::replace(&mut start, end), end);
        }
    }
    // SAFETY: each word wrote at least as many ids as it moved `out` by.
    unsafe { ids.set_len((out.addr() - base.addr()) / size_of::<T>()) };
    count
}

/// Moves the line's second entry to the front, if it has this key.
#[inline(always)]
fn promote(line: &mut Line, key: &Key) -> bool {
    cold_path();
    let is_second = line[2] == *key;
    if is_second {
        *line = [line[2], line[3], line[0], line[1]];
        // Otherwise the ids are passed on in registers, and stored in pieces on the usual path too.
        black_box(line);
    }
    is_second
}
