//! The filters, tests and functions that minijinja lacks, or has otherwise than Jinja2.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use minijinja::formatting::{FormatStyle, format};
use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters};

use super::methods::{lines, padded};
use super::printing::text_of;
use super::source::{ADD, PERCENT};
use super::{invalid, pay};
use crate::chat::python::is_space;

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_filter("trim", |state: &State, value: &Value, characters: Option<&str>| {
        let unwanted = |character| characters.map_or(is_space(character), |set| set.contains(character));
        Ok::<_, Error>(like(value, text_of(state, value)?.trim_matches(unwanted)))
    });
    environment.add_filter("indent", indent);
    environment.add_filter("truncate", truncate);
    environment.add_filter("center", |state: &State, value: &Value, width: Option<usize>| {
        padded(state, &text_of(state, value)?, "center", width.unwrap_or(80), ' ')
    });
    environment.add_filter("wordcount", |text: &str| {
        let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
        words.filter(|word| !word.is_empty()).count()
    });
    environment.add_filter("e", escape);
    environment.add_filter("escape", escape);
    environment.add_filter("forceescape", |state: &State, text: String| escape(state, &text.into()));
    environment.add_function(ADD, add);
    environment.add_filter(PERCENT, percent);
    for (name, filter) in [
        ("select", Value::from_function(filters::select)),
        ("reject", Value::from_function(filters::reject)),
        ("selectattr", Value::from_function(filters::selectattr)),
        ("rejectattr", Value::from_function(filters::rejectattr)),
        ("map", Value::from_function(filters::map)),
    ] {
        environment.add_filter(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let items = filter.call(state, &arguments.into_values())?.try_iter()?.collect();
            Ok::<_, Error>(Value::from_object(Generator(items)))
        });
    }

    for (name, filter, zero) in [
        ("int", Value::from_function(filters::int), Value::from(0)),
        ("float", Value::from_function(filters::float), 0.0.into()),
    ] {
        // Text that is no number gives zero.
        environment.add_filter(name, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let arguments = arguments.into_values();
            filter
                .call(state, &arguments)
                .or_else(|cause| if arguments.len() == 1 { Ok(zero.clone()) } else { Err(cause) })
        });
    }

    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    environment
        .add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    environment.add_function("joiner", |separator: Option<String>| {
        let (separator, calls) = (separator.unwrap_or_else(|| ", ".into()), AtomicUsize::new(0));
        Value::from_function(
            move || if calls.fetch_add(1, Relaxed) == 0 { String::new() } else { separator.clone() },
        )
    });
    environment.add_function("cycler", |items: Rest<Value>| Value::from_object(Cycler(items.0, 0.into())));
}

/// `text`, marked as safe if `value` is.
fn like(value: &Value, text: &str) -> Value {
    if value.is_safe() { Value::from_safe_string(text.into()) } else { text.into() }
}

/// The argument at this place, or of this name.
pub(super) fn argument(
    given: &[Value],
    named: &Kwargs,
    place: usize,
    name: &str,
) -> Result<Option<Value>, Error> {
    Ok(named.get::<Option<Value>>(name)?.or(given.get(place).cloned()).filter(|value| !value.is_none()))
}

fn indent(state: &State, value: &Value, given: Rest<Value>, named: Kwargs) -> Result<Value, Error> {
    let is_set = |place, name| {
        argument(&given, &named, place, name).map(|flag| flag.is_some_and(|flag| flag.is_true()))
    };
    let (first, blank) = (is_set(1, "first")?, is_set(2, "blank")?);
    let width = argument(&given, &named, 0, "width")?.unwrap_or(4.into());
    let margin = match width.as_str() {
        Some(margin) => margin.to_owned(),
        None => padded(state, "", "ljust", width.as_usize().unwrap_or(0), ' ')?,
    };
    let (text, mut out) = (format!("{}\n", text_of(state, value)?), String::new());
    for (number, (line, _)) in lines(&text).enumerate() {
        pay(state, margin.len())?;
        let is_indented = if number == 0 { first } else { blank || !line.is_empty() };
        out.extend([if number == 0 { "" } else { "\n" }, if is_indented { &margin } else { "" }, line]);
    }
    Ok(like(value, &out))
}

fn truncate(text: &str, given: Rest<Value>, named: Kwargs) -> Result<String, Error> {
    let option = |place, name| argument(&given, &named, place, name);
    let number = |place, name, usual| {
        option(place, name).map(|given| given.and_then(|one| one.as_usize()).unwrap_or(usual))
    };
    let (length, leeway) = (number(0, "length", 255)?, number(3, "leeway", 5)?);
    let end = option(2, "end")?.map_or("...".into(), |end| end.to_string());
    if text.chars().count() <= length.saturating_add(leeway) {
        return Ok(text.into());
    }
    let kept: String = text.chars().take(length.saturating_sub(end.chars().count())).collect();
    let cuts_words = option(1, "killwords")?.is_some_and(|flag| flag.is_true());
    Ok(kept.rsplit_once(' ').filter(|_| !cuts_words).map_or(&*kept, |(words, _)| words).to_owned() + &end)
}

fn escape(state: &State, value: &Value) -> Result<Value, Error> {
    if value.is_safe() {
        return Ok(value.clone());
    }
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("'", "&#39;"), ("\"", "&#34;")];
    let text = text_of(state, value)?.into_owned();
    Ok(Value::from_safe_string(entities.iter().fold(text, |text, (sign, entity)| text.replace(sign, entity))))
}

/// `left + right`. Text that is added to a safe string is escaped, even with autoescaping off.
fn add(state: &mut State, left: &Value, right: &Value) -> Result<Value, Error> {
    match (left.as_str(), right.as_str()) {
        (Some(_), Some(_)) if left.is_safe() || right.is_safe() => {
            Ok(Value::from_safe_string(format!("{}{}", escape(state, left)?, escape(state, right)?)))
        }
        (Some(left), Some(right)) => Ok([left, right].concat().into()),
        _ if left.kind() == ValueKind::Seq || left.kind() == ValueKind::Iterable => {
            let items: Vec<_> = left.try_iter()?.chain(right.try_iter()?).collect();
            state.consume_fuel(items.len() as u64).map(|()| items.into())
        }
        _ => state
            .env()
            .compile_expression("a + b")?
            .eval(Value::from_pairs([("a", left.clone()), ("b", right.clone())])),
    }
}

/// `pattern % values`.
fn percent(pattern: &str, values: &Value) -> Result<String, Error> {
    let values = if values.is_tuple() { values.try_iter()?.collect() } else { vec![values.clone()] };
    format(FormatStyle::Printf, pattern, &values)
}

/// What Jinja2's lazy filters give. Unlike a list, it is true even when it is empty.
#[derive(Debug)]
struct Generator(Vec<Value>);

impl Object for Generator {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

/// Items, and how many have been taken.
#[derive(Debug)]
struct Cycler(Vec<Value>, AtomicUsize);

impl Cycler {
    fn item(&self, taken: usize) -> Option<Value> {
        self.0.get(taken.checked_rem(self.0.len())?).cloned()
    }
}

impl Object for Cycler {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.item(self.1.load(Relaxed)).filter(|_| key.as_str() == Some("current"))
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, _: &[Value]) -> Result<Value, Error> {
        match method {
            "next" => {
                self.item(self.1.fetch_add(1, Relaxed)).ok_or_else(|| invalid("a cycler needs an item"))
            }
            "reset" => {
                self.1.store(0, Relaxed);
                Ok(().into())
            }
            _ => Err(minijinja::ErrorKind::UnknownMethod.into()),
        }
    }
}
