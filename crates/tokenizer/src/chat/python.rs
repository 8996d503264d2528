//! What templates take from Python, in the places where minijinja does otherwise.

use std::fmt::Write;

use minijinja::value::{Kwargs, Rest, Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// Lists that a template builds can nest without limit, and writing them recurses.
const MAX_DEPTH: usize = 200;
const MAX_INDENT: usize = 64;

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_filter("tojson", tojson);
    environment.add_filter("trim", |value: &Value, characters: Option<&str>| {
        let text = value.as_str().map_or_else(|| value.to_string().into(), std::borrow::Cow::from);
        let unwanted = |character| characters.map_or(is_space(character), |set| set.contains(character));
        Value::from(text.trim_matches(unwanted))
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        match (value.as_str(), method, arguments) {
            (Some(text), "strip", []) => Ok(text.trim_matches(is_space).into()),
            (Some(text), "lstrip", []) => Ok(text.trim_start_matches(is_space).into()),
            (Some(text), "rstrip", []) => Ok(text.trim_end_matches(is_space).into()),
            _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
        }
    });
}

/// Python also counts the four separator controls as space.
pub(super) fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\x1c'..='\x1f')
}

pub(super) fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}

/// `json.dumps(value, ensure_ascii=False)`.
pub(super) fn dumps(value: &serde_json::Value) -> String {
    dumps_indented(value, None)
}

/// The same, with an `indent`.
pub(super) fn dumps_indented(value: &serde_json::Value, indent: Option<usize>) -> String {
    let mut json = Json::new(indent.map(|width| " ".repeat(width)), None);
    json.value(&Serde(value).into(), 0).expect("parsed JSON is within every limit");
    json.out
}

/// transformers' filter: `json.dumps`, with `ensure_ascii`, `indent`, `separators` and `sort_keys`.
fn tojson(state: &State, value: &Value, given: Rest<Value>, named: Kwargs) -> Result<String, Error> {
    let option = |index: usize, name| -> Result<Option<Value>, Error> {
        Ok(named.get::<Option<Value>>(name)?.or(given.get(index).cloned()).filter(|value| !value.is_none()))
    };
    let indent = option(1, "indent")?.map(|indent| match (indent.as_str(), indent.as_usize()) {
        (Some(text), _) if text.len() <= MAX_INDENT => Ok(text.to_owned()),
        (_, Some(width @ ..=MAX_INDENT)) => Ok(" ".repeat(width)),
        _ => Err(invalid(format!("tojson takes an indent of up to {MAX_INDENT}"))),
    });
    let mut json = Json::new(indent.transpose()?, Some(state));
    json.ensure_ascii = option(0, "ensure_ascii")?.is_some_and(|value| value.is_true());
    json.sort_keys = option(3, "sort_keys")?.is_some_and(|value| value.is_true());
    if let Some(pair) = option(2, "separators")? {
        (json.comma, json.colon) =
            (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string());
    }
    named.assert_all_used()?;
    json.value(value, 0)?;
    Ok(json.out)
}

struct Json<'a, 'template, 'source> {
    out: String,
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    sort_keys: bool,
    /// Pays as it writes, since a list that holds another twice over can be vast and cost nothing to make.
    payer: Option<&'a State<'template, 'source>>,
    paid_bytes: usize,
}

impl<'a, 'template, 'source> Json<'a, 'template, 'source> {
    fn new(indent: Option<String>, payer: Option<&'a State<'template, 'source>>) -> Self {
        let (comma, colon) = (if indent.is_some() { "," } else { ", " }.into(), ": ".into());
        Self {
            out: String::new(),
            indent,
            comma,
            colon,
            ensure_ascii: false,
            sort_keys: false,
            payer,
            paid_bytes: 0,
        }
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if let Some(state) = self.payer {
            let unpaid = self.out.len() - std::mem::replace(&mut self.paid_bytes, self.out.len());
            state.consume_fuel(1 + unpaid as u64 / 64)?;
        }
        match value.kind() {
            _ if depth > MAX_DEPTH => return Err(invalid("a value is nested too deeply for tojson")),
            ValueKind::None => self.out += "null",
            ValueKind::Bool => self.out += if value.is_true() { "true" } else { "false" },
            ValueKind::Number if value.is_integer() => _ = write!(self.out, "{value}"),
            ValueKind::Number => self.out += &float(f64::try_from(value.clone())?),
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.items(['[', ']'], value.try_iter()?, depth, |json, item| json.value(&item, depth + 1))?
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.items(['{', '}'], keys.into_iter(), depth, |json, key| {
                    json.string(&key.as_str().map_or_else(|| key.to_string().into(), std::borrow::Cow::from));
                    json.out += &json.colon;
                    json.value(&value.get_item(&key)?, depth + 1)
                })?
            }
            kind => return Err(invalid(format!("tojson cannot write a value that is {kind}"))),
        }
        Ok(())
    }

    fn items(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        mut write: impl FnMut(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.out.push(open);
        let mut any = false;
        for item in items {
            if std::mem::replace(&mut any, true) {
                self.out += &self.comma;
            }
            self.new_line(depth + 1);
            write(self, item)?;
        }
        if any {
            self.new_line(depth);
        }
        self.out.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        let quoted = serde_json::to_string(text).expect("a string always serializes");
        if !self.ensure_ascii {
            return self.out.push_str(&quoted);
        }
        for unit in quoted.encode_utf16() {
            match unit {
                ..0x7f => self.out.push(char::from(unit as u8)),
                _ => _ = write!(self.out, "\\u{unit:04x}"),
            }
        }
    }
}

/// Rust's `Debug` changes to an exponent where Python's `repr` does, but writes it otherwise.
fn float(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
