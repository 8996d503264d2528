//! Refuses a page that would take html5ever or trafilatura minutes, by one quick pass over its tags.
//!
//! Both take time in the square of a page's depth and of a tag's attributes. The pass follows HTML's
//! rules for closing tags only as far as it takes not to mistake a sloppy page for a deep one.

use memchr::{memchr, memmem};

use super::refusal;
use crate::stage::Verdict;

pub const MAX_PAGE_BYTES: usize = 8 << 20;
pub const MAX_DEPTH: usize = 400;
const MAX_TAGS: usize = 50_000;
/// End tags and comments, which may each make a node too.
const MAX_OTHER_TAGS: usize = 2 * MAX_TAGS;
const MAX_ATTRIBUTES: usize = 1000;
/// The parser opens each unclosed `<b>` anew in every later paragraph.
const MAX_REOPENED: usize = 1 << 21;

const VOID: [&str; 15] = [
    "area", "base", "br", "col", "embed", "frame", "hr", "img", "input", "link", "meta", "param", "source",
    "track", "wbr",
];
const RAW_TEXT: [&str; 4] = ["script", "style", "textarea", "title"];
/// One of these ends an open one of its kind, unless a container lies between them.
const ENDS_ITS_KIND: [&str; 9] = ["p", "li", "dd", "dt", "tr", "td", "th", "option", "a"];
const CONTAINERS: [&str; 4] = ["table", "ul", "ol", "dl"];
const FORMATTING: [&str; 12] =
    ["b", "big", "code", "em", "font", "i", "s", "small", "strike", "strong", "tt", "u"];

pub fn check_size(bytes: usize) -> Verdict {
    match bytes > MAX_PAGE_BYTES {
        true => Err(refusal("too-large", format!("the limit for a page is {} MiB", MAX_PAGE_BYTES >> 20))),
        false => Ok(()),
    }
}

pub fn too_deep() -> crate::Rejection {
    refusal("too-deep", format!("the limit is {MAX_DEPTH} levels of tags"))
}

pub fn check_tags(html: &str) -> Verdict {
    let lower = html.to_ascii_lowercase();
    let (mut rest, mut open) = (&lower[..], Vec::<&str>::new());
    let (mut tags, mut others, mut unclosed, mut reopened) = (0, 0, 0_usize, 0);
    let from =
        |text: &'_ str, mark: &str| memmem::find(text.as_bytes(), mark.as_bytes()).unwrap_or(text.len());
    while let Some(at) = memchr(b'<', rest.as_bytes()) {
        rest = &rest[at + 1..];
        others += usize::from(rest.starts_with(['/', '!', '?']));
        if others > MAX_OTHER_TAGS {
            return Err(refusal("too-large", format!("the limit is {MAX_OTHER_TAGS} end tags and comments")));
        } else if rest.starts_with("!--") {
            rest = &rest[from(rest, "-->")..];
            continue;
        }
        let (closes, tag) = rest.strip_prefix('/').map_or((false, rest), |tag| (true, tag));
        if !tag.starts_with(|first: char| first.is_ascii_alphabetic()) {
            continue;
        }
        let name = &tag[..tag.find([' ', '\t', '\r', '\n', '\x0c', '/', '>']).unwrap_or(tag.len())];
        let (length, attributes) = end_of_tag(tag.as_bytes());
        rest = &tag[length..];
        let is_formatting = usize::from(FORMATTING.contains(&name));
        if closes {
            open.truncate(open.iter().rposition(|&other| other == name).unwrap_or(open.len()));
            unclosed = unclosed.saturating_sub(is_formatting);
            continue;
        }
        (tags, reopened, unclosed) = (tags + 1, reopened + unclosed, unclosed + is_formatting);
        if ENDS_ITS_KIND.contains(&name) {
            let nearest = open.iter().rposition(|other| *other == name || CONTAINERS.contains(other));
            open.truncate(nearest.filter(|&at| open[at] == name).unwrap_or(open.len()));
        }
        // Only in SVG and MathML does `/>` close a tag.
        let is_foreign = || name == "svg" || open.iter().any(|other| matches!(*other, "svg" | "math"));
        let is_empty = VOID.contains(&name) || tag[..length].ends_with("/>") && is_foreign();
        if !is_empty && RAW_TEXT.contains(&name) {
            rest = &rest[from(rest, &format!("</{name}"))..];
        } else if !is_empty {
            open.push(name);
        }
        if open.len() > MAX_DEPTH || reopened > MAX_REOPENED {
            return Err(too_deep());
        } else if tags > MAX_TAGS || attributes > MAX_ATTRIBUTES {
            return Err(refusal(
                "too-large",
                format!("the limits are {MAX_TAGS} tags, and {MAX_ATTRIBUTES} attributes in one"),
            ));
        }
    }
    Ok(())
}

/// The length of a tag from its name on, and about how many attributes it has.
fn end_of_tag(tag: &[u8]) -> (usize, usize) {
    let (mut at, mut attributes, mut before) = (0, 0, b'<');
    while let Some(&byte) = tag.get(at) {
        match byte {
            b'>' => return (at + 1, attributes),
            b'"' | b'\'' if before == b'=' => {
                at += 1 + memchr(byte, &tag[at + 1..]).unwrap_or(tag.len());
                attributes += 1;
            }
            _ if byte.is_ascii_whitespace() || byte == b'/' => {
                attributes +=
                    usize::from(at > 0 && !tag[at - 1].is_ascii_whitespace() && !b"\"'".contains(&before));
            }
            _ => {}
        }
        before = if byte.is_ascii_whitespace() { before } else { byte };
        at += 1;
    }
    (tag.len(), attributes)
}
