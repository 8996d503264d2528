//! A few texts as a model takes them: with its special tokens, a mask and positions, at one length.

use serde::Serialize;
use tokenloom_base::{Result, ensure, error};

use super::{Special, TokenId, Tokenizer};

/// The longest that [`EncodeOptions::max_length`] pads to.
const MAX_PADDED_LENGTH: u64 = 1 << 24;

tokenloom_base::choice! {
    /// The side on which shorter texts are filled.
    pub enum Padding {
        /// After the text, as for training.
        Right = "right",
        /// Before the text, as for generating.
        Left = "left",
    }
}

/// How [`Tokenizer::encode_batch`] shapes its texts. By default nothing is added, cut or padded.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct EncodeOptions {
    special: Special,
    add_special: bool,
    eos: bool,
    max_length: Option<u64>,
    padding: Option<Padding>,
}

impl EncodeOptions {
    /// What becomes of text that spells a special token.
    pub fn special(self, special: Special) -> Self {
        Self { special, ..self }
    }

    /// Whether each text gets the model's [prefix](Tokenizer::prefix) and [suffix](Tokenizer::suffix).
    pub fn add_special(self, add_special: bool) -> Self {
        Self { add_special, ..self }
    }

    /// Whether each text ends with EOS. A suffix that has it gets no second one.
    pub fn eos(self, eos: bool) -> Self {
        Self { eos, ..self }
    }

    /// Cuts the end off longer texts. The tokens that are added around a text stay.
    pub fn max_length(self, max_length: u64) -> Self {
        Self { max_length: Some(max_length), ..self }
    }

    /// Fills shorter texts up to `max_length`, or else to the longest, with the pad token or else EOS.
    pub fn padding(self, side: Padding) -> Self {
        Self { padding: Some(side), ..self }
    }
}

/// One text, as a model takes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Encoding {
    /// The tokens, with any padding.
    pub input_ids: Vec<TokenId>,
    /// 1 for a token, and 0 for padding.
    pub attention_mask: Vec<u8>,
    /// Each token's place in its text, and 0 for padding.
    pub position_ids: Vec<u64>,
    /// How many of the text's tokens were cut off.
    pub cut_tokens: u64,
}

impl Tokenizer {
    /// Encodes each of `texts`.
    ///
    /// ```
    /// # use tokenloom_tokenizer::{EncodeOptions, Padding, Tokenizer};
    /// let options = EncodeOptions::default().padding(Padding::Left);
    /// let batch = Tokenizer::gpt2().encode_batch(&["Hello, world", "Hello"], &options)?;
    /// assert_eq!(batch[1].input_ids, [50256, 50256, 15496]);
    /// assert_eq!(batch[1].attention_mask, [0, 0, 1]);
    /// # Ok::<(), tokenloom_base::Error>(())
    /// ```
    pub fn encode_batch(&self, texts: &[impl AsRef<str>], options: &EncodeOptions) -> Result<Vec<Encoding>> {
        let (before, after) = self.surroundings(options.add_special, options.eos)?;
        let (added, limit) = ((before.len() + after.len()) as u64, options.max_length.unwrap_or(u64::MAX));
        ensure!(
            limit > added,
            Settings,
            "a length of {limit} leaves no room for text beside {added} added tokens"
        );
        let mut batch = Vec::with_capacity(texts.len());
        for text in texts {
            let ids = self.encode_with(text.as_ref(), options.special)?;
            let (kept, cut) = ids.split_at((ids.len() as u64).min(limit - added) as usize);
            let input_ids = [&before, kept, &after].concat();
            let (attention_mask, position_ids) =
                (vec![1; input_ids.len()], (0..input_ids.len() as u64).collect());
            batch.push(Encoding { input_ids, attention_mask, position_ids, cut_tokens: cut.len() as u64 });
        }
        let Some(side) = options.padding else { return Ok(batch) };
        let pad = self.pad_id().or(self.eos_id());
        let pad =
            pad.ok_or_else(|| error!(Settings, "{} has no pad or EOS token to pad with", self.name()))?;
        let longest = batch.iter().map(|encoding| encoding.input_ids.len() as u64).max();
        let length = options.max_length.or(longest).unwrap_or(0);
        ensure!(
            length <= MAX_PADDED_LENGTH,
            Limit,
            "texts are padded to at most {MAX_PADDED_LENGTH} tokens, and not {length}"
        );
        for encoding in &mut batch {
            fill(&mut encoding.input_ids, pad, length, side);
            fill(&mut encoding.attention_mask, 0, length, side);
            fill(&mut encoding.position_ids, 0, length, side);
        }
        Ok(batch)
    }

    /// The ids that go before and after each document.
    #[doc(hidden)]
    pub fn surroundings(&self, add_special: bool, eos: bool) -> Result<(Vec<TokenId>, Vec<TokenId>)> {
        let own = |ids: &[TokenId]| if add_special { ids.to_vec() } else { Vec::new() };
        let mut after = own(self.suffix());
        if eos {
            let id = self.eos_id().ok_or_else(|| {
                error!(
                    Settings,
                    "{} has no EOS token to put after documents; name one with --eos-token, or pass --no-eos",
                    self.name()
                )
            })?;
            after.extend((after.last() != Some(&id)).then_some(id));
        }
        Ok((own(self.prefix()), after))
    }
}

fn fill<T: Clone>(values: &mut Vec<T>, filler: T, length: u64, side: Padding) {
    let missing = length as usize - values.len();
    values.resize(length as usize, filler);
    if side == Padding::Left {
        values.rotate_right(missing);
    }
}
