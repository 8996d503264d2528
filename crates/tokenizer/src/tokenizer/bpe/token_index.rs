//! Finds a token's id by its bytes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::TokenBytes;

/// It holds ids only, so each call is given the tokens that it was made of.
pub struct TokenIndex {
    ids: HashTable<u32>,
    hasher: RandomState,
}

impl TokenIndex {
    /// An index of these `ids`, unless two of them are spelt alike.
    pub fn new(tokens: &TokenBytes, ids: impl Iterator<Item = u32>) -> Option<Self> {
        let (mut table, hasher) = (HashTable::with_capacity(ids.size_hint().0), RandomState::default());
        let hash = |id: &u32| hasher.hash_one(tokens.get(*id).unwrap_or_default());
        for id in ids.filter(|&id| tokens.get(id).is_some()) {
            let Entry::Vacant(entry) =
                table.entry(hash(&id), |&other| tokens.get(other) == tokens.get(id), hash)
            else {
                return None;
            };
            entry.insert(id);
        }
        Some(Self { ids: table, hasher })
    }

    #[inline]
    pub fn get(&self, tokens: &TokenBytes, bytes: &[u8]) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(bytes), |&id| tokens.get(id) == Some(bytes)).copied()
    }
}
