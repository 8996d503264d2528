//! A Jinja template, set up as transformers sets it up, and given a budget so that it always ends.

use std::fmt::Write;

use chrono::{DateTime, Local, NaiveDateTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind, Value};
use tokenloom_base::{Error, Result, error};

use super::{filters, invalid, json, methods, printing, source};

const NAME: &str = "chat";
/// One step is an instruction, or 64 bytes made. Stock templates take about a hundred a message.
const MAX_STEPS: u64 = 8_000_000;
/// Macros recurse on a worker's stack.
const MAX_RECURSION: usize = 200;

pub struct Template {
    environment: Environment<'static>,
    pub source: String,
}

impl Template {
    pub fn new(source: &str) -> Result<Self> {
        // Jinja reads every kind of line ending as a line feed.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.expect("the delimiters are the default ones"));
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(MAX_STEPS));
        environment.set_recursion_limit(MAX_RECURSION);
        environment.set_debug(false);
        environment.set_unknown_method_callback(methods::call);
        filters::add_to(&mut environment);
        printing::add_to(&mut environment);
        environment.add_filter("tojson", json::tojson);
        environment.add_function("raise_exception", |reason: String| Err::<Value, _>(invalid(reason)));
        let now = now();
        environment.add_function("strftime_now", move |format: &str| {
            let mut text = String::new();
            write!(text, "{}", now.format(format))
                .map_err(|_| invalid(format!("`{format}` is no time format")))?;
            Ok(text)
        });
        environment
            .add_template_owned(NAME, source::reworded(&source))
            .map_err(|cause| error!(Settings, "the chat template is not valid Jinja{}", explain(&cause)))?;
        Ok(Self { environment, source })
    }

    pub fn render(&self, context: Value) -> Result<String> {
        self.environment.get_template(NAME).and_then(|template| template.render(context)).map_err(failure)
    }

    /// Whether the template's source has `name` as a word.
    pub fn mentions(&self, name: &str) -> bool {
        self.source
            .split(|character: char| !character.is_alphanumeric() && character != '_')
            .any(|word| word == name)
    }
}

/// One moment serves a whole job. `SOURCE_DATE_EPOCH` fixes it, so that a store can be made again.
fn now() -> NaiveDateTime {
    let seconds = std::env::var("SOURCE_DATE_EPOCH").ok().and_then(|text| text.trim().parse().ok());
    let fixed = seconds.and_then(|seconds| DateTime::from_timestamp(seconds, 0));
    fixed.map_or_else(|| Local::now().naive_local(), |moment| moment.naive_utc())
}

fn failure(cause: minijinja::Error) -> Error {
    let mut causes =
        std::iter::successors(Some(&cause), |&cause| std::error::Error::source(cause)?.downcast_ref());
    match causes.any(|cause| cause.kind() == ErrorKind::OutOfFuel) {
        true => error!(
            Limit,
            "the chat template was stopped at the limit of {MAX_STEPS} steps; it may loop without end"
        ),
        false => error!(Input, "the chat template failed{}", explain(&cause)),
    }
}

fn explain(cause: &minijinja::Error) -> String {
    let line = cause.line().map(|line| format!(" on its line {line}")).unwrap_or_default();
    format!("{line}: {:.500}", cause.detail().map_or_else(|| cause.kind().to_string(), String::from))
}
