//! Where a trained tokenizer is written, and which files it may replace there.
//!
//! A folder, or a file named `tokenizer.json`, also gets the `tokenizer_config.json` that has its EOS and chat template.
//! No library looks beside a file of another name, so that one is written alone.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use tokenloom_base::files::{check_writable, folder_of, probe, write_atomically};
use tokenloom_base::job::{Commit, Output};
use tokenloom_base::{Result, ensure};

use super::TrainedTokenizer;
use crate::tokenizer::export;
use crate::tokenizer::files::{ADDED, CONFIG, DECLARED, JSON, SPECIAL_MAP, TEMPLATE};

/// The files that would describe a `tokenizer.json` beside them.
const COMPANIONS: [&str; 5] = [CONFIG, SPECIAL_MAP, ADDED, TEMPLATE, DECLARED];

/// A path to save a tokenizer to.
pub(super) struct Destination<'a> {
    path: &'a Path,
    is_folder: bool,
}

impl<'a> Destination<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, is_folder: path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") }
    }

    /// Where the `tokenizer.json` goes.
    pub fn file(&self) -> PathBuf {
        if self.is_folder { self.path.join(JSON) } else { self.path.into() }
    }

    /// Where the `tokenizer_config.json` goes, if there is to be one.
    fn folder(&self) -> Option<&Path> {
        if self.is_folder { Some(self.path) } else { self.path.ends_with(JSON).then(|| folder_of(self.path)) }
    }

    /// Refuses a place that takes no file. A new folder needs one that exists around it.
    pub fn probe(&self) -> Result<()> {
        match self.is_folder && !self.path.is_dir() {
            true => {
                let bare = self.path.components().as_path();
                ensure!(!bare.exists(), Io, "cannot write {}: it is not a folder", self.path.display());
                probe(bare)
            }
            false => probe(&self.file()),
        }
    }

    /// The files there that describe a tokenizer, and that no training has written.
    fn others(&self) -> Vec<&'static str> {
        let Some(folder) = self.folder() else { return Vec::new() };
        let is_own = |name| {
            name == CONFIG && fs::read(folder.join(name)).is_ok_and(|found| export::is_own_config(&found))
        };
        COMPANIONS.into_iter().filter(|&name| folder.join(name).exists() && !is_own(name)).collect()
    }

    /// Refuses a place where something would be lost: a file that is there, or an EOS or template that `needs_config`.
    pub fn check(&self, needs_config: bool, overwrite: bool) -> Result<()> {
        let (path, file) = (self.path.display(), self.file());
        ensure!(
            !needs_config || self.folder().is_some(),
            Settings,
            "{path} alone has no place for --chat-template or --eos-token; write to a folder, as in `tokenizer/`"
        );
        if overwrite {
            return Ok(());
        }
        ensure!(
            is_replaceable(&file),
            Settings,
            "{} exists and is no tokenizer.json; choose another file, or pass --overwrite",
            file.display()
        );
        let others = self.others();
        ensure!(
            others.is_empty() || !(needs_config || self.is_folder),
            Settings,
            "{} holds another tokenizer's {}; choose another folder, or pass --overwrite",
            folder_of(&file).display(),
            others.join(" and ")
        );
        Ok(())
    }

    /// Writes the files together. The `others` go if it may `overwrite`, and else they hold for the new vocabulary.
    pub fn write(&self, trained: &TrainedTokenizer, overwrite: bool) -> Result<()> {
        let vocabulary = (JSON, trained.json().as_bytes());
        let Some(folder) = self.folder() else {
            check_writable(self.path)?;
            let output = Output::at_prefix(self.path, String::new());
            return output.write(true, || {
                write_atomically(&output.work().join(JSON), vocabulary.1)?;
                Ok(Commit { old: Vec::new(), new: vec![(JSON.into(), String::new())], folders: Vec::new() })
            });
        };
        self.probe()?;
        let (files, output) = (export::completed(&trained.tokenizer()?)?, export::output(folder));
        output.write(true, || {
            let others = self.others();
            let is_described = !overwrite && others.iter().any(|name| [CONFIG, SPECIAL_MAP].contains(name));
            let is_new =
                |config: &(_, &[u8])| fs::read(folder.join(CONFIG)).ok().as_deref() != Some(config.1);
            let config = files.iter().find(|file| file.0 == CONFIG && !is_described).filter(is_new);

            let (mut new, mut old) =
                (Vec::new(), others.into_iter().filter(|_| overwrite).collect::<Vec<_>>());
            for (name, contents) in config.into_iter().chain([vocabulary]) {
                write_atomically(&output.work().join(name), contents)?;
                new.push((name.into(), name.into()));
                old.insert(0, name);
            }
            Ok(Commit { old: old.into_iter().map(String::from).collect(), new, folders: Vec::new() })
        })
    }
}

/// Whether `path` holds nothing, or a `tokenizer.json`.
fn is_replaceable(path: &Path) -> bool {
    #[derive(Deserialize)]
    struct Tokenizer {
        #[serde(rename = "model")]
        _model: Model,
    }
    #[derive(Deserialize)]
    struct Model {
        #[serde(rename = "vocab")]
        _vocab: IgnoredAny,
    }
    let holds_data = path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    let is_tokenizer = |file| serde_json::from_reader::<_, Tokenizer>(BufReader::new(file)).is_ok();
    !holds_data || File::open(path).is_ok_and(is_tokenizer)
}
