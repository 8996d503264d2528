//! A place in a record where text lies, and the means of finding some.

use super::embedded::{MAX_QUOTING, held_json};
use crate::json::{self, Span};
use crate::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    Reasoning,
    Call,
    Result,
    /// A speaker with some other name, which is a text too.
    Unknown,
    /// Tools, documents and template variables.
    Context,
    /// A message's other keys, such as `name`. They are searched and edited, and never compared.
    Extra,
}

/// Of a preference pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Both,
    Chosen,
    Rejected,
}

/// A JSON value with text in it.
pub struct Place {
    pub range: Span,
    pub side: Side,
    pub holds: Holds,
}

pub enum Holds {
    Text(Role),
    /// Alpaca's, which goes on with the instruction.
    Input,
    /// A list, in which these strings together are one text.
    Parts(Role, Vec<Span>),
    /// A string with the turns of Anthropic's HH.
    Transcript,
    /// Any JSON.
    Data(Role),
    /// A string that is this JSON text, with these places in it.
    Quoted(String, Vec<Place>),
}

pub type Members = Vec<(String, Span)>;
pub type Outcome = Result<(), String>;

pub fn named<'a>(members: &'a Members, keys: &'a [&str]) -> impl Iterator<Item = &'a Span> {
    members.iter().filter(|(name, _)| keys.contains(&name.as_str())).map(|(_, range)| range)
}

/// Gathers the places in one JSON text.
pub struct Finder<'a> {
    pub source: &'a str,
    /// Of the places that are found next.
    pub side: Side,
    /// How many strings `source` lies in.
    quoting: usize,
    pub places: Vec<Place>,
}

impl<'a> Finder<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, side: Side::Both, quoting: 0, places: Vec::new() }
    }

    pub fn starts(&self, range: &Span, mark: char) -> bool {
        self.source[range.clone()].starts_with(mark)
    }

    pub fn string(&self, range: &Span) -> Option<String> {
        json::string(&self.source[range.clone()])
    }

    /// Those that are not null, with their names in lower case.
    pub fn members(&self, range: &Span) -> Members {
        let members = json::members(self.source, range.start).unwrap_or_default().into_iter();
        let filled = members.filter(|(_, range)| &self.source[range.clone()] != "null");
        filled.map(|(name, range)| (name.trim_ascii().to_ascii_lowercase(), range)).collect()
    }

    pub fn expected(&self, what: &str, range: &Span) -> String {
        format!("expected {what}, and found `{}`", excerpt(&self.source[range.clone()], 60))
    }

    pub fn add(&mut self, range: &Span, holds: Holds) {
        self.places.push(Place { range: range.clone(), side: self.side, holds });
    }

    /// A string as text, and any other value as data.
    pub fn text(&mut self, range: &Span, role: Role) {
        self.add(range, if self.starts(range, '"') { Holds::Text(role) } else { Holds::Data(role) });
    }

    /// Looks into a list or an object, which ShareGPT files and table cells hold as JSON text.
    pub fn unquoted(&mut self, range: &Span, find: impl Fn(&mut Finder, &Span) -> Outcome) -> Outcome {
        let text = self.string(range).unwrap_or_default();
        let Some(inner) = held_json(&text).filter(|_| self.quoting < MAX_QUOTING) else {
            return find(self, range);
        };
        let mut finder =
            Finder { source: &inner, side: self.side, quoting: self.quoting + 1, places: Vec::new() };
        find(&mut finder, &(inner.len() - inner.trim_start().len()..inner.len()))?;
        let places = finder.places;
        self.add(range, Holds::Quoted(inner.into_owned(), places));
        Ok(())
    }
}
