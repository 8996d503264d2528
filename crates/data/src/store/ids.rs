//! Ids in the width that they are stored in.

use std::ops::Range;

use tokenloom_base::{Result, choice, ensure};
use tokenloom_tokenizer::{Preference, TokenId};

use super::origin::Origins;

choice! {
    /// The width that ids are stored in.
    pub enum Dtype {
        /// Two bytes an id, for ids up to 65,535.
        U16 = "uint16",
        /// Four bytes an id.
        U32 = "uint32",
    }
}

impl Dtype {
    /// The size of one id.
    pub fn size_bytes(self) -> u64 {
        match self {
            Self::U16 => 2,
            Self::U32 => 4,
        }
    }

    /// The `forced` width, or else the narrowest, for a vocabulary of this size.
    pub(crate) fn choose(vocab_size: u64, forced: Option<Self>) -> Result<Self> {
        let narrowest = if vocab_size <= 1 << 16 { Self::U16 } else { Self::U32 };
        ensure!(
            forced != Some(Self::U16) || narrowest == Self::U16,
            Settings,
            "uint16 holds ids up to 65535, and the largest here is {}; use uint32",
            vocab_size - 1
        );
        Ok(forced.unwrap_or(narrowest))
    }
}

/// Runs `$body` with `$ids` as a slice or vector of its own width.
macro_rules! in_own_width {
    ($kind:ident, $value:expr, $ids:ident => $body:expr) => {
        match $value {
            $kind::U16($ids) => $body,
            $kind::U32($ids) => $body,
        }
    };
}
pub(crate) use in_own_width;

#[derive(Clone, Copy)]
pub(crate) enum Ids<'a> {
    U16(&'a [u16]),
    U32(&'a [u32]),
}

impl<'a> Ids<'a> {
    /// `bytes` must be aligned for `dtype`, as a mapping is.
    pub fn from_bytes(bytes: &'a [u8], dtype: Dtype) -> Self {
        match dtype {
            Dtype::U16 => Self::U16(bytemuck::cast_slice(bytes)),
            Dtype::U32 => Self::U32(bytemuck::cast_slice(bytes)),
        }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        in_own_width!(Self, self, ids => ids.len())
    }

    pub fn bytes(self) -> &'a [u8] {
        in_own_width!(Self, self, ids => bytemuck::cast_slice(ids))
    }

    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Self {
        match self {
            Self::U16(ids) => Self::U16(&ids[range]),
            Self::U32(ids) => Self::U32(&ids[range]),
        }
    }

    pub fn append_to(self, out: &mut Vec<TokenId>) {
        match self {
            Self::U16(ids) => out.extend(ids.iter().map(|&id| TokenId::from(id))),
            Self::U32(ids) => out.extend_from_slice(ids),
        }
    }

    pub fn max(self) -> Option<TokenId> {
        match self {
            Self::U16(ids) => ids.iter().copied().max().map(TokenId::from),
            Self::U32(ids) => ids.iter().copied().max(),
        }
    }
}

pub(crate) enum IdBuffer {
    U16(Vec<u16>),
    U32(Vec<u32>),
}

impl IdBuffer {
    pub fn new(dtype: Dtype) -> Self {
        match dtype {
            Dtype::U16 => Self::U16(Vec::new()),
            Dtype::U32 => Self::U32(Vec::new()),
        }
    }

    #[inline(always)]
    pub fn ids(&self) -> Ids<'_> {
        match self {
            Self::U16(ids) => Ids::U16(ids),
            Self::U32(ids) => Ids::U32(ids),
        }
    }

    pub fn try_reserve(&mut self, more: usize) -> bool {
        in_own_width!(Self, self, ids => ids.try_reserve(more).is_ok())
    }

    /// The caller has chosen a width that `more` fits.
    pub fn extend(&mut self, more: Ids) {
        match (self, more) {
            (Self::U16(ids), Ids::U16(more)) => ids.extend_from_slice(more),
            (Self::U16(ids), Ids::U32(more)) => ids.extend(more.iter().map(|&id| id as u16)),
            (Self::U32(ids), more) => more.append_to(ids),
        }
    }

    pub fn clear(&mut self) {
        in_own_width!(Self, self, ids => ids.clear());
    }
}

/// Consecutive ids, and where documents end in them. A document may begin before it, or go on after.
pub(crate) struct Run {
    pub ids: IdBuffer,
    pub ends: Vec<usize>,
    /// For conversations: whether each id counts in the loss.
    pub loss: Option<Vec<bool>>,
    /// For conversations: one for each of `ends`.
    pub preferences: Vec<Preference>,
    /// One for each of `ends`.
    pub origins: Origins,
}

impl Run {
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let all = Part { loss: self.loss.as_deref(), ..Part::whole(self.ids.ids()) };
        let open = (self.ends.last().copied().unwrap_or(0) < all.ids.len()).then_some((all.ids.len(), false));
        let (mut start, mut preferences) = (0, self.preferences.iter().copied());
        self.ends.iter().map(|&end| (end, true)).chain(open).map(move |(end, ends)| Part {
            preference: preferences.next().unwrap_or_default(),
            ..all.slice(std::mem::replace(&mut start, end)..end, ends)
        })
    }
}

/// Consecutive ids of one document, which `ends` with them or goes on.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub ids: Ids<'a>,
    pub loss: Option<&'a [bool]>,
    /// The whole document's. It counts in the part that ends it.
    pub preference: Preference,
    pub ends: bool,
}

impl<'a> Part<'a> {
    /// A whole document with no loss marks.
    pub fn whole(ids: Ids<'a>) -> Self {
        Self { ids, loss: None, preference: Preference::None, ends: true }
    }

    pub fn slice(self, range: Range<usize>, ends: bool) -> Self {
        Self { ids: self.ids.slice(range.clone()), loss: self.loss.map(|loss| &loss[range]), ends, ..self }
    }

    /// The two sides of a whole pair, or else itself.
    pub fn sequences(self) -> impl Iterator<Item = Self> {
        let (length, middle) = match self.preference {
            Preference::Pair { chosen_tokens } => (self.ids.len(), Some(chosen_tokens as usize)),
            _ => (self.ids.len(), None),
        };
        let first = self.slice(0..middle.unwrap_or(length), self.ends);
        [first].into_iter().chain(middle.map(|middle| self.slice(middle..length, self.ends)))
    }
}

#[cfg(test)]
mod tests {
    use super::Dtype;

    #[test]
    fn the_width_follows_the_largest_id() {
        assert_eq!(Dtype::choose(65_536, None).unwrap(), Dtype::U16);
        assert_eq!(Dtype::choose(65_536 + 1, None).unwrap(), Dtype::U32);
        assert_eq!(Dtype::choose(10, Some(Dtype::U32)).unwrap(), Dtype::U32);
        assert!(Dtype::choose(65_537, Some(Dtype::U16)).unwrap_err().to_string().contains("65536"));
    }
}
