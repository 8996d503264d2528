//! Token files on disk. An input is several files, one after another with [`BREAK`] between them.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tokenloom_data::{
    Boundary, Chat, Corpus, Dtype, Export, ExportFormat, Import, Layout, Loader, Packing, ReadOptions, Split,
    Store, TokenizeOptions, Tokenizer,
};

use crate::{Target, accepted};

const BREAK: &[u8] = b"\n=next file=\n";
const STORE_FILES: [&str; 5] = ["manifest.json", "00000.idx", "00000.keys", "00000.bin", "00000.loss"];
const SHARD_FILES: [&str; 2] = ["tokens.bin", "tokens.idx"];

/// A store's manifest, index, keys, ids and loss bits.
pub const STORE: Target = Target { check: open_store, seeds: stores };

/// Another tool's files: a Megatron pair, an llm.c shard or bare ids.
pub const SHARDS: Target = Target { check: import_shards, seeds: shards };

fn open_store(input: &[u8]) -> bool {
    let folder = unpack(input, &STORE_FILES);
    accepted(Store::open(folder.path())).is_some_and(|store| read_all(&store))
}

fn import_shards(input: &[u8]) -> bool {
    let folder = unpack(input, &SHARD_FILES);
    let open = |dtype| accepted(Store::open_foreign(folder.path().join(SHARD_FILES[0]), dtype));
    let Some(source) = open(None).or_else(|| open(Some(Dtype::U32))) else { return false };
    let sound = read_all(&source);
    let import = Import::new(folder.path().join("store"));
    let import = if source.document_count() == 0 { import.boundary(Boundary::After(3)) } else { import };
    if let Some(store) = accepted(import.run(&source)) {
        assert!(read_all(&store));
        assert_eq!(store.tokens(0..store.token_count()).ok(), source.tokens(0..source.token_count()).ok());
    }
    sound
}

/// Reads a store in every way. Returns whether it verifies, and then every read must have worked.
fn read_all(store: &Store) -> bool {
    let sound = store.verify(drop).is_empty();
    let ranges: Option<Vec<_>> =
        (0..store.document_count()).map(|index| accepted(store.document_range(index))).collect();
    let tokens = accepted(store.tokens(0..store.token_count()));
    assert!(!sound || ranges.is_some() && tokens.is_some());
    accepted(store.length_histogram());
    accepted(store.loss_token_count());

    let sides = [Split::Train, Split::Validation].map(|side| accepted(store.split(side, 0.4)));
    let layouts = [
        Layout::windows(3, 2),
        Layout::padded(4),
        Layout::packed(5),
        Layout::packed(5).packing(Packing::BestFit),
    ];
    for store in sides.iter().flatten().chain([store]) {
        for (layout, repack) in layouts.into_iter().zip([false, false, true, false]) {
            if let Some(loader) =
                accepted(Loader::builder(layout).repack(repack).workers(0).build(store.clone()))
            {
                loader.epoch(0).take(8).for_each(|batch| _ = accepted(batch));
            }
        }
    }
    sound
}

fn unpack(mut input: &[u8], names: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in names {
        let end = input.windows(BREAK.len()).position(|window| window == BREAK);
        fs::write(folder.path().join(name), &input[..end.unwrap_or(input.len())]).unwrap();
        let Some(end) = end else { break };
        input = &input[end + BREAK.len()..];
    }
    folder
}

fn pack(folder: &Path, names: &[&str]) -> Vec<u8> {
    names.iter().filter_map(|name| fs::read(folder.join(name)).ok()).collect::<Vec<_>>().join(BREAK)
}

fn narrow_and_wide() -> [Store; 2] {
    [1, 70_000]
        .map(|first| Store::from_documents([&[first, 2, 3][..], &[4, 5, 6, 7, 8, 9, 3], &[3], &[1, 3]]))
}

fn conversations() -> Store {
    let record = r#"{"prompt": "Name a weave.", "completion": "Twill."}"#;
    let template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}\
                    {% if add_generation_prompt %}assistant:{% endif %}";
    let folder = unpack([record; 3].join("\n").as_bytes(), &["chats.jsonl"]);
    let corpus = Corpus::open([folder.path()], &ReadOptions::default()).unwrap();
    let chat = Chat::builder(&Tokenizer::gpt2()).template(template).build().unwrap();
    Store::from_corpus(&corpus, &TokenizeOptions::for_chat(&chat)).unwrap()
}

fn stores() -> Vec<Vec<u8>> {
    let written = |store| {
        let folder = TempDir::new().unwrap();
        Import::new(folder.path()).run(&store).unwrap();
        pack(folder.path(), &STORE_FILES)
    };
    narrow_and_wide().into_iter().chain([conversations()]).map(written).collect()
}

fn shards() -> Vec<Vec<u8>> {
    let exported = |store: &Store, format| {
        let folder = TempDir::new().unwrap();
        let files = Export::new(format, folder.path().join("tokens")).run(store).unwrap();
        let mut names: Vec<_> = files.iter().map(|file| file.to_str().unwrap()).collect();
        names.sort();
        pack(folder.path(), &names)
    };
    let formats = [ExportFormat::Megatron, ExportFormat::Llmc, ExportFormat::Raw];
    narrow_and_wide().iter().flat_map(|store| formats.map(|format| exported(store, format))).collect()
}
