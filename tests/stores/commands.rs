//! `inspect`, `verify`, `export` and `import`, as the manual shows them.

use std::fs;

use tokenloom::Store;

use super::{encode, records, stored_documents};
use crate::support::{Finish, Scratch, assert_mentions, python, tokenloom};

/// The path of an input, and that of its store, which has several shards.
fn prepared(scratch: &Scratch) -> (String, String) {
    let (input, store) = (scratch.write("a.jsonl", records(300, 40)), scratch.path("store"));
    tokenloom(["prepare", &input, "--out", &store, "--shard-size", "5000"]).finish().exits(0);
    (input, store)
}

#[test]
fn inspect_and_numpy_find_the_documents_that_were_written() {
    const FIRST_DOCUMENT: &str = r#"
import sys, numpy
ids = numpy.memmap(f"{sys.argv[1]}/00000.bin", dtype="<u2", mode="r")
offsets = numpy.fromfile(f"{sys.argv[1]}/00000.idx", dtype="<u8", offset=32)
print(ids[offsets[0] : offsets[1]].tolist())"#;
    let scratch = Scratch::new();
    let (input, store) = prepared(&scratch);
    let expected = encode(&[&input, "--eos"]);
    assert_eq!(python(FIRST_DOCUMENT).arg(&store).finish().json(), expected[0]);
    let summary = tokenloom(["inspect", &store, "--document", "299", "--json"]).finish().json();
    assert_eq!((&summary["documents"], &summary["document"]["ids"]), (&300.into(), &expected[299]));
    let buckets = summary["histogram"].as_array().unwrap().iter();
    assert_eq!(summary["tokens"], buckets.map(|bucket| bucket["tokens"].as_u64().unwrap()).sum::<u64>());
}

#[test]
fn an_altered_shard_fails_verify_and_a_cut_one_stops_every_reader() {
    let scratch = Scratch::new();
    let ((_, store), shard) = (prepared(&scratch), scratch.path("store/00002.bin"));
    tokenloom(["verify", &store]).finish().exits(0);
    let mut bytes = fs::read(&shard).unwrap();
    bytes[10] ^= 1;
    fs::write(&shard, &bytes).unwrap();
    let verdict = tokenloom(["verify", &store]).finish().exits(1);
    assert_mentions(&(verdict.stdout + &verdict.stderr), &["00002.bin", "altered"]);
    fs::write(&shard, &bytes[2..]).unwrap();
    for command in ["batches", "inspect"] {
        tokenloom([command, &store]).finish().refuses(&["00002.bin", "cut"]);
    }
}

#[test]
fn files_without_boundaries_give_the_same_windows_and_are_split_on_import() {
    let scratch = Scratch::new();
    let (input, store) = prepared(&scratch);
    let windows = |source: &str| tokenloom(["batches", source, "--max-length", "64"]).finish().json_lines();
    for format in ["llmc", "raw"] {
        let prefix = scratch.path(format);
        let (files, imported) = (format!("{prefix}*.bin"), format!("{prefix}.store"));
        tokenloom(["export", &store, "--format", format, "--out", &prefix, "--shard-tokens", "3000"])
            .finish()
            .exits(0);
        assert!(windows(&files) == windows(&store), "{format}");
        tokenloom(["batches", &files, "--layout", "packed"]).finish().refuses(&["--split-after"]);
        tokenloom(["import", &files, "--split-after", "50256", "--out", &imported]).finish().exits(0);
        assert!(stored_documents(&Store::open(imported).unwrap()) == encode(&[&input, "--eos"]), "{format}");
    }
}
