//! A template's source, reworded where minijinja would read it otherwise than Jinja2. Lines keep their numbers.

/// The function that stands in for `+`.
pub(super) const ADD: &str = "__add__";
/// The filter that stands in for `%` after a string.
pub(super) const PERCENT: &str = "__mod__";
/// The method that stands in for an attribute which is also a method of Python's dicts.
pub(super) const ATTRIBUTE: &str = "__getattr__";
const DICT_METHODS: [&str; 5] = ["items", "keys", "values", "get", "copy"];
/// The words that bind more loosely than `+`.
const KEYWORDS: [&str; 7] = ["and", "or", "not", "in", "if", "else", "recursive"];

pub(super) fn reworded(source: &str) -> String {
    // A call costs more than `+`, so only a template that can make a safe string gets them.
    let has_markup = pieces(source).iter().any(|piece| {
        let is_markup = |pair: &[&str]| matches!(pair, ["|", "safe" | "e" | "escape" | "forceescape"]);
        let Piece::Tag(_, tokens, _) = piece else { return false };
        tokens.iter().copied().filter(|token| !is_blank(token)).collect::<Vec<_>>().windows(2).any(is_markup)
    });
    let reword = |piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Tag(open, tokens, close) => match (statement(open, &tokens), close) {
            // The tag marks answers for transformers and writes nothing, so a plain scope stands in.
            ("generation" | "endgeneration", _) => {
                [open, &tokens.concat().replace("generation", "with"), close].concat()
            }
            // Jinja2 keeps the line break after it.
            ("raw", "%}") => [open, &tokens.concat(), "+%}"].concat(),
            _ => [open, &with_calls(&tokens, open.starts_with("{%"), has_markup), close].concat(),
        },
    };
    pieces(source).into_iter().map(reword).collect()
}

enum Piece<'a> {
    /// Text, a comment or what a raw block holds.
    Text(&'a str),
    /// Its opening, what it holds and its closing.
    Tag(&'a str, Vec<&'a str>, &'a str),
}

fn is_blank(token: &str) -> bool {
    token.starts_with(char::is_whitespace)
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn statement<'a>(open: &str, tokens: &[&'a str]) -> &'a str {
    tokens.iter().find(|token| open.starts_with("{%") && !is_blank(token)).unwrap_or(&"")
}

/// Whatever is not well formed is left as it is, for minijinja to refuse.
fn pieces(mut source: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut is_raw) = (Vec::new(), false);
    loop {
        let opens = |rest: &str| match is_raw {
            true => rest
                .strip_prefix("{%")
                .is_some_and(|tag| tag.trim_start_matches(['-', '+']).trim_start().starts_with("endraw")),
            false => ["{{", "{%", "{#"].iter().any(|open| rest.starts_with(open)),
        };
        let start = source.match_indices('{').map(|(at, _)| at).find(|&at| opens(&source[at..]));
        let (text, rest) = source.split_at(start.unwrap_or(source.len()));
        pieces.push(Piece::Text(text));
        let found = match rest.starts_with("{#") {
            true => rest.find("#}").map(|end| (Piece::Text(&rest[..end + 2]), &rest[end + 2..])),
            false => tag(rest),
        };
        let Some((piece, after)) = found else {
            pieces.push(Piece::Text(rest));
            return pieces;
        };
        is_raw = matches!(&piece, Piece::Tag(open, tokens, _) if statement(open, tokens) == "raw");
        pieces.push(piece);
        source = after;
    }
}

/// The tag that `source` starts with, and what follows it.
fn tag(source: &str) -> Option<(Piece<'_>, &str)> {
    let (open, mut rest) = source.split_at(2 + usize::from(source.get(2..)?.starts_with(['-', '+'])));
    let closes = if open.starts_with("{%") { ["%}", "-%}", "+%}"] } else { ["}}", "-}}", "+}}"] };
    let (mut tokens, mut depth) = (Vec::new(), 0usize);
    loop {
        if let Some(close) = closes.into_iter().find(|close| depth == 0 && rest.starts_with(close)) {
            return Some((Piece::Tag(open, tokens, close), &rest[close.len()..]));
        }
        let token;
        (token, rest) = rest.split_at(token_length(rest)?);
        match token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        tokens.push(token);
    }
}

fn token_length(text: &str) -> Option<usize> {
    match text.chars().next()? {
        quote @ ('"' | '\'') => {
            let mut is_escaped = false;
            let ends = |character| {
                let was_escaped = is_escaped;
                is_escaped = !was_escaped && character == '\\';
                !was_escaped && character == quote
            };
            text[1..].find(ends).map(|end| end + 2)
        }
        first if is_word(first) => {
            let end = text.find(|character| !is_word(character))?;
            let is_exponent = first.is_ascii_digit()
                && text[..end].ends_with(['e', 'E'])
                && text[end..].starts_with(['+', '-']);
            Some(end + usize::from(is_exponent))
        }
        other => Some(other.len_utf8()),
    }
}

/// The expression that is being read within one pair of brackets.
#[derive(Default)]
struct Sum {
    /// Where it starts in the new text.
    start: usize,
    /// Whether the call for a `+` is still open.
    adds: bool,
    /// Whether the call for a `%` is.
    formats: bool,
}

impl Sum {
    fn end_product(&mut self, out: &mut String) {
        out.extend(std::mem::take(&mut self.formats).then_some(')'));
    }

    fn end(&mut self, out: &mut String) {
        self.end_product(out);
        out.extend(std::mem::take(&mut self.adds).then_some(')'));
    }
}

/// Whether the attribute before these tokens is neither called nor assigned to.
fn is_read(rest: &[&str]) -> bool {
    let mut rest = rest.iter().copied().filter(|token| !is_blank(token));
    match rest.next() {
        Some("=") => rest.next() == Some("="),
        next => next != Some("("),
    }
}

/// The tokens of a tag, with calls for the operators that mean more in Python.
fn with_calls(tokens: &[&str], is_statement: bool, has_markup: bool) -> String {
    let (mut out, mut sum, mut outer) = (String::new(), Sum::default(), Vec::new());
    let (mut previous, mut follows_operand) = ("", false);
    for (place, &token) in tokens.iter().enumerate() {
        if is_blank(token) {
            out += token;
            continue;
        }
        let is_keyword = KEYWORDS.contains(&token) && !matches!(previous, "." | "|" | "is")
            || is_statement && previous.is_empty();
        match token {
            "+" if has_markup && follows_operand => {
                sum.end(&mut out);
                out.insert_str(sum.start, &format!(" {ADD}("));
                out.push(',');
                sum.adds = true;
            }
            _ if previous == "." && DICT_METHODS.contains(&token) && is_read(&tokens[place + 1..]) => {
                out += &format!("{ATTRIBUTE}('{token}')");
            }
            // minijinja has no sign but the minus.
            "+" if !follows_operand => {}
            "%" if previous.starts_with(['"', '\'']) && !sum.formats => {
                out += &format!("|{PERCENT}(");
                sum.formats = true;
            }
            "(" | "[" | "{" => {
                out += token;
                outer.push(std::mem::replace(&mut sum, Sum { start: out.len(), ..Sum::default() }));
            }
            ")" | "]" | "}" => {
                sum.end(&mut out);
                out += token;
                sum = outer.pop().unwrap_or_default();
            }
            "+" | "-" | "~" | "*" | "/" | "%" if follows_operand => {
                if token == "-" {
                    sum.end(&mut out)
                } else {
                    sum.end_product(&mut out)
                }
                out += token;
            }
            _ if is_keyword || matches!(token, "," | ":" | "=" | "!" | "<" | ">") => {
                sum.end(&mut out);
                out += token;
                sum.start = out.len();
            }
            _ => out += token,
        }
        follows_operand =
            !is_keyword && token.starts_with(|first| is_word(first) || "\"')]}".contains(first));
        previous = token;
    }
    sum.end(&mut out);
    out
}
