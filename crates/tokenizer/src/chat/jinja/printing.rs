//! Values as Python's `str` writes them. minijinja differs only in very large and very small numbers.

use std::borrow::Cow;

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, State, Value, filters};

pub(super) fn add_to(environment: &mut Environment) {
    environment.set_formatter(|out, state, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(out.write_str(&text_of(state, value)?)?),
    });
    environment.add_filter("string", |state: &State, value: &Value| match value.as_str() {
        Some(_) => Ok(value.clone()),
        None => text_of(state, value).map(Value::from),
    });
}

pub(super) fn text_of<'a>(state: &State, value: &'a Value) -> Result<Cow<'a, str>, Error> {
    Ok(match value.kind() {
        ValueKind::String => value.as_str().unwrap_or_default().into(),
        ValueKind::Number if !value.is_integer() => float(f64::try_from(value.clone())?).to_lowercase().into(),
        _ => with_full_exponents(filters::string(state, value)?.as_str().unwrap_or_default()).into(),
    })
}

/// Rust's `Debug` changes to an exponent where Python's `repr` does, but writes it otherwise.
pub(super) fn float(number: f64) -> String {
    with_full_exponents(&format!("{number:?}"))
}

/// Gives each exponent outside the quotes a sign and two digits.
fn with_full_exponents(text: &str) -> String {
    let (mut out, mut quote) = (String::with_capacity(text.len()), None);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let follows_digit = out.ends_with(|last: char| last.is_ascii_digit());
        out.push(character);
        match (character, quote) {
            ('\\', Some(_)) => out.extend(characters.next()),
            ('\'' | '"', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            ('e', None) if follows_digit => {
                out.push(characters.next_if_eq(&'-').unwrap_or('+'));
                let digits: String = std::iter::from_fn(|| characters.next_if(char::is_ascii_digit)).collect();
                out += &format!("{digits:0>2}");
            }
            _ => {}
        }
    }
    out
}
