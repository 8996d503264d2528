//! Which tensor of one file is held against which of the other, and in what order.

use std::collections::{HashMap, HashSet};

use regex::{Captures, Regex};
use tokenloom_base::{Result, ensure, error};

use super::steps::{split_repeat, split_step};
use super::{StoredTensor, TensorFile};

/// What is done to both files' names before they are matched.
#[derive(Clone, Debug, Default)]
pub(super) struct NameRules {
    renames: Vec<(Regex, String)>,
    ignored: Vec<Regex>,
}

/// One file's side of a [`Pair`].
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub tensor: StoredTensor<'a>,
    /// It stands for a missing gradient.
    pub is_missing: bool,
    /// The other file need not have it.
    pub is_optional: bool,
}

/// What A and B hold under one name.
pub(super) struct Pair<'a> {
    pub name: String,
    pub sides: [Option<Side<'a>>; 2],
}

impl NameRules {
    pub fn rename(&mut self, pattern: &str, replacement: &str) -> Result<()> {
        let pattern = regex(pattern)?;
        check_groups(&pattern, replacement)?;
        self.renames.push((pattern, replacement.into()));
        Ok(())
    }

    pub fn ignore(&mut self, pattern: &str) -> Result<()> {
        self.ignored.push(regex(pattern)?);
        Ok(())
    }

    /// The pairs in order, and the patterns that matched no name.
    pub fn pair<'a>(&self, files: [&'a TensorFile; 2]) -> Result<(Vec<Pair<'a>>, Vec<&str>)> {
        let mut used = HashSet::new();
        let sides = [self.sides(files[0], &mut used)?, self.sides(files[1], &mut used)?];
        let patterns = self.renames.iter().map(|(pattern, _)| pattern).chain(&self.ignored);
        let unused = patterns.map(Regex::as_str).filter(|pattern| !used.contains(pattern)).collect();

        let leader = usize::from(files[1].has_order() && !files[0].has_order());
        let (led, other) = (&sides[leader], &sides[1 - leader]);
        let row_of: HashMap<_, _> = led.iter().map(|(name, _)| name).zip(1..).collect();
        // A layer that one model skips belongs where the other ran it. What was recorded by hand comes last.
        let is_watched = files[1 - leader].is_watched();
        let (mut rows, mut previous) = (Vec::from_iter(led.iter().zip(1..)), 0);
        for side in other {
            match row_of.get(&side.0) {
                Some(&row) => previous = row,
                None => rows.push((side, if is_watched { previous } else { usize::MAX })),
            }
        }
        rows.sort_by_key(|&(_, row)| row);

        let by_name = sides.each_ref().map(|sides| sides.iter().cloned().collect::<HashMap<_, _>>());
        let pair = |name: &String| Pair {
            name: name.clone(),
            sides: by_name.each_ref().map(|sides| sides.get(name).copied()),
        };
        Ok((rows.into_iter().map(|((name, _), _)| pair(name)).collect(), unused))
    }

    /// A file's tensors that are not ignored, under their new names.
    fn sides<'a, 's>(
        &'s self,
        file: &'a TensorFile,
        used: &mut HashSet<&'s str>,
    ) -> Result<Vec<(String, Side<'a>)>> {
        let (missing, optional) =
            (file.names(TensorFile::MISSING_KEY)?, file.names(TensorFile::OPTIONAL_KEY)?);
        let (mut sides, mut old_names) = (Vec::new(), HashMap::new());
        for tensor in file.tensors() {
            let old = &tensor.spec.name;
            let Some(new) = self.apply(old, used) else { continue };
            if let Some(taken) = old_names.insert(new.clone(), old) {
                let file = file.path().display();
                return Err(error!(Settings, "{file}: both `{taken}` and `{old}` would be named `{new}`"));
            }
            // A tool that fills in a tensor may keep the metadata.
            let is_missing = missing.contains(old) && tensor.bytes.is_empty();
            sides.push((new, Side { tensor, is_missing, is_optional: optional.contains(old) }));
        }
        Ok(sides)
    }

    /// The new name, unless that or the old one is ignored.
    fn apply<'s>(&'s self, old: &str, used: &mut HashSet<&'s str>) -> Option<String> {
        let mut name = old.to_owned();
        for (pattern, replacement) in &self.renames {
            if let Some(found) = forms(&name).iter().find_map(|form| pattern.captures(form)) {
                used.insert(pattern.as_str());
                name = replaced(&name, &found, replacement);
            }
        }
        let both = [forms(old), forms(&name)];
        let matches = |pattern: &&Regex| both.as_flattened().iter().any(|form| pattern.is_match(form));
        let ignoring: Vec<_> = self.ignored.iter().filter(matches).map(Regex::as_str).collect();
        used.extend(&ignoring);
        ignoring.is_empty().then_some(name)
    }
}

/// `x`, `x#2` and `x#2@7` for the last of these, so that a pattern that ends in `$` holds for every repeat and step.
fn forms(name: &str) -> [&str; 3] {
    let in_step = split_step(name).0;
    [split_repeat(in_step).0, in_step, name]
}

/// A match that lies within the new text stays, so that `attn=self_attn` spares the file that has `self_attn`.
fn replaced(name: &str, found: &Captures, replacement: &str) -> String {
    let (old, mut new) = (found.get_match().range(), String::new());
    found.expand(replacement, &mut new);
    match name.match_indices(&new).any(|(at, _)| at <= old.start && old.end <= at + new.len()) {
        true => name.to_owned(),
        false => [&name[..old.start], &new, &name[old.end..]].concat(),
    }
}

/// A group that the pattern lacks would become nothing, and `$1_x` asks for one named `1_x`. Python's `\1` would stay.
fn check_groups(pattern: &Regex, replacement: &str) -> Result<()> {
    let is_group = |name: &str| match name.parse::<usize>() {
        Ok(number) => number < pattern.captures_len(),
        Err(_) => pattern.capture_names().flatten().any(|other| other == name),
    };
    let references = regex(r"\$\$|\$\{([^}]*)\}|\$([0-9A-Za-z_]+)|\\[0-9]")?;
    for found in references.captures_iter(replacement) {
        let (reference, name) = (&found[0], found.get(1).or(found.get(2)));
        ensure!(
            reference == "$$" || name.is_some_and(|name| is_group(name.as_str())),
            Settings,
            "`{reference}` is no group of `{pattern}`; write the first group as `${{1}}`"
        );
    }
    Ok(())
}

fn regex(pattern: &str) -> Result<Regex> {
    ensure!(
        !pattern.is_empty(),
        Settings,
        "an empty pattern would match every name; for their start, write `^`"
    );
    Regex::new(pattern).map_err(|cause| error!(Settings, "`{pattern}` is no regular expression: {cause}"))
}
