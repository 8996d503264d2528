//! A page's main text in one pass over its bytes and a few over its blocks, so in linear time on any page.
//!
//! It drops what is hidden, is marked up or named as a menu, or is mostly links, and then narrows to the element
//! that holds the prose. Unlike the default extractor, it tries no second method.

mod hints;
mod references;
mod select;
mod tokens;
mod tree;
mod write;

use self::tree::{MAX_NODES, Tree};
use super::Extracted;
use crate::read::refusal;
use crate::stage::Verdict;
use crate::stages::licence_of_link;

pub fn extract(html: &str) -> Verdict<Extracted> {
    let tree = Tree::parse(html)
        .ok_or_else(|| refusal("too-large", format!("the limit is {MAX_NODES} elements and runs of text")))?;
    let licence = tree.licence_links.iter().chain(&tree.footer_links).find_map(|link| licence_of_link(link));
    Ok(Extracted { text: write::lines(&tree, &select::main_text(&tree)), url: tree.url, licence })
}
