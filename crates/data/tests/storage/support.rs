//! Scratch folders, compressors, seeded text, and assertions on errors.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::json;
use tokenloom_data::{
    Corpus, ErrorKind, OnError, Prepare, ReadOptions, ReadReport, Result, Store, TokenId, TokenizeOptions,
};

pub const EOS: TokenId = 50_256;

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }
}

pub fn options() -> ReadOptions {
    ReadOptions::default()
}

pub fn skipping() -> ReadOptions {
    options().on_error(OnError::Skip)
}

pub fn read_paths(paths: &[PathBuf], options: &ReadOptions) -> Result<(Vec<String>, ReadReport)> {
    let mut texts = Vec::new();
    let report = Corpus::open(paths, options)?.for_each(|text| texts.push(text.to_owned()))?;
    Ok((texts, report))
}

/// Reads `contents` as a file called `name`.
pub fn read(
    name: &str,
    contents: impl AsRef<[u8]>,
    options: &ReadOptions,
) -> Result<(Vec<String>, ReadReport)> {
    read_paths(&[Scratch::new().write(name, contents)], options)
}

#[track_caller]
pub fn texts(name: &str, contents: impl AsRef<[u8]>, options: &ReadOptions) -> Vec<String> {
    read(name, contents, options).unwrap().0
}

/// Asserts that `outcome` is an error of this kind, whose message has each of `parts`.
#[track_caller]
pub fn fails<T: Debug>(outcome: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = outcome.expect_err(&format!("expected an error with {parts:?}"));
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
}

pub fn jsonl(texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| format!("{}\n", json!({"text": text.as_ref()}))).collect()
}

pub fn csv(texts: &[impl AsRef<str>], separator: char) -> String {
    let row = |(id, text): (usize, &str)| format!("{id}{separator}\"{}\"\n", text.replace('"', "\"\""));
    format!("id{separator}text\n") + &texts.iter().map(AsRef::as_ref).enumerate().map(row).collect::<String>()
}

pub fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

pub const COMPRESSIONS: [&str; 4] = ["gz", "zst", "xz", "bz2"];

pub fn compress(kind: &str, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder: Box<dyn Write> = match kind {
        "gz" => Box::new(flate2::write::GzEncoder::new(&mut packed, flate2::Compression::fast())),
        "zst" => Box::new(zstd::Encoder::new(&mut packed, 1).unwrap().auto_finish()),
        "xz" => Box::new(liblzma::write::XzEncoder::new(&mut packed, 0)),
        "bz2" => Box::new(bzip2::write::BzEncoder::new(&mut packed, bzip2::Compression::fast())),
        _ => unreachable!("{kind}"),
    };
    encoder.write_all(bytes.as_ref()).unwrap();
    drop(encoder);
    packed
}

/// Text full of the places where a careless cut would change a record or a token.
pub fn awkward_text(rng: &mut Rng, pieces: usize) -> String {
    const PIECES: &[&str] = &[
        " the",
        "loom",
        " ",
        "  ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "'s",
        "'",
        "ll",
        "'re",
        "7",
        "2048",
        ",",
        ";",
        "\"",
        "\\",
        "{",
        "]",
        "!?",
        "é",
        "e\u{301}",
        "织布机",
        "🙂",
        "\u{a0}",
        "\u{3000}",
        "<|endoftext|>",
        "<|",
        "|>",
    ];
    (0..pieces).map(|_| *rng.choice(PIECES).unwrap()).collect()
}

/// Documents that all differ, and none of which is blank.
pub fn awkward_documents(seed: u64, count: usize) -> Vec<String> {
    let mut rng = Rng::with_seed(seed);
    let document = |index| {
        let pieces = rng.usize(..60);
        format!("{index}{}", awkward_text(&mut rng, pieces))
    };
    (0..count).map(document).collect()
}

pub fn corpus(path: &Path) -> Corpus {
    Corpus::open([path], &options()).unwrap()
}

pub fn prepare(input: &Path, out: &Path, shard_bytes: u64) -> Prepare {
    Prepare::new(&corpus(input), &TokenizeOptions::default().workers(0), out).shard_bytes(shard_bytes)
}

pub fn documents(store: &Store) -> Vec<Vec<TokenId>> {
    (0..store.document_count()).map(|index| store.document(index).unwrap()).collect()
}

pub fn all_tokens(store: &Store) -> Vec<TokenId> {
    store.tokens(0..store.token_count()).unwrap()
}

/// Each entry of `folder`, with its bytes if it is a file.
pub fn snapshot(folder: &Path) -> BTreeMap<String, Option<Vec<u8>>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).ok())).collect()
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}
