//! A page as two flat lists, its elements and its texts, made in one pass with no recursion.
//!
//! It follows HTML's rules for tags that are left open or closed out of turn, as far as they decide which text
//! is in which block. Each open element carries what those rules ask about, so no tag searches the stack.

use std::borrow::Cow;

use foldhash::HashMap;

use super::hints::{self, Hint};
use super::references::decode;
use super::tokens::{Tag, Token, Tokens};

/// Of open and closed elements and of texts, together. It bounds memory.
pub const MAX_NODES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Block,
    Paragraph,
    /// `h1`.
    Title,
    Heading,
    Preformatted,
    List,
    Item,
    Table,
    Row,
    Cell,
    Inline,
    Code,
    Link,
    /// `br` and `hr`.
    Break,
    /// It holds nothing, or all of the page.
    Void,
}

impl Kind {
    fn of(name: &str) -> Self {
        match name {
            "div" | "section" | "article" | "main" | "header" | "footer" | "nav" | "aside" | "blockquote"
            | "form" | "fieldset" | "figure" | "figcaption" | "caption" | "details" | "summary"
            | "address" | "center" | "dialog" | "legend" | "hgroup" | "search" => Self::Block,
            "p" => Self::Paragraph,
            "h1" => Self::Title,
            "h2" | "h3" | "h4" | "h5" | "h6" => Self::Heading,
            "pre" | "listing" | "xmp" => Self::Preformatted,
            "ul" | "ol" | "dl" | "menu" | "dir" => Self::List,
            "li" | "dt" | "dd" => Self::Item,
            "table" => Self::Table,
            "tr" => Self::Row,
            "td" | "th" => Self::Cell,
            "code" | "tt" | "samp" | "kbd" => Self::Code,
            "a" => Self::Link,
            "br" | "hr" => Self::Break,
            "html" | "head" | "body" | "area" | "base" | "col" | "embed" | "frame" | "img" | "input"
            | "link" | "meta" | "param" | "source" | "track" | "wbr" => Self::Void,
            _ => Self::Inline,
        }
    }

    pub fn is_inline(self) -> bool {
        matches!(self, Self::Inline | Self::Code | Self::Link | Self::Void)
    }

    fn gap(self) -> Gap {
        match self {
            Self::Table | Self::Row => Gap::Row,
            _ if self.is_inline() => Gap::None,
            _ => Gap::Block,
        }
    }
}

/// What parts a text from the one before. Of several, the greatest counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    #[default]
    None,
    Block,
    /// The starts of so many cells.
    Cells(u8),
    Row,
}

/// A block, or an inline element with a hint. A parent comes before its children, and the first is the page.
#[derive(Clone, Copy, Default)]
pub struct Element {
    pub parent: usize,
    /// The table cell that it is or lies in, or 0.
    pub cell: usize,
    pub kind: Kind,
    pub hint: Hint,
    pub has_end_tag: bool,
}

pub struct Text<'a> {
    /// With its character references.
    pub source: &'a str,
    pub element: usize,
    pub gap: Gap,
    pub is_link: bool,
    pub is_preformatted: bool,
}

#[derive(Default)]
pub struct Tree<'a> {
    pub elements: Vec<Element>,
    pub texts: Vec<Text<'a>>,
    /// The links that say they are to the page's licence.
    pub licence_links: Vec<&'a str>,
    pub footer_links: Vec<&'a str>,
    pub url: Option<String>,
}

/// A tag's name, as this page has used it.
struct Name {
    kind: Kind,
    hint: Hint,
    /// The place on the stack of the innermost one that is open, or 0.
    place: usize,
}

/// An entry of the stack. The places are those of the innermost open element of each sort, or 0.
#[derive(Clone, Copy, Default)]
struct Open {
    name: usize,
    same_name: usize,
    element: usize,
    block: usize,
    /// A paragraph or a heading, which the next of its like ends.
    paragraph: usize,
    item: usize,
    table: usize,
    row: usize,
    cell: usize,
    link: usize,
    in_preformatted: bool,
    in_code: bool,
    in_footer: bool,
}

#[derive(Default)]
struct Builder<'a> {
    tree: Tree<'a>,
    numbers: HashMap<Cow<'a, str>, usize>,
    names: Vec<Name>,
    stack: Vec<Open>,
    gap: Gap,
    /// `</a>` ends a link even where it cannot close the element.
    is_link: bool,
}

impl<'a> Tree<'a> {
    /// Nothing, for a page with over [`MAX_NODES`].
    pub fn parse(html: &'a str) -> Option<Self> {
        let mut builder = Builder { stack: vec![Open::default()], gap: Gap::Row, ..Builder::default() };
        builder.tree.elements.push(Element::default());
        for token in Tokens::new(html) {
            match token {
                Token::Text(text) => builder.text(text),
                Token::Start(tag) => builder.start(&tag),
                Token::End(name) => builder.end(name),
            }
            let Builder { tree, names, stack, .. } = &builder;
            if tree.elements.len() + tree.texts.len() + names.len() + stack.len() > MAX_NODES {
                return None;
            }
        }
        Some(builder.tree)
    }
}

impl<'a> Builder<'a> {
    fn top(&self) -> Open {
        self.stack[self.stack.len() - 1]
    }

    fn number(&mut self, name: &'a str) -> usize {
        let has_capital = name.bytes().any(|byte| byte.is_ascii_uppercase());
        let name = if has_capital { name.to_ascii_lowercase().into() } else { Cow::Borrowed(name) };
        *self.numbers.entry(name).or_insert_with_key(|name| {
            self.names.push(Name { kind: Kind::of(name), hint: hints::of_tag_name(name), place: 0 });
            self.names.len() - 1
        })
    }

    fn text(&mut self, source: &'a str) {
        let Open { element, link, in_preformatted, .. } = self.top();
        if self.gap == Gap::None || in_preformatted || !source.trim_ascii_start().is_empty() {
            let (gap, is_link) = (std::mem::take(&mut self.gap), self.is_link && link > 0);
            self.tree.texts.push(Text { source, element, gap, is_link, is_preformatted: in_preformatted });
        }
    }

    /// Closes the element at `place` and all inside it, unless that is 0.
    fn close(&mut self, place: usize) {
        for open in self.stack.drain(if place == 0 { 0..0 } else { place..self.stack.len() }).rev() {
            let name = &mut self.names[open.name];
            name.place = open.same_name;
            self.gap = self.gap.max(name.kind.gap());
        }
    }

    fn start(&mut self, tag: &Tag<'a>) {
        let name = self.number(tag.name);
        let Name { kind, hint, .. } = self.names[name];
        self.note_link(tag, kind);
        self.close_for(kind);
        self.gap = match self.gap {
            Gap::Cells(count) if kind == Kind::Cell => Gap::Cells(count.saturating_add(1)),
            gap if kind == Kind::Cell => gap.max(Gap::Cells(1)),
            gap => gap.max(kind.gap()),
        };
        if tag.is_self_closing || matches!(kind, Kind::Break | Kind::Void) {
            return;
        }
        let (place, mut open) = (self.stack.len(), self.top());
        (open.name, open.same_name) = (name, std::mem::replace(&mut self.names[name].place, place));
        open.block = if kind.is_inline() { open.block } else { place };
        open.in_footer = open.in_footer || hints::is_footer(tag);
        match kind {
            Kind::Paragraph | Kind::Title | Kind::Heading => open.paragraph = place,
            Kind::Preformatted => (open.in_preformatted, open.in_code) = (true, true),
            Kind::Code => open.in_code = true,
            Kind::List => open.item = 0,
            Kind::Item => open.item = place,
            Kind::Table => open = Open { table: place, row: 0, cell: 0, item: 0, paragraph: 0, ..open },
            Kind::Row => open.row = place,
            Kind::Cell => open.cell = place,
            Kind::Link => (open.link, self.is_link) = (place, tag.href.is_some()),
            _ => {}
        }
        // In code, `comment` is a colour. Inside a sentence, so may any name be.
        let is_named = match kind {
            Kind::Block | Kind::List | Kind::Paragraph | Kind::Table => true,
            Kind::Inline | Kind::Item | Kind::Cell => open.paragraph == 0,
            _ => false,
        };
        let hint = hint.max(hints::of_attributes(tag, is_named && !open.in_code));
        if !kind.is_inline() || hint != Hint::None {
            let (parent, element) = (open.element, self.tree.elements.len());
            let cell = if kind == Kind::Cell { element } else { self.tree.elements[parent].cell };
            self.tree.elements.push(Element { parent, cell, kind, hint, has_end_tag: false });
            open.element = element;
        }
        self.stack.push(open);
    }

    /// Closes what a start tag implies the end of.
    fn close_for(&mut self, kind: Kind) {
        let Open { block, paragraph, item, row, cell, link, .. } = self.top();
        let is_heading = |kind| matches!(kind, Kind::Title | Kind::Heading);
        let place = match kind {
            Kind::Link if link > block => link,
            Kind::Item if item > 0 => item,
            Kind::Row if row > 0 => row,
            Kind::Row | Kind::Cell => cell,
            _ if kind.is_inline() || kind == Kind::Break || paragraph != block || block == 0 => 0,
            // A heading may hold a block, but here no paragraph.
            Kind::Block if is_heading(self.names[self.stack[block].name].kind) => 0,
            _ => paragraph,
        };
        self.close(place);
    }

    fn end(&mut self, name: &'a str) {
        let name = self.number(name);
        let (Name { kind, place, .. }, top) = (&self.names[name], self.top());
        self.is_link &= *kind != Kind::Link;
        // An end tag reaches out of no table, and an inline one out of no block, unless it ends what is hidden.
        let is_hidden = self.names[name].hint == Hint::Hidden;
        let (place, limit) = match kind {
            Kind::Title | Kind::Heading => (top.paragraph, top.table),
            _ => (*place, if kind.is_inline() && !is_hidden { top.block } else { top.table }),
        };
        if place > 0 && place >= limit {
            let (element, outer) = (self.stack[place].element, self.stack[place - 1].element);
            self.tree.elements[element].has_end_tag |= element != outer;
            self.close(place);
        } else if matches!(kind, Kind::Paragraph | Kind::Break) {
            self.gap = self.gap.max(Gap::Block);
        }
    }

    fn note_link(&mut self, tag: &Tag<'a>, kind: Kind) {
        let (Some(href), in_head) = (tag.href, tag.name.eq_ignore_ascii_case("link")) else { return };
        let is = |relation: &str| hints::words(tag.rel).any(|word| word.eq_ignore_ascii_case(relation));
        if (in_head || kind == Kind::Link) && is("license") || in_head && is("copyright") {
            self.tree.licence_links.push(href);
        } else if kind == Kind::Link && self.top().in_footer {
            self.tree.footer_links.push(href);
        } else if in_head && is("canonical") && href.starts_with("http") {
            self.tree.url.get_or_insert_with(|| decode(href, true).into());
        }
    }
}
