//! Preference pairs and KTO's labels, from each form of record to the batch.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tokenloom_data::{
    Batch, Chat, Conversation, Corpus, Dataset, Import, Layout, Loader, Overlong, Packing, Prepare,
    ReadOptions, Segment, Split, Store, Tail, TokenizeOptions,
};

use super::{CHATML, refused, with_template};
use crate::support::{Finish, Finished, ROOT, Scratch, assert_mentions, tokenloom};

fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn for_pairs() -> Chat {
    static CHAT: LazyLock<Chat> = LazyLock::new(|| with_template(CHATML).pairs(true).build().unwrap());
    CHAT.clone()
}

/// Text with «marks» around what is trained.
fn marked(tokens: impl IntoIterator<Item = (u32, bool)>) -> String {
    let (tokens, chat): (Vec<_>, _) = (tokens.into_iter().collect(), for_pairs());
    let stretches = tokens.chunk_by(|a, b| a.1 == b.1).map(|stretch| {
        let text = chat.tokenizer().decode(&stretch.iter().map(|token| token.0).collect::<Vec<_>>()).unwrap();
        if stretch[0].1 { format!("«{text}»") } else { text }
    });
    stretches.collect()
}

fn sides(record: &Value) -> tokenloom_data::Result<[String; 2]> {
    let sides = for_pairs().encode_pair(&Conversation::pair_from_json(&record.to_string())?)?;
    Ok(sides.map(|side| marked(side.ids.into_iter().zip(side.loss))))
}

fn segment(batch: &Batch, Segment { row, segment, .. }: Segment) -> String {
    let slots = row * batch.info.width..(row + 1) * batch.info.width;
    let slots = slots.filter(|&slot| batch.segment_ids.as_ref().unwrap()[slot] == segment as i64);
    let is_trained =
        |slot: usize| batch.position_ids.as_ref().unwrap()[slot] > 0 && batch.targets[slot - 1] >= 0;
    marked(slots.map(|slot| (batch.inputs[slot] as u32, is_trained(slot))))
}

fn served(batches: impl Iterator<Item = tokenloom_data::Result<Batch>>) -> Vec<[String; 2]> {
    let of_batch = |batch: Batch| -> Vec<_> {
        let pairs = batch.info.pairs.as_ref().unwrap();
        pairs.iter().map(|pair| [pair.chosen, pair.rejected].map(|side| segment(&batch, side))).collect()
    };
    batches.flat_map(|batch| of_batch(batch.unwrap())).collect()
}

/// Pairs whose sides have from 27 to 90 tokens.
fn random_pairs(count: usize) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(3);
    let mut text = |start: String| start + &"x".repeat(random.usize(..30));
    (0..count)
        .map(|n| json!({"prompt": text(format!("q{n}")), "chosen": text("+".into()), "rejected": text("-".into())}))
        .collect()
}

fn corpus(scratch: &Scratch, records: &[Value]) -> Corpus {
    let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
    Corpus::open([scratch.write("records.jsonl", lines)], &ReadOptions::default()).unwrap()
}

fn in_shards(scratch: &Scratch, corpus: &Corpus, chat: &Chat) -> Store {
    let prepare = Prepare::new(corpus, &TokenizeOptions::for_chat(chat), scratch.path("store"));
    let store = prepare.shard_bytes(1500).run().unwrap();
    assert!(store.info().shards > 2);
    store
}

fn command(arguments: &[&str]) -> Finished {
    tokenloom(arguments).args(["--chat", "--chat-template", &format!("{ROOT}/configs/chat.jinja")]).finish()
}

#[test]
fn every_form_gives_the_same_pair_with_loss_on_the_answers_that_differ() {
    let [first, old, question, good, bad] =
        [("user", "Q1"), ("assistant", "A1"), ("user", "Q2"), ("assistant", "Yes"), ("assistant", "No")]
            .map(|(role, text)| turn(role, text));
    let shared = |from, value| json!({"from": from, "value": value});
    let conversations = [shared("human", "Q1"), shared("gpt", "A1"), shared("human", "Q2")];
    let transcript = "\n\nHuman: Q1\n\nAssistant: A1\n\nHuman: Q2\n\nAssistant:";
    let expected = ["Yes", "No"].map(|answer| {
        format!(
            "<|start|>user\nQ1<|end|>\n<|start|>assistant\nA1<|end|>\n<|start|>user\nQ2<|end|>\n\
             <|start|>assistant\n«{answer}<|end|>\n»"
        )
    });
    for record in [
        json!({"prompt": [first, old, question], "chosen": [good], "rejected": [bad]}),
        json!({"prompt": [first, old, question], "chosen": "Yes", "rejected": "No"}),
        json!({"chosen": [first, old, question, good], "rejected": [first, old, question, bad]}),
        json!({"prompt": "Q1", "chosen": [first, old, question, good], "rejected": [first, old, question, bad], "messages": [first, old]}),
        json!({"conversations": conversations, "chosen": shared("gpt", "Yes"), "rejected": shared("gpt", "No")}),
        json!({"conversations": json!(conversations).to_string(), "chosen": shared("gpt", "Yes").to_string(), "rejected": shared("gpt", "No").to_string()}),
        json!({"history": [["Q1", "A1"]], "instruction": "Q2", "input": "", "chosen": "Yes", "rejected": "No"}),
        json!({"chosen": format!("{transcript} Yes"), "rejected": format!("{transcript} No")}),
        json!({"prompt": transcript, "chosen": "Yes", "rejected": "No"}),
    ] {
        assert_eq!(sides(&record).unwrap(), expected, "{record}");
    }

    let explicit = json!({"prompt": "The sky is", "chosen": " blue.", "rejected": " green."});
    let implicit = json!({"chosen": "The sky is blue.", "rejected": "The sky is green."});
    assert_eq!(sides(&implicit).unwrap(), sides(&explicit).unwrap());
    for side in
        sides(&json!({"system": "S", "question": "Q", "chosen": "{\"a\": 1}", "rejected": "B"})).unwrap()
    {
        assert!(side.starts_with("<|start|>system\nS<|end|>\n<|start|>user\nQ<|end|>"), "{side}");
    }
}

#[test]
fn one_side_can_be_read_as_a_conversation() {
    let chat = with_template(CHATML).field("rejected").build().unwrap();
    for record in [
        json!({"conversations": [{"from": "human", "value": "Q"}], "rejected": {"from": "gpt", "value": "B"}}),
        json!({"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"}),
    ] {
        assert_eq!(chat.read(&record.to_string()).unwrap(), Conversation::new().user("Q").assistant("B"));
    }
}

#[test]
fn a_bad_pair_is_a_bad_record_with_its_file_and_line() {
    let [question, other, good, bad] = [("user", "Q"), ("user", "R"), ("assistant", "A"), ("assistant", "B")]
        .map(|(role, text)| turn(role, text));
    let (scratch, sound) = (Scratch::new(), json!({"prompt": "Q", "chosen": "A", "rejected": "B"}));
    for (record, words) in [
        (json!({"prompt": "Q", "chosen": "A"}), "no field `rejected`"),
        (json!({"prompt": "Q", "chosen": null, "rejected": "B"}), "no field `chosen`"),
        (json!({"prompt": "Q", "chosen": "A", "rejected": ""}), "`rejected` is empty"),
        (json!({"chosen": [question], "rejected": [question, bad]}), "`chosen` has no answer"),
        (json!({"prompt": "Q", "chosen": "A", "rejected": "A"}), "are equal"),
        (
            json!({"chosen": [question, good], "rejected": [other, bad]}),
            "prompts of `chosen` and `rejected` differ",
        ),
        (
            json!({"chosen": [turn("system", "S"), question, good], "rejected": [question, bad]}),
            "differ, in message 1",
        ),
        (json!({"query": "Q", "chosen": "It is A", "rejected": "It is B"}), "has no prompt"),
        (json!({"prompt": "Q", "completion": "A", "label": true}), "leave out --pairs"),
    ] {
        let file = scratch.write("pairs.jsonl", format!("{sound}\n{record}\n"));
        command(&["batches", &file, "--pairs"]).refuses(&["pairs.jsonl", "line 2", words]);
        let skipped = command(&["batches", &file, "--pairs", "--on-error=skip", "--stats", "--json"]).json();
        assert_eq!((&skipped["rows"], &skipped["read"]["skipped"]), (&json!(2), &json!(1)));
    }
    command(&["batches", &scratch.write("sound.jsonl", sound.to_string())]).refuses(&["pass --pairs"]);

    let trimming =
        with_template(&CHATML.replace("m.content", "m.content | trim")).pairs(true).build().unwrap();
    let pair = Conversation::pair_from_json(r#"{"prompt": "Q", "chosen": "A", "rejected": "A "}"#).unwrap();
    refused(trimming.encode_pair(&pair), &["equal once the template"]);
}

#[test]
fn each_pair_that_fits_is_served_once_with_both_of_its_sides() {
    let (scratch, records, chat) = (Scratch::new(), random_pairs(90), for_pairs());
    let corpus = corpus(&scratch, &records);
    let store = in_shards(&scratch, &corpus, &chat);
    let lengths = |record: &Value| {
        let pair = Conversation::pair_from_json(&record.to_string()).unwrap();
        chat.encode_pair(&pair).unwrap().map(|side| side.ids.len())
    };
    for (layout, needs) in [
        (Layout::padded(64), (|[a, b]| a.max(b)) as fn([usize; 2]) -> usize),
        (Layout::packed(120), |[a, b]| a + b),
        (Layout::packed(500), |[a, b]| a + b),
    ] {
        let fitting = records.iter().filter(|record| needs(lengths(record)) as u64 <= layout.max_length());
        let mut expected: Vec<_> = fitting.map(|record| sides(record).unwrap()).collect();
        expected.sort();
        let whole = Loader::builder(layout).build(store.clone()).unwrap();
        let coverage = whole.coverage().unwrap();
        assert_eq!(coverage.overlong_documents as usize, records.len() - expected.len());
        let infos: Vec<_> = whole.epoch(0).map(|batch| batch.unwrap().info).collect();
        let loss = coverage.loss.unwrap();
        assert_eq!(infos.iter().map(|info| info.rows as u64).sum::<u64>(), coverage.rows);
        assert_eq!(infos.iter().map(|info| info.padding).sum::<u64>(), coverage.padding);
        assert_eq!(
            infos.iter().map(|info| info.loss_tokens).sum::<u64>(),
            loss.loss_tokens - loss.lost_loss_tokens
        );

        for repack in [false, true] {
            let mut found = Vec::new();
            for (side, rank) in [Split::Train, Split::Validation]
                .into_iter()
                .flat_map(|side| (0..3).map(move |rank| (side, rank)))
            {
                let builder =
                    Loader::builder(layout).batch_size(2).repack(repack).rank(rank, 3).tail(Tail::Mask);
                found.extend(served(builder.build(store.split(side, 0.3).unwrap()).unwrap().epoch(1)));
            }
            found.sort();
            assert_eq!(found, expected, "{layout:?}");
        }
    }
}

#[test]
fn padded_rows_are_the_chosen_and_then_the_rejected_from_any_source() {
    let (scratch, records, chat) = (Scratch::new(), random_pairs(9000), for_pairs());
    let (corpus, options) = (corpus(&scratch, &records), TokenizeOptions::for_chat(&chat));
    let builder = Loader::builder(Layout::padded(70)).batch_size(7).shuffle(false);
    let store = Store::from_corpus(&corpus, &options).unwrap();
    let loader = builder.build(store.clone()).unwrap();
    let contents = |loader: &Loader| -> Vec<_> {
        loader
            .epoch(0)
            .map(Result::unwrap)
            .map(|batch| (batch.inputs, batch.targets, batch.info.pairs))
            .collect()
    };
    let first = loader.epoch(0).next().unwrap().unwrap();
    let rows = first.info.pairs.as_ref().unwrap().iter().map(|pair| (pair.chosen.row, pair.rejected.row));
    assert_eq!(rows.collect::<Vec<_>>(), (0..7).zip(7..14).collect::<Vec<_>>());

    let stream = builder.build_stream(&corpus, &options).unwrap();
    assert!(contents(&stream) == contents(&loader));
    assert_eq!(stream.coverage(), loader.coverage());
    let imported = Import::new(scratch.path("imported")).shard_bytes(200_000).run(&store).unwrap();
    assert!(contents(&builder.build(imported).unwrap()) == contents(&loader));

    let resumed = builder.clone().batch_size(1).build(store.clone()).unwrap();
    let eighth = Dataset::new(store, Layout::padded(70)).unwrap().get(7);
    assert_eq!(served(resumed.resume(&first.info.state).unwrap().take(1)), served([eighth].into_iter()));
}

#[test]
fn truncating_cuts_each_side_and_drops_a_pair_whose_answer_is_out_of_reach() {
    let long = "x".repeat(40);
    let records = [
        json!({"prompt": "Q", "chosen": long, "rejected": "B"}),
        json!({"prompt": long, "chosen": "A", "rejected": "B"}),
    ];
    let options = TokenizeOptions::for_chat(&for_pairs());
    let scratch = Scratch::new();
    let store = Store::from_corpus(&corpus(&scratch, &records), &options).unwrap();
    let with = |overlong| Loader::builder(Layout::padded(25).overlong(overlong)).build(store.clone());
    let loader = with(Overlong::Truncate).unwrap();
    let prompt = "<|start|>user\nQ<|end|>\n<|start|>assistant\n";
    assert_eq!(served(loader.epoch(0)), [[format!("{prompt}«xxxxx»"), format!("{prompt}«B<|end|>\n»")]]);
    let loss = loader.coverage().unwrap().loss.unwrap();
    assert_eq!(
        (loss.loss_tokens, loss.lost_loss_tokens, loss.emptied_documents),
        (42 + 3 * 3, 36 + 2 * 3, 1)
    );
    refused(with(Overlong::Drop), &["every pair", "max_length 25"]);
    refused(with(Overlong::Error), &["2 pairs are too long"]);
}

#[test]
fn what_would_part_a_pair_is_refused() {
    let scratch = Scratch::new();
    let corpus = corpus(&scratch, &random_pairs(60));
    let store = in_shards(&scratch, &corpus, &for_pairs());
    for (layout, flag) in [
        (Layout::blocks(99), "--layout"),
        (Layout::packed(99).packing(Packing::Cut), "--packing"),
        (Layout::packed(99).attend_across(true), "--attend-across"),
        (Layout::packed(99).overlong(Overlong::Truncate), "--overlong"),
        (Layout::padded(99).overlong(Overlong::Split), "--overlong"),
        (Layout::padded(99).max_tokens(999), "--max-tokens"),
    ] {
        refused(Loader::builder(layout).build(store.clone()), &[flag]);
    }
    let one_side = with_template(CHATML).field("chosen").build().unwrap();
    let chats = Store::from_corpus(&corpus, &TokenizeOptions::for_chat(&one_side)).unwrap();
    refused(Store::concat(&[store.clone(), chats.clone()]), &["preference pairs"]);
    let mixture = Loader::builder(Layout::padded(99)).build_mixture([(chats, 1.0), (store, 1.0)]);
    refused(mixture, &["only with other pairs"]);

    let folder = scratch.path("store");
    let export = ["export", &folder, "--format=megatron", "--ids-only", "--out", &scratch.path("out")];
    tokenloom(export).finish().refuses(&["preference pairs"]);
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(scratch.path("store/manifest.json")).unwrap()).unwrap();
    assert_eq!(manifest["requires"], json!(["loss", "pairs"]));
    let size = std::fs::read(scratch.path("store/00000.pairs")).unwrap().len();
    for byte in [0, 0xff] {
        scratch.write("store/00000.pairs", vec![byte; size]);
        tokenloom(["batches", &folder]).finish().refuses(&["00000.pairs", "damaged"]);
    }
}

#[test]
fn the_commands_say_which_side_is_which() {
    let (scratch, file) = (Scratch::new(), format!("{ROOT}/configs/pairs.jsonl"));
    let store = scratch.path("store");
    command(&["prepare", &file, "--pairs", "--out", &store]).exits(0);
    let batch = tokenloom(["batches", &store, "--batch-size=2", "--steps=1"]).finish().json();
    assert_eq!(batch, command(&["batches", &file, "--pairs", "--batch-size=2", "--steps=1"]).json());
    assert_eq!(
        batch["pairs"][1],
        json!({"chosen": {"row": 1, "segment": 1}, "rejected": {"row": 3, "segment": 1}})
    );
    let shown =
        tokenloom(["batches", &store, "--layout=packed", "--max-length=36", "--show"]).finish().exits(0);
    assert_mentions(&shown.stdout, &["chosen 0: ⟦### user", " ‖ rejected 0: ⟦### user"]);
    assert_mentions(&shown.stderr, &["3 pairs are too long for a row"]);

    let sides = command(&["encode", &file, "--pairs", "--mask"]).json_lines();
    assert_eq!(sides.len(), 8);
    assert_eq!(sides, tokenloom(["encode", &store, "--mask"]).finish().json_lines());
}

#[test]
fn a_label_reaches_the_batch_beside_its_own_conversation() {
    let (scratch, chat) = (Scratch::new(), with_template(CHATML).build().unwrap());
    let spellings = [json!(true), json!(false), json!("True"), json!(0)];
    let record = |n: usize| json!({"prompt": format!("q{n}"), "completion": (["true", "false"][n % 2]), "label": spellings[n % 4]});
    let mut records: Vec<_> = (0..90).map(record).collect();
    let store = in_shards(&scratch, &corpus(&scratch, &records), &chat);
    for layout in [Layout::padded(40), Layout::packed(100)] {
        let mut counts = BTreeMap::new();
        for batch in Loader::builder(layout).build(store.clone()).unwrap().epoch(0).map(Result::unwrap) {
            for &(place, label) in batch.info.labels.as_ref().unwrap() {
                assert_mentions(&segment(&batch, place), &[&format!("«{label}<|end|>»")]);
                *counts.entry(label).or_insert(0) += 1;
            }
        }
        assert_eq!(counts, BTreeMap::from([(false, 45), (true, 45)]));
    }

    // The label is no part of the data's identity, and a conversation that has none gets none.
    [0, 2, 89].into_iter().for_each(|n| records[n]["label"] = json!("weaving"));
    let partly = Store::from_corpus(&corpus(&scratch, &records), &TokenizeOptions::for_chat(&chat)).unwrap();
    let builder = Loader::builder(Layout::padded(40)).batch_size(1).shuffle(false);
    let partly = builder.build(Import::new(scratch.path("partly")).run(&partly).unwrap()).unwrap();
    assert_eq!(partly.initial_state(), builder.build(store).unwrap().initial_state());
    let unlabelled =
        (0..).zip(partly.epoch(0)).filter(|(_, batch)| batch.as_ref().unwrap().info.labels.is_none());
    assert_eq!(unlabelled.map(|(n, _)| n).collect::<Vec<_>>(), [0, 2, 89]);
}

#[cfg(feature = "torch")]
#[test]
fn one_call_sums_each_sequence_and_passes_over_the_rest() {
    use tokenloom::tch::{Kind, Tensor};

    let (scratch, records) = (Scratch::new(), random_pairs(12));
    let store =
        Store::from_corpus(&corpus(&scratch, &records), &TokenizeOptions::for_chat(&for_pairs())).unwrap();
    for layout in [Layout::padded(100), Layout::packed(400)] {
        let loader = tokenloom::Loader::builder(layout).batch_size(12).build(store.clone()).unwrap();
        let batch = loader.tensors().epoch(0).next().unwrap().unwrap();
        let ones = Tensor::ones_like(batch.targets()).to_kind(Kind::Float).set_requires_grad(true);
        let (chosen, rejected) =
            batch.sum_pairs(&ones.masked_fill(&batch.targets().lt(0), f64::NAN)).unwrap();
        let sums =
            Vec::<f32>::try_from(&chosen).unwrap().into_iter().zip(Vec::<f32>::try_from(&rejected).unwrap());
        let mut found: Vec<_> = sums.map(|(chosen, rejected)| [chosen as usize, rejected as usize]).collect();
        let length =
            |record: &Value| ["chosen", "rejected"].map(|side| record[side].as_str().unwrap().len() + 2);
        let mut expected: Vec<_> = records.iter().map(length).collect();
        [&mut found, &mut expected].into_iter().for_each(|sums| sums.sort_unstable());
        assert_eq!(found, expected);
        (chosen + rejected).sum(None).backward();
        assert!(ones.grad().equal(&batch.targets().ge(0).to_kind(Kind::Float)));
        refused(batch.sum_pairs(&ones.get(0)), &["shape"]);
        refused(batch.sum_labelled(&ones), &["`label`"]);
    }

    let records = [("A", false), ("BB", true)]
        .map(|(text, label)| json!({"prompt": "Q", "completion": text, "label": label}));
    let options = TokenizeOptions::for_chat(&with_template(CHATML).build().unwrap());
    let store = Store::from_corpus(&corpus(&scratch, &records), &options).unwrap();
    let loader = tokenloom::Loader::builder(Layout::packed(64)).build(store).unwrap();
    let batch = loader.tensors().epoch(0).next().unwrap().unwrap();
    let (sums, labels) = batch.sum_labelled(&Tensor::ones_like(batch.targets())).unwrap();
    assert_eq!(
        (Vec::<i64>::try_from(&sums).unwrap(), Vec::<bool>::try_from(&labels).unwrap()),
        (vec![3, 2], vec![true, false])
    );
}
