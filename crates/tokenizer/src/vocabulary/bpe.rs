//! A BPE vocabulary from counted words. Ids are laid out as Hugging Face's trainer lays them out:
//! the special tokens, the alphabet in the order of its spellings, and then one token a merge.

use foldhash::HashMap;
use serde_json::json;
use tokenloom_base::{Result, ensure};

use super::count::check_memory;
use super::merge::{BYTES_A_SYMBOL, MAX_SYMBOLS, MergerBuilder};
use super::settings::Settings;
use super::trained::{Learned, Merge, byte_level_decoder, ids_by_spelling};
use super::words::Words;
use super::{Alphabet, TokenizerTrainer, TrainingProgress, WordSplit};
use crate::TokenId;
use crate::tokenizer::byte_level::char_of;

const MERGES_BETWEEN_REPORTS: usize = 256;

pub(super) fn learn(
    words: &Words,
    settings: &Settings,
    split: WordSplit,
    size: u64,
    trainer: &TokenizerTrainer,
) -> Result<Learned> {
    let symbols = words.size_bytes();
    ensure!(
        symbols <= MAX_SYMBOLS,
        Limit,
        "the distinct words are over the limit of 1 GiB; train on a --sample"
    );
    check_memory(symbols as u64 * BYTES_A_SYMBOL, trainer.memory_limit())?;

    let mut alphabet = match settings.alphabet {
        Alphabet::Bytes => (0..=u8::MAX).map(char_of).collect(),
        Alphabet::Characters => words.characters(),
    };
    alphabet.sort_unstable();
    let mut tokens = settings.special_tokens.clone();
    let ids: HashMap<char, TokenId> = alphabet.iter().copied().zip(tokens.len() as TokenId..).collect();
    tokens.extend(alphabet.iter().map(char::to_string));

    let mut merger =
        MergerBuilder::new(tokens.len(), symbols, settings.ties.unwrap_or_default(), settings.min_count);
    if settings.alphabet == Alphabet::Bytes {
        let ids: [TokenId; 256] = std::array::from_fn(|byte| ids[&char_of(byte as u8)]);
        words.iter().for_each(|(word, count)| {
            merger.add_word(word.bytes().map(|byte| ids[usize::from(byte)]), count)
        });
    } else {
        words
            .iter()
            .for_each(|(word, count)| merger.add_word(word.chars().map(|symbol| ids[&symbol]), count));
    }
    let (mut merger, mut merges) = (merger.build(), Vec::new());
    let wanted = size.saturating_sub(tokens.len() as u64);
    for ([left, right], count) in merger.by_ref().take(wanted as usize) {
        if merges.len().is_multiple_of(MERGES_BETWEEN_REPORTS) {
            trainer.tell(TrainingProgress::Learning { done: merges.len() as u64, total: Some(wanted) });
        }
        let (left_text, right_text) = (tokens[left as usize].clone(), tokens[right as usize].clone());
        let id = tokens.len() as TokenId;
        tokens.push([&*left_text, &*right_text].concat());
        merges.push(Merge { id, left_id: left, right_id: right, left: left_text, right: right_text, count });
    }
    let shortage = match (merges.len() as u64) < wanted && merger.has_pairs() {
        true => format!("no pair is left that occurs {} times, the minimum count", settings.min_count),
        false => "every word is one token, so no pair is left to merge".into(),
    };
    drop(merger);

    let mut model = json!({"type": "BPE", "unk_token": settings.unknown_token});
    model["vocab"] = ids_by_spelling(&tokens);
    let (pre_tokenizer, decoder) = match (settings.alphabet, split) {
        (Alphabet::Bytes, WordSplit::Pattern(pattern)) => {
            (pattern.pre_tokenizer_json(), byte_level_decoder())
        }
        _ => (split.on_characters(), split.decoder()),
    };
    Ok(Learned { tokens, alphabet_size: alphabet.len(), shortage, merges, model, pre_tokenizer, decoder })
}
