//! HTML to text and tags, by the standard's rules, without copying. Its twin is html5ever's tokenizer.
//!
//! Text keeps its character references. Comments, doctypes and what scripts and the like hold are passed over.

use memchr::{memchr, memchr_iter, memchr2_iter};

/// What these hold is no markup, and nothing that a reader sees.
const RAW_TEXT: [&str; 8] =
    ["script", "style", "title", "textarea", "noscript", "iframe", "noembed", "noframes"];

pub enum Token<'a> {
    Text(&'a str),
    Start(Tag<'a>),
    End(&'a str),
}

/// A start tag, with the attributes that extraction reads. All is as written, in any case.
#[derive(Default)]
pub struct Tag<'a> {
    pub name: &'a str,
    pub is_self_closing: bool,
    pub class: Option<&'a str>,
    pub id: Option<&'a str>,
    pub href: Option<&'a str>,
    pub rel: Option<&'a str>,
    pub role: Option<&'a str>,
    pub style: Option<&'a str>,
    pub itemprop: Option<&'a str>,
    pub hidden: Option<&'a str>,
    pub aria_hidden: Option<&'a str>,
}

impl<'a> Tag<'a> {
    /// Of two attributes with one name, the first counts.
    fn set(&mut self, name: &str, value: &'a str) {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
        let slot = match () {
            () if is("class") => &mut self.class,
            () if is("id") => &mut self.id,
            () if is("href") => &mut self.href,
            () if is("rel") => &mut self.rel,
            () if is("role") => &mut self.role,
            () if is("style") => &mut self.style,
            () if is("itemprop") => &mut self.itemprop,
            () if is("hidden") => &mut self.hidden,
            () if is("aria-hidden") => &mut self.aria_hidden,
            () => return,
        };
        slot.get_or_insert(value);
    }
}

pub struct Tokens<'a> {
    rest: &'a str,
}

fn ends_name(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b'/' || byte == b'>'
}

/// Whether `bytes` start with the whole of a tag's `name`.
fn starts_with_name(bytes: &[u8], name: &str) -> bool {
    bytes.get(name.len()).is_some_and(|&next| ends_name(next))
        && bytes[..name.len()].eq_ignore_ascii_case(name.as_bytes())
}

impl<'a> Tokens<'a> {
    pub fn new(html: &'a str) -> Self {
        Self { rest: html }
    }

    /// Takes `length` bytes, or with none all that is left.
    fn advance(&mut self, length: Option<usize>) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        taken
    }

    fn until(&mut self, stops: impl Fn(u8) -> bool) -> &'a str {
        self.advance(self.rest.bytes().position(stops))
    }

    /// Takes what comes before `mark`, and drops the mark.
    fn through(&mut self, mark: u8) -> &'a str {
        let before = self.advance(memchr(mark, self.rest.as_bytes()));
        self.rest = self.rest.get(1..).unwrap_or_default();
        before
    }

    /// The next byte that is no space.
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    /// Reads from a tag's name to its `>`. One that the page ends in is nothing.
    fn tag(&mut self) -> Option<Tag<'a>> {
        let mut tag = Tag { name: self.until(ends_name), ..Tag::default() };
        loop {
            match self.peek()? {
                b'>' => break,
                b'/' => {
                    self.advance(Some(1));
                    tag.is_self_closing = self.rest.starts_with('>');
                }
                _ => {
                    // A name may start with `=`.
                    let length = self.rest.bytes().skip(1).position(|byte| ends_name(byte) || byte == b'=');
                    let name = self.advance(length.map(|length| length + 1));
                    tag.set(name, self.value()?);
                }
            }
        }
        self.advance(Some(1));
        Some(tag)
    }

    fn value(&mut self) -> Option<&'a str> {
        if self.peek()? != b'=' {
            return Some("");
        }
        self.advance(Some(1));
        Some(match self.peek()? {
            quote @ (b'"' | b'\'') => {
                self.advance(Some(1));
                self.through(quote)
            }
            _ => self.until(|byte| byte.is_ascii_whitespace() || byte == b'>'),
        })
    }

    fn skip_comment(&mut self) {
        let bytes = self.rest.as_bytes();
        // The dashes that open a comment may close it too, but not before `!>`.
        let closes = |&at: &usize| bytes[..at].ends_with(b"--") || bytes[4..at].ends_with(b"--!");
        self.advance(memchr_iter(b'>', bytes).find(closes).map(|at| at + 1));
    }

    /// Goes to the end tag. Inside `<!--`, a script may write a whole other script.
    fn skip_raw_text(&mut self, name: &str) {
        let (bytes, is_script) = (self.rest.as_bytes(), name == "script");
        let (mut in_comment, mut in_inner) = (false, false);
        let end = memchr2_iter(b'<', b'>', bytes).find(|&at| {
            match &bytes[at..] {
                [b'>', ..] if bytes[..at].ends_with(b"--") => (in_comment, in_inner) = (false, false),
                [b'<', b'!', b'-', b'-', ..] => in_comment = is_script,
                [b'<', b'/', rest @ ..] if starts_with_name(rest, name) => {
                    return !std::mem::take(&mut in_inner);
                }
                [b'<', rest @ ..] => in_inner |= in_comment && starts_with_name(rest, name),
                _ => {}
            }
            false
        });
        self.advance(end);
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            match self.rest.as_bytes() {
                [] => return None,
                [b'<', first, ..] if first.is_ascii_alphabetic() => {
                    self.advance(Some(1));
                    let tag = self.tag()?;
                    // A browser would go on past `<script/>`, but the XHTML that has it means it.
                    if let Some(name) = RAW_TEXT.iter().find(|name| name.eq_ignore_ascii_case(tag.name))
                        && !tag.is_self_closing
                    {
                        self.skip_raw_text(name);
                    }
                    return Some(Token::Start(tag));
                }
                [b'<', b'/', first, ..] if first.is_ascii_alphabetic() => {
                    self.advance(Some(2));
                    return Some(Token::End(self.tag()?.name));
                }
                [b'<', b'!', b'-', b'-', ..] => self.skip_comment(),
                [b'<', b'!' | b'?', ..] | [b'<', b'/', _, ..] => _ = self.through(b'>'),
                [_, rest @ ..] => {
                    return Some(Token::Text(self.advance(memchr(b'<', rest).map(|at| at + 1))));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use html5ever::tokenizer::states::RawKind;
    use html5ever::tokenizer::{self as twin, BufferQueue, TagKind, TokenSink, TokenSinkResult, Tokenizer};

    use super::super::references::decode;
    use super::*;

    const PIECES: &str = "<|</|>|/>|/|<!--|-->|--!>|-|!|<!|<?|<!doctype |=|\"|'| |\n|a|P|é|class| ID=| href='|<a |</a|\
        <script>|</script>|<SCRIPT |</script|<style>|</style>|&|&amp|&amp;|;|&not|in|&notin;|&nGt;|&#|x|0|150|D800|99999999999";

    fn start(name: &str, is_self_closing: bool, values: [Option<String>; 3]) -> String {
        format!("⟦{} {is_self_closing} {values:?}⟧", name.to_ascii_lowercase())
    }

    #[derive(Default)]
    struct Sink {
        written: RefCell<String>,
        in_raw_text: Cell<bool>,
    }

    impl TokenSink for Sink {
        type Handle = ();

        fn process_token(&self, token: twin::Token, _: u64) -> TokenSinkResult<()> {
            let mut written = self.written.borrow_mut();
            match token {
                twin::CharacterTokens(text) if !self.in_raw_text.get() => written.push_str(&text),
                twin::TagToken(tag) if tag.kind == TagKind::EndTag => {
                    self.in_raw_text.set(false);
                    written.push_str(&format!("⟦/{}⟧", tag.name));
                }
                twin::TagToken(tag) => {
                    let value = |name| tag.attrs.iter().find(|one| &*one.name.local == name);
                    let values = ["class", "id", "href"].map(|name| Some(value(name)?.value.to_string()));
                    written.push_str(&start(&tag.name, tag.self_closing, values));
                    if RAW_TEXT.contains(&&*tag.name) && !tag.self_closing {
                        self.in_raw_text.set(true);
                        let is_script = &*tag.name == "script";
                        let kind = if is_script { RawKind::ScriptData } else { RawKind::Rawtext };
                        return TokenSinkResult::RawData(kind);
                    }
                }
                _ => {}
            }
            TokenSinkResult::Continue
        }
    }

    #[test]
    fn tokens_equal_html5evers() {
        let (pieces, mut random) = (PIECES.split('|').collect::<Vec<_>>(), fastrand::Rng::with_seed(5));
        for _ in 0..50_000 {
            let html: String = (0..random.usize(..24)).map(|_| *random.choice(&pieces).unwrap()).collect();
            let ours = Tokens::new(&html).map(|token| match token {
                Token::Text(text) => decode(text, false).into_owned(),
                Token::Start(tag) => {
                    let values = [tag.class, tag.id, tag.href].map(|value| Some(decode(value?, true).into()));
                    start(tag.name, tag.is_self_closing, values)
                }
                Token::End(name) => format!("⟦/{}⟧", name.to_ascii_lowercase()),
            });
            let (twin, input) = (Tokenizer::new(Sink::default(), Default::default()), BufferQueue::default());
            input.push_back(html.as_str().into());
            let _ = twin.feed(&input);
            twin.end();
            assert_eq!(ours.collect::<String>(), twin.sink.written.take(), "{html:?}");
        }
    }
}
