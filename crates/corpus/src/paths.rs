//! Turns the paths that a user names into files, in an order that is the same on every machine.

use std::path::{Path, PathBuf};

use tokenloom_base::error::OnFile;
use tokenloom_base::{Error, Result, ensure, error};
use tokenloom_location::Location;

use super::curated;
use super::input::Input;

pub(super) fn expand(paths: &[PathBuf]) -> Result<Vec<Input>> {
    ensure!(!paths.is_empty(), Settings, "no input was named; give a file, a folder, a glob, or - for stdin");
    let is_stdin = |path: &Path| path == Path::new("-");
    ensure!(
        paths.iter().filter(|path| is_stdin(path)).count() < 2,
        Settings,
        "stdin (-) can be read only once"
    );
    let mut inputs = Vec::new();
    for path in paths {
        if is_stdin(path) {
            inputs.push(Input::stdin());
            continue;
        }
        curated::settle(path)?;
        let kept = path.join(curated::KEPT_FOLDER);
        let (root, mut files) = match path.metadata() {
            Ok(_) if curated::is_at(path) => (kept.as_path(), files_under(&kept)?),
            Ok(found) if found.is_dir() => (path.as_path(), files_under(path)?),
            Ok(_) => (path.parent().unwrap_or(path), vec![path.clone()]),
            Err(_) if is_glob(path) => matches_of(path)?,
            Err(cause) => return Err(Error::io("read", path, &cause)),
        };
        ensure!(!files.is_empty(), Input, "no files were found at {}", path.display());
        files.sort_by(|a, b| a.as_os_str().as_encoded_bytes().cmp(b.as_os_str().as_encoded_bytes()));
        files.dedup();
        for file in files {
            curated::check_listed(&file)?;
            let relative = file.strip_prefix(root).unwrap_or(&file).to_string_lossy().into_owned();
            inputs.push(Input::file(&file, relative).on("read", &file)?);
        }
    }
    Ok(inputs)
}

fn is_glob(path: &Path) -> bool {
    path.to_str().is_some_and(|path| path.contains(['*', '?', '[']))
}

/// The files at any depth, through links. What a dot hides is left out: `.git`, `.DS_Store`.
/// So are the rejects and the reports of a curation job.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_visible = |below: &Path| {
        let is_hidden = below.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && !curated::is_by_product(&folder.join(below))
    };
    Ok(Location::local(folder).list(is_visible)?.iter().map(|below| folder.join(below)).collect())
}

/// The folder that a glob starts from, and the files that it matches.
fn matches_of(pattern: &Path) -> Result<(&Path, Vec<PathBuf>)> {
    // A folder that exists is meant literally, even with brackets in its name.
    let root = pattern.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(""));
    let escaped = Path::new(&glob::Pattern::escape(&root.to_string_lossy()))
        .join(pattern.strip_prefix(root).unwrap_or(pattern));
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&escaped.to_string_lossy(), options).map_err(|cause| {
        error!(Settings, "{} is neither a file nor a valid glob: {}", pattern.display(), cause.msg)
    })?;
    let mut files = Vec::new();
    for found in matches {
        match found.map_err(|cause| Error::io("read", cause.path(), cause.error()))? {
            folder if folder.is_dir() => files.extend(files_under(&folder)?),
            file => files.push(file),
        }
    }
    Ok((root, files))
}
