//! Word and character vocabularies: what the text holds in sorted order, and then the special tokens.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::settings::Settings;
use super::trained::{Learned, ids_by_spelling};
use super::words::Words;

/// With a `size`, the most frequent are kept.
pub(super) fn learn(words: &Words, settings: &Settings, size: Option<u64>) -> Learned {
    let mut counts = BTreeMap::new();
    words.iter().for_each(|(word, count)| *counts.entry(word).or_insert(0) += count);
    let distinct = counts.len();
    let mut kept: Vec<_> = counts.into_iter().filter(|&(_, count)| count >= settings.min_count).collect();
    let shortage = match kept.len() < distinct {
        true => {
            format!("no other {} occurs {} times, the minimum count", settings.algorithm, settings.min_count)
        }
        false => format!("every {} of the text has its token", settings.algorithm),
    };
    if let Some(size) = size {
        kept.sort_by_key(|&(_, count)| Reverse(count));
        kept.truncate((size as usize).saturating_sub(settings.special_tokens.len()));
        kept.sort_unstable();
    }
    let listed = kept.into_iter().map(|(word, _)| word.to_owned());
    let tokens: Vec<_> = listed.chain(settings.special_tokens.iter().cloned()).collect();

    let unknown = &settings.unknown_token;
    let word_level = json!({"type": "WordLevel", "unk_token": unknown});
    let (mut model, pre_tokenizer, decoder) = match (settings.regex_split(), settings.split) {
        (Some(split), _) => (word_level, split.pre_tokenizer(), Value::Null),
        (None, Some(split)) => (word_level, split.on_characters(), split.decoder()),
        // BPE with no merges looks up each character.
        (None, None) => {
            (json!({"type": "BPE", "unk_token": unknown, "merges": []}), Value::Null, json!({"type": "Fuse"}))
        }
    };
    model["vocab"] = ids_by_spelling(&tokens);
    Learned { tokens, alphabet_size: 0, shortage, merges: Vec::new(), model, pre_tokenizer, decoder }
}
