//! Reads SentencePiece `.model` files of the BPE and Unigram types. The reference is SentencePiece itself.
//!
//! It is our own because the Rust crates either replace a model's character map or link the C++ library.

mod normalize;
pub(super) mod proto;

pub(super) use normalize::ModelNormalizer;
use prost::Message;
use proto::{BYTE, CONTROL, ModelFile, NORMAL, UNKNOWN, UNUSED, USER_DEFINED};
use tokenloom_base::{Result, ensure, error};

use super::added::AddedToken;
use super::byte_level::fallback_byte;
use super::model::{Core, Model, Roles};
use super::pieces::{Bpe, Method, Pieces, PreTokenizer, Scores, Source, Step, Sums, Unigram, Unknown};
use super::spelling::{self, Spelling};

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

    let texts = |kinds| of_kind(kinds).map(|(piece, id)| (&*piece.text, id)).collect::<Vec<_>>();
    let (scored, user_defined) = (texts(&[NORMAL, USER_DEFINED]), texts(&[USER_DEFINED]));
    let score = |piece: &proto::Piece| match piece.kind() {
        USER_DEFINED => Unigram::user_score(&piece.text),
        _ => piece.score,
    };
    let scores: Vec<f64> = file.pieces.iter().map(|piece| score(piece).into()).collect();
    let method = match trainer.model_type() {
        proto::BPE if of_kind(&[UNUSED]).next().is_some() => {
            return Err(inexact("it is BPE with pieces marked as unused"));
        }
        proto::BPE => Method::Bpe(Bpe::of_scores(&scored, &scores, &user_defined)?),
        proto::UNIGRAM => {
            let least = of_kind(&[NORMAL]).map(|(piece, _)| piece.score).fold(f32::MAX, f32::min);
            Method::Unigram(Unigram::new(&scored, || {
                Scores::new(&scored, scores, least.into(), Sums::SentencePiece)
            }))
        }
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
    let kept: Vec<_> = user_defined.iter().map(|&(text, _)| text).collect();
    let core = Pieces::new(
        vec![Step::SentencePiece(Box::new(ModelNormalizer::new(normalizer, &kept)?))],
        PreTokenizer::None,
        method,
        Unknown { id: unknown, byte_ids, is_fused: true, edges: Vec::new() },
        Source::SentencePiece {
            is_chatglm3: file.pieces.len() == 64_789 && file.pieces[30_910].text == "▁"
        },
    );

    let spellings = spelling::spell_all(pieces().map(|(piece, id)| {
        (Spelling { by_bytes: false, falls_back: piece.kind() == BYTE, marks_blanks: true }, &*piece.text, id)
    }));
    let added =
        of_kind(&[UNKNOWN, CONTROL]).map(|(piece, id)| AddedToken::special(&piece.text, id)).collect();
    let control = |text: &str| of_kind(&[CONTROL]).find(|(piece, _)| piece.text == text).map(|(_, id)| id);
    let (bos, eos, pad) =
        (control(trainer.bos_piece()), control(trainer.eos_piece()), control(trainer.pad_piece()));
    let roles = Roles { bos, eos, pad, unknown: Some(unknown) };
    Ok(Model { roles, ..Model::new(Core::Pieces(core), spellings, added) })
}
