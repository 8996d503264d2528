//! WordPiece: the longest piece that starts a word, then the longest that continues it, and so on.

use super::trie::{Node, Trie};
use super::{Token, UNKNOWN};

pub struct WordPiece {
    trie: Trie,
    /// Where the pieces that continue a word branch off: after `##`, as a rule.
    continuing: Option<Node>,
    max_characters: usize,
}

impl WordPiece {
    pub fn new(trie: Trie, continuing_prefix: &str, max_characters: usize) -> Self {
        Self { continuing: trie.node(continuing_prefix), trie, max_characters }
    }

    /// Appends the tokens of `word`. If it is too long, or has a part that no piece spells, all of it is unknown.
    pub fn tokenize(&self, word: &str, tokens: &mut Vec<Token>) {
        let first = tokens.len();
        let fits = word.len() <= self.max_characters || word.chars().count() <= self.max_characters;
        let (mut root, mut start) = (fits.then_some(Node::ROOT), 0);
        while start < word.len() {
            let Some(token) = root.and_then(|root| self.longest(root, word, start)) else {
                tokens.truncate(first);
                return tokens.push(Token { id: UNKNOWN, end: word.len() });
            };
            tokens.push(token);
            (root, start) = (self.continuing, token.end);
        }
    }

    fn longest(&self, mut node: Node, word: &str, start: usize) -> Option<Token> {
        let mut longest = None;
        for (at, character) in word[start..].char_indices() {
            let Some(child) = self.trie.child(node, character) else { break };
            longest = child.id().map(|id| Token { id, end: start + at + character.len_utf8() }).or(longest);
            if !child.has_children {
                break;
            }
            node = child;
        }
        longest
    }
}
