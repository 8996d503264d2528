//! The folder that Hugging Face's `save_to_disk` writes, of which only the Arrow files that its state lists are input.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenloom_base::{Result, ensure, error};
use tokenloom_location::Location;

const STATE_FILE: &str = "state.json";
const INFO_FILE: &str = "dataset_info.json";
const SPLITS_FILE: &str = "dataset_dict.json";

#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    files: Vec<Listed>,
    /// Early releases kept a selection of rows apart from the data.
    #[serde(rename = "_indices_data_files")]
    selection: Option<Vec<Listed>>,
}

#[derive(Deserialize)]
struct Listed {
    filename: String,
}

#[derive(Deserialize)]
struct Splits {
    splits: Vec<String>,
}

/// `files`, with all those of each saved dataset among them replaced by its data, in its own order.
pub(super) fn with_only_data(mut files: Vec<Location>) -> Result<Vec<Location>> {
    let named = |name: &str| Vec::from_iter(files.iter().filter(|file| is_named(file, name)).cloned());
    let (dictionaries, states) = (named(SPLITS_FILE), named(STATE_FILE));
    if dictionaries.is_empty() && states.is_empty() {
        return Ok(files);
    }
    let found: HashMap<_, _> = files.iter().map(|file| (file.to_string(), file.clone())).collect();
    let find = |folder: &Location, name: &str| found.get(&folder.join(name).to_string()).cloned();
    let data_in = |folder: &Location| -> Result<Option<Vec<Location>>> {
        let Some(file) = find(folder, INFO_FILE).and(find(folder, STATE_FILE)) else { return Ok(None) };
        let state: State = parse(&file)?;
        ensure!(
            state.selection.is_none_or(|selection| selection.is_empty()),
            Input,
            "{folder} holds a selection of its rows in an early format; load it with `datasets`, and save it again"
        );
        let listed = state.files.iter().map(|Listed { filename }| {
            find(folder, filename)
                .ok_or_else(|| error!(Input, "{file} lists {filename}, which was not found"))
        });
        listed.collect::<Result<_>>().map(Some)
    };
    let mut datasets = Vec::new();
    for (file, folder) in dictionaries.iter().filter_map(|file| Some((file, file.parent()?))) {
        let Splits { splits } = parse(file)?;
        let [split] = &splits[..] else {
            let example = folder.join(splits.first().map_or("train", String::as_str));
            let (count, names) = (splits.len(), splits.join(", "));
            return Err(error!(
                Input,
                "{folder} has {count} splits ({names}); name one by its folder, as in {example}"
            ));
        };
        let data = data_in(&folder.join(split))?;
        datasets
            .push((folder, data.ok_or_else(|| error!(Input, "{file} lists {split}, which was not found"))?));
    }
    for folder in states.iter().filter_map(Location::parent) {
        if !datasets.iter().any(|(outer, _)| folder.parent().as_ref() == Some(outer)) {
            datasets.extend(data_in(&folder)?.map(|data| (folder, data)));
        }
    }
    for (folder, data) in datasets {
        let is_inside = |file: &Location| {
            std::iter::successors(file.parent(), Location::parent).any(|above| above == folder)
        };
        let first = files.iter().position(is_inside).unwrap_or(files.len());
        files.retain(|file| !is_inside(file));
        files.splice(first..first, data);
    }
    Ok(files)
}

fn is_named(file: &Location, name: &str) -> bool {
    file.file_name().is_some_and(|own| own == name)
}

fn parse<T: DeserializeOwned>(file: &Location) -> Result<T> {
    serde_json::from_str(&file.read_text()?).map_err(|cause| {
        error!(
            Input,
            "{file} is not as `save_to_disk` writes it ({cause}); name the data's own files with a glob"
        )
    })
}
