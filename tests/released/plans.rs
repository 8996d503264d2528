//! The `plan` hashes that the first release's program gave. A job knows its finished work by this hash, so
//! with another one a rerun would refuse that work.
//!
//! - `prepare` hashes the tokenizer's name, hash and special ids, the dtype, the added ids, the reading and
//!   chat settings, the template's rendering of a sample, the shard size, and each input's name and size.
//! - `curate` hashes every setting but paths, `workers` and `memory_limit`, and the name and size of each
//!   input, list and benchmark.
//! - `import` hashes the source's digest, the boundary and the shard size.
//!
//! A name is the path below the argument that found the file, so no hash depends on where the files lie.
//! Defaults are hashed too: a new setting has to stay out of the hash until it is set.

use std::fs;

use serde_json::Value;

use super::FIXTURES;
use crate::support::{Finish, Scratch, tokenloom};

const EVERY_CURATION_KEY: &str = r#"
stages = ["licence", "normalize", "language", "length", "quality", "exact-dedup", "paragraph-dedup",
    "fuzzy-dedup", "pii", "safety", "decontaminate"]
licence = { allow = ["mit"], deny = ["gpl"], deny_urls = ["example.org"], field = "terms", keep_unknown = true }
normalize = { form = "nfkc", controls = false, mojibake = false, boilerplate = false, drop_lines = ["^#"] }
language = { keep = ["en"], min_score = 0.25 }
length = { min_chars = 2, max_chars = 900, trim = true }
quality = { presets = ["en"], language = "en", rules = ["spam"], skip = ["hashes"] }
paragraph_dedup = { min_bytes = 7, lines = true }
fuzzy_dedup = { threshold = 0.625 }
pii = { kinds = ["email"] }
decontaminate = { benchmarks = ["pages/a.jsonl"], fields = ["text"], ngram = 4, min_share = 0.25 }
[safety]
words = ["moth"]
word_files = ["words.txt"]
domains = ["example.net"]
domain_files = ["domains.txt"]
min_hits = 7
min_share = 0.25
min_links = 7
"#;

const FILES: [(&str, &str); 9] = [
    ("loom.txt", "The loom stood by the window.\nWarp first, then weft.\n"),
    ("pages/a.jsonl", "{\"text\": \"The loom stood by the window.\"}\n"),
    ("pages/more/b.jsonl", "{\"text\": \"Warp first, then weft.\"}\n"),
    ("table.dat", "lang\tbody\nen\tThe loom stood by the window.\nde\tErst die Kette.\n"),
    ("chat.jsonl", "{\"instruction\": \"Name a weave.\", \"output\": \"Twill.\"}\n"),
    ("chat.jinja", "{{ motto }}{% for m in messages %}{{ m.role }}:{{ m.content }}<|endoftext|>{% endfor %}"),
    ("words.txt", "mildew\n"),
    ("domains.txt", "example.com\n"),
    ("curate.toml", EVERY_CURATION_KEY),
];

/// Runs each job, and finds its hash in the file `written`. In a job, `@` is the folder of its inputs.
fn assert_plans(command: &str, written: &str, jobs: &[(&str, &str)]) {
    let scratch = Scratch::new();
    for (name, text) in FILES {
        scratch.write(name, text);
    }
    let mut changed = String::new();
    for (index, (hash, job)) in jobs.iter().enumerate() {
        let job = job.replace(
            "READING",
            "--input-format tsv --field body --filter lang=en --encoding windows-1252 --literal-quotes \
             --on-error skip",
        );
        let paths = |word: &str| word.replace('@', &scratch.path("")).replace("FIXTURES", FIXTURES);
        let out = scratch.path(&format!("out-{index}"));
        tokenloom([command, "--out", &out]).args(job.split_whitespace().map(paths)).finish().exits(0);
        let found: Value = serde_json::from_slice(&fs::read(format!("{out}/{written}")).unwrap()).unwrap();
        if found["plan"] != *hash {
            changed += &format!("\n{hash} is now {}: {command} {job}", found["plan"]);
        }
    }
    assert!(changed.is_empty(), "finished work would go unrecognized:{changed}");
}

#[test]
fn prepare_has_its_released_plans() {
    #[rustfmt::skip]
    assert_plans("prepare", "manifest.json", &[
        ("f509d2059c3aa6838c44a4fe6b116bfc", "@loom.txt"),
        ("f7bbeadfc97503459b955ed9f2162d04", "@pages"),
        ("f7bbeadfc97503459b955ed9f2162d04", "@pages --workers 3"),
        ("93f984fc59af64da794de8d4662a2b79", "@loom.txt --documents line --no-eos --shard-size 1K"),
        ("45b946f58372ae7e19b5410524af8024", "@table.dat READING --tokenizer p50k --dtype uint32"),
        ("e3bcb3386ced01b6d2c4be6a02bb42ec", "@pages --tokenizer FIXTURES/store --add-special --special parse"),
        ("aed3d6bd4d2a87dfd4afc045419058eb", "@pages --special-token <a> --prefix <a> --eos-token <a>"),
        ("2ff406e72c2df870e2b83ba970fc511b", "@chat.jsonl --chat --chat-template @chat.jinja"),
        ("98a26eb119da2fcebb30ee71905b6de9", "@chat.jsonl --chat --chat-template @chat.jinja
            --chat-variable motto=Weave --loss last --inline-tools --allow-lost-reasoning"),
    ]);
}

#[test]
fn curate_has_its_released_plans() {
    #[rustfmt::skip]
    assert_plans("curate", "report.json", &[
        ("75da2f128609b97efbae272da3cf7e00", "@pages --stages normalize"),
        ("75da2f128609b97efbae272da3cf7e00", "@pages --stages normalize --workers 3 --memory-limit 2G"),
        ("d43babd518c9a10863572be0feac02e9", "@loom.txt --stages exact-dedup,pii --documents line"),
        ("270fdd701decdec09c3d79a025fdef4c", "@table.dat READING --stages length --shard-size 1K"),
        ("47fee5dde78369fd6ef340db0f5ba9b3", "@pages/more --config @curate.toml"),
    ]);
}

#[test]
fn import_has_its_released_plans() {
    #[rustfmt::skip]
    assert_plans("import", "manifest.json", &[
        ("2ef9c64cab35484f61e92b00ca0e47d7", "FIXTURES/store"),
        ("84f9d55f2a11579d35061e53383f029d", "FIXTURES/store --split-after 301 --shard-size 1K"),
        ("21258639dcac683d5647bb67cd09ea6f", "FIXTURES/store --split-before 262"),
    ]);
}
