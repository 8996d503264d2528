//! The prose of a manual, which is what the `markdown` preset measures. The document itself stays as it is.

use std::sync::LazyLock;

use regex::Regex;

/// A link's target, an HTML tag, or a formula.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\]\([^)\s]*\)|</?[A-Za-z][^<>]{0,300}>|\$[^$\s][^$]{0,200}\$").expect("the pattern is valid")
});

/// The lines that are not fenced code, a displayed formula or a table, less their markup.
pub fn prose_of(text: &str) -> String {
    let (mut prose, mut fence) = (String::with_capacity(text.len()), None);
    for line in text.lines() {
        let line = line.trim_start_matches([' ', '\t', '>']).trim_end();
        match (fence, fence_of(line)) {
            (Some(opening), Some(found)) if found == line && found.starts_with(opening) => fence = None,
            (Some(_), _) => {}
            (None, Some(opening)) => fence = Some(opening),
            (None, None) if line.starts_with('|') => {}
            (None, None) => {
                let is_heading = line.trim_start_matches('#').starts_with(' ');
                let line =
                    MARKUP.replace_all(if is_heading { line.trim_start_matches('#') } else { line }, " ");
                prose.extend([if line.contains(char::is_alphanumeric) { line.trim() } else { "" }, "\n"]);
            }
        }
    }
    prose
}

/// The marks with which `line` opens or closes a block. Tildes are left out, since they underline headings too.
fn fence_of(line: &str) -> Option<&str> {
    let (marks, rest) = line.split_at(line.len() - line.trim_start_matches('`').len());
    if line == "$$" { Some(line) } else { (marks.len() >= 3 && !rest.contains('`')).then_some(marks) }
}
