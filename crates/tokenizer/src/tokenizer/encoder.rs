//! One worker's encoder: it finds added tokens, and hands the text between them to the model.

use std::ops::Range;
use std::sync::Arc;

use tokenizers::NormalizedString;
use tokenizers::normalizer::Range::Normalized;
use tokenloom_base::Result;

use super::bpe::Bpe;
use super::model::{Core, Model};
use super::pieces::{PieceCache, Start};
use super::{Special, TokenId, Tokenizer};

/// A width that ids are stored in.
pub trait Id: bytemuck::Pod + Default + Into<u32> + Send + 'static {
    /// The caller has chosen a width that `id` fits.
    fn narrow(id: TokenId) -> Self;
}

impl Id for u16 {
    fn narrow(id: TokenId) -> Self {
        id as u16
    }
}

impl Id for u32 {
    fn narrow(id: TokenId) -> Self {
        id
    }
}

/// One thread's way to encode, into ids of the width `T`.
pub struct Encoder<T> {
    model: Arc<Model>,
    caches: Caches<T>,
}

/// Each engine's cache is made when it is first used.
#[derive(Default)]
struct Caches<T> {
    bytes: Option<Box<Bpe<T>>>,
    pieces: Option<Box<PieceCache<T>>>,
}

/// Where ids go, and, if that is wanted, the offset in the text at which each ends.
pub(super) struct Output<'a, T> {
    pub ids: &'a mut Vec<T>,
    pub ends: Option<&'a mut Vec<usize>>,
}

impl<T: Id> Output<'_, T> {
    pub fn push(&mut self, id: TokenId, end: usize) {
        self.ids.push(T::narrow(id));
        self.ends.iter_mut().for_each(|ends| ends.push(end));
    }

    /// Runs `work`, and then moves the ends that it gave from its part of the text to the whole.
    fn moved(
        &mut self,
        origin: impl Fn(usize) -> usize,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let first = self.ends.as_ref().map_or(0, |ends| ends.len());
        work(self)?;
        self.ends.iter_mut().flat_map(|ends| &mut ends[first..]).for_each(|end| *end = origin(*end));
        Ok(())
    }
}

impl<T: Id> Encoder<T> {
    /// With empty caches.
    pub fn new(tokenizer: &Tokenizer) -> Self {
        Self { model: Arc::clone(&tokenizer.model), caches: Caches::default() }
    }

    /// Appends the tokens of `text` to `ids`.
    pub fn encode(&mut self, text: &str, special: Special, ids: &mut Vec<T>) -> Result<()> {
        self.encode_part(text, special, false, ids)
    }

    /// The same, for text that `continues` a document from one of [`Tokenizer::last_cut`]'s places.
    pub fn encode_part(
        &mut self,
        text: &str,
        special: Special,
        continues: bool,
        ids: &mut Vec<T>,
    ) -> Result<()> {
        let (out, start) =
            (&mut Output { ids, ends: None }, if continues { Start::Inside } else { Start::Text });
        let added = &self.model.added;
        match &self.model.core {
            Core::General(general) => general.encode(text, special, out),
            Core::Pieces(pieces) if pieces.finds_added() => pieces.encode(
                text,
                (start, special),
                added,
                self.caches.pieces.get_or_insert_default(),
                out.ids,
            ),
            Core::Pieces(pieces) if pieces.normalizes_added(added, special) => {
                let cache = self.caches.pieces.get_or_insert_default();
                for (range, token) in added.split(false, text, |_| special == Special::Parse)? {
                    let start = if range.start == 0 { start } else { Start::AfterToken };
                    match token {
                        Some(id) => out.push(id, range.end),
                        None => pieces.encode_with_normalized(
                            &text[range],
                            (start, special),
                            added,
                            cache,
                            out.ids,
                        )?,
                    }
                }
                Ok(())
            }
            _ if special == Special::Text && !added.has_plain() => {
                let composed = composed(&self.model, text);
                self.caches.encode(
                    &self.model,
                    composed.as_ref().map_or(text, NormalizedString::get),
                    start,
                    out,
                )
            }
            _ => self.encode_stretches(text, |_| special == Special::Parse, start, out),
        }
    }

    /// What [`Encoder::encode`] gives, by the plain twin of an engine for characters: the `tokenizers` crate for a
    /// `tokenizer.json` or `vocab.txt`, and for a SentencePiece model all the text at once, with no cut and no cache.
    pub fn encode_plainly(&mut self, text: &str, special: Special, ids: &mut Vec<T>) -> Result<()> {
        if let Some(general) = self.model.general()? {
            return general.encode(text, special, &mut Output { ids, ends: None });
        }
        let out = &mut Output { ids, ends: Some(&mut Vec::new()) };
        self.encode_stretches(text, |_| special == Special::Parse, Start::Text, out)
    }

    /// Appends the tokens of `text` to `ids`, and the offset at which each ends to `ends`. Special tokens
    /// are parsed, but for those that overlap one of the sorted `literal` ranges.
    pub fn encode_aligned(
        &mut self,
        text: &str,
        literal: &[Range<usize>],
        ids: &mut Vec<T>,
        ends: &mut Vec<usize>,
    ) -> Result<()> {
        let parses = |token: Range<usize>| {
            let nearest = literal.get(literal.partition_point(|range| range.end <= token.start));
            nearest.is_none_or(|range| range.start >= token.end)
        };
        let out = &mut Output { ids, ends: Some(ends) };
        let is_tuned = matches!(&self.model.core, Core::Pieces(pieces) if pieces.aligns(&self.model.added));
        if !is_tuned && let Some(general) = self.model.general()? {
            return general.encode_aligned(text, &self.model.added, parses, out);
        }
        self.encode_stretches(text, parses, Start::Text, out)
    }

    fn encode_stretches(
        &mut self,
        text: &str,
        parses: impl Fn(Range<usize>) -> bool,
        start: Start,
        out: &mut Output<T>,
    ) -> Result<()> {
        let Self { model, caches } = self;
        for (outer, token) in model.added.split(false, text, &parses)? {
            if let Some(id) = token {
                out.push(id, outer.end);
                continue;
            }
            let composed = composed(model, &text[outer.clone()]);
            let text = composed.as_ref().map_or(&text[outer.clone()], NormalizedString::get);
            let origin = |at: usize| {
                let before =
                    composed.as_ref().and_then(|text| text.convert_offsets(Normalized(at..text.len())));
                if at == text.len() {
                    outer.end
                } else {
                    outer.start + before.map_or(at, |range| range.start)
                }
            };
            for (inner, token) in
                model.added.split(true, text, |range| parses(origin(range.start)..origin(range.end)))?
            {
                let start = match outer.start + inner.start {
                    0 => start,
                    _ if model.adds_blank_once => Start::Inside,
                    _ => Start::AfterToken,
                };
                match token {
                    Some(id) => out.push(id, origin(inner.end)),
                    None => out.moved(
                        |end| origin(inner.start + end),
                        |out| caches.encode(model, &text[inner.clone()], start, out),
                    )?,
                }
            }
        }
        Ok(())
    }
}

impl<T: Id> Caches<T> {
    /// Encodes text that holds no added token.
    fn encode(&mut self, model: &Model, text: &str, start: Start, out: &mut Output<T>) -> Result<()> {
        match &model.core {
            Core::Bytes(core) => {
                let cache = self.bytes.get_or_insert_with(|| core.new_caches());
                if !core.adds_space || start == Start::Inside || text.is_empty() || text.starts_with(' ') {
                    return core.encode(text, &model.spellings, cache, out);
                }
                // The space counts as part of the first character.
                out.moved(
                    |end| (end - 1).max(1),
                    |out| core.encode(&format!(" {text}"), &model.spellings, cache, out),
                )
            }
            Core::Pieces(pieces) => {
                let cache = self.pieces.get_or_insert_default();
                match out.ends {
                    None => pieces.encode(text, (start, Special::Text), &model.added, cache, out.ids),
                    Some(_) => {
                        pieces.encode_aligned(text, start, (&model.added, &model.spellings), cache, out)
                    }
                }
            }
            Core::General(general) => general.encode(text, Special::Text, out),
        }
    }
}

/// `text` as a byte-level model normalizes it, if that may differ.
fn composed(model: &Model, text: &str) -> Option<NormalizedString> {
    if let Core::Bytes(core) = &model.core { core.composed(text) } else { None }
}

#[test]
fn aligned_tokens_end_where_their_text_does_and_literal_ones_stay_text() {
    let byte = |byte: u8| (super::byte_level::char_of(byte).to_string(), serde_json::json!(byte));
    let vocab: serde_json::Map<_, _> = (0..=255).map(byte).collect();
    let end = serde_json::json!({"id": 256, "content": "<e>", "special": true, "normalized": false,
        "single_word": false, "lstrip": false, "rstrip": false});
    for (normalizer, engine) in [("NFC", super::Engine::TunedBpe), ("NFKC", super::Engine::Tokenizers)] {
        let json = serde_json::json!({"added_tokens": [end], "normalizer": {"type": normalizer},
            "pre_tokenizer": super::Pattern::Qwen.pre_tokenizer_json(), "model": {"type": "BPE", "vocab": vocab, "merges": []}});
        let tokenizer = Tokenizer::from_json("bytes", &json.to_string()).unwrap();
        assert_eq!(tokenizer.engine(), engine);
        let (mut ids, mut ends) = (Vec::<u32>::new(), Vec::new());
        Encoder::new(&tokenizer)
            .encode_aligned("e\u{301}a<e><e>b", std::slice::from_ref(&(7..10)), &mut ids, &mut ends)
            .unwrap();
        assert_eq!(ids, [0xC3, 0xA9, 97, 256, 60, 101, 62, 98], "{engine}");
        assert_eq!(ends[2..], [4, 7, 8, 9, 10, 11], "{engine}");
    }
}
