//! Fill-in-the-middle (Bavarian et al., 2022): a text is cut in three, and its middle is moved to the end.

use std::ops::Range;
use std::sync::Mutex;

use tokenloom_base::pipeline::lock;
use tokenloom_base::{Result, ensure, error};
use tokenloom_tokenizer::{Encoder, Special, TokenId, Tokenizer};

use super::{IGNORE_INDEX, Row, RowRng, RowTransform};
use crate::token_text::TokenText;

/// How tokenizers spell the sentinels of the prefix, the suffix and the middle.
const SENTINELS: [[&str; 3]; 6] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ["▁<PRE>", "▁<SUF>", "▁<MID>"],
    ["[PREFIX]", "[SUFFIX]", "[MIDDLE]"],
];

/// The settings of fill-in-the-middle, which a [`LoaderBuilder`](super::LoaderBuilder) takes.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Fim {
    rate: f64,
    spm_rate: f64,
    tokens: Vec<String>,
}

impl Fim {
    /// Rearranges this share of the documents' pieces.
    pub fn new(rate: f64) -> Self {
        Self { rate, spm_rate: 0.5, tokens: Vec::new() }
    }

    /// The share of those that have the suffix first (SPM), and not the prefix (PSM). By default it is half.
    pub fn spm_rate(self, spm_rate: f64) -> Self {
        Self { spm_rate, ..self }
    }

    /// The spellings of the sentinels of the prefix, the suffix and the middle, where they are not the usual ones.
    pub fn tokens(self, tokens: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tokens: tokens.into_iter().map(Into::into).collect(), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        for (key, rate) in [("fim_rate", self.rate), ("fim_spm_rate", self.spm_rate)] {
            ensure!((0.0..=1.0).contains(&rate), Settings, "{key} is {rate}, and must be from 0 to 1");
        }
        ensure!(
            [0, 3].contains(&self.tokens.len()),
            Settings,
            "--fim-tokens takes three: those of the prefix, the suffix and the middle"
        );
        Ok(())
    }

    /// `is_text` says for each source whether it is to be transformed.
    pub(super) fn for_rows(
        &self,
        tokenizer: Option<&Tokenizer>,
        is_text: Vec<bool>,
    ) -> Result<Option<FimTransform>> {
        if self.rate == 0.0 {
            return Ok(None);
        }
        ensure!(
            is_text.contains(&true),
            Settings,
            "--fim-rate is for text, and would undo the loss mask of conversations"
        );
        let tokenizer =
            tokenizer.ok_or_else(|| error!(Settings, "--fim-rate needs to know the --tokenizer"))?;
        ensure!(
            !TokenText::of(tokenizer).implies_spaces,
            Settings,
            "--fim-rate needs a tokenizer that keeps a text's spaces, and {} does not",
            tokenizer.name()
        );
        let ids = |names: [&str; 3]| {
            names.map(|name| tokenizer.token_id(name)).into_iter().collect::<Option<Vec<_>>>()
        };
        let named = self.tokens.first_chunk().map(|names| names.each_ref().map(String::as_str));
        let sentinels = named.map_or_else(|| SENTINELS.into_iter().find_map(ids), ids).ok_or_else(|| {
            let (name, [prefix, suffix, middle]) = (tokenizer.name(), named.unwrap_or(SENTINELS[0]));
            error!(
                Settings,
                "{name} lacks one of `{prefix}`, `{suffix}` and `{middle}`; name three of its own tokens with --fim-tokens, or tokenize the text again with them declared by --special-token SPELLING=ID"
            )
        })?;
        let mut is_special = vec![false; tokenizer.vocab_size() as usize];
        tokenizer
            .special_tokens()
            .map(|(_, id)| id)
            .chain(sentinels.clone())
            .for_each(|id| is_special[id as usize] = true);
        let (settings, tokenizer) = (self.clone(), tokenizer.clone());
        Ok(Some(FimTransform { settings, tokenizer, sentinels, is_special, is_text, idle: Mutex::default() }))
    }
}

pub(super) struct FimTransform {
    settings: Fim,
    tokenizer: Tokenizer,
    sentinels: Vec<TokenId>,
    is_special: Vec<bool>,
    is_text: Vec<bool>,
    /// Encoders, with their caches of words, that no worker is using.
    idle: Mutex<Vec<Encoder<TokenId>>>,
}

impl RowTransform for FimTransform {
    fn transform(&self, row: &mut Row, rng: &mut RowRng) -> Result<()> {
        if !self.is_text[row.source] {
            return Ok(());
        }
        // From the last text back, so that the places of the others hold.
        for slots in self.texts(row).into_iter().rev() {
            if rng.uniform() < self.settings.rate {
                let room = slots.len() + row.max_length - row.inputs.len();
                if let Some(ids) = self.rearranged(&row.inputs[slots.clone()], room, rng)? {
                    self.replace(row, slots, &ids);
                }
            }
        }
        Ok(())
    }
}

impl FimTransform {
    fn is_text(&self, id: i64) -> bool {
        self.is_special.get(id as usize) == Some(&false)
    }

    /// The stretches of each piece that lie between special tokens, such as BOS and EOS.
    fn texts(&self, row: &Row) -> Vec<Range<usize>> {
        let (mut texts, mut start) = (Vec::new(), 0);
        for &end in &row.ends {
            for stretch in row.inputs[start..end].chunk_by(|&a, &b| self.is_text(a) == self.is_text(b)) {
                texts.extend(self.is_text(stretch[0]).then_some(start..start + stretch.len()));
                start += stretch.len();
            }
        }
        texts
    }

    /// At most `room` ids. The suffix loses its end to make them fit, and if that is not enough there are none.
    fn rearranged(&self, ids: &[i64], room: usize, rng: &mut RowRng) -> Result<Option<Vec<TokenId>>> {
        let (mut bytes, mut starts) = (Vec::with_capacity(ids.len() * 4), Vec::with_capacity(ids.len() + 1));
        for &id in ids {
            starts.push(bytes.len());
            bytes.extend_from_slice(self.tokenizer.token_bytes(id as TokenId)?);
        }
        starts.push(bytes.len());
        // A row may begin or end inside a character. The tokens with those bytes stay as they are, at the outer ends.
        let continues = |at: usize| bytes.get(at).is_some_and(|byte| byte & 0xC0 == 0x80);
        let first = starts.iter().position(|&at| !continues(at)).unwrap_or(0);
        let valid = starts[first]
            + str::from_utf8(&bytes[starts[first]..]).map_or_else(|fault| fault.valid_up_to(), str::len);
        let last = starts.iter().rposition(|&at| at <= valid && !continues(at)).unwrap_or(first);
        let Ok(text) = str::from_utf8(&bytes[starts[first]..starts[last]]) else { return Ok(None) };

        let characters = text.chars().count() as u64;
        let mut cuts = [(); 2].map(|()| {
            text.char_indices().nth(rng.below(characters + 1) as usize).map_or(text.len(), |(at, _)| at)
        });
        cuts.sort_unstable();
        let kept = |ids: &[i64]| ids.iter().map(|&id| id as TokenId).collect::<Vec<_>>();
        let (mut prefix, mut middle, mut suffix) = (kept(&ids[..first]), Vec::new(), Vec::new());
        let idle = lock(&self.idle).pop();
        let mut encoder = idle.unwrap_or_else(|| Encoder::new(&self.tokenizer));
        let parts = [&text[..cuts[0]], &text[cuts[0]..cuts[1]], &text[cuts[1]..]];
        let encoded: Result<Option<Vec<_>>> =
            parts.iter().map(|part| self.encode_exactly(&mut encoder, part)).collect();
        lock(&self.idle).push(encoder);
        // Where the tokenizer cannot spell a part alone, the cuts move to the next ends of tokens.
        let [one, two] = cuts.map(|cut| {
            (first..last)
                .find(|&own| starts[own] >= starts[first] + cut && !continues(starts[own]))
                .unwrap_or(last)
        });
        let parts =
            encoded?.unwrap_or_else(|| [first..one, one..two, two..last].map(|own| kept(&ids[own])).into());
        for (ids, part) in [&mut prefix, &mut middle, &mut suffix].into_iter().zip(parts) {
            ids.extend(part);
        }
        suffix.extend(kept(&ids[last..]));

        let Some(for_suffix) = room.checked_sub(3 + prefix.len() + middle.len()) else { return Ok(None) };
        suffix.truncate(for_suffix);
        let [pre, suf, mid] = [0, 1, 2].map(|index| &self.sentinels[index..=index]);
        Ok(Some(match rng.uniform() < self.settings.spm_rate {
            true => [pre, suf, &suffix, mid, &prefix, &middle].concat(),
            false => [pre, &prefix, suf, &suffix, mid, &middle].concat(),
        }))
    }

    /// Ids that spell just `part`, if there are any. Many tokenizers put a space before a text, which a line break
    /// that is then dropped keeps away.
    fn encode_exactly(&self, encoder: &mut Encoder<TokenId>, part: &str) -> Result<Option<Vec<TokenId>>> {
        for lead in ["", "\n"] {
            let (mut ids, mut rest) = (Vec::new(), part.as_bytes());
            encoder.encode_part(&[lead, part].concat(), Special::Text, true, &mut ids)?;
            let mut first = ids.len();
            while let Some(before) = first.checked_sub(1).filter(|_| !rest.is_empty())
                && let Some(shorter) = rest.strip_suffix(self.tokenizer.token_bytes(ids[before])?)
            {
                (first, rest) = (before, shorter);
            }
            if rest.is_empty() {
                return Ok(Some(ids.split_off(first)));
            }
        }
        Ok(None)
    }

    fn replace(&self, row: &mut Row, slots: Range<usize>, ids: &[TokenId]) {
        let widened = ids.iter().map(|&id| i64::from(id));
        if let Some(before) = row.targets[..slots.start].last_mut().filter(|target| **target != IGNORE_INDEX)
        {
            *before = ids[0].into();
        }
        // Text that goes on in another row follows the suffix, and not the middle.
        let last = Some(row.targets[slots.end - 1]).filter(|&target| !self.is_text(target));
        row.targets.splice(slots.clone(), widened.clone().skip(1).chain([last.unwrap_or(IGNORE_INDEX)]));
        row.inputs.splice(slots.clone(), widened);
        row.ends
            .iter_mut()
            .filter(|end| **end >= slots.end)
            .for_each(|end| *end = *end + ids.len() - slots.len());
    }
}
