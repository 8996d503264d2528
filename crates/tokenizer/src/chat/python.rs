//! Text as Python treats it.

pub(super) use super::jinja::{dumps, dumps_indented};

/// Python also counts the four separator controls as space.
pub(super) fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\x1c'..='\x1f')
}
