//! Prediction with fastText's supervised models, plain or quantized.
//!
//! A text is a list of rows of the input matrix: its words, their character n-grams and its word n-grams. Their mean
//! goes through the output matrix to a score for each label.
//!
//! Every sum is taken in fastText's order and precision. That is the price of its scores: one-vs-all reads them from a
//! table whose steps are far above a rounding error. The time goes into waiting for rows, so each is asked for early.

mod dictionary;
mod file;
mod loss;
mod matrix;

use memmap2::Mmap;

pub use self::dictionary::LABEL_PREFIX;
use self::dictionary::{Dictionary, Ngrams};
use self::file::{Cursor, Parsed, require};
use self::loss::Loss;
use self::matrix::Matrix;

const MAGIC: i32 = 793_712_314;
const SUPERVISED: i32 = 3;
/// Far above any model's, and small enough that a damaged number costs no memory or time.
const MAX_DIM: usize = 1 << 14;
const MAX_NGRAM: usize = 64;

pub struct Model {
    /// The file, in which the input matrix stays.
    bytes: Mmap,
    dictionary: Dictionary,
    input: Matrix,
    loss: Loss,
}

impl Model {
    /// Whether a file that starts so may be a model.
    pub fn starts(head: &[u8]) -> bool {
        head.starts_with(&MAGIC.to_le_bytes())
    }

    /// Checks all of a file, so that no text can fail later.
    pub fn parse(bytes: Mmap) -> Parsed<Self> {
        let mut cursor = Cursor::new(&bytes);
        let [_magic, version] = cursor.i32s()?;
        require(matches!(version, 11 | 12), || format!("its version is {version}, and should be 11 or 12"))?;
        let [dim, _window, _epochs, _min_count, _negatives, words, loss, kind] = cursor.i32s()?;
        let [buckets, min_chars, max_chars, _update_rate, _, _] = cursor.i32s()?;
        require(kind == SUPERVISED, || "it holds word vectors, and has no labels to predict".into())?;
        let dim = file::within("the dimension", dim, 1..=MAX_DIM)?;
        let ngrams = Ngrams {
            words: file::within("the length of word n-grams", words.max(1), 1..=MAX_NGRAM)?,
            min_chars: min_chars.max(1) as usize,
            // Classifiers of version 11 were trained without subwords, whatever they say.
            max_chars: match version {
                11 => 0,
                _ => file::within("the length of subwords", max_chars.max(0), 0..=MAX_NGRAM)?,
            },
            buckets: file::within("the number of buckets", buckets, 0..=usize::MAX)? as u32,
        };
        let dictionary = Dictionary::read(&mut cursor, ngrams)?;
        let is_quantized = cursor.flag()?;
        let input = Matrix::read(&mut cursor, is_quantized, dictionary.rows(), dim)?;
        let is_quantized = cursor.flag()? && is_quantized;
        let output = Matrix::read(&mut cursor, is_quantized, dictionary.labels.len(), dim)?;
        require(cursor.left() == 0, || format!("{} bytes follow its end", cursor.left()))?;
        let loss = Loss::new(loss, &output, &bytes, &dictionary.label_counts)?;
        Ok(Self { input: input.expanded_if_small(&bytes), bytes, dictionary, loss })
    }

    /// The labels, without their prefix.
    pub fn labels(&self) -> &[String] {
        &self.dictionary.labels
    }

    /// Each label's score for `text`, in which a line break counts as a space.
    pub fn predict(&self, text: &str) -> Vec<f32> {
        let (mut hidden, mut count) = (vec![0.0; self.input.dim], 0);
        self.dictionary.rows_of(text.as_bytes(), &mut |rows| {
            self.input.add_rows(&self.bytes, rows, &mut hidden);
            count += rows.len();
        });
        if count == 0 {
            return vec![0.0; self.labels().len()];
        }
        let share = (1.0 / count as f64) as f32;
        hidden.iter_mut().for_each(|value| *value *= share);
        self.loss.scores(&hidden)
    }
}

/// Starts to fetch the cache line that holds `value`.
#[inline(always)]
#[allow(unsafe_code)]
fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it changes nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch(std::ptr::from_ref(value).cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
