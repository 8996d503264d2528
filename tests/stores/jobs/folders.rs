//! What a job does with the files that it finds where it writes, and with a reader of the old ones.

use tokenloom::{Algorithm, ErrorKind, Store, TokenizerTrainer};

use super::*;
use crate::support::assert_mentions;

#[test]
fn overwriting_removes_only_the_old_result() {
    let bench = Bench::new();
    let store = ["19991231.bin", "00077.idx", "vocab.json", "notes.txt"];
    let curated = ["kept/1999-12-31.jsonl", "kept/19991231.jsonl", "rejected/7.jsonl", "notes.txt"];
    let shards = ["part_notes.bin", "part_000077.bin", "part.idx", "notes.txt"];
    for (job, mine) in [(PREPARE, store), (IMPORT, store), (CURATE, curated), (LLMC, shards)] {
        let mine: Files = mine.into_iter().map(|name| (name.into(), Some(b"mine".into()))).collect();
        let [old, new] = ["old", "new"].map(|input| bench.result(job, input));
        assert!(old.len() > new.len(), "{job}");
        bench.reset(&old.into_iter().chain(mine.clone()).collect());
        bench.run(&format!("{job} --overwrite"), "new").exits(0);
        assert!(bench.found() == new.into_iter().chain(mine).collect(), "{job}: {:?}", bench.found().keys());
    }
}

#[test]
fn a_file_that_is_in_the_way_is_named_and_left() {
    let bench = Bench::new();
    for (job, name) in [(PREPARE, "00002.bin"), (IMPORT, "00002.keys"), (CURATE, "kept/00009.jsonl")] {
        bench.result(job, "new");
        assert!(!Path::new(&bench.0.path("out")).join(name).exists(), "{job}");
        bench.0.write(&format!("out/{name}"), "mine");
        let before = bench.visible();
        bench.run(&format!("{job} --overwrite"), "old").refuses(&[name, "move it"]);
        assert!(bench.visible() == before, "{job}");
    }
}

#[test]
fn a_tokenizer_replaces_only_a_tokenizer_unasked() {
    let bench = Bench::new();
    let new = bench.result(TRAIN, "new");
    let trained = TokenizerTrainer::new(Algorithm::Word).train_on_text("warp and weft").unwrap();
    for contents in ["notes", r#"{"model": "a loom"}"#, &records(3, 3)] {
        let path = bench.0.write("out/tokenizer.json", contents);
        bench.run(TRAIN, "new").refuses(&["tokenizer.json exists", "--overwrite"]);
        assert_eq!(trained.save(&path).unwrap_err().kind(), ErrorKind::Settings);
        assert_eq!(fs::read_to_string(&path).unwrap(), contents);
        bench.run(&format!("{TRAIN} --overwrite"), "old").exits(0);
        bench.run(TRAIN, "new").exits(0);
        assert!(bench.found() == new);
    }
    trained.save(bench.0.write("empty", "")).unwrap();
}

#[test]
fn a_reader_never_gets_tokens_of_the_store_that_replaced_its_own() {
    let bench = Bench::new();
    // Equal counts of tokens make files of equal sizes.
    bench.0.write("twin.jsonl", records(50, 12).replace("warp", "wrap"));
    let job = "prepare @.jsonl --out out --shard-size 900 --tokenizer old.json --overwrite";
    let all = |store: &Store| store.tokens(0..store.token_count());
    bench.run(job, "old").exits(0);
    let [mapped, unmapped, patient] = [(); 3].map(|()| Store::open(bench.0.path("out")).unwrap());
    let tokens = all(&mapped).unwrap();

    bench.run(job, "twin").exits(0);
    assert_eq!(all(&mapped).unwrap(), tokens);
    assert_mentions(&all(&unmapped).unwrap_err().to_string(), &["00000.bin", "replaced"]);
    bench.run(job, "old").exits(0);
    assert_eq!(all(&patient).unwrap(), tokens);
}
