//! Which elements hold the main text. Each step is one sweep over the tree's lists.
//!
//! Sizes are bytes of UTF-8 without spaces, so that a limit means about as much in Chinese as in English.

use super::hints::Hint;
use super::tree::{Element, Gap, Kind, Tree};

/// A paragraph with this much outside its links is prose.
const PROSE_BYTES: usize = 40;
/// With less text and less prose than these, the rules are taken to have cut too much.
const ENOUGH: Size = Size { text: 250, links: 0, prose: 100, titles: 0 };
/// An element with less prose is not taken for the article.
const ARTICLE_BYTES: usize = 200;

/// What an element holds.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub text: usize,
    links: usize,
    prose: usize,
    titles: usize,
}

impl Size {
    fn add(&mut self, other: Self) {
        self.text += other.text;
        self.links += other.links;
        self.prose += other.prose;
        self.titles += other.titles;
    }

    fn is_most_of(self, page: Self) -> bool {
        if page.prose > 0 { 2 * self.prose > page.prose } else { 2 * self.text > page.text }
    }

    /// Whether, whatever its markup says, this is the article or wraps it.
    fn holds_article(self, element: &Element, page: Self) -> bool {
        self.is_most_of(page) && (self.titles > 0 || !element.has_end_tag || element.hint == Hint::Unlikely)
    }

    fn is_menu(self, kind: Kind) -> bool {
        let has_links = |percent: usize| 100 * self.links > percent * self.text;
        match kind {
            Kind::Block | Kind::List => has_links(80) && self.text < 400 || has_links(95) && self.prose == 0,
            Kind::Paragraph => has_links(80) && self.text < 50,
            Kind::Table => has_links(80),
            _ => false,
        }
    }
}

/// What each element has of the main text, which for most is nothing.
pub fn main_text(tree: &Tree) -> Vec<Size> {
    let own = own_sizes(tree);
    let is_ruled_out = |at: usize, least: Hint, sizes: &[Size]| {
        tree.elements[at].hint >= least && !sizes[at].holds_article(&tree.elements[at], sizes[0])
    };
    let all = summed(tree, &own, |_, _| false);
    let shown = summed(tree, &own, |at, _| is_ruled_out(at, Hint::Hidden, &all));
    let mut sizes = summed(tree, &own, |at, left| {
        let Element { hint, kind, .. } = tree.elements[at];
        shown[at].text == 0
            || hint != Hint::ArticleBody && is_ruled_out(at, Hint::Unlikely, &shown)
            || left.is_menu(kind)
    });
    // It may be an index, which is all links, or a forum, which is all comments.
    if sizes[0].text < ENOUGH.text && sizes[0].prose < ENOUGH.prose {
        sizes =
            summed(tree, &own, |at, _| shown[at].text == 0 || is_ruled_out(at, Hint::Boilerplate, &shown));
    }
    clear_outside(tree, 0, &mut sizes);
    clear_outside(tree, article(tree, &sizes), &mut sizes);
    sizes
}

/// What each element holds itself, outside its children.
fn own_sizes(tree: &Tree) -> Vec<Size> {
    let empty = |element: &Element| Size { titles: (element.kind == Kind::Title).into(), ..Size::default() };
    let (mut sizes, mut parts) = (tree.elements.iter().map(empty).collect::<Vec<_>>(), Vec::new());
    for paragraph in tree.texts.chunk_by(|_, next| next.gap == Gap::None) {
        parts.extend(paragraph.iter().map(|text| {
            let bytes = text.source.bytes().filter(|&byte| byte > b' ').count();
            (text.element, bytes, if text.is_link { bytes } else { 0 })
        }));
        let is_prose = parts.iter().map(|(_, text, links)| text - links).sum::<usize>() >= PROSE_BYTES;
        for (element, text, links) in parts.drain(..) {
            sizes[element].add(Size {
                text,
                links,
                prose: if is_prose { text - links } else { 0 },
                titles: 0,
            });
        }
    }
    sizes
}

/// Adds each element to its parent, or empties it if `drops` says so of it and of what is left inside it.
fn summed(tree: &Tree, own: &[Size], drops: impl Fn(usize, Size) -> bool) -> Vec<Size> {
    let mut sizes = own.to_vec();
    for (at, element) in tree.elements.iter().enumerate().skip(1).rev() {
        match sizes[at] {
            size if drops(at, size) => sizes[at] = Size::default(),
            size => sizes[element.parent].add(size),
        }
    }
    sizes
}

/// Empties all that is not in `root`, or is in an empty element.
fn clear_outside(tree: &Tree, root: usize, sizes: &mut [Size]) {
    for (at, element) in tree.elements.iter().enumerate() {
        if at < root || at > root && sizes[element.parent].text == 0 {
            sizes[at] = Size::default();
        }
    }
}

/// Of the elements that hold enough of the page's prose, the innermost with the best hint.
fn article(tree: &Tree, sizes: &[Size]) -> usize {
    let page = sizes[0];
    let ranks = tree.elements.iter().zip(sizes).enumerate().filter_map(|(at, (element, size))| {
        let (hint, percent) = match element.hint {
            // Advertisements often cut a body into several.
            Hint::ArticleBody => (element.hint, 90),
            Hint::Article => (element.hint, 70),
            Hint::Main => (element.hint, 80),
            _ if 2 * size.text >= page.text - page.links => (Hint::None, 90),
            _ => return None,
        };
        let holds = size.prose >= ARTICLE_BYTES && 100 * size.prose >= percent * page.prose;
        (holds && matches!(element.kind, Kind::Block | Kind::Cell)).then_some((hint, at))
    });
    ranks.max().map_or(0, |(_, at)| at)
}
