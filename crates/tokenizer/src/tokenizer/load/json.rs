//! Hugging Face's `tokenizer.json`: by our encoder where that is the same, and else by their crate.

use serde::Deserialize;
use serde_json::Value;
use tokenizers::{Encoding, Model as _, ModelWrapper, PostProcessor, PostProcessorWrapper, Token};
use tokenloom_base::{Result, ensure, error};

use super::{MAX_ID, byte_level_json};
use crate::tokenizer::TokenId;
use crate::tokenizer::added::AddedToken;
use crate::tokenizer::byte_level::{byte_of, fallback_byte};
use crate::tokenizer::general::{General, guarded};
use crate::tokenizer::model::{Core, Model};
use crate::tokenizer::token_bytes::TokenBytes;

pub fn load(bytes: &[u8]) -> Result<Model> {
    let json = simdutf8::basic::from_utf8(bytes).map_err(|_| error!(Input, "it is not UTF-8"))?;
    let tuned = match byte_level_json::is_byte_level(json) {
        true => byte_level_json::load(json),
        false => Err("its model is not byte-level BPE".into()),
    };
    let (mut model, template) = tuned.or_else(|cause| {
        general(json).map(|(model, template)| (Model { fallback: Some(cause), ..model }, template))
    })?;
    if let Some(template) = template {
        (model.prefix, model.suffix) = surroundings(&template)?;
    }
    let unknown = model.prefix.iter().chain(&model.suffix).find(|&&id| model.bytes(id).is_none());
    unknown.map_or(Ok(()), |id| {
        Err(error!(Input, "its template adds id {id}, which is not in its vocabulary"))
    })?;
    Ok(model)
}

fn general(json: &str) -> Result<(Model, Option<PostProcessorWrapper>)> {
    let mut file: Value =
        serde_json::from_str(json).map_err(|cause| error!(Input, "it is damaged or cut short: {cause}"))?;
    let scored = file.pointer_mut("/model/vocab").and_then(Value::as_array_mut).into_iter().flatten();
    for score in scored.filter_map(|piece| piece.get_mut(1)) {
        *score = score.as_f64().and_then(as_python_reads).map_or(score.take(), Value::from);
    }
    let inner = guarded(|| Ok(tokenizers::Tokenizer::deserialize(&file)?)).map_err(|cause| {
        error!(Input, "it is no tokenizer.json that can be read: {}", in_plain_words(&cause.to_string()))
    })?;
    let added = inner.get_added_tokens_decoder().into_iter().map(|(id, token)| {
        let tokenizers::AddedToken { content, special, normalized, lstrip, rstrip, single_word } = token;
        AddedToken { id, content, special, normalized, lstrip, rstrip, single_word, only_after: None }
    });
    let vocabulary = inner.get_model().get_vocab();
    ensure!(!vocabulary.is_empty(), Input, "its vocabulary is empty");
    ensure!(vocabulary.values().all(|&id| id <= MAX_ID), Limit, "it has an id past the limit of {MAX_ID}");

    let decoder = serde_json::to_string(&inner.get_decoder()).unwrap_or_default();
    let (by_bytes, falls_back, marks_blanks) =
        (decoder.contains("ByteLevel"), decoder.contains("ByteFallback"), decoder.contains('▁'));
    let spell = |text: &str| match fallback_byte(text).filter(|_| falls_back) {
        Some(byte) => vec![byte],
        None if by_bytes => text.chars().map(byte_of).collect::<Option<_>>().unwrap_or_else(|| text.into()),
        None if marks_blanks => text.replace('▁', " ").into(),
        None => text.into(),
    };
    // A Unigram vocabulary may spell two ids alike, and its map then has only one of them.
    let ids = vocabulary.values().copied().chain(0..inner.get_model().get_vocab_size() as TokenId);
    let tokens: Vec<_> =
        ids.filter_map(|id| Some((id, spell(&inner.get_model().id_to_token(id)?)))).collect();

    let unknown = match inner.get_model() {
        ModelWrapper::BPE(model) => model.unk_token.as_ref().and_then(|token| model.token_to_id(token)),
        ModelWrapper::WordPiece(model) => model.token_to_id(&model.unk_token),
        ModelWrapper::WordLevel(model) => model.token_to_id(&model.unk_token),
        ModelWrapper::Unigram(_) => file["model"]["unk_id"].as_u64().and_then(|id| id.try_into().ok()),
    };
    let (added, template) = (added.collect(), inner.get_post_processor().cloned());
    let mut model = Model::new(Core::General(Box::new(General::new(inner))), TokenBytes::new(&tokens), added);
    model.roles.unknown = unknown;
    Ok((model, template))
}

/// For a stage that it cannot read, the crate names only a type of its own.
fn in_plain_words(cause: &str) -> String {
    let stages = [
        ("enum Normalizer", "normalizer"),
        ("enum PreTokenizer", "pre_tokenizer"),
        ("enum Model", "model"),
        ("enum PostProcessor", "post_processor"),
        ("enum Decoder", "decoder"),
    ];
    stages.iter().find(|(name, _)| cause.contains(name)).map_or(cause.into(), |(_, key)| {
        format!("its `{key}` has an unknown type, or an option that is missing or wrong")
    })
}

/// Python's `tokenizers` reads a score as its digits over a power of ten, which may be off in the last
/// bit. That bit decides Unigram's ties, so the exact reading of this build has to be undone.
fn as_python_reads(score: f64) -> Option<f64> {
    let text = score.abs().to_string();
    let (whole, fraction) = text.split_once('.')?;
    let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
    Some((digits as f64 / format!("1e{}", fraction.len()).parse::<f64>().ok()?).copysign(score))
}

/// What `template` puts before and after one text.
fn surroundings(template: &PostProcessorWrapper) -> Result<(Vec<TokenId>, Vec<TokenId>)> {
    const TEXT: TokenId = TokenId::MAX;
    let text = Encoding::from_tokens(vec![Token::new(TEXT, "text".into(), (0, 4))], 0);
    let whole = guarded(|| template.process(text, None, true))?;
    match whole.get_ids().split(|&id| id == TEXT).collect::<Vec<_>>()[..] {
        [before, after] => Ok((before.into(), after.into())),
        _ => Err(error!(Input, "its template does not hold the text exactly once")),
    }
}
