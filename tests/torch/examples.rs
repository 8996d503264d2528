//! Each example runs on the built-in sample, and on the tutorial's text it prints the tutorial's values.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;
use tokenloom::{Tokenizer, create_dataloader};

use crate::support::{Finish, Finished, Scratch, assert_mentions, program, test_data};

/// The examples that take the path of a text.
const OF_A_TEXT: &str =
    "word_tokens gpt2_tokens next_token_pairs sliding_windows token_embeddings position_embeddings
    packing shuffling bpe_by_hand model_tokenizer train_bpe mismatched_tokenizer";

fn example(name: &str, text: Option<PathBuf>) -> Finished {
    example_with(name, text)
}

fn example_with(name: &str, args: impl IntoIterator<Item = PathBuf>) -> Finished {
    program(super::examples_folder().join(name), args).finish()
}

/// What an example prints for the tutorial's text, and the values that PyTorch gave for it.
fn on_the_tutorial(name: &str) -> Option<(String, Value)> {
    let values = serde_json::from_slice(&std::fs::read(test_data("tutorial_values.json")?).unwrap()).unwrap();
    Some((example(name, Some(test_data("the-verdict.txt")?)).exits(0).stdout, values))
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap().iter()
}

fn ids(list: &Value) -> String {
    format!("{:?}", items(list).map(|id| id.as_i64().unwrap()).collect::<Vec<_>>())
}

#[test]
fn the_curation_example_gives_each_stage_work() {
    let shown = example("curation", None).exits(0).stdout;
    let dropped = ["denied", "other-language", "too-short", "(spam)", ": duplicate", "near-duplicate"];
    assert_mentions(&shown, &dropped);
    assert_mentions(
        &shown,
        &["listed-words", "benchmark-overlap", "paragraphs-removed", "That’s", "<PHONE>"],
    );
}

#[test]
fn every_example_runs_on_the_sample_and_fails_plainly_on_bad_input() {
    let scratch = Scratch::new();
    for name in OF_A_TEXT.split_whitespace() {
        assert!(example(name, None).exits(0).stdout.lines().count() > 5, "{name}");
        assert_mentions(&example(name, Some(scratch.path("gone.txt").into())).exits(1).stderr, &["gone.txt"]);
        let tiny = example(name, Some(scratch.write("tiny.txt", "Hi").into()));
        assert!(matches!(tiny.status, Some(0 | 1)), "{name}: {tiny:?}");
    }
}

#[test]
fn word_tokens() {
    let text = Scratch::new();
    let printed =
        example("word_tokens", Some(text.write("text.txt", "it was, the it.").into())).exits(0).stdout;
    assert_mentions(
        &printed,
        &[
            "words: 6 tokens, a vocabulary of 7",
            "ids      [2, 4, 0, 3, 2, 1]",
            "new text [2, 4, 3, 5, 6, 6]",
            "it was the <|endoftext|> <|unk|> <|unk|>",
            "characters: 15 tokens, a vocabulary of 12",
        ],
    );
    let Some((printed, _)) = on_the_tutorial("word_tokens") else { return };
    assert_mentions(&printed, &["words: 4690 tokens, a vocabulary of 1132", r#"["I", "HAD", "always", "#]);
}

#[test]
fn on_chinese_text_they_show_whole_characters_and_parts_as_bytes() {
    const TEXT: &str = "织布的人坐在窗前，把经线一根一根地穿好。天亮以后，她踩动踏板，梭子便带着纬线来回穿行。\
        一个上午过去了，布才长出一尺。邻家的孩子问她为什么不用机器，她说，手知道线的脾气。";
    let scratch = Scratch::new();
    let text = PathBuf::from(scratch.write("zh.txt", TEXT));
    let turns = [("user", "什么是经线？"), ("assistant", "织机上纵向的线。")];
    let messages = turns.map(|(role, content)| serde_json::json!({"role": role, "content": content}));
    let chat = scratch.write("zh.jsonl", serde_json::json!({"messages": messages}).to_string());
    let mut printed = example("chat", Some(chat.into())).exits(0).stdout;
    printed
        .extend(OF_A_TEXT.split_whitespace().map(|name| example(name, Some(text.clone())).exits(0).stdout));
    assert!(!printed.contains(char::REPLACEMENT_CHARACTER), "{printed}");
    assert_mentions(
        &printed,
        &[
            "\n                \"织\"  \"机\"\n",
            r#"start    ["织布的人坐在窗前", "，", "把经线一根一根地穿好", "。", "#,
            r#""织" is [163, 119, 229], which are ["\xe7", "\xbb", "\x87"]"#,
            r#"read by gpt2:   "织布的人坐在窗前，把经线""#,
            "the whole characters are:",
        ],
    );
    let regex = r"\p{Han}|\W";
    let by_character = example_with("word_tokens", [text.clone(), regex.into()]).exits(0).stdout;
    let by_flag = example_with("word_tokens", [text, "--split-regex".into(), regex.into()]).exits(0).stdout;
    assert_eq!(by_flag, by_character);
    assert_mentions(&by_character, &[&format!("words: {} tokens", TEXT.chars().count())]);
}

#[test]
fn gpt2_tokens() {
    let Some((printed, values)) = on_the_tutorial("gpt2_tokens") else { return };
    let Value::Object(text) = &values["verdict"] else { panic!("no values for the text") };
    let counts =
        format!("vocabulary: {}\nbytes: {}\ntokens: {}\n", text["vocab_size"], text["bytes"], text["tokens"]);
    assert_mentions(&printed, &[&counts, "the same text: true", "parsed: [50256]"]);
}

#[test]
fn bpe_by_hand() {
    let Some((printed, values)) = on_the_tutorial("bpe_by_hand") else { return };
    // At this tie the last pair seen is also the smallest.
    for (rule, key) in [("first-seen", "first_seen_tie_break"), ("smallest", "last_seen_tie_break")] {
        let toy = &values["toy_bpe"];
        let step = |step: &Value| {
            format!("  {} = {}, {} times: {}\n", step["symbol"], step["pair"], step["count"], step["after"])
        };
        let trace =
            format!("{rule} pair:\n  {}\n{}", toy["input"], items(&toy[key]).map(step).collect::<String>());
        assert_mentions(&printed, &[&trace.replace('"', "")]);
    }
    assert_eq!(printed.matches("undo Z: aaabdaaabac\n").count(), 2);
}

#[test]
fn model_tokenizer() {
    let Some((_, values)) = on_the_tutorial("model_tokenizer") else { return };
    let (folder, values) = (test_data("tokenizers/chatglm3-6b").unwrap(), &values["chatglm3"]);
    // The values hold the course's story only as ids, with EOS.
    let (story, scratch) = (&values["story"], Scratch::new());
    let story_ids: Vec<u32> = serde_json::from_value(story["ids"].clone()).unwrap();
    let text =
        Tokenizer::load(folder.to_str().unwrap()).unwrap().decode(&story_ids[..story_ids.len() - 1]).unwrap();
    assert_eq!(story["utf8_bytes"], text.len());
    let printed =
        example_with("model_tokenizer", [scratch.write("story.txt", text).into(), folder]).exits(0).stdout;
    let with_prefix =
        Value::from_iter(items(&values["prefix_ids"]).chain(items(&values["ids_plain"])).cloned());
    let stored =
        format!("{} ids with EOS, as uint16: {} bytes", story["id_count_with_eos"], story["uint16_bytes"]);
    assert_mentions(
        &printed,
        &[
            &format!("vocabulary: {}\n", values["vocab_size"]),
            &format!("plain ids: {}\n", ids(&values["ids_plain"])),
            &format!("input ids: {}\n", ids(&with_prefix)),
            &format!("attention mask: {}\n", ids(&values["attention_mask"])),
            &format!("positions: {}\n", ids(&values["position_ids"])),
            &stored,
            &format!("starts {:?}, ends {:?}", &story_ids[..4], &story_ids[story_ids.len() - 4..]),
            &format!("gpt2 needs {} ids", story["gpt2_tokens"]),
        ],
    );
}

#[test]
fn train_bpe() {
    let Some((printed, values)) = on_the_tutorial("train_bpe") else { return };
    let (on_bytes, on_characters) = printed.split_once("bpe on characters").unwrap();
    for (mode, printed) in [("byte_full", on_bytes), ("char_whitespace", on_characters)] {
        for size in [128, 256, 512, 2000] {
            let is_this =
                |run: &&Value| run["corpus"] == "verdict" && run["mode"] == mode && run["requested"] == size;
            let run = items(&values["bpe_sizes"]["runs"]).find(is_this).unwrap();
            let samples = [("Chinese", "zh"), ("English", "en"), ("code", "code"), ("rare", "rare")].map(
                |(name, key)| {
                    let round_trips = items(&run["round_trip"]).any(|sample| sample == key);
                    format!(
                        "{name} {} {}",
                        run["tokens"][key],
                        if round_trips { "round-trips" } else { "is changed" }
                    )
                },
            );
            let (actual, tokens, samples) = (&run["actual"], &run["corpus_tokens"], samples.join(", "));
            assert_mentions(
                printed,
                &[&format!(
                    "requested {size}, actual {actual}: the text is {tokens} tokens\n    {samples}\n"
                )],
            );
        }
    }
}

#[test]
fn mismatched_tokenizer() {
    let printed = example("mismatched_tokenizer", None).exits(0).stdout;
    let read_by = |name: &str| printed.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    let start = |line| {
        serde_json::from_str::<String>(line).is_ok_and(|text| tokenloom::SAMPLE_TEXT.starts_with(&text))
    };
    assert_eq!([read_by("read by gpt2:"), read_by("read by cl100k:")].map(start), [true, false], "{printed}");
    assert_mentions(&printed, &["caught by range: id ", "caught by hash: ", "mean nothing to cl100k"]);
}

#[test]
fn next_token_pairs() {
    let Some((printed, values)) = on_the_tutorial("next_token_pairs") else { return };
    let text = &values["verdict"];
    assert_mentions(&printed, &[&format!("x: {}\ny: {}\n", ids(&text["x"]), ids(&text["y"]))]);
    for pair in items(&text["pairs"]) {
        let as_ids = format!("\n{} -> {}\n", ids(&pair["context"]), pair["target"]);
        assert_mentions(
            &printed,
            &[&as_ids, &format!("\n{} -> {}\n", pair["context_text"], pair["target_text"])],
        );
    }
}

#[test]
fn sliding_windows() {
    let Some((printed, values)) = on_the_tutorial("sliding_windows") else { return };
    let rows = |batch: &Value| -> String {
        let pairs = items(&batch["inputs"]).zip(items(&batch["targets"]));
        pairs.map(|(inputs, targets)| format!("  {} -> {}\n", ids(inputs), ids(targets))).collect()
    };
    assert_mentions(
        &printed,
        &[
            &format!("batches of 1:\n{}", items(&values["stride1_batches"]).map(rows).collect::<String>()),
            &format!("a batch of 8:\n{}", rows(&values["stride5_batch"])),
            &format!("seed 123:\n{}", rows(&values["stride5_batch_shuffled_seed123"])),
        ],
    );
    for (stride, second) in [
        (1, &values["stride1_batches"][1]["inputs"][0]),
        (4, &values["stride4_first_rows"][1]),
        (5, &values["stride5_batch"]["inputs"][1]),
    ] {
        let counts = &values["window_coverage"][format!("len4_stride{stride}")];
        let (windows, untrained, pairs) =
            (&counts["windows"], &counts["pairs_untrained"], &counts["pairs_total"]);
        let line = format!(
            "stride {stride}: {windows} windows, window 1 is {}, {untrained} of {pairs} pairs",
            ids(second)
        );
        assert_mentions(&printed, &[&line]);
    }
}

#[test]
fn the_defaults_of_create_dataloader_are_the_tutorials() {
    let Some((_, values)) = on_the_tutorial("gpt2_tokens") else { return };
    let text = std::fs::read_to_string(test_data("the-verdict.txt").unwrap()).unwrap();
    let (loader, expected) = (create_dataloader(&text).build().unwrap(), &values["default_loader"]);
    let batches = |loader: tokenloom::Loader<_>| {
        loader.epoch(0).map(Result::unwrap).collect::<Vec<tokenloom::TensorBatch>>()
    };
    let (coverage, shuffled) = (loader.coverage().unwrap(), batches(loader));
    assert_eq!(expected["batches"], shuffled.len());
    assert_eq!(
        ids(&[&expected["batch_size"], &expected["max_length"]].map(Value::clone).into()),
        format!("{:?}", shuffled[0].inputs().size())
    );
    assert_eq!(expected["last_batch_rows"], shuffled.last().unwrap().info().rows);
    assert_ne!(
        shuffled[0].inputs(),
        batches(create_dataloader(&text).shuffle(false).build().unwrap())[0].inputs()
    );
    let counts = &values["window_coverage"]["len256_stride128"];
    assert_eq!(counts["windows"], coverage.rows);
    assert_eq!(counts["in_neither"], coverage.lost_tokens);
    assert_eq!(counts["input_overlap"], coverage.repeated);
}

#[test]
fn token_embeddings() {
    let Some((printed, values)) = on_the_tutorial("token_embeddings") else { return };
    let table = |title: &str, key: &str| {
        let cells =
            |row| items(row).map(|cell| format!(" {:7.4}", cell.as_f64().unwrap())).collect::<String>();
        let rows: String =
            items(&values["embedding_6x3"][key]).map(|row| format!(" {}\n", cells(row))).collect();
        format!("{title}:\n{rows}")
    };
    let tables = [table("each", "weight_4dp"), table("id 3", "lookup_3"), table("ids 5, 1, 3, 2", "lookup")];
    assert_mentions(&printed, &[&tables.concat(), "one-hot times the table: true"]);
}

#[test]
fn position_embeddings() {
    let Some((printed, values)) = on_the_tutorial("position_embeddings") else { return };
    let shapes = &values["shapes"];
    for key in ["inputs", "token_embeddings", "position_embeddings", "input_embeddings", "positions"] {
        assert_mentions(&printed, &[&format!("{}: {}\n", key.replace('_', " "), ids(&shapes[key]))]);
    }
    let start: String =
        items(&shapes["seed123_sum_first4"]).map(|x| format!(" {:.4}", x.as_f64().unwrap())).collect();
    let spread = format!("token table: {}\n", shapes["token_weight_std"]);
    let waves = format!("fixed, position 1: {:.4} {:.4}", 1_f64.sin(), 1_f64.cos());
    assert_mentions(&printed, &[&format!("starts:{start}\n"), &spread, &waves, "same positions: true"]);
}

/// These values do not depend on the text.
#[test]
fn packing() {
    assert_mentions(
        &example("packing", None).exits(0).stdout,
        &[
            "padded: 28 of 48 slots are padding (58.33%)\n  1111111111......\n  1111............\n  111111..........\n",
            "4 tokens are left over",
            "packed, cut: 12 of 32 slots are padding (37.50%)\n  1111111111222233\n  1111............\n",
            "packed, best fit: 12 of 32 slots are padding (37.50%)\n  1111111111222222\n  1111............\n",
            "with EOS, cut: 9 of 32 slots are padding (28.12%)\n  1111111111122222\n  1111111.........\n",
            "with EOS, best fit: 9 of 32 slots are padding (28.12%)\n  1111111111122222\n  1111111.........\n",
            "positions: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2, 3, 0, 1]",
            "allows 68 of the 136 causal pairs",
            "\n    . . . . . . . . . . # # . . . .\n",
        ],
    );
}

#[test]
fn chat() {
    let printed = example("chat", None).exits(0).stdout;
    let pairs: Vec<_> = printed.lines().filter_map(|line| line.trim_start().rsplit_once("  ")).collect();
    let trained = pairs.iter().map(|pair| pair.1).filter(|target| target.starts_with('"')).take(2);
    assert!(
        trained.eq([r#""The""#, r#"" threads""#]) && pairs.contains(&(r#"" warp""#, "-100")),
        "{printed}"
    );
    assert_mentions(
        &printed,
        &["What is a loom?<|endoftext|>\n### assistant\n", "4 conversations", "bounds [0, "],
    );
    assert_mentions(&example("chat", Some("gone.jsonl".into())).exits(1).stderr, &["gone.jsonl"]);
}

#[test]
fn shuffling() {
    let printed = example("shuffling", None).exits(0).stdout;
    let lines: Vec<&str> = printed.lines().collect();
    // For each way of shuffling: how many orders, and how many sets of rows, its three epochs have.
    let variety: Vec<_> = lines
        .chunks(4)
        .map(|way| {
            let orders: BTreeSet<_> = way[1..].iter().map(|line| line.split_once(": ").unwrap().1).collect();
            assert!(orders.iter().all(|order| ('A'..='L').all(|letter| order.matches(letter).count() == 1)));
            let rows: BTreeSet<BTreeSet<_>> = orders.iter().map(|order| order.split(' ').collect()).collect();
            (orders.len() > 1, rows.len(), way[1].contains("ABC"))
        })
        .collect();
    assert_eq!(variety, [(false, 1, true), (true, 1, true), (true, 1, false), (true, 3, false)], "{printed}");
}
