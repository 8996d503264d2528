//! A `tokenizer.json` that our byte-level encoder gives the very same ids for. Any doubt gives `None`.

use std::borrow::Cow;
use std::sync::Arc;
use std::{fmt, thread};

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json};
use tokenizers::PostProcessorWrapper;

use crate::tokenizer::added::{AddedToken, AddedTokens};
use crate::tokenizer::bpe::{ByteLevel, MAX_RANKS, Tables};
use crate::tokenizer::byte_level::byte_of;
use crate::tokenizer::model::{Core, Model};
use crate::tokenizer::split::Words;
use crate::tokenizer::token_bytes::TokenBytes;
use crate::tokenizer::{Pattern, TokenId};

#[derive(Deserialize)]
struct File<'a> {
    version: Option<&'a str>,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Option<PostProcessorWrapper>,
    #[serde(default)]
    decoder: Value,
    #[serde(borrow)]
    model: Bpe<'a>,
}

#[derive(Deserialize)]
struct Bpe<'a> {
    r#type: Option<&'a str>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
    #[serde(borrow)]
    vocab: Vocab<'a>,
    #[serde(borrow)]
    merges: Vec<Merge<'a>>,
}

/// In the file's order, which is quicker to read and to go through than a hash map.
struct Vocab<'a>(Vec<(Text<'a>, TokenId)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Two tokens, which older files write as one string with a blank between.
struct Merge<'a>(Text<'a>, Text<'a>);

/// Whether the file has a byte-level stage, without parsing it.
pub fn is_byte_level(json: &str) -> bool {
    memchr::memmem::find(json.as_bytes(), br#""ByteLevel""#).is_some()
}

/// The error is the cause of the fallback.
pub fn load(json: &str) -> Result<(Model, Option<PostProcessorWrapper>), String> {
    tuned(json).ok_or_else(|| "it has a stage that our byte-level encoder lacks".into())
}

fn tuned(json: &str) -> Option<(Model, Option<PostProcessorWrapper>)> {
    let File { version, added_tokens, normalizer, pre_tokenizer, post_processor, decoder, model: bpe } =
        serde_json::from_str(json).ok()?;
    let decodes_to_bytes = match steps(&decoder, "decoders") {
        [only] => only["type"] == "ByteLevel",
        several => several.is_empty(),
    };
    (version.is_none_or(|version| version == "1.0") && decodes_to_bytes).then_some(())?;
    let (pattern, composes) = (pattern(&pre_tokenizer)?, composes(&normalizer)?);
    let no_affix = [&bpe.continuing_subword_prefix, &bpe.end_of_word_suffix]
        .iter()
        .all(|affix| affix.as_deref().is_none_or(str::is_empty));
    let fits = bpe.merges.len() <= MAX_RANKS && bpe.vocab.0.iter().all(|&(_, id)| (id as usize) < MAX_RANKS);
    (bpe.r#type.is_none_or(|name| name == "BPE") && no_affix && fits).then_some(())?;

    // A token that is not spelt in bytes cannot come of merging, so it has to be an added one.
    let (mut bytes, mut spans) = (Vec::new(), Vec::with_capacity(bpe.vocab.0.len()));
    for (Text(text), id) in &bpe.vocab.0 {
        let start = bytes.len();
        match text.chars().try_for_each(|character| byte_of(character).map(|byte| bytes.push(byte))) {
            Some(()) => spans.push((*id, start..bytes.len())),
            None => _ = added_tokens.iter().find(|token| token.id == *id)?,
        }
    }
    let spellings =
        TokenBytes::new(&spans.iter().map(|(id, span)| (*id, &bytes[span.clone()])).collect::<Vec<_>>());
    (spellings.iter().count() == spans.len()).then_some(())?;
    let (tables, ids) = bpe.tables(&spellings)?;
    let id = |text: &str| ids.get(text).copied();

    // `tokenizers` numbers added tokens by this rule, whatever ids the file gives them.
    let (mut new_ids, mut numbered) = (ids.len() as TokenId.., HashMap::default());
    for token in &added_tokens {
        let expected =
            *numbered.entry(&token.content).or_insert_with(|| id(&token.content).or_else(|| new_ids.next()));
        let keeps_form = !(composes && token.normalized) || token.content.is_ascii();
        (Some(token.id) == expected && keeps_form && !token.single_word && !token.content.is_empty())
            .then_some(())?;
    }
    let added: AddedTokens = added_tokens.into_iter().collect();

    // Only a model with no stand-in for them drops the bytes that it lacks.
    (!tables.lacks_bytes || bpe.unk_token.is_none() && bpe.byte_fallback != Some(true)).then_some(())?;

    let core = Core::Bytes(ByteLevel { tables: Arc::new(tables), words: Words::Known(pattern), composes });
    let mut model = Model::new(core, spellings, added);
    model.roles.unknown = bpe.unk_token.as_deref().and_then(id);
    Some((model, post_processor))
}

type Ids<'a> = HashMap<&'a str, TokenId>;
type Ranks = HashMap<(TokenId, TokenId), u32>;

impl Bpe<'_> {
    /// Looking up the merges takes as long as building the tables. So those are built meanwhile, on the
    /// guess that ids follow ranks as they mostly do, and built again if any answer was wrong.
    fn tables(&self, spellings: &TokenBytes) -> Option<(Tables, Ids<'_>)> {
        let build = |rank_of: &mut dyn FnMut(u32, u32, u32) -> Option<u32>| {
            Tables::build(
                spellings.iter().collect(),
                self.merges.len(),
                self.ignore_merges == Some(true),
                rank_of,
            )
        };
        let first_token = self.merges.first().map(|Merge(left, right)| [&*left.0, &*right.0].concat());
        let first_id = self.vocab.0.iter().find(|(text, _)| first_token.as_deref() == Some(&text.0));
        let mut guesses = Vec::with_capacity(self.merges.len());
        let (guessed, (ids, ranks)) = thread::scope(|scope| {
            let lookups = thread::Builder::new().spawn_scoped(scope, || self.look_up()).ok()?;
            let guessed = build(&mut |id, left, right| {
                let rank = first_id.and_then(|&(_, first)| id.checked_sub(first));
                let rank = rank.filter(|&rank| (rank as usize) < self.merges.len());
                guesses.push(((left, right), rank));
                rank
            });
            Some((guessed, lookups.join().ok()??))
        })?;
        let was_right = guesses.iter().all(|(pair, rank)| ranks.get(pair) == rank.as_ref());
        Some((
            if was_right { guessed } else { build(&mut |_, left, right| ranks.get(&(left, right)).copied()) },
            ids,
        ))
    }

    fn look_up(&self) -> Option<(Ids<'_>, Ranks)> {
        let ids: Ids = self.vocab.0.iter().map(|(text, id)| (&*text.0, *id)).collect();
        (ids.len() == self.vocab.0.len()).then_some(())?;
        let mut ranks = Ranks::with_capacity_and_hasher(self.merges.len(), Default::default());
        let mut joined = String::new();
        for (Merge(left, right), rank) in self.merges.iter().zip(0..) {
            joined.clear();
            joined.extend([&*left.0, &*right.0]);
            ids.get(&*joined)?;
            // Of a merge that is listed twice, `tokenizers` too keeps the later rank.
            ranks.insert((*ids.get(&*left.0)?, *ids.get(&*right.0)?), rank);
        }
        Some((ids, ranks))
    }
}

/// The steps of a stage, which may be none, one, or a sequence under `key`.
fn steps<'a>(stage: &'a Value, key: &str) -> &'a [Value] {
    match &stage[key] {
        _ if stage.is_null() => &[],
        Value::Array(steps) => steps,
        _ => std::slice::from_ref(stage),
    }
}

fn composes(normalizer: &Value) -> Option<bool> {
    match steps(normalizer, "normalizers") {
        [] => Some(false),
        [only] => (only["type"] == "NFC").then_some(true),
        _ => None,
    }
}

fn pattern(pre_tokenizer: &Value) -> Option<Pattern> {
    let (last, before) = steps(pre_tokenizer, "pretokenizers").split_last()?;
    (last["type"] == "ByteLevel" && last["add_prefix_space"] == false).then_some(())?;
    match (before, last["use_regex"] != false) {
        ([], true) => Some(Pattern::Gpt2),
        ([digits], true) => {
            (*digits == json!({"type": "Digits", "individual_digits": true})).then_some(Pattern::Smollm2)
        }
        ([split], false) if split["type"] == "Split" => {
            // The known patterns match every character, so there is nothing between matches to remove.
            let keeps_matches =
                split["behavior"] == "Isolated" || split["behavior"] == "Removed" && split["invert"] == true;
            Pattern::of_regex(split["pattern"]["Regex"].as_str()?).filter(|_| keeps_matches)
        }
        _ => None,
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Merge<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("two tokens")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        let (left, right) = text.split_once(' ').ok_or_else(|| E::invalid_length(1, &self))?;
        Ok(Merge(Text(left.into()), Text(right.into())))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let Merge(left, right) = MergeVisitor.visit_borrowed_str(text)?;
        Ok(Merge(Text(left.0.into_owned().into()), Text(right.0.into_owned().into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(de::value::SeqAccessDeserializer::new(pair))
            .map(|(left, right)| Merge(left, right))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Vocab<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(VocabVisitor)
    }
}

struct VocabVisitor;

impl<'de> Visitor<'de> for VocabVisitor {
    type Value = Vocab<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("tokens with their ids")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Vocab)
    }
}
