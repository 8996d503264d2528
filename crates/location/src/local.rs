//! The files that a local path names, through links. A walk that would never end is an error.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use tokenloom_base::error::OnFile;
use tokenloom_base::files::folder_of;
use tokenloom_base::{Error, Result, error};

use crate::pattern::{self, Part, WILDCARDS};

type IsWanted<'a> = &'a dyn Fn(&Path) -> bool;

/// The folder that names are relative to, and the files in no set order.
pub fn find<'a>(path: &'a Path, is_wanted: IsWanted) -> Result<(&'a Path, Vec<PathBuf>)> {
    match path.metadata() {
        Ok(found) if found.is_dir() => Ok((path, files_under(path, is_wanted)?)),
        Ok(_) => Ok((path.parent().unwrap_or(path), vec![path.to_owned()])),
        Err(_) if path.to_string_lossy().contains(WILDCARDS) => matches_of(path, is_wanted),
        Err(cause) => Err(unreadable(path, &cause)),
    }
}

fn files_under(folder: &Path, is_wanted: IsWanted) -> Result<Vec<PathBuf>> {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry| entry.depth() == 0 || is_wanted(entry.path())) {
        let entry = entry.map_err(|fault| {
            let path = fault.path().unwrap_or(folder);
            fault.io_error().map_or_else(|| in_a_loop(path), |cause| unreadable(path, cause))
        })?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

fn matches_of<'a>(glob: &'a Path, is_wanted: IsWanted) -> Result<(&'a Path, Vec<PathBuf>)> {
    // A folder that exists is meant literally, even with brackets in its name.
    let root = glob.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(""));
    let parts = pattern::parse(&glob.strip_prefix(root).unwrap_or(glob).to_string_lossy(), &glob.display())?;
    let mut walk = Walk::default();
    // The files' names are in the hashes of plans, and have no `./`.
    walk.follow(root.strip_prefix(".").unwrap_or(root), &parts)?;
    let mut files = Vec::new();
    for found in walk.found {
        match found {
            folder if folder.is_dir() => files.extend(files_under(&folder, is_wanted)?),
            file => match file.metadata() {
                Ok(_) => files.push(file),
                Err(cause) => return Err(unreadable(&file, &cause)),
            },
        }
    }
    if walk.has_looped {
        let mut seen = HashSet::new();
        files.sort_by_cached_key(|file| (file.components().count(), file.clone()));
        files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    }
    Ok((root, files))
}

#[derive(Default)]
struct Walk {
    found: Vec<PathBuf>,
    /// The folders that the walk is in, by their real paths.
    open: Vec<PathBuf>,
    /// A wildcard led back into one of them, so a file may have been found under several names.
    has_looped: bool,
}

impl Walk {
    /// Finds what `parts` match below `path`.
    fn follow(&mut self, path: &Path, parts: &[Part]) -> Result<()> {
        let (part, rest) = match parts {
            [] => {
                self.found.extend(path.symlink_metadata().is_ok().then(|| path.to_owned()));
                return Ok(());
            }
            [Part::Name(name), rest @ ..] => return self.follow(&path.join(name), rest),
            [Part::Folders, rest @ ..] if matches!(rest, [Part::Folders, ..]) => {
                return self.follow(path, rest);
            }
            [part, rest @ ..] => (part, rest),
        };
        let folder = if path.as_os_str().is_empty() { folder_of(path) } else { path };
        if !folder.is_dir() {
            return Ok(());
        }
        let is_recursive = matches!(part, Part::Folders);
        if is_recursive && !rest.is_empty() {
            self.follow(path, rest)?;
        }
        self.open.push(folder.canonicalize().on("read", folder)?);
        for entry in fs::read_dir(folder).on("read", folder)? {
            let name = entry.on("read", folder)?.file_name();
            if !part.matches(&name.to_string_lossy()) {
                continue;
            }
            let child = path.join(name);
            let real = child.is_dir().then(|| child.canonicalize()).transpose().on("read", &child)?;
            let loops = real.as_ref().is_some_and(|real| self.open.contains(real));
            self.has_looped |= loops;
            match (is_recursive, real) {
                (true, _) if loops => return Err(in_a_loop(&child)),
                (true, None) => {}
                (true, Some(_)) if !rest.is_empty() => self.follow(&child, parts)?,
                _ => self.follow(&child, rest)?,
            }
        }
        self.open.pop();
        Ok(())
    }
}

fn unreadable(path: &Path, cause: &std::io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::ELOOP) => in_a_loop(path),
        _ => Error::io("read", path, cause),
    }
}

fn in_a_loop(path: &Path) -> Error {
    error!(
        Io,
        "cannot read {}: it closes a loop of links; remove the link, or name the files",
        path.display()
    )
}
