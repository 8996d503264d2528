//! Chunks, workers and shards never change an id. The plain twin is one `encode` call a document.

use fastrand::Rng;
use serde_json::json;
use tokenloom_data::{
    Corpus, Documents, Dtype, ErrorKind, Prepare, Special, Store, TokenizeOptions, Tokenizer,
};

use crate::support::*;

const WORKERS: [usize; 4] = [0, 1, 2, 8];

#[test]
fn a_long_document_has_the_ids_of_one_call_wherever_it_is_cut() {
    let gpt2 = Tokenizer::gpt2();
    for seed in 0..24 {
        let text = awkward_text(&mut Rng::with_seed(seed), 300_000);
        let corpus = Corpus::from_text(&text, &options()).unwrap();
        for special in [Special::Text, Special::Parse] {
            let job = TokenizeOptions::new(&gpt2).special(special).workers(WORKERS[seed as usize % 4]);
            let store = Store::from_corpus(&corpus, &job).unwrap();
            assert!(
                documents(&store) == [gpt2.encode_with(&text, special).unwrap()],
                "seed {seed}, {special}"
            );
        }
    }
}

#[test]
fn a_chunk_may_end_at_any_byte_of_an_awkward_passage() {
    const FIRST_CHUNK_BYTES: usize = 64 << 10;
    let (gpt2, scratch) = (Tokenizer::gpt2(), Scratch::new());
    let passage = "they're  \n\n <|endoftext|><|endoftext|>'ll 🙂织 \r\n12'!  x";
    for shift in 0..=passage.len() {
        let text = " word".repeat(20_000)[..FIRST_CHUNK_BYTES - shift].to_owned() + passage + " and on";
        let corpus = corpus(&scratch.write("a.txt", &text));
        for special in [Special::Text, Special::Parse] {
            let store = Store::from_corpus(&corpus, &TokenizeOptions::new(&gpt2).special(special).workers(0));
            assert!(all_tokens(&store.unwrap()) == gpt2.encode_with(&text, special).unwrap(), "{shift}");
        }
    }
}

#[test]
fn a_chunk_may_end_at_any_byte_of_a_record() {
    const FIRST_CHUNK_BYTES: usize = 64 << 10;
    for shift in 0..60 {
        let expected = ["x".repeat(FIRST_CHUNK_BYTES - shift), "\"é\"\\\r\n]}".into(), "end".into()];
        let array = json!(expected.iter().map(|text| json!({"text": text})).collect::<Vec<_>>());
        let windows = csv(&expected, ',').replace("\"\n", "\"\r\n");
        for (name, contents) in
            [("a.jsonl", jsonl(&expected)), ("a.json", array.to_string()), ("a.csv", windows)]
        {
            assert!(texts(name, contents, &options()) == expected, "{name}, {shift}");
        }
        let prose = format!("{}\r\none\r\n \r\n\r\ntwo\r\nthree", expected[0]);
        let paragraphs = texts("a.txt", prose, &options().documents(Documents::Paragraph));
        assert!(paragraphs == [format!("{}\none", expected[0]), "two\nthree".into()], "{shift}");
    }
}

#[test]
fn workers_and_shard_sizes_change_no_document() {
    let (gpt2, mut rng) = (Tokenizer::gpt2(), Rng::with_seed(5));
    let mut texts = awkward_documents(5, 12_000);
    texts[100] = awkward_text(&mut rng, 200_000);
    texts[11_999] = awkward_text(&mut rng, 200_000);
    let scratch = Scratch::new();
    scratch.write("in/1.jsonl", format!("\u{feff}{}", jsonl(&texts[..6000]).replace('\n', "\r\n")));
    scratch.write("in/2.jsonl", "");
    scratch.write("in/3.csv.gz", compress("gz", csv(&texts[6000..11_000], ';')));
    scratch.write("in/4.jsonl", jsonl(&texts[11_000..11_999]).trim_end());
    scratch.write("in/5.txt", &texts[11_999]);
    let corpus = corpus(&scratch.path("in"));
    let expected: Vec<_> =
        texts.iter().map(|text| [gpt2.encode(text).unwrap(), vec![EOS]].concat()).collect();

    for (round, workers) in WORKERS.repeat(2).into_iter().enumerate() {
        let dtype = if round < 6 { Dtype::U16 } else { Dtype::U32 };
        let job = TokenizeOptions::new(&gpt2).workers(workers).dtype(dtype);
        let shard_bytes = rng.u64(20_000..40_000) << round;
        let on_disk = Prepare::new(&corpus, &job, scratch.path(&round.to_string())).shard_bytes(shard_bytes);
        for store in [Store::from_corpus(&corpus, &job).unwrap(), on_disk.run().unwrap()] {
            assert!(documents(&store) == expected, "{workers} workers, shards of {shard_bytes}");
            assert!(all_tokens(&store) == expected.concat());
            assert_eq!(store.read_report().text_bytes, texts.concat().len() as u64);
        }
    }
}

#[test]
fn a_task_may_start_at_any_byte() {
    let scratch = Scratch::new();
    let input = scratch.write("a.txt", "\u{feff}one\r\n\r\né\nthree\n\nfour");
    let corpus = Corpus::open([input], &options().documents(Documents::Line)).unwrap();
    let job = TokenizeOptions::default().workers(0);
    let expected = documents(&Store::from_corpus(&corpus, &job).unwrap());
    assert_eq!(expected.len(), 4);
    for shard_bytes in [1, 2, 3, 7] {
        let prepare =
            Prepare::new(&corpus, &job, scratch.path("out")).shard_bytes(shard_bytes).overwrite(true);
        assert_eq!(documents(&prepare.run().unwrap()), expected);
    }
}

#[test]
fn eos_follows_each_document_unless_the_job_is_one_text_file() {
    let scratch = Scratch::new();
    let (text, lines) = (scratch.write("in/a.txt", "Hello"), scratch.write("a.jsonl", jsonl(&["Hello"])));
    let ids = |path, job: TokenizeOptions| all_tokens(&Store::from_corpus(&corpus(path), &job).unwrap());
    let (job, folder) = (TokenizeOptions::default, scratch.path("in"));
    assert_eq!(ids(&text, job()), [15496]);
    assert_eq!(ids(&text, job().eos(true)), [15496, EOS]);
    assert_eq!(ids(&folder, job()), [15496, EOS]);
    assert_eq!(ids(&lines, job()), [15496, EOS]);
    assert_eq!(ids(&lines, job().eos(false)), [15496]);
}

#[test]
fn input_too_large_to_hold_says_what_to_do() {
    let corpus = Corpus::from_text(&" word".repeat(600_000), &options()).unwrap();
    let within = |limit| Store::from_corpus(&corpus, &TokenizeOptions::default().memory_limit_bytes(limit));
    fails(within(1_000_000), ErrorKind::Limit, &["1 MB", "prepare", "--stream"]);
    assert_eq!(within(1_300_000).unwrap().token_count(), 600_000);
}
