//! Buckets, HTTP and the hub through the real program, against servers on loopback that the tests start.

mod cache;
mod datasets;
mod formats;
mod globs;
mod keys;
mod reading;
pub mod servers;
mod writing;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::{Scratch, tokenloom};

/// By their names below a folder.
pub type Files = BTreeMap<String, Vec<u8>>;

/// The program with none of the user's variables, and so none of their keys, proxies or caches. It works in `home`.
pub fn isolated(home: &Scratch, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = tokenloom(args);
    command.env_clear().env("HOME", home.root()).env("TMPDIR", home.root()).current_dir(home.root());
    command
}

/// All files in `folder`, at any depth.
pub fn files_in(folder: impl AsRef<Path>) -> Files {
    let (mut files, mut folders) = (Files::new(), vec![folder.as_ref().to_owned()]);
    while let Some(next) = folders.pop() {
        for path in fs::read_dir(next).unwrap().map(|entry| entry.unwrap().path()) {
            match fs::read(&path) {
                Ok(bytes) => {
                    _ = files.insert(path.strip_prefix(&folder).unwrap().display().to_string(), bytes)
                }
                Err(_) => folders.push(path),
            }
        }
    }
    files
}

/// Records of about 150 bytes, of seeded words.
pub fn records(count: usize, seed: u64) -> String {
    const WORDS: [&str; 8] = [" warp", " weft", " the", " loom's", ",", " shuttle", " 织布", " 1804"];
    let mut rng = fastrand::Rng::with_seed(seed);
    let record = |index| {
        let text: String = (0..rng.usize(1..=50)).map(|_| rng.choice(WORDS).unwrap()).collect();
        format!("{}\n", json!({"text": format!("{seed}.{index}{text}")}))
    };
    (0..count).map(record).collect()
}
