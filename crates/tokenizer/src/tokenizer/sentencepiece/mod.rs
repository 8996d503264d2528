//! SentencePiece `.model` files of the BPE and Unigram types. The reference is SentencePiece itself.
//!
//! It is our own because the Rust crates either replace a model's character map or link the C++ library,
//! and because BPE is many times faster when text is cut into words that a cache can remember.

mod bpe;
mod normalize;
mod proto;
mod unigram;

use aho_corasick::AhoCorasick;
use bpe::Merges;
use normalize::{BLANK, Normalizer};
use prost::Message;
use proto::{BYTE, CONTROL, ModelFile, NORMAL, UNKNOWN, UNUSED, USER_DEFINED};
use tokenloom_base::{Result, ensure, error};
use unigram::Unigram;

use super::added::{AddedToken, longest_matcher};
use super::byte_level::fallback_byte;
use super::encoder::Output;
use super::model::{Core, Model, Roles};
use super::token_bytes::TokenBytes;
use super::word_cache::LongWords;
use super::{Id, TokenId, cuts};

pub struct SentencePiece {
    normalizer: Normalizer,
    method: Method,
    /// The symbols that the model's trainer was told to keep whole.
    user_defined: Option<AhoCorasick>,
    unknown: TokenId,
    /// The token of each byte, for a model that spells unknown characters so.
    byte_ids: Option<Vec<TokenId>>,
    is_chatglm3: bool,
}

enum Method {
    Bpe(Merges),
    Unigram(Unigram),
}

pub fn load(bytes: &[u8]) -> Result<Model> {
    let file = ModelFile::decode(bytes)
        .map_err(|cause| error!(Input, "it is no SentencePiece model, or a damaged one: {cause}"))?;
    // Both follow the pieces in the file, so without them it has been cut short.
    let (Some(trainer), Some(normalizer)) = (&file.trainer, &file.normalizer) else {
        return Err(error!(Input, "it is no SentencePiece model, or one that is cut short"));
    };
    let pieces = || file.pieces.iter().zip(0..);
    let of_kind = |kinds: &'static [i32]| pieces().filter(move |(piece, _)| kinds.contains(&piece.kind()));
    let sound = pieces().all(|(piece, _)| !piece.text.is_empty() && piece.score.is_finite());
    ensure!(sound, Input, "it is damaged: a piece has no text or no score");
    let unknown =
        of_kind(&[UNKNOWN]).next().ok_or_else(|| error!(Input, "it is damaged: it has no unknown piece"))?.1;
    let inexact = |reason: &str| {
        error!(Input, "{reason}, which tokenloom cannot encode exactly; use its tokenizer.json")
    };
    if trainer.white_space_as_suffix {
        return Err(inexact("it puts blanks after words"));
    }

    let scored = of_kind(&[NORMAL, USER_DEFINED]).map(|(piece, id)| match piece.kind() {
        USER_DEFINED => (&*piece.text, id, Unigram::user_score(&piece.text)),
        _ => (&*piece.text, id, piece.score),
    });
    let method = match trainer.model_type() {
        proto::BPE if of_kind(&[UNUSED]).next().is_some() => {
            return Err(inexact("it is BPE with pieces marked as unused"));
        }
        proto::BPE => Method::Bpe(Merges::new(scored)),
        proto::UNIGRAM => Method::Unigram(Unigram::new(
            scored,
            of_kind(&[NORMAL]).map(|(piece, _)| piece.score).fold(f32::MAX, f32::min),
        )),
        _ => return Err(inexact("it is a word or character model")),
    };
    let mut byte_ids = vec![None; 256];
    for (piece, id) in of_kind(&[BYTE]) {
        fallback_byte(&piece.text).inspect(|&byte| byte_ids[usize::from(byte)] = Some(id));
    }
    let byte_ids: Option<Vec<_>> = byte_ids.into_iter().collect();
    ensure!(
        byte_ids.is_some() == trainer.byte_fallback,
        Input,
        "it is damaged: its byte pieces are not all there"
    );
    let user_defined = || of_kind(&[USER_DEFINED]).map(|(piece, _)| &*piece.text);
    let core = SentencePiece {
        normalizer: Normalizer::new(normalizer)?,
        method,
        user_defined: user_defined().next().map(|_| longest_matcher(user_defined())).transpose()?,
        unknown,
        byte_ids,
        is_chatglm3: file.pieces.len() == 64_789 && file.pieces[30_910].text == BLANK,
    };

    let spell =
        |(piece, id): (&proto::Piece, _)| match fallback_byte(&piece.text).filter(|_| piece.kind() == BYTE) {
            Some(byte) => (id, vec![byte]),
            None => (id, piece.text.replace(BLANK, " ").into_bytes()),
        };
    let spellings = TokenBytes::new(&pieces().map(spell).collect::<Vec<_>>());
    let added =
        of_kind(&[UNKNOWN, CONTROL]).map(|(piece, id)| AddedToken::special(&piece.text, id)).collect();
    let control = |text: &str| of_kind(&[CONTROL]).find(|(piece, _)| piece.text == text).map(|(_, id)| id);
    let (bos, eos, pad) =
        (control(trainer.bos_piece()), control(trainer.eos_piece()), control(trainer.pad_piece()));
    let roles = Roles { bos, eos, pad, unknown: Some(unknown) };
    Ok(Model { roles, ..Model::new(Core::Pieces(Box::new(core)), spellings, added) })
}

impl SentencePiece {
    pub fn is_chatglm3(&self) -> bool {
        self.is_chatglm3
    }

    /// Whether encoding puts a blank before a text, which decoding has to take off.
    pub fn adds_blank(&self) -> bool {
        self.normalizer.adds_blank
    }

    /// For a model whose settings say `add_prefix_space: false`.
    pub fn add_no_blank(&mut self) {
        self.normalizer.adds_blank = false;
    }

    /// Encodes text that holds no added token.
    pub fn encode<T: Id>(
        &self,
        text: &str,
        continues: bool,
        cache: &mut LongWords<T>,
        out: &mut Output<T>,
    ) -> Result<()> {
        let mut origins = out.ends.is_some().then(Vec::new);
        let normal = match &origins {
            None if self.normalizer.is_plain() && !text.is_empty() => {
                self.normalizer.with_blanks(text, continues)
            }
            _ => self.normalizer.normalize(text, continues, self.user_defined.as_ref(), origins.as_mut()),
        };
        let first = out.ids.len();
        // Tokens come as slices of `normal`, so where one ends there tells where it ends in `text`.
        let emit = |out: &mut Output<T>, token: &str, id: Option<TokenId>| {
            let end = token.as_ptr().addr() + token.len() - normal.as_ptr().addr();
            let end = origins.as_ref().and_then(|origins| origins.get(end).copied()).unwrap_or(text.len());
            match (id, &self.byte_ids) {
                (Some(id), _) => out.push(id, end),
                (None, Some(byte_ids)) => {
                    token.bytes().for_each(|byte| out.push(byte_ids[usize::from(byte)], end))
                }
                // A run of unknown characters is one token.
                (None, None) if out.ids[first..].last().is_some_and(|&last| last.into() == self.unknown) => {}
                (None, None) => out.push(self.unknown, end),
            }
        };
        let merges = match &self.method {
            Method::Bpe(merges) => merges,
            Method::Unigram(unigram) => {
                cuts::check_uncut(text)?;
                unigram.divide(&normal, |token, id| emit(out, token, id));
                return Ok(());
            }
        };
        let mut done = 0;
        let kept = self
            .user_defined
            .iter()
            .flat_map(|matcher| matcher.find_iter(&normal))
            .map(|found| found.range());
        for whole in kept.chain(std::iter::once(normal.len()..normal.len())) {
            merges.for_each_word(&normal[done..whole.start], |word| match cache.get(word.as_bytes()) {
                Some(ids) if out.ends.is_none() => out.ids.extend_from_slice(ids),
                _ => {
                    let (start, mut all_known) = (out.ids.len(), true);
                    merges.merge(word, |token, id| {
                        all_known &= id.is_some();
                        emit(out, token, id);
                    });
                    if out.ends.is_none() && (all_known || self.byte_ids.is_some()) {
                        cache.insert(word.as_bytes(), out.ids[start..].iter().copied());
                    }
                }
            });
            done = whole.end;
            if !whole.is_empty() {
                emit(out, &normal[whole.clone()], merges.id(&normal[whole]));
            }
        }
        Ok(())
    }

    /// Unigram's sums run through a whole text, so only BPE's can be cut.
    pub fn can_cut(&self) -> bool {
        matches!(self.method, Method::Bpe(_))
    }

    /// Whether text may be cut between `before` and `rest`, which starts with `after`.
    pub fn always_splits(&self, before: char, after: char, rest: &str) -> bool {
        let Method::Bpe(merges) = &self.method else { return false };
        let blank = self.normalizer.blank.chars().next().unwrap_or(' ');
        let spelling = before.to_string();
        // A character map could join or drop what stands here, unless it leaves plain words on both sides.
        let unchanged = |text: &str| {
            self.normalizer.rewrite_start(text)
                == (&text[..text.ceil_char_boundary(1)], text.ceil_char_boundary(1))
        };
        let between_words = || {
            let word_follows = rest.as_bytes().get(1).is_some_and(u8::is_ascii_alphanumeric);
            before.is_alphanumeric()
                && after == ' '
                && word_follows
                && unchanged(&spelling)
                && unchanged(rest)
        };
        !merges.joinable(before, if after == ' ' { blank } else { after })
            && merges.id(&spelling).is_some()
            && before != blank
            && (self.normalizer.is_plain() || between_words())
    }
}
