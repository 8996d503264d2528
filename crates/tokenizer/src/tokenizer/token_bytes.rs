//! The bytes of each token, by id.

use std::borrow::Cow;

pub struct TokenBytes {
    /// The bytes of all tokens, in id order, and where each starts in them. An unused id has none.
    pub bytes: Cow<'static, [u8]>,
    pub offsets: Cow<'static, [u32]>,
}

impl TokenBytes {
    pub fn new<B: AsRef<[u8]>>(tokens: &[(u32, B)]) -> Self {
        let count = tokens.iter().map(|(id, _)| *id as usize + 1).max().unwrap_or(0);
        let mut by_id: Vec<&[u8]> = vec![&[]; count];
        tokens.iter().for_each(|(id, token)| by_id[*id as usize] = token.as_ref());
        let ends = by_id.iter().scan(0, |end, token| {
            *end += token.len() as u32;
            Some(*end)
        });
        Self { offsets: std::iter::once(0).chain(ends).collect(), bytes: by_id.concat().into() }
    }

    /// The largest id plus one.
    pub fn count(&self) -> u32 {
        self.offsets.len() as u32 - 1
    }

    pub fn get(&self, id: u32) -> Option<&[u8]> {
        let &[start, end] = self.offsets.get(id as usize..)?.first_chunk()?;
        Some(&self.bytes[start as usize..end as usize]).filter(|token| !token.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u8])> {
        (0..self.count()).filter_map(|id| Some((id, self.get(id)?)))
    }
}
