//! The settings that shape rows.

use serde_json::{Map, Value, json};
use tokenloom_base::{Result, choice, ensure};
use tokenloom_tokenizer::{ChatSettings, TokenId};

/// `cu_seqlens` is 32 bits wide, and a row this long already takes 128 MB a tensor.
const MAX_LENGTH: u64 = 1 << 24;

choice! {
    /// The ways to cut tokens into rows.
    #[derive(Default)]
    pub enum LayoutKind {
        /// See [`Layout::windows`].
        #[default]
        Windows = "windows",
        /// See [`Layout::blocks`].
        Blocks = "blocks",
        /// See [`Layout::random`].
        Random = "random",
        /// See [`Layout::padded`].
        Padded = "padded",
        /// See [`Layout::packed`].
        Packed = "packed",
    }
}

choice! {
    /// How documents are fitted into packed rows.
    #[derive(Default)]
    pub enum Packing {
        /// In order, cutting a document wherever a row ends. Only the last row has padding.
        #[default]
        Cut = "cut",
        /// Longest first, each into the fullest row with room. Only what is longer than a row is cut.
        BestFit = "best-fit",
    }
}

choice! {
    /// What becomes of a document that is longer than a row.
    #[derive(Default)]
    pub enum Overlong {
        /// It goes on in other rows, and nothing is lost.
        #[default]
        Split = "split",
        /// Its first row's worth is kept.
        Truncate = "truncate",
        /// It is left out.
        Drop = "drop",
        /// It is an error.
        Error = "error",
    }
}

choice! {
    /// How positions are counted in a row of several documents.
    #[derive(Default)]
    pub enum PositionIds {
        /// From 0 in each piece of a document.
        #[default]
        Restart = "restart",
        /// From 0 at the row's start.
        Continue = "continue",
    }
}

choice! {
    /// How wide a batch of `padded` or `packed` rows is.
    #[derive(Default)]
    pub enum PadTo {
        /// As wide as a row may be.
        #[default]
        MaxLength = "max-length",
        /// As wide as its longest row.
        Longest = "longest",
    }
}

/// How tokens are cut into rows. Its settings are checked when a loader or dataset is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Layout {
    pub(crate) kind: LayoutKind,
    pub(crate) length: u64,
    pub(crate) stride: u64,
    /// These two are left open until it is known whether the documents are conversations.
    pub(crate) packing: Option<Packing>,
    pub(crate) overlong: Option<Overlong>,
    pub(crate) attend_across: bool,
    pub(crate) position_ids: PositionIds,
    pub(crate) special_loss: bool,
    pub(crate) max_tokens: Option<u64>,
    pub(crate) pad_id: Option<TokenId>,
    pub(crate) pad_to: Option<PadTo>,
    pub(crate) pad_multiple: Option<u64>,
    pub(crate) max_segments: Option<u64>,
    /// Whether the documents have turned out to be preference pairs.
    pub(crate) pairs: bool,
}

impl Layout {
    pub(crate) fn new(kind: LayoutKind, max_length: u64) -> Self {
        Self {
            kind,
            length: max_length,
            stride: max_length,
            packing: None,
            overlong: None,
            attend_across: false,
            position_ids: PositionIds::default(),
            special_loss: true,
            max_tokens: None,
            pad_id: None,
            pad_to: None,
            pad_multiple: None,
            max_segments: None,
            pairs: false,
        }
    }

    /// Over the joined stream of n tokens, a row at each start in `range(0, n - max_length, stride)`.
    /// Attention and targets cross documents.
    pub fn windows(max_length: u64, stride: u64) -> Self {
        Self { stride, ..Self::new(LayoutKind::Windows, max_length) }
    }

    /// Windows that touch and do not overlap.
    pub fn blocks(max_length: u64) -> Self {
        Self::new(LayoutKind::Blocks, max_length)
    }

    /// Windows at seeded random starts, drawn with replacement. An epoch has as many as blocks would.
    pub fn random(max_length: u64) -> Self {
        Self::new(LayoutKind::Random, max_length)
    }

    /// One document a row, padded on the right.
    pub fn padded(max_length: u64) -> Self {
        Self::new(LayoutKind::Padded, max_length)
    }

    /// Several documents a row, kept apart by their segments.
    pub fn packed(max_length: u64) -> Self {
        Self::new(LayoutKind::Packed, max_length)
    }

    /// For `packed`: how documents are fitted into rows. By default text is cut, and conversations
    /// are fitted whole.
    pub fn packing(self, packing: Packing) -> Self {
        Self { packing: Some(packing), ..self }
    }

    /// For `padded` and `packed`: what becomes of a document that is longer than a row. By default
    /// text is split, and a conversation is dropped.
    pub fn overlong(self, overlong: Overlong) -> Self {
        Self { overlong: Some(overlong), ..self }
    }

    /// For `packed`: makes all of a row's documents one segment, so that attention crosses them.
    pub fn attend_across(self, attend_across: bool) -> Self {
        Self { attend_across, ..self }
    }

    /// For `packed`: how positions are counted.
    pub fn position_ids(self, position_ids: PositionIds) -> Self {
        Self { position_ids, ..self }
    }

    /// For `padded` and `packed`: whether predicting the EOS that was put after a document counts
    /// in the loss. By default it does.
    pub fn special_loss(self, special_loss: bool) -> Self {
        Self { special_loss, ..self }
    }

    /// For `padded`: a batch is as many rows of like length as fit this many slots, and is only as
    /// wide as its longest. It takes the place of the batch size.
    pub fn max_tokens(self, max_tokens: u64) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    /// The id in slots that hold no token. By default it is EOS, or 0 where there is none.
    pub fn pad_id(self, pad_id: TokenId) -> Self {
        Self { pad_id: Some(pad_id), ..self }
    }

    /// For `padded` and `packed`: how wide a batch is. It does not change which rows a batch has.
    pub fn pad_to(self, pad_to: PadTo) -> Self {
        Self { pad_to: Some(pad_to), ..self }
    }

    /// For `padded` and `packed`: a batch is as wide as its longest row, rounded up to a multiple of this.
    pub fn pad_multiple(self, pad_multiple: u64) -> Self {
        Self { pad_multiple: Some(pad_multiple), ..self }
    }

    /// For `padded` and `packed`: the most documents in a row. Then `cu_seqlens` has rows × (this + 1) + 1 entries,
    /// of which the last repeat, and `max_seqlen` is the width, so that a compiled model meets one shape.
    pub fn max_segments(self, max_segments: u64) -> Self {
        Self { max_segments: Some(max_segments), ..self }
    }

    /// Which layout this is.
    pub fn kind(&self) -> LayoutKind {
        self.kind
    }

    /// The slots in a row.
    pub fn max_length(&self) -> u64 {
        self.length
    }

    /// The distance from one window's start to the next.
    pub fn stride(&self) -> u64 {
        self.stride
    }

    /// Whether rows keep documents apart, and so batches have positions and segments.
    pub fn has_segments(&self) -> bool {
        matches!(self.kind, LayoutKind::Padded | LayoutKind::Packed)
    }

    /// What becomes of a document that is longer than a row. A loader's layout knows chat's default.
    pub fn overlong_policy(&self) -> Overlong {
        self.overlong.unwrap_or_default()
    }

    /// Whether a batch is only as wide as its longest row.
    pub(crate) fn is_trimmed(&self) -> bool {
        self.max_tokens.is_some()
            || self.pad_to.map_or(self.pad_multiple.is_some(), |to| to == PadTo::Longest)
    }

    /// The most documents that may share a row. A pair is one document, and two segments.
    pub(crate) fn max_documents(&self) -> Option<u64> {
        self.max_segments.filter(|_| self.kind == LayoutKind::Packed).map(|most| most >> u8::from(self.pairs))
    }

    /// The slots that one position of an epoch stands for.
    pub(crate) fn unit_slots(&self) -> u64 {
        self.max_tokens.unwrap_or(self.length * self.rows_per_unit())
    }

    pub(crate) fn fits_whole(&self) -> bool {
        self.packing == Some(Packing::BestFit)
    }

    /// The layout for conversations or for text. What is left open cuts no conversation.
    pub(crate) fn settled(self, chat: Option<&ChatSettings>) -> Self {
        let (for_chat, pairs) = (chat.is_some(), chat.is_some_and(|chat| chat.pairs));
        let packing =
            self.packing.or((for_chat && self.kind == LayoutKind::Packed).then_some(Packing::BestFit));
        let overlong = self.overlong.or((for_chat && self.has_segments()).then_some(Overlong::Drop));
        Self { packing, overlong, pairs, ..self }
    }

    /// The rows for each that `batch_size` counts: two where each side of a pair has its own.
    pub(crate) fn rows_per_unit(&self) -> u64 {
        1 + u64::from(self.pairs && self.kind == LayoutKind::Padded)
    }

    /// Refuses what would part a pair, or let one side see the other.
    pub(crate) fn check_for_pairs(&self) -> Result<()> {
        let (kind, is_packed, overlong) =
            (self.kind, self.kind == LayoutKind::Packed, self.overlong_policy());
        ensure!(
            self.has_segments(),
            Settings,
            "the {kind} layout cuts pairs apart; use --layout padded or packed"
        );
        ensure!(!is_packed || self.fits_whole(), Settings, "pairs are packed whole; leave out --packing");
        ensure!(
            !self.attend_across,
            Settings,
            "one side of a pair would see the other; leave out --attend-across"
        );
        ensure!(
            self.max_tokens.is_none(),
            Settings,
            "pairs are counted by --batch-size; leave out --max-tokens"
        );
        ensure!(
            self.max_documents() != Some(0),
            Settings,
            "a packed pair is two segments; raise --max-segments"
        );
        ensure!(overlong != Overlong::Split, Settings, "a pair cannot be split; choose another --overlong");
        ensure!(
            !is_packed || overlong != Overlong::Truncate,
            Settings,
            "packed pairs are not truncated; use --layout padded, or choose another --overlong"
        );
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { kind, length, stride, .. } = *self;
        ensure!(
            (1..=MAX_LENGTH).contains(&length),
            Settings,
            "max_length is {length}, and must be from 1 to {MAX_LENGTH}"
        );
        ensure!(stride > 0, Settings, "stride is 0, and must be at least 1");
        for (key, _, layouts) in self.changed() {
            let names: Vec<_> = layouts.iter().map(|layout| layout.name()).collect();
            ensure!(
                layouts.contains(&kind),
                Settings,
                "{key} has no meaning in the {kind} layout; it is for {}",
                names.join(" and ")
            );
        }
        if let Some(multiple) = self.pad_multiple {
            ensure!(
                multiple > 0 && length.is_multiple_of(multiple),
                Settings,
                "pad_multiple is {multiple}, and must divide max_length {length}"
            );
        }
        if let Some(most) = self.max_segments {
            ensure!(
                (1..length).contains(&most),
                Settings,
                "max_segments is {most}, and must be at least 1 and less than max_length {length}"
            );
            ensure!(
                !self.is_trimmed(),
                Settings,
                "--max-segments is for batches of one shape; leave out --pad-to, --pad-multiple and --max-tokens"
            );
        }
        if let Some(budget) = self.max_tokens {
            ensure!(
                budget >= length,
                Settings,
                "max_tokens is {budget}, which a row of max_length {length} does not fit"
            );
        }
        Ok(())
    }

    /// The settings that are not at their defaults, and the layouts that each is for.
    fn changed(&self) -> impl Iterator<Item = (&'static str, Value, &'static [LayoutKind])> {
        use LayoutKind::{Packed, Padded, Windows};
        let settings = |layout: &Self| -> [(_, _, &'static [_]); 10] {
            [
                ("stride", json!(layout.stride), &[Windows]),
                ("packing", json!(layout.packing.unwrap_or_default()), &[Packed]),
                ("overlong", json!(layout.overlong_policy()), &[Padded, Packed]),
                ("attend_across", json!(layout.attend_across), &[Packed]),
                ("position_ids", json!(layout.position_ids), &[Packed]),
                ("special_loss", json!(layout.special_loss), &[Padded, Packed]),
                ("max_tokens", json!(layout.max_tokens), &[Padded]),
                ("pad_to", json!(layout.pad_to.unwrap_or_default()), &[Padded, Packed]),
                ("pad_multiple", json!(layout.pad_multiple), &[Padded, Packed]),
                ("max_segments", json!(layout.max_segments), &[Padded, Packed]),
            ]
        };
        let defaults = settings(&Self::new(self.kind, self.length));
        settings(self)
            .into_iter()
            .zip(defaults)
            .filter(|(own, default)| own.1 != default.1)
            .map(|(own, _)| own)
    }

    /// What a saved state records. Defaults are left out, so that a later release can add settings.
    pub(crate) fn fingerprint(&self) -> Map<String, Value> {
        let always = [("layout", json!(self.kind)), ("max_length", json!(self.length))];
        let stride = (self.kind == LayoutKind::Windows).then(|| ("stride", json!(self.stride)));
        let changed = self
            .changed()
            // A batch's width leaves its rows as they are, unless a budget counts the slots.
            .filter(|(key, ..)| *key != "pad_to" && (*key != "pad_multiple" || self.max_tokens.is_some()))
            .map(|(key, value, _)| (key, value))
            .chain(self.pad_id.map(|id| ("pad_id", json!(id))));
        always.into_iter().chain(stride).chain(changed).map(|(key, value)| (key.to_owned(), value)).collect()
    }
}
