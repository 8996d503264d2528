//! WordPiece and Unigram, trained by the `tokenizers` crate on the words that we counted.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;
use tokenizers::AddedToken;
use tokenizers::models::bpe::{BPE, BpeTrainer};
use tokenizers::models::unigram::{Unigram, UnigramTrainer};
use tokenloom_base::error::catch_panic;
use tokenloom_base::{Result, error};

use super::WordSplit;
use super::settings::Settings;
use super::trained::{Learned, ids_by_spelling};
use super::words::Words;

const CONTINUES: &str = "##";
/// BERT's own limit of 100 would make a long clause of Chinese, which has no spaces, unknown.
const WORDPIECE_MAX_CHARACTERS: usize = 200;

/// The crate sums counts in 32 bits, so those of a large corpus are divided until they fit. Returns
/// the counts and the divisor.
fn narrowed(words: &Words) -> (HashMap<&str, u64>, u64) {
    // Its BPE trainer sums in `i32`. Half of that range is left for the counts that are rounded up.
    let symbols: u64 = words.iter().map(|(word, count)| word.len() as u64 * count).sum();
    let (divisor, mut counts) = (symbols.div_ceil(1 << 30), HashMap::new());
    words.iter().for_each(|(word, count)| *counts.entry(word).or_insert(0) += count.div_ceil(divisor));
    (counts, divisor)
}

fn run<T>(settings: &Settings, train: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    let outcome = catch_panic(train).and_then(|outcome| outcome.map_err(|cause| cause.to_string()));
    outcome.map_err(|cause| error!(Input, "{} cannot be trained on this text: {cause}", settings.algorithm))
}

/// The crate's WordPiece trainer is its BPE trainer with a prefix, which is called here directly
/// because only that one takes counts.
pub(super) fn word_piece(words: &Words, settings: &Settings, size: u64) -> Result<Learned> {
    // Left to itself it numbers these in the order of a hash map, and ties would differ between runs.
    let continuing: BTreeSet<char> = words.iter().flat_map(|(word, _)| word.chars().skip(1)).collect();
    let continuing = continuing.into_iter().map(|character| format!("{CONTINUES}{character}"));
    let alphabet: Vec<_> = words.characters().iter().map(char::to_string).chain(continuing).collect();
    let (counts, divisor) = narrowed(words);
    let trainer = BpeTrainer::builder()
        .vocab_size((size as usize).saturating_sub(settings.special_tokens.len()))
        .min_frequency(settings.min_count.div_ceil(divisor))
        .special_tokens(alphabet.iter().map(|spelling| AddedToken::from(spelling, false)).collect())
        .continuing_subword_prefix(CONTINUES.into())
        .show_progress(false)
        .build();
    let (counts, mut bpe) =
        (counts.into_iter().map(|(word, count)| (word.into(), count)).collect(), BPE::default());
    run(settings, || trainer.do_train(&counts, &mut bpe))?;

    let mut learned = Vec::from_iter(bpe.get_vocab());
    learned.sort_unstable_by_key(|token| token.1);
    let tokens: Vec<_> =
        settings.special_tokens.iter().cloned().chain(learned.into_iter().map(|token| token.0)).collect();
    let mut model = json!({
        "type": "WordPiece",
        "unk_token": settings.unknown_token,
        "continuing_subword_prefix": CONTINUES,
        "max_input_chars_per_word": WORDPIECE_MAX_CHARACTERS,
    });
    model["vocab"] = ids_by_spelling(&tokens);
    Ok(Learned {
        tokens,
        alphabet_size: alphabet.len(),
        shortage: format!("no pair is left that reaches the minimum count of {}", settings.min_count),
        merges: Vec::new(),
        model,
        pre_tokenizer: WordSplit::Whitespace.on_characters(),
        decoder: json!({"type": "WordPiece", "prefix": CONTINUES, "cleanup": true}),
    })
}

pub(super) fn unigram(words: &Words, settings: &Settings, split: WordSplit, size: u64) -> Result<Learned> {
    let (specials, alphabet_size) = (&settings.special_tokens, words.characters().len());
    let wanted = (size as usize).saturating_sub(specials.len()).max(alphabet_size);
    let mut trainer = UnigramTrainer::default();
    // The crate ignores a size that the alphabet fills exactly, so one more is asked for.
    (trainer.vocab_size, trainer.show_progress) = (wanted as u32 + 1, false);
    let mut counts: Vec<_> =
        narrowed(words).0.into_iter().map(|(word, count)| (word.into(), count as u32)).collect();
    counts.sort_unstable();
    let mut unigram = Unigram::default();
    run(settings, || trainer.do_train(counts, &mut unigram))?;

    let mut pieces: Vec<(String, f64)> = unigram.iter().cloned().collect();
    pieces.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    let mut longer = 0;
    pieces.retain(|(piece, _)| {
        let is_character = piece.chars().nth(1).is_none();
        longer += usize::from(!is_character);
        is_character || alphabet_size + longer <= wanted
    });
    let vocab: Vec<_> = specials.iter().map(|special| (special.clone(), 0.0)).chain(pieces).collect();
    let unknown = specials.iter().position(|special| Some(special) == settings.unknown_token.as_ref());
    Ok(Learned {
        model: json!({"type": "Unigram", "unk_id": unknown, "byte_fallback": false, "vocab": vocab}),
        tokens: vocab.into_iter().map(|piece| piece.0).collect(),
        alphabet_size,
        shortage: "the text has no more pieces that occur often enough to keep".into(),
        merges: Vec::new(),
        pre_tokenizer: split.on_characters(),
        decoder: split.decoder(),
    })
}
