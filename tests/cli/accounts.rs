//! What the commands say of settings that do nothing, and of data that has no plan or no documents.

use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

#[test]
fn settings_for_reading_text_are_not_passed_over_in_silence_with_a_store() {
    let scratch = Scratch::new();
    let store = scratch.path("store");
    tokenloom(["prepare", &scratch.write("a.txt", "One two three."), "--out", &store]).finish().exits(0);
    for command in
        [&["batches", "--max-length", "2", "--stride", "1"][..], &["encode"], &["inspect"], &["verify"]]
    {
        let with = |flags: &[&str]| tokenloom(command).arg(&store).args(flags).finish();
        let warned = with(&["--field", "body", "--documents", "line"]).exits(0).stderr;
        assert_mentions(&warned, &["--field is for reading text", "--documents is for"]);
        assert_eq!(with(&["--special", "text"]).exits(0).stderr, "");
        with(&["--special", "parse"]).refuses(&["stored with --special text"]);
    }
}

#[test]
fn a_bare_token_file_has_no_documents_until_it_is_imported_with_its_eos() {
    let scratch = Scratch::new();
    let ids = scratch.write("ids.bin", [5_u16, 6, 9, 7, 8, 9].map(u16::to_le_bytes).concat());
    let stats = tokenloom(["batches", &ids, "--max-length", "2", "--stats"]).finish().exits(0).stdout;
    assert!(stats.contains("6 tokens") && !stats.contains("documents"), "{stats}");

    let store = scratch.path("store");
    let imported =
        tokenloom(["import", &ids, "--split-after", "9", "--out", &store, "--json"]).finish().json();
    assert_eq!(imported["added_after"][0], 9);
    let job = ["batches", &store, "--layout", "packed", "--no-special-loss", "--stats", "--json"];
    assert_eq!(tokenloom(job).finish().json()["loss_tokens"], 2);
}

#[test]
fn a_stream_accounts_for_its_tokens_as_a_store_does() {
    for layout in [["--stride", "100"], ["--layout", "padded"], ["--layout", "packed"]] {
        let stats = |way| {
            tokenloom(["batches", "--stats", "--max-length", "64", way]).args(layout).finish().exits(0).stdout
        };
        let [streamed, stored] =
            ["--stream", "--no-shuffle"].map(|way| stats(way).split("speed").next().unwrap().to_owned());
        assert_mentions(&streamed, &["lost "]);
        assert_eq!(streamed, stored);
    }
}
