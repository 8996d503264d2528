//! Web pages, through the extractor that has a parser of its own.

use tokenloom_curate::Extractor;

use crate::Target;

/// Any bytes as a page.
pub const HTML: Target = Target { check: extract, seeds };

fn extract(input: &[u8]) -> bool {
    let document = match Extractor::Fast.extract(input) {
        Ok(document) => document,
        Err(rejection) => {
            assert_ne!(rejection.reason, "damaged", "{}", rejection.detail);
            return false;
        }
    };
    let text = document.text();
    assert!(text.split('\n').all(|line| !line.is_empty() && line == line.trim_end()), "{text:?}");
    // No text is written twice, and a byte is at most one character.
    assert!(text.chars().count() <= input.len() && !text.contains(['\0', '\r']), "{text:?}");
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let pages = [
        "<!doctype html><title>a</title><link rel=canonical href='http://a/?b&amp;c'><nav><a href=/>Home</a></nav>\
         <article><h1>Warp</h1><p>The threads that are held under tension are called the <b>warp</b>.</article>",
        "<script><!-- <script></script> --></script><div class=\"siteFooter\" style='display:none'>a</div><!--b-->\
         <ul><li>丝绸&nbsp;&#x4e1d;&notin<li hidden>c</ul><pre>d\r\n e</pre><table><tr><td>1<td><td><p>2</table><br/>",
    ];
    pages.map(Vec::from).into()
}
