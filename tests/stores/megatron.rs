//! The Megatron pair, against the reader and the writer of `megatron-core`.

use std::fs;

use serde_json::json;
use tokenloom::{Export, ExportFormat, Store};

use super::{encode, records, stored_documents};
use crate::support::{Finish, Scratch, python, tokenloom};

/// Reads each pair of ours and writes it again as `PREFIX.again`. Then writes pairs that we never do.
const REFERENCE: &str = r#"
import json, sys
import numpy, torch
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

def write(prefix, dtype, documents, multimodal=False):
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype=dtype, multimodal=multimodal)
    for sequences in documents:
        for ids in sequences:
            builder.add_item(torch.tensor(ids, dtype=torch.int64))
        builder.end_document()
    builder.finalize(f"{prefix}.idx")

folder, found = sys.argv[1], {}
for name in ["narrow", "wide"]:
    data = IndexedDataset(f"{folder}/{name}")
    assert data.document_indices.tolist() == list(range(len(data) + 1))
    found[name] = [data[index].tolist() for index in range(len(data))]
    write(f"{folder}/{name}.again", data.index.dtype, [[ids] for ids in found[name]])
sentences = [[[1, 2], [3]], [], [[4, 5, 6, 7]], [[]], [[8], [9], [10]]]
write(f"{folder}/uint16", numpy.uint16, sentences)
write(f"{folder}/int32", numpy.int32, sentences)
write(f"{folder}/multimodal", numpy.int32, sentences, multimodal=True)
write(f"{folder}/int64", numpy.int64, sentences)
json.dump(found, open(f"{folder}/found.json", "w"))
"#;

// One test, since importing Megatron takes seconds.
#[test]
fn megatron_reads_our_pairs_and_we_read_its_own() {
    let scratch = Scratch::new();
    let (input, store) = (scratch.write("a.jsonl", records(300, 40)), scratch.path("store"));
    tokenloom(["prepare", &input, "--out", &store, "--shard-size", "5000"]).finish().exits(0);
    tokenloom(["export", &store, "--format", "megatron", "--out", &scratch.path("narrow")]).finish().exits(0);
    let wide = [vec![65_535, 65_536], vec![128_255]];
    Export::new(ExportFormat::Megatron, scratch.path("wide")).run(&Store::from_documents(&wide)).unwrap();
    python(REFERENCE).arg(scratch.root()).finish().exits(0);

    let file = |name: &str| fs::read(scratch.path(name)).unwrap();
    let found: serde_json::Value = serde_json::from_slice(&file("found.json")).unwrap();
    assert!(found == json!({"narrow": encode(&[&input, "--eos"]), "wide": wide}));
    for name in ["narrow.bin", "narrow.idx", "wide.bin", "wide.idx"] {
        assert!(file(name) == file(&name.replace('.', ".again.")), "{name}");
    }
    let packed = |source: &str| {
        tokenloom(["batches", source, "--layout", "packed", "--tokenizer", "gpt2"]).finish().json_lines()
    };
    assert!(packed(&scratch.path("narrow.again")) == packed(&store));

    for name in ["uint16", "int32", "multimodal"] {
        let (pair, imported) = (scratch.path(name), scratch.path(&format!("{name}.store")));
        tokenloom(["verify", &pair]).finish().exits(0);
        let rows = ["--layout", "padded", "--max-length", "4", "--no-shuffle"];
        let batch = tokenloom(["batches", &pair]).args(rows).finish().json();
        assert_eq!(batch["targets"], json!([[2, 3, -100, -100], [5, 6, 7, -100], [9, 10, -100, -100]]));

        tokenloom(["import", &pair, "--out", &imported]).finish().exits(0);
        let imported = Store::open(imported).unwrap();
        assert_eq!(json!(stored_documents(&imported)), json!([[1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]));
        assert_eq!(imported.read_report().empty, 2);
    }
    tokenloom(["inspect", &scratch.path("int64")]).finish().refuses(&["int64.idx", "16- and 32-bit"]);
}
