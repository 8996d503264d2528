//! A text to its rows: a known word has its own, and n-grams share buckets by their hashes.

use foldhash::HashMap;

use super::file::{Cursor, Parsed, require, within};
use super::prefetch;

/// A model does not save its prefix, so fastText too takes every loaded one to have this.
pub const LABEL_PREFIX: &str = "__label__";
/// The word that ends every text. One that is spelt out in a text ends it there.
const END: &[u8] = b"</s>";
const FNV_START: u32 = 2_166_136_261;
const NGRAM_FACTOR: u64 = 116_049_371;
/// The words that are hashed before any is looked up, so that the look-ups overlap.
const BLOCK_WORDS: usize = 256;
/// Rows are handed over in about this many, so that a huge text needs no huge list.
const BLOCK_ROWS: usize = 4096;

/// FNV-1a, on bytes that C++ takes for signed.
#[inline(always)]
fn extend(hash: u32, byte: u8) -> u32 {
    (hash ^ byte as i8 as u32).wrapping_mul(16_777_619)
}

fn hash_of(word: &[u8]) -> u32 {
    word.iter().copied().fold(FNV_START, extend)
}

#[inline(always)]
fn is_space(byte: u8) -> bool {
    matches!(byte, 0 | b'\t'..=b'\r' | b' ')
}

/// Which n-grams a model was trained with.
pub struct Ngrams {
    pub words: usize,
    pub min_chars: usize,
    pub max_chars: usize,
    pub buckets: u32,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    entry: u32,
    /// Where the spelling lies. No word is empty, so an empty slot is all zeros.
    start: u32,
    length: u32,
}

/// The buckets that pruning has left.
struct Pruned {
    /// A bit for each bucket, or for several of a huge number. Most are gone, and this says so from the cache.
    filter: Vec<u64>,
    rows: HashMap<u32, u32>,
    count: usize,
}

pub struct Dictionary {
    pub labels: Vec<String>,
    pub label_counts: Vec<i64>,
    /// Entries before this are words, and those after it labels. Buckets' rows start here.
    words: u32,
    slots: Vec<Slot>,
    spellings: Vec<u8>,
    ngrams: Ngrams,
    /// 2^64 over the buckets, rounded down, which spares a division.
    reciprocal: u64,
    pruned: Option<Pruned>,
}

impl Pruned {
    fn read(cursor: &mut Cursor, count: usize, buckets: u32) -> Parsed<Self> {
        cursor.has_room(count, 8)?;
        let filter = vec![0; (buckets as usize / 64 + 1).next_power_of_two().min(1 << 16)];
        let mut pruned = Self { filter, rows: HashMap::default(), count };
        for _ in 0..count {
            let [bucket, row] = cursor.i32s()?;
            let bucket = within("a bucket", bucket, 0..=buckets as usize)? as u32;
            pruned.rows.insert(bucket, within("a bucket's row", row, 0..=count - 1)? as u32);
            let at = pruned.place_of(bucket);
            pruned.filter[at] |= 1 << (bucket % 64);
        }
        Ok(pruned)
    }

    #[inline(always)]
    fn place_of(&self, bucket: u32) -> usize {
        (bucket as usize / 64) & (self.filter.len() - 1)
    }

    #[inline(always)]
    fn row(&self, bucket: u32) -> Option<u32> {
        let may_be_kept = self.filter[self.place_of(bucket)] >> (bucket % 64) & 1 == 1;
        may_be_kept.then(|| self.rows.get(&bucket).copied())?
    }
}

impl Dictionary {
    pub fn read(cursor: &mut Cursor, ngrams: Ngrams) -> Parsed<Self> {
        let ([entries, words, labels], _tokens, kept_buckets) =
            (cursor.i32s()?, cursor.i64()?, cursor.i64()?);
        let labels = within("the number of labels", labels, 1..=usize::MAX)?;
        let words = within("the number of words", words, 0..=usize::MAX)?;
        let entries = within("the number of words and labels", entries, words + labels..=words + labels)?;
        cursor.has_room(entries, 10)?;
        let has_ngrams = ngrams.words > 1 || ngrams.max_chars > 0;
        within("the number of buckets", ngrams.buckets, usize::from(has_ngrams)..=usize::MAX)?;
        let mut dictionary = Self {
            labels: Vec::new(),
            label_counts: Vec::new(),
            words: words as u32,
            slots: vec![Slot::default(); (entries * 3 / 2 + 1).next_power_of_two()],
            spellings: Vec::new(),
            reciprocal: u64::MAX / u64::from(ngrams.buckets.max(1)),
            ngrams,
            pruned: None,
        };
        for entry in 0..entries {
            let (word, count, is_label) = (cursor.word()?, cursor.i64()?, cursor.flag()?);
            require(is_label == (entry >= words) && !word.is_empty() && count > 0, || {
                format!("it is damaged at entry {entry} of its dictionary")
            })?;
            if is_label {
                let label = String::from_utf8_lossy(word);
                dictionary.labels.push(label.strip_prefix(LABEL_PREFIX).unwrap_or(&label).into());
                dictionary.label_counts.push(count);
            }
            let (hash, start) = (hash_of(word), dictionary.spellings.len() as u32);
            dictionary.spellings.extend_from_slice(word);
            require(u32::try_from(dictionary.spellings.len()).is_ok(), || {
                "its words take over 4 GiB".into()
            })?;
            let at = dictionary.place_of(word, hash);
            dictionary.slots[at] = Slot { hash, entry: entry as u32, start, length: word.len() as u32 };
        }
        if kept_buckets != -1 {
            let buckets = dictionary.ngrams.buckets;
            let count = within("the number of buckets kept", kept_buckets, 0..=buckets as usize)?;
            dictionary.pruned = Some(Pruned::read(cursor, count, buckets)?);
        }
        Ok(dictionary)
    }

    /// How many rows the input matrix must have.
    pub fn rows(&self) -> usize {
        self.words as usize + self.pruned.as_ref().map_or(self.ngrams.buckets as usize, |pruned| pruned.count)
    }

    #[inline(always)]
    fn home_of(&self, hash: u32) -> usize {
        (u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & (self.slots.len() - 1)
    }

    /// The slot that has the word, or the empty one where it would be.
    #[inline(always)]
    fn place_of(&self, word: &[u8], hash: u32) -> usize {
        let mut at = self.home_of(hash);
        loop {
            let Slot { hash: its_hash, start, length, .. } = self.slots[at];
            if length == 0 || its_hash == hash && self.spellings[start as usize..][..length as usize] == *word
            {
                return at;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    #[inline(always)]
    fn push_bucket(&self, hash: u64, rows: &mut Vec<u32>) {
        let buckets = u64::from(self.ngrams.buckets);
        // The quotient is one too small at most.
        let rest = hash - ((u128::from(hash) * u128::from(self.reciprocal)) >> 64) as u64 * buckets;
        let bucket = rest.min(rest.wrapping_sub(buckets)) as u32;
        if let Some(row) = self.pruned.as_ref().map_or(Some(bucket), |pruned| pruned.row(bucket)) {
            rows.push(self.words + row);
        }
    }

    /// The runs of characters in a word that is `marked` at both ends. A mark alone is none.
    fn push_subwords(&self, marked: &[u8], rows: &mut Vec<u32>, take: &mut dyn FnMut(&[u32])) {
        let goes_on = |at: usize| marked.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
        for start in (0..marked.len() - 1).filter(|&start| !goes_on(start)) {
            let (mut hash, mut chars) = (FNV_START, 0);
            for (at, &byte) in (start..).zip(&marked[start..]) {
                hash = extend(hash, byte);
                if goes_on(at + 1) {
                    continue;
                }
                chars += 1;
                if chars >= self.ngrams.min_chars && at > 0 {
                    self.push_bucket(hash.into(), rows);
                }
                if chars == self.ngrams.max_chars {
                    break;
                }
            }
            hand_over_if_full(rows, take);
        }
    }

    /// Calls `take` with the rows of `text`, a block at a time, in fastText's order.
    pub fn rows_of(&self, text: &[u8], take: &mut dyn FnMut(&[u32])) {
        let (mut rows, mut hashes, mut marked) = (Vec::new(), Vec::new(), Vec::new());
        let (mut words, mut block) = (Words(Some(text)), Vec::new());
        while words.0.is_some() {
            block.extend(
                words.by_ref().take(BLOCK_WORDS).inspect(|word| prefetch(&self.slots[self.home_of(word.1)])),
            );
            for (word, hash) in block.drain(..) {
                match self.slots[self.place_of(word, hash)] {
                    Slot { length: 0, .. } if word.starts_with(LABEL_PREFIX.as_bytes()) => continue,
                    Slot { length: 0, .. } => {}
                    Slot { entry, .. } if entry < self.words => rows.push(entry),
                    _ => continue,
                }
                if self.ngrams.words > 1 {
                    hashes.push(hash as i32);
                }
                if self.ngrams.max_chars > 0 && word != END {
                    marked.clear();
                    marked.push(b'<');
                    marked.extend_from_slice(word);
                    marked.push(b'>');
                    self.push_subwords(&marked, &mut rows, take);
                }
            }
            hand_over_if_full(&mut rows, take);
        }
        for (at, &first) in (1..).zip(&hashes) {
            let mut hash = first as u64;
            for &next in hashes[at..].iter().take(self.ngrams.words - 1) {
                hash = hash.wrapping_mul(NGRAM_FACTOR).wrapping_add(next as u64);
                self.push_bucket(hash, &mut rows);
            }
            hand_over_if_full(&mut rows, take);
        }
        take(&rows);
    }
}

#[inline(always)]
fn hand_over_if_full(rows: &mut Vec<u32>, take: &mut dyn FnMut(&[u32])) {
    if rows.len() >= BLOCK_ROWS {
        take(rows);
        rows.clear();
    }
}

/// The words of the rest of a text, each with its hash, up to and with [`END`].
struct Words<'a>(Option<&'a [u8]>);

impl<'a> Iterator for Words<'a> {
    type Item = (&'a [u8], u32);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let text = self.0.take()?;
        let text = text.iter().position(|&byte| !is_space(byte)).map_or(END, |start| &text[start..]);
        let word = text.iter().take_while(|&&byte| !is_space(byte));
        let (length, hash) =
            word.fold((0, FNV_START), |(length, hash), &byte| (length + 1, extend(hash, byte)));
        let (word, rest) = text.split_at(length);
        self.0 = (word != END).then_some(rest);
        Some((word, hash))
    }
}
