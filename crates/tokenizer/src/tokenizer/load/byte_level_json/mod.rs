//! A `tokenizer.json` that our byte-level encoder gives the very same ids for. Any doubt is an error, which says
//! why the file is left to the `tokenizers` crate.

mod scan;
mod stages;

use std::ops::Range;

use foldhash::HashMap;
use scan::Vocab;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::PostProcessorWrapper;

use super::both;
use super::json_parts::without;
use crate::tokenizer::TokenId;
use crate::tokenizer::added::AddedToken;
use crate::tokenizer::bpe::{ByteLevel, MAX_RANKS, Spans, Tables, TokenIndex};
use crate::tokenizer::byte_level::byte_of;
use crate::tokenizer::model::{Core, Model};
use crate::tokenizer::token_bytes::TokenBytes;

const UNREADABLE: &str = "its model is not byte-level BPE as `tokenizers` writes it";

/// The file, with null in place of what [`scan`] has read.
#[derive(Deserialize)]
struct File {
    version: Option<String>,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Option<PostProcessorWrapper>,
    #[serde(default)]
    decoder: Value,
    model: Bpe,
}

#[derive(Deserialize)]
struct Bpe {
    r#type: Option<String>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
    #[serde(rename = "vocab")]
    _vocab: (),
    #[serde(rename = "merges")]
    _merges: (),
}

/// Whether the file has a byte-level stage, without parsing it.
pub fn is_byte_level(json: &str) -> bool {
    memchr::memmem::find(json.as_bytes(), br#""ByteLevel""#).is_some()
}

pub fn load(json: &str) -> Result<(Model, Option<PostProcessorWrapper>), String> {
    let (halves, vocab) =
        both(|| scan::merges(json), || scan::vocab(json).map(|(vocab, at)| (Tokens::new(vocab), at)));
    let ((halves, merges_at), (tokens, vocab_at)) = halves.zip(vocab).ok_or(UNREADABLE)?;
    let file: File = without(json, [vocab_at, merges_at]).ok_or(UNREADABLE)?;
    let (tokens, bpe, count) = (tokens?, &file.model, halves.count() / 2);
    let is_plain = file.version.is_none_or(|version| version == "1.0")
        && bpe.r#type.as_ref().is_none_or(|name| name == "BPE")
        && count as usize <= MAX_RANKS;
    is_plain.then_some(()).ok_or(UNREADABLE)?;
    if [&bpe.continuing_subword_prefix, &bpe.end_of_word_suffix]
        .into_iter()
        .flatten()
        .any(|affix| !affix.is_empty())
    {
        return Err("its tokens have a prefix or a suffix".into());
    }
    stages::check_decoder(&file.decoder)?;
    let composes = stages::composes(&file.normalizer)?;
    tokens.check_added(&file.added_tokens, composes)?;

    let (later, earlier) =
        both(|| tokens.merges(&halves, count / 2..count), || tokens.merges(&halves, 0..count / 2));
    let merges = [earlier.ok_or(UNREADABLE)?, later.ok_or(UNREADABLE)?].concat();
    let ((spans, words), tables) = both(
        || (Spans::new(&tokens.spellings), stages::words(&file.pre_tokenizer)),
        || Tables::of_merges(&tokens.spellings, &merges),
    );
    // Only a model with no stand-in for them drops the bytes that it lacks.
    if tables.lacks_bytes && (bpe.unk_token.is_some() || bpe.byte_fallback == Some(true)) {
        return Err("it has an unknown token for bytes that it lacks".into());
    }

    let unknown = bpe.unk_token.as_deref().and_then(|text| tokens.id(text));
    let whole_words = Some(tokens.index).filter(|_| bpe.ignore_merges == Some(true));
    let adds_space = stages::adds_space(&file.pre_tokenizer)?;
    let core = ByteLevel { tables, spans, whole_words, words: words?, composes, adds_space };
    let mut model =
        Model::new(Core::Bytes(Box::new(core)), tokens.spellings, file.added_tokens.into_iter().collect());
    model.roles.unknown = unknown;
    Ok((model, file.post_processor))
}

/// The vocabulary, by id and by spelling.
struct Tokens {
    spellings: TokenBytes,
    index: TokenIndex,
    not_in_bytes: HashMap<String, TokenId>,
    count: usize,
}

impl Tokens {
    fn new(Vocab { tokens, ids, not_in_bytes }: Vocab) -> Result<Self, &'static str> {
        ids.iter().all(|&id| (id as usize) < MAX_RANKS).then_some(()).ok_or("its vocabulary is too large")?;
        let is_in_order = ids.iter().copied().eq(0..ids.len() as TokenId)
            && tokens.get(tokens.count().max(1) - 1).is_some();
        let spellings = match is_in_order {
            true => tokens,
            false => TokenBytes::new(
                &tokens.iter().map(|(at, token)| (ids[at as usize], token)).collect::<Vec<_>>(),
            ),
        };
        let not_in_bytes: HashMap<_, _> = not_in_bytes.into_iter().collect();
        let index = TokenIndex::new(&spellings, 0..spellings.count())
            .filter(|_| spellings.iter().count() + not_in_bytes.len() == ids.len())
            .ok_or("its vocabulary has a token or an id twice")?;
        Ok(Self { spellings, index, not_in_bytes, count: ids.len() })
    }

    fn id(&self, text: &str) -> Option<TokenId> {
        let bytes: Option<Vec<u8>> = text.chars().map(byte_of).collect();
        bytes.map_or_else(
            || self.not_in_bytes.get(text).copied(),
            |bytes| self.index.get(&self.spellings, &bytes, 0..bytes.len()),
        )
    }

    /// The ids of the left, the right and the merged token of each of these merges.
    fn merges(&self, halves: &TokenBytes, merges: Range<u32>) -> Option<Vec<[TokenId; 3]>> {
        let (spellings, text, mut merged) = (&self.spellings, &*halves.bytes, 0);
        let mut all = Vec::with_capacity(merges.len());
        for merge in merges {
            let [start, middle, end] =
                halves.offsets[2 * merge as usize..].first_chunk()?.map(|at| at as usize);
            // Ids mostly follow the merges.
            let expected =
                [merged + 1, merged].into_iter().find(|&id| spellings.get(id) == Some(&text[start..end]));
            merged = expected.or_else(|| self.index.get(spellings, text, start..end))?;
            let left = self.index.get(spellings, text, start..middle)?;
            all.push([left, self.index.get(spellings, text, middle..end)?, merged]);
        }
        Some(all)
    }

    fn check_added(&self, added: &[AddedToken], composes: bool) -> Result<(), String> {
        // `tokenizers` numbers added tokens by this rule, whatever ids the file gives them.
        let (mut new_ids, mut numbered) = (self.count as TokenId.., HashMap::default());
        for AddedToken { id, content, normalized, single_word, .. } in added {
            let expected =
                *numbered.entry(content).or_insert_with(|| self.id(content).or_else(|| new_ids.next()));
            let fault = match () {
                () if Some(*id) != expected || content.is_empty() => "has an id out of turn",
                () if *single_word => "counts only as a whole word",
                () if composes && *normalized && !content.is_ascii() => "is looked for in normalized text",
                () => continue,
            };
            return Err(format!("its added token `{content}` {fault}"));
        }
        // A token that is not spelt in bytes cannot come of merging.
        let stray = self.not_in_bytes.keys().filter(|text| !numbered.contains_key(text)).min();
        stray.map_or(Ok(()), |text| Err(format!("its token `{text}` is not spelt in bytes")))
    }
}
