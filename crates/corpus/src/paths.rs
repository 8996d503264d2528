//! Turns the paths that a user names into files, in an order that is the same on every machine.

use std::path::{Path, PathBuf};

use tokenloom_base::{Result, ensure};
use tokenloom_location::Location;

use super::input::Input;
use super::{curated, saved_dataset};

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
        let (root, files) = files_at(path)?;
        ensure!(!files.is_empty(), Input, "no files were found at {}", Location::shown(path));
        for file in files {
            file.path().map_or(Ok(()), curated::check_listed)?;
            let relative_name = file.relative_to(&root);
            inputs.push(Input::file(file, &relative_name)?);
        }
    }
    Ok(inputs)
}

/// The folder that names are relative to, and the files that hold data.
fn files_at(path: &Path) -> Result<(Location, Vec<Location>)> {
    let mut named = Location::parse(path)?;
    if named.path().is_some() {
        curated::settle(path)?;
        if curated::is_at(path) {
            named = named.join(curated::KEPT_FOLDER);
        }
    }
    let (root, files) = named.find(|found| !found.path().is_some_and(curated::is_by_product))?;
    let (root, files) = if root.path().is_some() { (root, files) } else { curated::only_kept(root, files)? };
    Ok((root, saved_dataset::with_only_data(files)?))
}
