//! Which elements hold the main text. Each step is one sweep over the tree's lists.
//!
//! Sizes are bytes of UTF-8 without spaces, so that a limit means about as much in Chinese as in English.

use super::hints::Hint;
use super::tree::{Element, Gap, Kind, Tree};

/// A paragraph with this much outside its links is prose.
const PROSE_BYTES: usize = 40;
/// With less text, and little prose, a page is taken to have lost too much.
const ENOUGH_BYTES: usize = 250;
/// An element with less prose is not taken for the article.
const ARTICLE_BYTES: usize = 200;

/// What an element holds.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub text: usize,
    links: usize,
    prose: usize,
    /// How many `h1` it has, and how many headings of any level.
    titles: usize,
    headings: usize,
}

impl Size {
    fn add(&mut self, other: Self) {
        self.text += other.text;
        self.links += other.links;
        self.prose += other.prose;
        self.titles += other.titles;
        self.headings += other.headings;
    }

    fn is_most_of(self, page: Self) -> bool {
        if page.prose > 0 { 2 * self.prose > page.prose } else { 2 * self.text > page.text }
    }

    /// Whether, whatever its markup says, this is the article or wraps it.
    fn holds_article(self, element: &Element, page: Self) -> bool {
        match element.hint {
            Hint::Unlikely => self.is_most_of(page) || self.titles > 0 && 4 * self.prose > page.prose,
            _ => self.is_most_of(page) && (self.titles > 0 || !element.has_end_tag),
        }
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
    // What is left of `before` without the elements that have a hint of `least` or a later one.
    let without = |least: Hint, before: &[Size]| {
        summed(tree, &own, |at, _| {
            let (element, size) = (&tree.elements[at], before[at]);
            let is_suspect = element.hint >= least && element.hint != Hint::ArticleBody;
            size.text == 0 || is_suspect && !size.holds_article(element, before[0])
        })
    };
    let shown = without(Hint::Hidden, &summed(tree, &own, |_, _| false));
    let unmarked = without(Hint::Boilerplate, &shown);
    let unnamed = without(Hint::Unlikely, &without(Hint::Comments, &unmarked));
    let unlinked =
        summed(tree, &own, |at, left| unnamed[at].text == 0 || left.is_menu(tree.elements[at].kind));
    // A rule that leaves too little is taken back: an index is all links, and a forum all comments.
    let (left, before) = (unlinked[0], unnamed[0]);
    let mut sizes = if left.prose >= 2 * ARTICLE_BYTES || left.text >= ENOUGH_BYTES.max(before.text / 2) {
        unlinked
    } else if before.text >= ENOUGH_BYTES || before.prose >= ARTICLE_BYTES / 2 {
        unnamed
    } else {
        unmarked
    };
    clear_outside(tree, 0, &mut sizes);
    clear_outside(tree, article(tree, &sizes), &mut sizes);
    sizes
}

/// What each element holds itself, outside its children.
fn own_sizes(tree: &Tree) -> Vec<Size> {
    let empty = |element: &Element| Size {
        titles: (element.kind == Kind::Title).into(),
        headings: matches!(element.kind, Kind::Title | Kind::Heading).into(),
        ..Size::default()
    };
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
                ..Size::default()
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
        // Where there is too little prose to go by, a hint with most of the headings will do.
        let holds = holds
            || page.prose < 2 * ARTICLE_BYTES
                && hint != Hint::None
                && 2 * size.headings >= page.headings.max(1);
        (holds && matches!(element.kind, Kind::Block | Kind::Cell)).then_some((hint, at))
    });
    ranks.max().map_or(0, |(_, at)| at)
}
