//! A `tokenizer.json` of characters, for which our encoder gives the very same ids. An error is the cause of a
//! fallback, as a clause.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::{HashMap, HashMapExt};
use serde::Deserialize;
use serde_json::Value;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::{DecoderWrapper, PostProcessorWrapper, PreTokenizerWrapper};

use super::json_parts::{Merges, Vocab, value_at, without};
use super::{MAX_ID, both};
use crate::tokenizer::TokenId;
use crate::tokenizer::added::AddedToken;
use crate::tokenizer::general::{LazyGeneral, as_python_reads, guarded};
use crate::tokenizer::model::{Core, Model};
use crate::tokenizer::pieces::{
    BLANK, Bpe, CharacterMap, Method, PieceIds, Pieces, PreTokenizer, Rule, Scores, Source, Step, Sums, Trie,
    Unigram, Unknown, WordPiece,
};
use crate::tokenizer::spelling::{Spelling, spell_all};

type Tuned<T> = Result<T, String>;

/// The file, with null in place of its vocabulary and merges.
#[derive(Deserialize)]
struct File {
    version: Option<String>,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    post_processor: Option<PostProcessorWrapper>,
    /// The crate's own type panics on an error of syntax.
    #[serde(default)]
    decoder: Value,
    model: Settings,
}

/// The fields of every type of model. Older files do not name the type.
#[derive(Deserialize)]
struct Settings {
    r#type: Option<String>,
    #[serde(rename = "vocab")]
    _vocab: (),
    #[serde(rename = "merges", default)]
    _merges: (),
    unk_token: Option<String>,
    unk_id: Option<TokenId>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

/// All that a model is built from.
struct Vocabulary<'a> {
    settings: Settings,
    pieces: &'a [(&'a str, TokenId)],
    pre_tokenizer: PreTokenizer,
    added: &'a [AddedToken],
}

/// A model, with the id of its unknown token if it has one, and of each of the added tokens that it has.
struct Built {
    method: Method,
    unknown: Unknown,
    unknown_role: Option<TokenId>,
    added_ids: Vec<Option<TokenId>>,
}

fn require(holds: bool, cause: &str) -> Tuned<()> {
    if holds { Ok(()) } else { Err(cause.into()) }
}

pub fn load(json: &str) -> Tuned<(Model, Option<PostProcessorWrapper>)> {
    const UNUSUAL: &str = "it is not written as `tokenizers` writes its files";
    let with_ids =
        |(vocab, at): (Vocab, _)| (vocab.scores.is_empty().then(|| PieceIds::new(vocab.pieces())), vocab, at);
    let (merges, vocab) =
        both(|| value_at::<Merges>(json, "merges"), || value_at(json, "vocab").map(with_ids));
    let ((merges, merges_at), (ids, vocab, vocab_at)) = (merges.unzip(), vocab.ok_or(UNUSUAL)?);
    let file = without(json, merges_at.into_iter().chain([vocab_at]));
    let File { version, added_tokens, normalizer, pre_tokenizer, post_processor, decoder, model: settings } =
        file.ok_or(UNUSUAL)?;
    let decoder = Option::<DecoderWrapper>::deserialize(decoder).map_err(|_| UNUSUAL)?;
    let (pieces, scores) = (&vocab.pieces().collect::<Vec<_>>()[..], &vocab.scores[..]);
    let has_sound_ids = !pieces.is_empty() && pieces.iter().all(|&(_, id)| id <= MAX_ID);
    require(has_sound_ids && version.is_none_or(|version| version == "1.0"), UNUSUAL)?;

    let name =
        settings.r#type.clone().unwrap_or_else(|| match (&merges, settings.max_input_chars_per_word) {
            _ if !scores.is_empty() => "Unigram".into(),
            (Some(_), _) => "BPE".into(),
            (None, Some(_)) => "WordPiece".into(),
            (None, None) => "WordLevel".into(),
        });
    require(name != "WordLevel", "its model is WordLevel")?;
    let mut steps = Vec::new();
    read_normalizer(&normalizer, &mut steps)?;
    let pre_tokenizer = read_pre_tokenizer(&pre_tokenizer, steps.last())?;
    require(
        name == "WordPiece" || pre_tokenizer != PreTokenizer::Whitespace,
        "its pre-tokenizer is Whitespace",
    )?;
    check_together(&steps, pre_tokenizer)?;

    let vocabulary = Vocabulary { settings, pieces, pre_tokenizer, added: &added_tokens };
    let spelling = Spelling::of_decoder(decoder.as_ref());
    let (spellings, built) = both(
        || spell_all(pieces.iter().map(|&(text, id)| (spelling, text, id))),
        || match (&*name, merges, ids) {
            (.., Some(None)) => Err("it lists a token twice, or over two million".into()),
            ("BPE", Some(merges), Some(Some(ids))) => vocabulary.bpe(ids, merges),
            ("WordPiece", None, Some(_)) => vocabulary.word_piece(),
            ("Unigram", None, None) => vocabulary.unigram(scores),
            _ => Err(UNUSUAL.into()),
        },
    );
    let Built { method, unknown, unknown_role, added_ids } = built?;
    require(
        !scores.is_empty() || spellings.iter().count() == pieces.len(),
        "it has an empty token, or an id twice",
    )?;

    // `tokenizers` numbers added tokens by this rule, whatever ids the file gives them.
    let (mut new_ids, mut numbered) = (pieces.len() as TokenId.., HashMap::new());
    for (token, known) in added_tokens.iter().zip(added_ids) {
        let expected = *numbered.entry(&token.content).or_insert_with(|| known.or_else(|| new_ids.next()));
        require(Some(token.id) == expected && !token.content.is_empty(), "its added tokens are misnumbered")?;
    }

    let source = Source::Json(Box::new(LazyGeneral::new(spelling, pieces.len() as TokenId)));
    let (mut core, added) =
        (Pieces::new(steps, pre_tokenizer, method, unknown, source), added_tokens.into_iter().collect());
    core.take_in(&added);
    let mut model = Model::new(Core::Pieces(core), spellings, added);
    model.roles.unknown = unknown_role;
    Ok((model, post_processor))
}

impl Vocabulary<'_> {
    fn bpe(&self, ids: PieceIds, merges: Merges) -> Tuned<Built> {
        let Self { settings, pieces, pre_tokenizer, added } = self;
        let affixes = [&settings.continuing_subword_prefix, &settings.end_of_word_suffix];
        require(affixes.into_iter().flatten().all(String::is_empty), "its BPE marks the parts of a word")?;
        require(settings.ignore_merges != Some(true), "its BPE on characters has `ignore_merges`")?;
        require(*pre_tokenizer != PreTokenizer::Bert, "its BPE has BERT's pre-tokenizer")?;
        let id = |text: &str| ids.get(text);
        let (unknown_role, byte_ids) = (settings.unk_token.as_deref().and_then(id), self.byte_ids(id)?);
        require(unknown_role.is_some() || byte_ids.is_some(), "its BPE has no unknown token")?;

        let is_stand_in =
            |text: &str, id| Some(id) == unknown_role || text.starts_with("<0x") && text.len() == 6;
        let look_up = |ranks: Range<usize>| {
            let (mut rules, mut merged) = (Vec::with_capacity(ranks.len()), 0);
            for rank in ranks {
                let [left, right, joined] = merges.get(rank);
                // Ids mostly follow the merges.
                let expected = pieces.iter().skip(merged as usize).take(2).find(|(text, _)| *text == joined);
                merged = expected.map(|&(_, id)| id).or_else(|| id(joined))?;
                let (first, second) = (id(left)?, id(right)?);
                (!is_stand_in(left, first) && !is_stand_in(right, second)).then_some(())?;
                rules.push(Rule::new((left, first), (right, second), rank as u32, merged));
            }
            Some(rules)
        };
        let count = merges.count();
        let (early, late) = both(|| look_up(0..count / 2), || look_up(count / 2..count));
        let (early, late) = early.zip(late).ok_or("it merges unknown text, or tokens that it lacks")?;
        let added_ids = ids_of(added, id);
        drop((ids, merges));
        let bpe = Bpe::new(pieces, [early, late]);
        let unknown = Unknown {
            id: unknown_role.unwrap_or_default(),
            byte_ids,
            is_fused: settings.fuse_unk == Some(true),
            edges: Vec::new(),
        };
        Ok(Built { method: Method::Bpe(bpe), unknown, unknown_role, added_ids })
    }

    fn word_piece(&self) -> Tuned<Built> {
        let Self { settings, pieces, pre_tokenizer, added } = self;
        let splits_words = matches!(pre_tokenizer, PreTokenizer::Bert | PreTokenizer::Whitespace);
        require(splits_words, "its WordPiece has neither BERT's pre-tokenizer nor Whitespace")?;
        let trie = Trie::new(pieces);
        let id = settings.unk_token.as_deref().and_then(|text| trie.id(text));
        let ((id, prefix), max_characters) = (id.zip(settings.continuing_subword_prefix.as_deref()))
            .zip(settings.max_input_chars_per_word)
            .ok_or("its WordPiece has no unknown token, or no prefix")?;
        Ok(Built {
            added_ids: ids_of(added, |text| trie.id(text)),
            method: Method::WordPiece(WordPiece::new(trie, prefix, max_characters)),
            unknown: Unknown { id, byte_ids: None, is_fused: false, edges: Vec::new() },
            unknown_role: Some(id),
        })
    }

    fn unigram(&self, scores: &[f64]) -> Tuned<Built> {
        let Self { settings, pieces, pre_tokenizer, added } = self;
        require(*pre_tokenizer != PreTokenizer::Bert, "its Unigram has BERT's pre-tokenizer")?;
        // Otherwise plain text could spell it, and would run together with unknown text.
        let is_special = |&id: &TokenId| {
            let is_own = |token: &AddedToken| token.id == id && token.content.chars().count() > 1;
            (id as usize) < pieces.len() && added.iter().any(|token| token.special && is_own(token))
        };
        let id =
            settings.unk_id.filter(is_special).ok_or("its Unigram has no special token for unknown text")?;
        let (spelt, _) = pieces[id as usize];
        let edges = spelt.chars().take(1).chain(spelt.chars().next_back()).collect();
        let unigram = Unigram::new(pieces, || {
            let mut digits = String::new();
            let scores: Vec<_> = scores.iter().map(|&own| as_python_reads(own, &mut digits)).collect();
            let least = scores.iter().copied().fold(f64::INFINITY, f64::min);
            Scores::new(
                pieces,
                scores,
                least,
                if pre_tokenizer.splits() { Sums::ByWord } else { Sums::ByText },
            )
        });
        require(
            !pre_tokenizer.splits() || unigram.id("▁").is_some(),
            "its Unigram has no piece for a blank",
        )?;
        require(unigram.scores.unknown < 0.0, "its Unigram's scores are no logarithms of probabilities")?;
        Ok(Built {
            added_ids: ids_of(added, |text| unigram.id(text)),
            unknown: Unknown { id, byte_ids: self.byte_ids(|text| unigram.id(text))?, is_fused: true, edges },
            method: Method::Unigram(unigram),
            unknown_role: Some(id),
        })
    }

    /// The token of each byte, if the model falls back on those. Gemma has a tab in place of that byte's.
    fn byte_ids(&self, id: impl Fn(&str) -> Option<TokenId>) -> Tuned<Option<Vec<TokenId>>> {
        let of_byte = |byte: u8| {
            let own = || id(str::from_utf8(&[byte]).ok()?);
            id(&format!("<0x{byte:02X}>")).or_else(own).ok_or("it falls back on bytes, but lacks some")
        };
        let all = (self.settings.byte_fallback == Some(true))
            .then(|| (0..=u8::MAX).map(of_byte).collect::<Result<_, _>>());
        Ok(all.transpose()?)
    }
}

fn ids_of(added: &[AddedToken], id: impl Fn(&str) -> Option<TokenId>) -> Vec<Option<TokenId>> {
    added.iter().map(|token| id(&token.content)).collect()
}

/// Appends the steps of `normalizer`.
fn read_normalizer(normalizer: &Value, steps: &mut Vec<Step>) -> Tuned<()> {
    if let Some(sequence) = normalizer["normalizers"].as_array() {
        return sequence.iter().try_for_each(|step| read_normalizer(step, steps));
    }
    let blank = |key: &str| [' ', BLANK].into_iter().find(|blank| normalizer[key] == blank.to_string());
    let name = normalizer["type"].as_str().unwrap_or("untyped");
    let step = || {
        Some(match name {
            "Precompiled" => {
                let bytes = BASE64_STANDARD.decode(normalizer["precompiled_charsmap"].as_str()?).ok()?;
                Step::Precompiled(CharacterMap::new(&bytes).filter(|map| !map.is_empty())?)
            }
            "BertNormalizer" => Step::Bert(Deserialize::deserialize(normalizer).ok()?),
            "NFC" => Step::Nfc,
            "NFD" => Step::Nfd,
            "NFKC" => Step::Nfkc,
            "NFKD" => Step::Nfkd,
            "Lowercase" => Step::Lowercase,
            "StripAccents" => Step::StripAccents,
            "Nmt" => Step::Nmt,
            "Replace" if normalizer["pattern"]["Regex"] == " {2,}" => Step::Squeeze(blank("content")?),
            "Replace" => Step::Replace {
                pattern: normalizer["pattern"]["String"].as_str().filter(|text| !text.is_empty())?.into(),
                content: normalizer["content"].as_str()?.into(),
            },
            "Strip" => Step::Strip {
                left: normalizer["strip_left"].as_bool()?,
                right: normalizer["strip_right"].as_bool()?,
            },
            "Prepend" => Step::Prepend(blank("prepend")?),
            _ => return None,
        })
    };
    if !normalizer.is_null() {
        steps.push(step().ok_or_else(|| format!("its normalizer has an unusual `{name}` step"))?);
    }
    Ok(())
}

fn read_pre_tokenizer(stage: &Value, last_step: Option<&Step>) -> Tuned<PreTokenizer> {
    use PreTokenizerWrapper::{BertPreTokenizer, Metaspace, Split, Whitespace, WhitespaceSplit};
    let lacks_blanks =
        matches!(last_step, Some(Step::Replace { pattern, content }) if pattern == " " && content == "▁");
    let all = match stage["pretokenizers"].as_array() {
        Some(sequence) => &sequence[..],
        None if stage.is_null() => &[],
        None => std::slice::from_ref(stage),
    };
    let typed =
        guarded(|| Ok(all.iter().map(PreTokenizerWrapper::deserialize).collect::<Result<Vec<_>, _>>()?));
    Ok(match &typed.unwrap_or_default()[..] {
        [] if all.is_empty() => PreTokenizer::None,
        // Gemma splits at blanks, after its normalizer has replaced them all.
        [Split(_)] if lacks_blanks && all[0]["pattern"]["String"] == " " && all[0]["invert"] == false => {
            PreTokenizer::None
        }
        [BertPreTokenizer(_)] | [WhitespaceSplit(_), BertPreTokenizer(_)] => PreTokenizer::Bert,
        [Whitespace(_)] => PreTokenizer::Whitespace,
        [Metaspace(own)] if own.get_replacement() == BLANK => {
            PreTokenizer::Metaspace { prepend: own.get_prepend_scheme(), splits: own.get_split() }
        }
        [WhitespaceSplit(_), Metaspace(own)] if *own == Default::default() => {
            PreTokenizer::WhitespaceMetaspace
        }
        _ => {
            let names: Vec<_> = all.iter().map(|step| step["type"].as_str().unwrap_or("untyped")).collect();
            return Err(format!("its pre-tokenizer is {}", names.join(" and ")));
        }
    })
}

/// Refuses steps that are exact alone, but not with this pre-tokenizer.
fn check_together(steps: &[Step], pre_tokenizer: PreTokenizer) -> Tuned<()> {
    let is_unicode =
        |step: &Step| matches!(step, Step::Nfc | Step::Nfd | Step::Nfkc | Step::Nfkd | Step::Lowercase);
    let fits = |step: &Step| match (pre_tokenizer, step) {
        (PreTokenizer::Bert | PreTokenizer::Whitespace, _) => {
            is_unicode(step) || matches!(step, Step::Bert(_) | Step::StripAccents)
        }
        (_, Step::Bert(_)) => false,
        // With this scheme, a text whose first character is removed gets no blank.
        (PreTokenizer::Metaspace { prepend: PrependScheme::First, .. }, _) => {
            is_unicode(step)
                || step.is_context_free()
                || matches!(step, Step::Precompiled(_) | Step::Squeeze(_) | Step::Strip { left: false, .. })
        }
        (PreTokenizer::None, Step::Squeeze(blank)) => *blank == ' ',
        _ => true,
    };
    require(steps.iter().all(fits), "its normalizer is unusual for its pre-tokenizer")
}
