//! minijinja, made to render as Jinja2 does in transformers.

mod filters;
mod json;
mod methods;
mod printing;
mod source;
mod template;

pub(super) use json::{dumps, dumps_indented};
use minijinja::{Error, ErrorKind, State};
pub(super) use template::Template;

fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}

/// Pays for text before it is made, since a width that a template gives may be vast.
fn pay(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel(bytes as u64 / 64)
}
