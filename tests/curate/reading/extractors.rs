//! The fast extractor finds the article in good, sloppy and hostile pages.

use serde_json::json;
use tokenloom::curate::Extractor;

use super::{page, response};
use crate::curate::{CHINESE, Curated, ENGLISH, words};
use crate::support::{Scratch, test_data};

/// The main text, or the reason why there is none.
fn fast(html: &str) -> String {
    Extractor::Fast.extract(html.as_bytes()).map_or_else(|why| why.reason.into(), |found| found.text().into())
}

#[test]
fn both_extractors_give_the_same_record_for_a_plain_page() {
    let scratch = Scratch::new();
    let head = "<title>Loom</title><link rel=canonical href='https://example.org/?a=1&amp;copy=2'>";
    let body = format!(
        "{}</p><h2>Caf&eacute; &#x4e1d;</h2><pre>a\n  b</pre><table><tr><td>1<td>2</table><p>{CHINESE}</p></article>\
         <div id=footer><a href='https://creativecommons.org/licenses/by/4.0/'>Some rights</a></div><article><p>",
        ENGLISH.replace('\n', "</p><p>")
    );
    let file = scratch.write("a.html", page(head, body.as_bytes()));
    let archive =
        scratch.write("b.warc", response("200 OK", &page("", b"<span class=sr-only>Skip</span> Warp.")));
    let text = format!("{ENGLISH}\nCafé 丝\na\n  b\n1 | 2\n{CHINESE}");
    let record = json!({"text": text, "url": "https://example.org/?a=1&copy=2", "license": "CC-BY-4.0", "id": "a.html"});
    let [default, fast] =
        ["trafilatura", "fast"].map(|name| Curated::by(&[&file, &archive, "--extractor", name]));
    assert_eq!([&default.kept[0], &fast.kept[0]], [&record; 2]);
    // The two differ here, which shows that archives get the one that was asked for.
    assert_eq!([default.texts()[1], fast.texts()[1]], ["Skip Warp.", "Warp."]);
}

#[test]
fn what_stands_around_the_article_is_left_out() {
    let (other, links) = (words(1, 30), "<li><a href=/a>Looms</a><li><a href=/b>Yarn</a>".repeat(3));
    let surroundings = [
        format!("<nav>{other}</nav>"),
        format!("<aside><p>{other}</aside>"),
        format!("<div role=navigation>{other}</div>"),
        format!("<div class='col siteFooter'>{other}</div>"),
        format!("<div id=comments><article><p>{}</article></div>", words(2, 900)),
        format!("<p style='color: red; DISPLAY : none'>{other}"),
        format!("<p hidden>{other}"),
        format!("<select><option>{other}</select>"),
        format!("<script><!-- document.write('<script>{other}</script>{other}') --></script>"),
        format!("<ul>{links}</ul>"),
    ];
    for article in [ENGLISH.to_owned(), format!("{CHINESE}\n{CHINESE}")] {
        let paragraphs = article.replace('\n', "<p>");
        for around in &surroundings {
            assert_eq!(fast(&format!("{around}<p>{paragraphs}{around}")), article, "{around}");
        }
        assert_eq!(
            fast(&format!("<p>{}<div class=entry-content>{paragraphs}</div>Top", &other[..30])),
            article
        );
    }
}

#[test]
fn an_article_is_not_lost_to_the_markup_around_it() {
    let paragraphs = ENGLISH.replace('\n', "<p>");
    let wrappers = [
        ("<form>", "</form>"),
        ("<div class='page has-sidebar'>", "</div>"),
        ("<div class=overflow-hidden>", "</div>"),
        ("<nav>", ""),
        ("<svg>", ""),
        ("<div class=comment>", "</div>"),
        ("<script src='a.js'/><a name=top>", ""),
        ("<TABLE><TR><TD><FONT>", "</B></DIV>"),
    ];
    for (start, end) in wrappers {
        let text = fast(&format!("{start}{paragraphs}<p>{CHINESE}{end}"));
        assert_eq!(text, format!("{ENGLISH}\n{CHINESE}"), "{start}");
    }
    let manual =
        format!("<p>{paragraphs}<section id=cookies><h2>Cookies</h2><pre><i class=comment># a</i></pre>");
    assert_eq!(fast(&manual), format!("{ENGLISH}\nCookies\n# a"));
}

#[test]
fn blocks_are_lines_whether_or_not_their_tags_are_closed() {
    let cases = [
        ("<ul><li>a<li>b<ol><li>c</ol><li hidden>d<li>e</ul>f", "a\nb\nc\ne\nf"),
        ("<table><tr><th>a<td><td><p>b<p>c<tr><td>&nbsp;<td><tr><td>d</table>e", "a | | b c\nd\ne"),
        ("a <b> b</b>c<br>d &lt; e\u{a0} f < g", "a bc\nd < e f < g"),
        ("<pre>  a\r\n\r\n\tb  </pre>", "  a\n\tb"),
        ("<div hidden><table><td></div>a</table></div>b", "b"),
        ("<h1>a</h2>b</p>c<p title='>", "a\nb\nc"),
        ("<nav><a href=/>Menu</a></nav>", "no-main-text"),
    ];
    for (html, text) in cases {
        assert_eq!(fast(html), text, "{html}");
    }
}

/// Each of these would take minutes if its cost were the square of its size.
#[test]
fn hostile_pages_give_their_text() {
    let numbered = |form: &str| (0..100_000).map(|at| form.replace('@', &at.to_string())).collect::<String>();
    let tails = [
        numbered("<div>") + &numbered("</span>"),
        numbered("<x@>") + &numbered("</y@>"),
        numbered("<li><table><td>"),
        numbered("<b id=@>") + &numbered("<p></b><li><a>"),
        format!("<p{}>", numbered(" a@=b")),
        format!("<div class='{0}' style='{0}'>", numbered("nav:@;")),
        format!("<script>{}", numbered("<!--<script>")),
        format!("<!-- {}", numbered("->")),
        numbered("<a href='"),
        format!("<pre>{}", numbered("<b> </b>&#32;")),
    ];
    for tail in tails {
        let text = fast(&format!("<p>{CHINESE}</p>{tail}"));
        assert!(text == CHINESE, "{tail:.40} gave {text:.200}");
    }
    assert_eq!(fast(&"<i>".repeat(1_000_001)), "too-large");
}

#[test]
fn real_pages_give_mostly_the_words_of_the_default_extractor() {
    let Some(folder) = test_data("web/html") else { return };
    let [default, fast] = ["trafilatura", "fast"]
        .map(|name| Curated::by(&[folder.join("[hp]*.html").to_str().unwrap(), "--extractor", name]));
    let words = |curated: &Curated| -> std::collections::HashSet<String> {
        let of_page = |(page, text): (usize, &str)| -> Vec<_> {
            text.split(|mark: char| !mark.is_alphanumeric()).map(|word| format!("{page} {word}")).collect()
        };
        curated.texts().into_iter().enumerate().flat_map(of_page).collect()
    };
    let (wanted, found) = (words(&default), words(&fast));
    assert!(200 * wanted.intersection(&found).count() > 90 * (wanted.len() + found.len()));
}
