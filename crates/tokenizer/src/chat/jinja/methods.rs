//! The methods of Python's strings, lists and dicts that minijinja-contrib lacks or has otherwise.

use minijinja::value::{Kwargs, Tuple, ValueKind, from_args};
use minijinja::{Error, State, Value};

use super::filters::argument;
use super::source::ATTRIBUTE;
use super::{invalid, pay};
use crate::chat::python::is_space;

pub(super) fn call(
    state: &mut State,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    let own = match (value.as_str(), value.kind(), method, arguments) {
        (.., ATTRIBUTE, [name]) => Some(attribute(value, name)?),
        (Some(text), ..) => of_text(state, text, method, arguments)?,
        (_, ValueKind::Map | ValueKind::Seq, "copy", []) => Some(value.clone()),
        (_, ValueKind::Seq | ValueKind::Iterable, "index", [wanted]) => {
            let place = value.try_iter()?.position(|item| item == *wanted);
            Some(place.ok_or_else(|| invalid("the value is not in the list"))?.into())
        }
        _ => None,
    };
    own.map_or_else(
        || minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
        Ok,
    )
}

/// In Jinja2 `schema.items` is the dict's method, even where it has that key. A namespace has no methods.
fn attribute(value: &Value, name: &Value) -> Result<Value, Error> {
    let is_namespace = value.as_object().is_some_and(|object| object.type_name().ends_with("Namespace"));
    if value.kind() == ValueKind::Map && !is_namespace {
        Ok(Value::from_function(|| ()))
    } else {
        value.get_item(name)
    }
}

fn of_text(state: &State, text: &str, method: &str, arguments: &[Value]) -> Result<Option<Value>, Error> {
    let word = || from_args::<(&str,)>(arguments).map(|(word,)| word);
    let triple = |parts: [&str; 3]| Value::from(Tuple::from(parts.map(Value::from).to_vec()));
    Ok(Some(match (method, arguments) {
        ("strip", []) => text.trim_matches(is_space).into(),
        ("lstrip", []) => text.trim_start_matches(is_space).into(),
        ("rstrip", []) => text.trim_end_matches(is_space).into(),
        ("removeprefix", _) => text.strip_prefix(word()?).unwrap_or(text).into(),
        ("removesuffix", _) => text.strip_suffix(word()?).unwrap_or(text).into(),
        ("partition", _) => {
            let word = word()?;
            triple(text.split_once(word).map_or([text, "", ""], |(before, after)| [before, word, after]))
        }
        ("rpartition", _) => {
            let word = word()?;
            triple(text.rsplit_once(word).map_or(["", "", text], |(before, after)| [before, word, after]))
        }
        ("split" | "rsplit", _) => split(text, method == "rsplit", arguments)?,
        ("splitlines", [] | [_]) => {
            let keeps_ends = arguments.first().is_some_and(Value::is_true);
            lines(text).map(|(line, end)| [line, if keeps_ends { end } else { "" }].concat()).collect()
        }
        ("find" | "rfind" | "index" | "rindex", _) => match find(text, method.starts_with('r'), arguments)? {
            None if method.ends_with("index") => return Err(invalid("the substring is not found")),
            place => place.map_or((-1).into(), Value::from),
        },
        ("ljust" | "rjust" | "center", _) => {
            let (width, fill): (usize, Option<char>) = from_args(arguments)?;
            padded(state, text, method, width, fill.unwrap_or(' '))?.into()
        }
        ("zfill", _) => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            let width = from_args::<(usize,)>(arguments)?.0.saturating_sub(sign.len());
            [sign, &padded(state, digits, "rjust", width, '0')?].concat().into()
        }
        ("title", []) => title(text).into(),
        ("casefold", []) => text.to_uppercase().to_lowercase().into(),
        ("isdecimal", []) => (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())).into(),
        _ => return Ok(None),
    }))
}

/// Each line, with what ends it.
pub(super) fn lines(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    const BREAKS: [char; 10] =
        ['\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}'];
    std::iter::from_fn(move || {
        let (line, rest) =
            (!text.is_empty()).then(|| text.split_at(text.find(BREAKS).unwrap_or(text.len())))?;
        let end;
        (end, text) = rest.split_at(if rest.starts_with("\r\n") { 2 } else { rest.ceil_char_boundary(1) });
        Some((line, end))
    })
}

pub(super) fn padded(
    state: &State,
    text: &str,
    method: &str,
    width: usize,
    fill: char,
) -> Result<String, Error> {
    pay(state, width)?;
    let lacking = width.saturating_sub(text.chars().count());
    let before = match method {
        "ljust" => 0,
        "rjust" => lacking,
        _ => lacking / 2 + (lacking & width & 1),
    };
    let fill = |count| std::iter::repeat_n(fill, count);
    Ok(fill(before).chain(text.chars()).chain(fill(lacking - before)).collect())
}

fn split(text: &str, from_right: bool, arguments: &[Value]) -> Result<Value, Error> {
    let (given, named): (&[Value], Kwargs) = from_args(arguments)?;
    let most = argument(given, &named, 1, "maxsplit")?.and_then(|most| most.as_usize()?.checked_add(1));
    let (separator, most) = (argument(given, &named, 0, "sep")?, most.unwrap_or(usize::MAX));
    let mut pieces: Vec<_> = match separator.as_ref().map(Value::as_str) {
        Some(None | Some("")) => return Err(invalid("a separator should be text, and not empty")),
        Some(Some(separator)) if from_right => text.rsplitn(most, separator).collect(),
        Some(Some(separator)) => text.splitn(most, separator).collect(),
        None => words(text, from_right, most),
    };
    if from_right {
        pieces.reverse();
    }
    Ok(pieces.into_iter().collect())
}

/// At `most` so many pieces, of which the last has all that is left.
fn words(mut text: &str, from_right: bool, most: usize) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        text = if from_right { text.trim_end_matches(is_space) } else { text.trim_start_matches(is_space) };
        let cut = match from_right {
            true => text.rsplit_once(is_space).map(|(rest, word)| (word, rest)),
            false => text.split_once(is_space),
        };
        let Some((word, rest)) = cut.filter(|_| words.len() + 1 < most) else { break };
        words.push(word);
        text = rest;
    }
    words.extend((!text.is_empty()).then_some(text));
    words
}

/// Places are counted in characters, and negative ones from the end.
fn find(text: &str, from_right: bool, arguments: &[Value]) -> Result<Option<usize>, Error> {
    let (word, start, end): (&str, Option<isize>, Option<isize>) = from_args(arguments)?;
    let byte = |place: isize| {
        let place = place.try_into().unwrap_or_else(|_| text.chars().count().saturating_add_signed(place));
        text.char_indices().nth(place).map_or(text.len(), |(at, _)| at)
    };
    let (start, end) = (start.map_or(0, byte), end.map_or(text.len(), byte));
    let found =
        text.get(start..end).and_then(|part| if from_right { part.rfind(word) } else { part.find(word) });
    Ok(found.map(|at| text[..start + at].chars().count()))
}

/// Unlike the filter, it starts a word after any character that is no letter.
fn title(text: &str) -> String {
    let (mut out, mut in_word) = (String::new(), false);
    for character in text.chars() {
        match std::mem::replace(&mut in_word, character.is_lowercase() || character.is_uppercase()) {
            true => out.extend(character.to_lowercase()),
            false => out.extend(character.to_uppercase()),
        }
    }
    out
}
