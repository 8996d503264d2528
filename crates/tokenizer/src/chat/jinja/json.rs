//! JSON as Python's `json.dumps` writes it.

use std::fmt::Write;

use minijinja::value::{Kwargs, Rest, Serde, ValueKind};
use minijinja::{Error, State, Value};

use super::filters::argument;
use super::invalid;
use super::printing::float;

/// Lists that a template builds can nest without limit, and writing them recurses.
const MAX_DEPTH: usize = 200;
const MAX_INDENT: usize = 64;

/// `json.dumps(value, ensure_ascii=False)`.
pub fn dumps(value: &serde_json::Value) -> String {
    dumps_indented(value, None)
}

/// The same, with an `indent`.
pub fn dumps_indented(value: &serde_json::Value, indent: Option<usize>) -> String {
    let mut json = Json::new(indent.map(|width| " ".repeat(width)), None);
    json.value(&Serde(value).into(), 0).expect("parsed JSON is within every limit");
    json.out
}

/// transformers' filter: `json.dumps`, with `ensure_ascii`, `indent`, `separators` and `sort_keys`.
pub(super) fn tojson(
    state: &State,
    value: &Value,
    given: Rest<Value>,
    named: Kwargs,
) -> Result<String, Error> {
    let option = |place, name| argument(&given, &named, place, name);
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
            ValueKind::Number => self.out += &float(f64::try_from(value.clone())?).replace("inf", "Infinity"),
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
                    match key.as_str() {
                        Some(name) => json.string(name),
                        None if key.is_none() => json.string("null"),
                        None => json.string(&key.to_string().to_lowercase()),
                    }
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
