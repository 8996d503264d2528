//! Prediction with fastText's supervised models, plain or quantized.
//!
//! A text is a list of rows of the input matrix: its words, their character n-grams and its word n-grams. Their mean
//! goes through the output matrix to a score for each label.
//!
//! Sums are taken in fastText's order and precision wherever that shows: in a long text, where its rounding errors add up,
//! and under one-vs-all, which reads scores from a table of coarse steps. The time goes into waiting for rows, so each is
//! asked for early, and `projection` spares most models with few labels the wait.

mod dictionary;
mod file;
mod loss;
mod matrix;
mod projection;

use memmap2::Mmap;

pub use self::dictionary::LABEL_PREFIX;
use self::dictionary::{Dictionary, Ngrams};
use self::file::{Cursor, Parsed, check_weights, require};
use self::loss::Loss;
use self::matrix::Matrix;

const MAGIC: i32 = 793_712_314;
const SUPERVISED: i32 = 3;
/// Far above any model's, and small enough that a damaged number costs no memory or time.
const MAX_DIM: usize = 1 << 14;
const MAX_NGRAM: usize = 64;
const MAX_PROJECTED_LABELS: usize = 4;
/// Over so many rows, fastText's own sums stay near enough to the true ones, even of one word that is repeated.
const MAX_PROJECTED_ROWS: usize = 16_384;
const LINE_BYTES: usize = 64;

pub struct Model {
    /// The file, in which the input matrix stays.
    bytes: Mmap,
    dictionary: Dictionary,
    input: Matrix,
    loss: Loss,
    /// Each row's logits, or nothing.
    projected: Vec<f32>,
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
        output.plain(&bytes).map_or(Ok(()), check_weights)?;
        let loss = Loss::new(loss, &output, &bytes, &dictionary.label_counts)?;
        let labels = if loss.is_smooth() && output.rows <= MAX_PROJECTED_LABELS { output.rows } else { 0 };
        let outputs: Vec<_> = (0..labels).map(|label| output.row(&bytes, label).0).collect();
        let projected = projection::project(input.plain(&bytes).unwrap_or_default(), dim, &outputs)?;
        Ok(Self { input: input.expanded_if_small(&bytes), bytes, dictionary, loss, projected })
    }

    /// The labels, without their prefix.
    pub fn labels(&self) -> &[String] {
        &self.dictionary.labels
    }

    /// Each label's score for `text`, in which a line break counts as a space.
    pub fn predict(&self, text: &str) -> Vec<f32> {
        let (mut hidden, mut count) = (vec![0.0; self.input.dim], 0);
        // Rows wait here for as long as the text may yet prove short.
        let mut held = (!self.projected.is_empty()).then(Vec::new);
        self.dictionary.rows_of(text.as_bytes(), &mut |rows| {
            count += rows.len();
            match &mut held {
                Some(held) if count <= MAX_PROJECTED_ROWS => held.extend_from_slice(rows),
                _ => {
                    for rows in [&held.take().unwrap_or_default(), rows] {
                        self.input.add_rows(&self.bytes, rows, &mut hidden);
                    }
                }
            }
        });
        if count == 0 {
            return vec![0.0; self.labels().len()];
        } else if let Some(rows) = held {
            return self.loss.scores(projection::mean(&self.projected, self.labels().len(), &rows));
        }
        let share = (1.0 / count as f64) as f32;
        hidden.iter_mut().for_each(|value| *value *= share);
        self.loss.scores(self.loss.logits(&hidden))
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
