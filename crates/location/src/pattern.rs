//! A glob, one name at a time. No wildcard matches a name that starts with a dot.

use glob::Pattern;
use tokenloom_base::{Result, error};

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// What stands between two slashes.
pub enum Part {
    Name(String),
    Wildcard(Pattern),
    /// `**`, which is any number of folders.
    Folders,
}

impl Part {
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::Wildcard(pattern) => !name.starts_with('.') && pattern.matches(name),
            Self::Folders => !name.starts_with('.'),
        }
    }
}

/// The parts of `glob`, which is the end of the argument `shown`.
pub fn parse(glob: &str, shown: &dyn std::fmt::Display) -> Result<Vec<Part>> {
    let part = |name: &str| match name {
        "**" => Ok(Part::Folders),
        _ if name.contains(WILDCARDS) => Pattern::new(name)
            .map(Part::Wildcard)
            .map_err(|cause| error!(Settings, "{shown} is neither a file nor a valid glob: {}", cause.msg)),
        _ => Ok(Part::Name(name.into())),
    };
    glob.split('/').filter(|name| !name.is_empty()).map(part).collect()
}

/// Whether `parts` match all of a path's `names`.
pub fn matches(parts: &[Part], names: &[&str]) -> bool {
    match (parts, names) {
        ([Part::Folders, rest @ ..], _) if matches(rest, names) => true,
        ([part, rest @ ..], [name, below @ ..]) => {
            part.matches(name) && matches(if matches!(part, Part::Folders) { parts } else { rest }, below)
        }
        _ => parts.is_empty() && names.is_empty(),
    }
}
