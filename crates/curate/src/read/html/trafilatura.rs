//! A page's main text by the `trafilatura` crate, whose result is HTML again and is written as lines here.

use trafilatura::dom::{Document as Tree, NodeId};
use trafilatura::{Config, HtmlDateMode, Options};

use super::Extracted;
use crate::read::limits::{self, MAX_DEPTH};
use crate::stage::Verdict;
use crate::stages::licence_of_link;
use crate::text::is_han;

/// Where a link to a licence speaks for the page, best first. Elsewhere it may be a picture's credit.
const LICENCE_LINKS: [&str; 2] = [
    "link[rel~=license], a[rel~=license], link[rel~=copyright]",
    "footer a, [id*=footer] a, [class*=footer] a, [id*=licen] a, [class*=licen] a, [id*=copyright] a, [class*=copyright] a",
];
const DENSE_CHARS: usize = 80;

pub fn extract(html: &str) -> Verdict<Extracted> {
    limits::check_tags(html)?;
    let mut tree = Tree::parse(html);
    // The extractor would leave out in silence what lies too deep.
    let mut levels = std::iter::successors(Some(vec![tree.root()]), |level| {
        Some(level.iter().flat_map(|&node| tree.children(node)).collect::<Vec<_>>())
            .filter(|next| !next.is_empty())
    });
    if levels.nth(MAX_DEPTH + 1).is_some() {
        return Err(limits::too_deep());
    }
    let links = |selector| {
        let nodes = tree.query_selector_all(tree.root(), selector);
        nodes.into_iter().filter_map(|node| tree.get_attribute(node, "href"))
    };
    // Those selectors look at every link's ancestors, and most pages link to no licence at all.
    let has_licence =
        links("[href*=licen], [href*=publicdomain]").any(|link| licence_of_link(&link).is_some());
    let selectors = LICENCE_LINKS.into_iter().filter(|_| has_licence);
    let licence = selectors.flat_map(links).find_map(|link| licence_of_link(&link));
    let url = links("link[rel~=canonical]").find(|link| link.starts_with("http"));

    // The extractor would give a short page whole, menus and all. One that was left open holds the article.
    for menu in tree.query_selector_all(tree.root(), "nav").into_iter().rev() {
        if tree.query_selector(menu, "main, article, p").is_none() {
            tree.remove(menu, true);
        }
    }
    // It would copy these again and again, and reads only those that hold JSON.
    for code in tree.query_selector_all(tree.root(), "style, script:not([type*=json])") {
        tree.set_text(code, "");
    }
    // A shorter text is taken for a failure, and replaced by a cruder one. Han says more in a character.
    let is_dense = html.chars().filter(|&character| is_han(character)).nth(DENSE_CHARS).is_some();
    let config =
        if is_dense { Config::default().with_min_extracted_size(DENSE_CHARS) } else { Config::default() };
    let options = Options::default()
        .with_config(config)
        .with_fallback(true)
        .with_exclude_comments(true)
        .with_html_date_mode(HtmlDateMode::Disabled);
    let content = trafilatura::extract_document(tree, &options)
        .map_or_else(|_| String::new(), |found| found.content_html);
    let (content, mut text) = (Tree::parse(&content), String::new());
    write_text(&content, content.root(), false, &mut text);
    let lines: Vec<_> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    Ok(Extracted { text: lines.join("\n"), url, licence })
}

fn write_text(tree: &Tree, node: NodeId, verbatim: bool, out: &mut String) {
    if tree.is_text(node) {
        for character in tree.text_content(node).chars() {
            match character {
                _ if verbatim || !character.is_ascii_whitespace() && character != '\u{a0}' => {
                    out.push(character)
                }
                _ if out.is_empty() || out.ends_with([' ', '\n']) => {}
                _ => out.push(' '),
            }
        }
        return;
    }
    let tag = tree.tag_name(node);
    let in_cell = || {
        std::iter::successors(tree.parent(node), |&node| tree.parent(node))
            .take(2)
            .any(|above| matches!(tree.tag_name(above), "td" | "th"))
    };
    let edge = match tag {
        "p" | "div" if in_cell() => " ",
        "p" | "div" | "br" | "hr" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "ul" | "ol" | "li" | "dl"
        | "dt" | "dd" | "table" | "tr" | "pre" | "blockquote" | "caption" => "\n",
        _ => "",
    };
    let mark = |out: &mut String| {
        out.push_str(if edge == " " && (out.is_empty() || out.ends_with([' ', '\n'])) { "" } else { edge })
    };
    mark(out);
    if matches!(tag, "td" | "th") && tree.prev_element_sibling(node).is_some() {
        out.push_str(if out.ends_with(' ') { "| " } else { " | " });
    }
    for child in tree.child_nodes(node) {
        write_text(tree, child, verbatim || tag == "pre", out);
    }
    mark(out);
}
