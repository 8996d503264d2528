//! From a file, a folder or `hf:ID` to the files that hold a model's weights.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use tokenloom_base::files::read_text;
use tokenloom_base::{Result, ensure, error};
use tokenloom_location::Repository;

/// What transformers looks for, in its order.
const NAMES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
const CONFIG: &str = "config.json";

/// One file, or the shards that an index lists.
pub(super) fn files(model: &Path) -> Result<Vec<PathBuf>> {
    let wanted = || format!("{}, {} or an index of shards", NAMES[0], NAMES[2]);
    if let Some(id) = hub_id(model) {
        let repository = Repository::new(id)?;
        let first = NAMES.iter().find_map(|name| repository.file_if_there(name).transpose());
        return shards(first.ok_or_else(|| repository.not_found(&wanted()))??, |name| repository.file(name));
    }
    let first = match model.is_dir() {
        true => NAMES.iter().map(|name| model.join(name)).find(|path| path.exists()),
        false => Some(model.to_owned()),
    };
    let first = first.ok_or_else(|| error!(Io, "{} has no {}; name the file", model.display(), wanted()))?;
    shards(first.clone(), |name| Ok(first.with_file_name(name)))
}

/// The `config.json` of a folder, or of a model on the hub.
pub(super) fn config(model: &Path) -> Result<Option<PathBuf>> {
    match hub_id(model) {
        Some(id) => Repository::new(id)?.file_if_there(CONFIG),
        None => Ok(Some(model.join(CONFIG)).filter(|path| path.exists())),
    }
}

fn hub_id(model: &Path) -> Option<&str> {
    model.to_str()?.strip_prefix("hf:").filter(|_| !model.exists())
}

fn shards(first: PathBuf, beside: impl Fn(&str) -> Result<PathBuf>) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    if !first.as_os_str().as_encoded_bytes().ends_with(b".index.json") {
        return Ok(vec![first]);
    }
    let place = first.display();
    let Index { weight_map } = serde_json::from_str(&read_text(&first)?)
        .map_err(|cause| error!(Input, "{place}: this is no index of shards: {cause}"))?;
    let shard = |name: String| {
        let is_inside = Path::new(&name)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, Input, "{place}: the shard {name:?} lies outside the model's folder");
        beside(&name)
    };
    BTreeSet::from_iter(weight_map.into_values()).into_iter().map(shard).collect()
}
