//! What a shard holds beside its ids and offsets. Each column is a file with no header, and has a value for each token
//! or for each document.

use tokenloom_tokenizer::{ChatSettings, Preference};

use super::ids::Part;
use super::loss::Packer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    /// For each document, the `u32` that decides its side of a split.
    Keys,
    /// For each token, a bit that is set where predicting it counts.
    Loss,
    /// For each document, the `u32` length of its chosen sequence. The rejected one follows that.
    Pairs,
    /// For each document, a byte: 0 for no label, 1 for false and 2 for true.
    Label,
    /// For each document, a `u64` with the number of its input and its line.
    Origins,
    /// For each document, a line of JSON with the fields that were kept.
    Fields,
    /// For each document, the `u64` offset at which that line ends.
    FieldEnds,
}

/// One value for each column, in the order of [`Column::ALL`].
pub(super) type PerColumn<T> = [T; Column::ALL.len()];

impl Column {
    pub const ALL: [Self; 7] =
        [Self::Keys, Self::Loss, Self::Pairs, Self::Label, Self::Origins, Self::Fields, Self::FieldEnds];
    /// Those that batches are made of, and that stay mapped with the ids.
    pub const SERVED: [Self; 3] = [Self::Loss, Self::Pairs, Self::Label];
    /// A reader that passed over one of these would train on the wrong tokens, so a manifest `requires` them by name.
    pub const REQUIRED: [Self; 2] = [Self::Loss, Self::Pairs];

    /// Its name in a manifest, and its file's extension.
    pub fn name(self) -> &'static str {
        match self {
            Self::Keys => "keys",
            Self::Loss => "loss",
            Self::Pairs => "pairs",
            Self::Label => "label",
            Self::Origins => "origins",
            Self::Fields => "fields",
            Self::FieldEnds => "field_ends",
        }
    }

    /// The size of its file, if that follows from the shard's counts.
    pub fn file_bytes(self, tokens: u64, documents: u64) -> Option<u64> {
        match self {
            Self::Keys | Self::Pairs => Some(documents.saturating_mul(4)),
            Self::Loss => Some(tokens.div_ceil(8)),
            Self::Label => Some(documents),
            Self::Origins | Self::FieldEnds => Some(documents.saturating_mul(8)),
            Self::Fields => None,
        }
    }

    /// Whether every shard of a store with these settings has it. Otherwise none does, unless it is optional.
    pub fn is_implied_by(self, chat: Option<&ChatSettings>) -> bool {
        match self {
            Self::Keys => true,
            Self::Loss => chat.is_some(),
            Self::Pairs => chat.is_some_and(|chat| chat.pairs),
            _ => false,
        }
    }
}

/// The preference of a shard's `document`. A column that the shard lacks has no bytes.
pub(super) fn preference(pairs: &[u8], label: &[u8], document: usize) -> Preference {
    match (pairs.as_chunks().0.get(document), label.get(document)) {
        (Some(&length), _) => Preference::Pair { chosen_tokens: u32::from_le_bytes(length) },
        (None, Some(&byte @ 1..)) => Preference::Label(byte == 2),
        _ => Preference::None,
    }
}

/// Makes the columns' bytes as documents arrive. A column that no document has a value for gets none.
#[derive(Default)]
pub(super) struct ColumnEncoder {
    /// The bytes that the owner has not taken yet.
    pub bytes: PerColumn<Vec<u8>>,
    loss: Packer,
    documents: usize,
    /// The documents that the label column has a byte for.
    labelled: usize,
    pub field_bytes: u64,
}

impl ColumnEncoder {
    pub fn push(&mut self, part: Part) {
        self.loss.extend(part.loss.unwrap_or_default(), &mut self.bytes[Column::Loss as usize]);
        if !part.ends {
            return;
        }
        match part.preference {
            Preference::None => {}
            Preference::Pair { chosen_tokens } => {
                self.bytes[Column::Pairs as usize].extend(chosen_tokens.to_le_bytes())
            }
            Preference::Label(label) => {
                self.leave_unlabelled();
                self.bytes[Column::Label as usize].push(1 + u8::from(label));
                self.labelled += 1;
            }
        }
        self.documents += 1;
    }

    pub fn finish(&mut self) {
        self.loss.finish(&mut self.bytes[Column::Loss as usize]);
        if self.labelled > 0 {
            self.leave_unlabelled();
        }
    }

    fn leave_unlabelled(&mut self) {
        self.bytes[Column::Label as usize].extend(std::iter::repeat_n(0, self.documents - self.labelled));
        self.labelled = self.documents;
    }
}
