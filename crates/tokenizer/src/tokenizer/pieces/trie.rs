//! The pieces of a vocabulary as a trie on characters, in one hash table.
//!
//! A node's slot comes from a hash of its text, and not from its parent's slot. So the look-ups along a word
//! do not wait for one another, and the table is built in one pass.

use crate::TokenId;

const NO_PIECE: TokenId = TokenId::MAX;
const EMPTY: u32 = 0;
const ROOT: u32 = 1;
const FIRST_NUMBER: u32 = 2;
const HAS_CHILDREN: u32 = 1 << 31;

pub struct Trie {
    /// The number of a node's parent, its last character with [`HAS_CHILDREN`], and the piece that it spells.
    slots: Vec<[u32; 3]>,
}

#[derive(Clone, Copy)]
pub struct Node {
    number: u32,
    hash: u64,
    id: TokenId,
    pub has_children: bool,
}

impl Node {
    pub const ROOT: Self = Self { number: ROOT, hash: 1 << 40, id: NO_PIECE, has_children: true };

    /// The piece that ends here.
    #[inline]
    pub fn id(self) -> Option<TokenId> {
        (self.id != NO_PIECE).then_some(self.id)
    }
}

impl Trie {
    /// Of two pieces that are spelt alike, the later counts.
    pub fn new(pieces: &[(&str, TokenId)]) -> Self {
        let mut slots = 4 * pieces.len() + 16;
        loop {
            if let Some(trie) = Self::with_slots(pieces, slots) {
                return trie;
            }
            slots *= 2;
        }
    }

    fn with_slots(pieces: &[(&str, TokenId)], slots: usize) -> Option<Self> {
        let (mut trie, mut room) = (Self { slots: vec![[EMPTY; 3]; slots] }, slots / 4 * 3);
        for &(text, id) in pieces {
            let (mut number, mut hash) = (ROOT, Node::ROOT.hash);
            for (at, character) in text.char_indices() {
                hash = extended(hash, character);
                let index = trie.search(number, character, hash);
                let slot = &mut trie.slots[index];
                if slot[0] == EMPTY {
                    room = room.checked_sub(1)?;
                    *slot = [number, character.into(), NO_PIECE];
                }
                if at + character.len_utf8() == text.len() {
                    slot[2] = id;
                } else {
                    slot[1] |= HAS_CHILDREN;
                }
                number = index as u32 + FIRST_NUMBER;
            }
        }
        Some(trie)
    }

    /// The slot that holds this node, or the empty one that would.
    #[inline(always)]
    fn search(&self, parent: u32, character: char, hash: u64) -> usize {
        let mut index = (((hash >> 32) * self.slots.len() as u64) >> 32) as usize;
        loop {
            let slot = &self.slots[index];
            if slot[0] == parent && slot[1] & !HAS_CHILDREN == u32::from(character) || slot[0] == EMPTY {
                return index;
            }
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
    }

    #[inline(always)]
    pub fn child(&self, node: Node, character: char) -> Option<Node> {
        let hash = extended(node.hash, character);
        let index = self.search(node.number, character, hash);
        let [parent, label, id] = self.slots[index];
        let has_children = label & HAS_CHILDREN != 0;
        (parent != EMPTY).then_some(Node { number: index as u32 + FIRST_NUMBER, hash, id, has_children })
    }

    pub fn node(&self, text: &str) -> Option<Node> {
        text.chars().try_fold(Node::ROOT, |node, character| self.child(node, character))
    }

    pub fn id(&self, text: &str) -> Option<TokenId> {
        self.node(text)?.id()
    }
}

#[inline(always)]
fn extended(hash: u64, character: char) -> u64 {
    (hash.rotate_left(26) ^ u64::from(character)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}
