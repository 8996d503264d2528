//! Hugging Face's `tokenizer.json`: by our encoders where they give the same, and else by their crate.

use tokenizers::{Encoding, Model as _, PostProcessor, PostProcessorWrapper, Token};
use tokenloom_base::{Result, ensure, error};

use super::{MAX_ID, byte_level_json, pieces_json};
use crate::tokenizer::TokenId;
use crate::tokenizer::added::AddedToken;
use crate::tokenizer::general::{General, guarded};
use crate::tokenizer::model::{Core, Model};
use crate::tokenizer::spelling::{Spelling, spell_all};

pub fn load(bytes: &[u8]) -> Result<Model> {
    let json = simdutf8::basic::from_utf8(bytes).map_err(|_| error!(Input, "it is not UTF-8"))?;
    let tuned = if byte_level_json::is_byte_level(json) { byte_level_json::load } else { pieces_json::load };
    let (mut model, template) = tuned(json).or_else(|cause| {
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
    let general = General::read(json.as_bytes())?;
    let inner = &general.inner;
    let added = inner.get_added_tokens_decoder().into_iter().map(|(id, token)| {
        let tokenizers::AddedToken { content, special, normalized, lstrip, rstrip, single_word } = token;
        AddedToken { id, content, special, normalized, lstrip, rstrip, single_word, only_after: None }
    });
    let vocabulary = inner.get_model().get_vocab();
    ensure!(!vocabulary.is_empty(), Input, "its vocabulary is empty");
    ensure!(vocabulary.values().all(|&id| id <= MAX_ID), Limit, "it has an id past the limit of {MAX_ID}");

    // A Unigram vocabulary may spell two ids alike, and its map then has only one of them.
    let ids = vocabulary.values().copied().chain(0..inner.get_model().get_vocab_size() as TokenId);
    let pieces: Vec<_> = ids.filter_map(|id| Some((inner.get_model().id_to_token(id)?, id))).collect();
    let spelling = Spelling::of_decoder(inner.get_decoder());
    let spellings = spell_all(pieces.iter().map(|(piece, id)| (spelling, &**piece, *id)));

    let (added, template, unknown) = (added.collect(), inner.get_post_processor().cloned(), general.unknown);
    let mut model = Model::new(Core::General(Box::new(general)), spellings, added);
    model.roles.unknown = unknown;
    Ok((model, template))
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
