//! What an element's tag and attributes say of it: whether it is the article, or stands around it.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::tokens::Tag;

/// Of two hints on one element, the later one here counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    #[default]
    None,
    /// The column that holds the article, and often more.
    Main,
    Article,
    /// Named like a menu or a side bar. So are some wrappers of the whole page.
    Unlikely,
    /// The text of an article, without its title and byline.
    ArticleBody,
    /// Readers' comments.
    Comments,
    /// Marked up as no part of the article.
    Boilerplate,
    /// Not shown, or no running text: a control, a drawing, a player.
    Hidden,
}

/// Looked for in `class` and `id`, in any case. A `<` or `>` stands for the start or the end of a word.
const NAMES: [(Hint, &str); 5] = [
    (Hint::Main, "<main> <primary> <maincontent <content> <story>"),
    (Hint::Article, "<article> <post> <entry> <hentry>"),
    (
        Hint::Unlikely,
        "<nav nav> navbar navigation navbox menu footer <foot> sidebar <side> toolbar topbar masthead breadcrumb \
         <crumb <share sharing social related recommend newsletter subscri <signup <login cookie consent banner \
         <ad> <ads> advert sponsor <promo> outbrain taboola widget <tags> <tagcloud byline <author> <meta> <metadata> \
         timestamp dateline caption <credit> teaser <rating pagination <pager> popup <modal> overlay <button <btn> \
         <skip copyright <popular trending editsection site-header tagline <logo>",
    ),
    (
        Hint::ArticleBody,
        "articlebody article-body article_body article__body articlecontent article-content article_content \
         article__content articletext article-text entry-content entry-body post-body post_body post-content \
         post_content postcontent post-text story-body story-content storycontent",
    ),
    (Hint::Comments, "<comment> <comments> <commentlist disqus <respond>"),
];

/// Whole classes, since `overflow-hidden` hides nothing.
const HIDING_CLASSES: [&str; 9] = [
    "hidden",
    "hide",
    "noprint",
    "sr-only",
    "visually-hidden",
    "visuallyhidden",
    "screen-reader-text",
    "headerlink",
    "permalink",
];

struct Name {
    hint: Hint,
    starts_word: bool,
    ends_word: bool,
}

static SEARCHER: LazyLock<(AhoCorasick, Vec<Name>)> = LazyLock::new(|| {
    let all = NAMES.iter().flat_map(|&(hint, names)| names.split(' ').map(move |name| (hint, name)));
    let (patterns, names): (Vec<_>, _) = all
        .map(|(hint, name)| {
            let (starts_word, ends_word) = (name.starts_with('<'), name.ends_with('>'));
            (name.trim_matches(['<', '>']), Name { hint, starts_word, ends_word })
        })
        .unzip();
    let mut builder = AhoCorasick::builder();
    builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::DFA)).prefilter(false);
    (builder.build(patterns).expect("the patterns are few"), names)
});

pub fn of_tag_name(name: &str) -> Hint {
    match name {
        "main" => Hint::Main,
        "article" => Hint::Article,
        "form" | "figure" | "fieldset" | "label" | "marquee" => Hint::Unlikely,
        "nav" | "aside" | "footer" | "menu" | "dialog" | "figcaption" => Hint::Boilerplate,
        "svg" | "math" | "template" | "button" | "select" | "datalist" | "object" | "applet" | "audio"
        | "video" | "canvas" | "rt" | "rp" => Hint::Hidden,
        _ => Hint::None,
    }
}

/// `is_named` is false where `class` and `id` say what the text is about, and not what part of the page it is.
pub fn of_attributes(tag: &Tag, is_named: bool) -> Hint {
    let is_hidden = tag.hidden.is_some_and(|until| until != "until-found")
        || tag.aria_hidden == Some("true")
        || tag.style.is_some_and(hides)
        || words(tag.class).any(|class| HIDING_CLASSES.contains(&class));
    let role = match tag.role.or(tag.itemprop).unwrap_or_default() {
        _ if is_hidden => return Hint::Hidden,
        "main" => Hint::Main,
        "article" => Hint::Article,
        "articleBody" => return Hint::ArticleBody,
        "navigation" | "banner" | "contentinfo" | "complementary" | "search" | "menu" | "menubar"
        | "dialog" | "alertdialog" => Hint::Boilerplate,
        _ => Hint::None,
    };
    // A manual's section has its heading for an id: `cookies`, `comments`.
    let is_section = tag.name == "section" || tag.class.is_some_and(|class| class.starts_with("sect"));
    let names = [tag.class, tag.id.filter(|_| !is_section)];
    names.into_iter().flatten().filter(|_| is_named).map(of_names).fold(role, Hint::max)
}

/// Whether links in the element may state the page's licence.
pub fn is_footer(tag: &Tag) -> bool {
    let mut names = [tag.class, tag.id].into_iter().flatten();
    tag.name.eq_ignore_ascii_case("footer")
        || names.any(|name| ["footer", "licen", "copyright"].iter().any(|part| name.contains(part)))
}

pub fn words(attribute: Option<&str>) -> impl Iterator<Item = &str> {
    attribute.unwrap_or_default().split_ascii_whitespace()
}

fn hides(style: &str) -> bool {
    style.split(';').filter_map(|rule| rule.split_once(':')).any(|(property, value)| {
        let is = |name: &str, start: &str| {
            property.trim_ascii().eq_ignore_ascii_case(name) && value.trim_ascii().starts_with(start)
        };
        is("display", "none") || is("visibility", "hidden")
    })
}

fn of_names(names: &str) -> Hint {
    let ((searcher, known), bytes) = (&*SEARCHER, names.as_bytes());
    let is_edge = |at: usize| match (at.checked_sub(1).map(|before| bytes[before]), bytes.get(at)) {
        (Some(before), Some(after)) if before.is_ascii_alphabetic() && after.is_ascii_alphabetic() => {
            before.is_ascii_lowercase() && after.is_ascii_uppercase()
        }
        _ => true,
    };
    let found = searcher.find_overlapping_iter(names).filter_map(|found| {
        let Name { hint, starts_word, ends_word } = known[found.pattern()];
        ((!starts_word || is_edge(found.start())) && (!ends_word || is_edge(found.end()))).then_some(hint)
    });
    found.max().unwrap_or_default()
}
