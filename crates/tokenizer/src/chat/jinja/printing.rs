//! Values as Python's `str` writes them. minijinja differs in exponents, and in what it escapes within a list.

use std::borrow::Cow;
use std::fmt::{self, Write};

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, State, Value};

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
        ValueKind::Number if !value.is_integer() => {
            float(f64::try_from(value.clone())?).to_lowercase().into()
        }
        _ => {
            let mut paid = Paid { state, text: String::new(), shortfall: None };
            _ = write!(paid, "{value}");
            paid.shortfall.map_or_else(|| Ok(as_repr(&paid.text)), Err)?.into()
        }
    })
}

/// Pays as it writes, since a list that holds another twice over can be vast and cost nothing to make.
struct Paid<'a, 'template, 'source> {
    state: &'a State<'template, 'source>,
    text: String,
    shortfall: Option<Error>,
}

impl Write for Paid<'_, '_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.shortfall = self.state.consume_fuel(1 + text.len() as u64 / 64).err();
        self.shortfall.is_none().then(|| self.text += text).ok_or(fmt::Error)
    }
}

/// Rust's `Debug` changes to an exponent where Python's `repr` does, but writes it otherwise.
pub(super) fn float(number: f64) -> String {
    as_repr(&format!("{number:?}"))
}

/// Gives each exponent a sign and two digits, and escapes what is not printable within quotes.
fn as_repr(text: &str) -> String {
    let (mut out, mut quote) = (String::with_capacity(text.len()), None);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let follows_digit = out.ends_with(|last: char| last.is_ascii_digit());
        if quote.is_some() && !is_printable(character) {
            out += &match u32::from(character) {
                code @ ..0x100 => format!("\\x{code:02x}"),
                code @ ..0x1_0000 => format!("\\u{code:04x}"),
                code => format!("\\U{code:08x}"),
            };
            continue;
        }
        out.push(character);
        match (character, quote) {
            ('\\', Some(_)) => out.extend(characters.next()),
            ('\'' | '"', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            ('e', None) if follows_digit => {
                out.push(characters.next_if_eq(&'-').unwrap_or('+'));
                let digits: String =
                    std::iter::from_fn(|| characters.next_if(char::is_ascii_digit)).collect();
                out += &format!("{digits:0>2}");
            }
            _ => {}
        }
    }
    out
}

/// Rust has the same rule as Python for a character that is not a string's first.
fn is_printable(character: char) -> bool {
    character.is_ascii() || format!(" {character}").escape_debug().nth(1) == Some(character)
}
