//! Conversations are deduplicated, decontaminated and redacted message by message, and keep their shape.

use std::fs;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tokenloom::Store;
use tokenloom::curate::{CurateConfig, Curator, Document, Stage};

use super::{Curated, words};
use crate::support::{Finish, ROOT, Scratch, test_data, tokenloom};

/// Messages by the user and the assistant in turn.
fn turns(texts: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect()
}

fn chat(texts: &[&str]) -> Value {
    json!({"messages": turns(texts)})
}

fn called(arguments: Value) -> Value {
    let call = json!({"id": "a", "type": "function", "function": {"name": "send", "arguments": arguments}});
    json!({"messages": [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [call]}]})
}

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

#[track_caller]
fn curated(records: &[Value], args: &[&str]) -> Curated {
    let scratch = Scratch::new();
    Curated::by(&[&[&*scratch.write("a.jsonl", lines(records)), "--chat"], args].concat())
}

/// The lines of the records that are dropped.
#[track_caller]
fn dropped(records: &[Value], args: &[&str]) -> Vec<usize> {
    let curated = curated(records, args);
    curated.accounts("source").iter().map(|source| source["a.jsonl:".len()..].parse().unwrap()).collect()
}

fn redacted(record: &Value) -> Value {
    static CURATOR: LazyLock<Curator> =
        LazyLock::new(|| Curator::new(&CurateConfig::new([Stage::Pii])).unwrap());
    let mut document = Document::from_chat(&record.to_string()).unwrap();
    assert_eq!(CURATOR.judge(&mut document), None);
    serde_json::from_str(&document.to_json()).unwrap()
}

/// Each has `text` in one place where a template would print it.
fn every_shape(text: &str) -> Vec<Value> {
    let (list, arguments) = (turns(&["Hi", text]), json!({"to": [{"body": text}], "copies": 2}));
    let said = |from, value: &str| json!({"from": from, "value": value});
    let answer = |message: Value| json!({"messages": [{"role": "user", "content": "Hi"}, message]});
    let call = json!({"name": "send", "arguments": arguments.to_string()}).to_string();
    let tools = json!([{"name": "send", "description": text}]);
    vec![
        chat(&[text, "Yes."]),
        json!({"Messages": list.to_string()}),
        json!({"conversation": list}),
        answer(
            json!({"role": "assistant", "content": [{"type": "text", "text": "So: "}, {"type": "text", "text": text}]}),
        ),
        answer(json!({"content": "Yes.", "reasoning_content": text, "role": "assistant", "weight": 1})),
        answer(json!({"role": "assistant", "content": format!("<tool_call>\n{call}\n</tool_call>")})),
        called(arguments.clone()),
        called(arguments.to_string().into()),
        json!({"conversations": [said("human", "Hi"), said("function_call", &call), said("observation", "1"), said("gpt", "Ok")]}),
        json!({"conversations": [said("human", "Hi"), said("observation", &arguments.to_string()), said("gpt", "Ok")]}),
        json!({"conversations": [said("human", "Hi"), said("gpt", "Ok")], "system": text}),
        json!({"conversations": [said("human", "Hi"), said("gpt", "Ok")], "tools": tools.to_string()}),
        json!({"messages": turns(&["Hi", "Ok"]), "documents": [{"text": text}]}),
        json!({"instruction": text, "input": "", "output": "Yes."}),
        json!({"output": "Yes.", "input": text, "instruction": "Read."}),
        json!({"instruction": "Read.", "output": text}),
        json!({"instruction": "Read.", "output": "Yes.", "history": [["Hi", text]]}),
        json!({"prompt": text, "completion": "Yes."}),
        json!({"prompt": turns(&["Hi"]), "completion": [list[1]], "label": true}),
        json!({"prompt": "Hi", "completion": arguments.to_string()}),
        json!({"instruction": "Invent one.", "output": json!({"role": "user", "id": text}).to_string()}),
        json!({"messages": [list[0].to_string(), list[1].to_string()]}),
        json!({"prompt": "Hi", "chosen": "Yes.", "rejected": text}),
        json!({"system": "", "question": text, "chosen": "Yes.", "rejected": "No."}),
        json!({"input": text, "chosen": said("gpt", "Yes.").to_string(), "rejected": said("gpt", "No.").to_string()}),
        json!({"chosen": list, "rejected": turns(&["Hi", "No."])}),
        json!({"conversations": [said("human", "Hi")], "chosen": said("gpt", text), "rejected": said("gpt", "No.")}),
        json!({"chosen": format!("\n\nHuman: {text}\n\nAssistant: Yes."), "rejected": format!("\n\nHuman: {text}\n\nAssistant: No.")}),
    ]
}
const PAIRS: usize = 6;

#[test]
fn every_shape_is_redacted_in_place_and_can_be_prepared() {
    let with_more = |text| {
        let line = |record: Value| {
            format!("{{\"n\": 1.10, \"by\": \"bo@example.org\", {}\n", &record.to_string()[1..])
        };
        every_shape(text).into_iter().map(line).collect::<Vec<_>>()
    };
    let (before, after) = (with_more("Say \"hé\" to\nana@example.org"), with_more("Say \"hé\" to\n<EMAIL>"));
    let scratch = Scratch::new();
    let kept = |name: &str, records: &[String], stages| {
        let (input, out) = (scratch.write(&format!("{name}.jsonl"), records.concat()), scratch.path(name));
        tokenloom(["curate", &input, "--chat", "--stages", stages, "--out", &out]).finish().exits(0);
        fs::read_to_string(format!("{out}/kept/00000.jsonl")).unwrap()
    };
    assert_eq!(kept("all", &before, "normalize,pii").split_inclusive('\n').collect::<Vec<_>>(), after);
    assert_eq!(kept("spooled", &before[3..7], "exact-dedup,pii,fuzzy-dedup"), after[3..7].concat());

    let (template, (chats, pairs)) =
        (format!("{ROOT}/configs/chat.jinja"), before.split_at(before.len() - PAIRS));
    for (name, records, flag) in [("chats", chats, "--allow-lost-reasoning"), ("pairs", pairs, "--pairs")] {
        kept(name, records, "pii");
        let store = scratch.path(&format!("{name}.store"));
        let prepare = ["prepare", &scratch.path(name), "--chat", "--inline-tools", flag, "--out", &store];
        tokenloom(prepare).args(["--chat-template", &template]).finish().exits(0);
        assert_eq!(Store::open(store).unwrap().read_report().documents as usize, records.len());
    }
}

#[test]
fn arguments_stay_valid_json_and_their_keys_are_labels() {
    let before = json!({"card": 4111111111111111_u64, "phone": "5551234567", "api_key": "a1b2c3d4e5f6a7b8c9d0e1f2",
        "to": {"ana@example.org": 1, "bo@example.org": -2.5}, "note": "a\\\tbo@example.org\"", "ok": true});
    let after = json!({"card": "<CARD>", "phone": "<PHONE>", "api_key": "<API_KEY>",
        "to": {"<EMAIL>": 1, "<EMAIL> 2": -2.5}, "note": "a\\\t<EMAIL>\"", "ok": true});
    assert_eq!(redacted(&called(before.clone())), called(after.clone()));
    assert_eq!(redacted(&called(format!("{before:#}").into())), called(format!("{after:#}").into()));

    // What a report shows of a copy has been through the same.
    let page = curated(&[called(before.clone()), called(before)], &["--stages", "exact-dedup,pii"]).page;
    assert!(page.contains("PHONE") && !page.contains("5551234567") && !page.contains("a1b2c3"), "{page}");
}

#[test]
fn the_joins_between_messages_make_and_break_no_secret() {
    let halves =
        chat(&["My card is 4111 1111", "1111 1111 is no card. Phone:", "5551234567 ana@", "example.org"]);
    assert_eq!(redacted(&halves), halves);
    let touching = ["Call 415-555-0132", "7 or ana@example.org", "ok"];
    assert_eq!(redacted(&chat(&touching)), chat(&["Call <PHONE>", "7 or <EMAIL>", "ok"]));
    let key = "\n\nHuman: -----BEGIN PRIVATE KEY-----\n\nAssistant: and -----END PRIVATE KEY-----";
    assert_eq!(redacted(&json!({"chosen": key})), json!({"chosen": key}));

    // The parts of one message are one text to the model.
    let parts = |texts: [&str; 4]| json!({"messages": [{"role": "user", "content": texts}]});
    assert_eq!(
        redacted(&parts(["Hi. ", "To ana@exam", "ple.org", " now"])),
        parts(["Hi. ", "To <EMAIL>", "", " now"])
    );
}

#[test]
fn a_copy_has_the_same_messages_from_the_same_roles_in_any_shape() {
    let copies = [
        chat(&["Add\n\n1 and 2", "3"]),
        json!({"id": 1, "conversations": [{"value": "Add\n\n1 and 2", "from": "human"}, {"from": "gpt", "value": "3"}]}),
        json!({"output": "3", "instruction": "Add", "input": "1 and 2", "system": ""}),
        json!({"prompt": "Add\n\n1 and 2", "completion": "3"}),
        json!({"messages": [{"role": "user", "content": ["Add\n", "\n1 and 2"]}, {"role": "assistant", "content": "3"}]}),
        called(json!({"a": "é"})),
        called(r#"{ "a": "\u00e9" }"#.into()),
        json!({"prompt": "Hi", "chosen": "Yes", "rejected": "No"}),
        json!({"rejected": turns(&["Hi", "No"]), "chosen": turns(&["Hi", "Yes"])}),
        json!({"chosen": "\n\nHuman: Hi\n\nAssistant: Yes", "rejected": "\n\nHuman: Hi\n\nAssistant: No"}),
    ];
    let distinct = [
        chat(&["Add\n\n1 and 2", "3"]),
        chat(&["Add", "1 and 2\n\n3"]),
        chat(&["Add\n\n1 and 2\n\n3"]),
        json!({"messages": [{"role": "assistant", "content": "Add\n\n1 and 2"}, {"role": "user", "content": "3"}]}),
        json!({"messages": turns(&["Add\n\n1 and 2", "3"]), "system": "Answer in as few words as you can."}),
        called(json!({"a": 1})),
        called(json!({"a": 2})),
        json!({"prompt": "Hi", "chosen": "Yes", "rejected": "No"}),
        json!({"prompt": "Hi", "chosen": "No", "rejected": "Yes"}),
        json!({"prompt": "Hi", "chosen": "Yes", "rejected": "Never"}),
    ];
    for stage in ["exact-dedup", "fuzzy-dedup"] {
        assert_eq!(
            dropped(&copies, &["--stages", stage, "--shard-size", "300"]),
            [2, 3, 4, 5, 7, 9, 10],
            "{stage}"
        );
        assert_eq!(dropped(&distinct, &["--stages", stage]), [0; 0], "{stage}");
    }
}

#[test]
fn a_near_copy_is_near_with_its_system_prompt_and_without() {
    let [long, other, question, answer] =
        [(1, 600), (2, 600), (3, 20), (4, 200)].map(|(seed, count)| words(seed, count));
    let with = |system: &str, texts: &[&str]| json!({"system": system, "messages": turns(texts)});
    let records = [
        with(&long, &["Is it so?", "Yes."]),
        with(&long, &[&question, "No."]),
        with(&other, &["Is it so?", "Yes."]),
        with("Be brief.", &[&question, &answer]),
        with("Be kind.", &[&question.to_uppercase(), &format!("{answer} Thanks!")]),
    ];
    assert_eq!(dropped(&records, &["--stages", "fuzzy-dedup"]), [5]);
}

#[test]
fn a_benchmark_s_item_is_found_in_any_message_and_not_across_two() {
    let scratch = Scratch::new();
    let (start, end) = ("How many threads cross", "the wärp in one inch");
    let benchmark = scratch.write("items.txt", format!("{start} {end}"));
    let args = ["--stages", "decontaminate", "--benchmark", &benchmark];
    let mut planted = every_shape(&format!("{start}\n{end}"));
    planted.push(json!({"instruction": start, "input": end, "output": "Forty."}));
    planted.push(called(format!(r#"{{"q": "{start}\nthe w\u00e4rp in one inch"}}"#).into()));
    assert_eq!(curated(&planted, &args).kept, [Value::Null; 0]);

    let across = [
        chat(&[start, end]),
        json!({"prompt": "Hi", "chosen": start, "rejected": end}),
        json!({"system": start, "prompt": end, "completion": "Forty."}),
    ];
    assert_eq!(curated(&across, &args).kept, across);
    let listed = ["--stages", "safety", "--set", "safety.words=cross the"];
    assert_eq!(dropped(&[chat(&[start, end]), chat(&["Hi", "We cross\nthe yard"])], &listed), [2]);
}

#[test]
fn a_pair_that_redaction_would_make_equal_is_dropped() {
    let pair = |rejected| json!({"prompt": "Who?", "chosen": "ana@example.org", "rejected": rejected});
    let curated = curated(&[pair("bo@example.org"), pair("No one.")], &["--stages", "pii"]);
    assert_eq!(
        (curated.accounts("reason"), &curated.kept[0]["chosen"]),
        (vec!["equal-sides"], &json!("<EMAIL>"))
    );
}

#[test]
fn other_stages_judge_the_dialogue_or_are_refused_by_name() {
    let records = [chat(&["thatâ€™s it?", "Read more"]), json!({"system": words(1, 50), "prompt": "Hi"})];
    let kept = curated(&records, &["--stages", "normalize,length", "--set", "length.min_chars=10"]).kept;
    assert_eq!(kept, [chat(&["that’s it?", "Read more"])]);

    let scratch = Scratch::new();
    let (input, out) = (scratch.write("a.jsonl", lines(&records)), scratch.path("out"));
    let run = |args: &[&str]| tokenloom(["curate", &input, "--out", &out]).args(args).finish();
    for stage in ["quality", "paragraph-dedup"] {
        run(&["--chat", "--stages", stage]).refuses(&[stage, "--chat"]);
    }
    run(&["--chat", "--stages", "length", "--set", "length.trim=true"]).refuses(&["length.trim"]);
    run(&["--chat", "--stages", "normalize", "--set", "normalize.drop_lines=a"]).refuses(&["drop_lines"]);
    run(&["--stages", "pii"]).refuses(&["a.jsonl, line 1", "--chat"]);
    run(&["--stages", "pii", "--field", "messages"]).refuses(&["a.jsonl, line 1", "--chat"]);
    run(&["--chat", &scratch.write("notes.txt", "Hi")]).refuses(&["notes.txt", "needs records"]);
}

#[test]
fn a_record_that_is_no_conversation_is_a_bad_record() {
    let image =
        json!({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": "a.png"}]}]});
    let bad = [
        (json!({"text": "Hi"}), "`text`"),
        (json!({"messages": "Hi"}), "a list of messages"),
        (json!({"messages": [{"content": "Hi"}]}), "message 1"),
        (json!({"conversations": [{"from": "human", "text": "Hi"}]}), "a `content`"),
        (json!({"instruction": "Hi", "history": ["a"]}), "pairs"),
        (json!(7), "no conversation"),
        (image, "image_url"),
    ];
    let scratch = Scratch::new();
    for (record, reason) in bad {
        let records = [chat(&["Hi", "Yes."]), record];
        let input = scratch.write("a.jsonl", lines(&records));
        tokenloom(["curate", &input, "--chat", "--out", &scratch.path("out"), "--overwrite"])
            .finish()
            .refuses(&["a.jsonl, line 2", reason]);
        assert_eq!(curated(&records, &["--on-error", "skip"]).accounts("reason"), ["bad-record"]);
    }
}

#[test]
fn fields_filters_tables_and_loose_json_are_read() {
    let nested = |text, label| json!({"page": {"turns": turns(&[text, "Yes."])}, "label": label, "chosen": "bo@example.org"});
    let records = [nested("ana@example.org", true), nested("ana@example.org", true), nested("Hi", false)];
    let found = curated(
        &records,
        &["--field", "page.turns", "--filter", "label=true", "--stages", "exact-dedup,pii"],
    );
    assert_eq!(found.accounts("reason"), ["filtered", "duplicate"]);
    assert_eq!(
        (&found.kept[..], &found.rejected[0]["page"]),
        (&[nested("<EMAIL>", true)][..], &records[2]["page"])
    );

    let pair = |question, rejected| json!({"question": question, "chosen": "Yes.", "rejected": rejected});
    let pairs = [pair("Hi", "No."), pair("Ho", "No."), pair("Hi", "Never.")];
    assert_eq!(dropped(&pairs, &["--field", "chosen", "--stages", "exact-dedup"]), [3]);

    let scratch = Scratch::new();
    let kept = |name, contents: &str| {
        Curated::by(&[&scratch.write(name, contents), "--chat", "--stages", "pii"]).kept
    };
    let (before, after) = (turns(&["ana@example.org", "Yes."]), turns(&["<EMAIL>", "Yes."]));
    let table = format!("id;messages;tools\n1;\"{}\";\n", before.to_string().replace('"', "\"\""));
    assert_eq!(kept("a.csv", &table), [json!({"id": "1", "messages": after.to_string(), "tools": ""})]);
    assert_eq!(kept("a.json", &format!("{:#}", json!([before]))), [json!({"messages": after})]);
    let loose = r#"{"score": NaN, "prompt": "\ud83d ana@example.org", "completion": "Yes."}"#;
    assert_eq!(
        kept("a.jsonl", loose),
        [json!({"score": null, "prompt": "\u{fffd} <EMAIL>", "completion": "Yes."})]
    );
}

#[test]
fn whatever_a_text_holds_redaction_keeps_the_record_readable_and_is_done_in_one_run() {
    const PIECES: [&str; 20] = [
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        ":",
        ",",
        " ",
        "\n\n",
        "é",
        "Human:",
        "Assistant:",
        "<tool_call>",
        "-1e5",
        "NaN",
        r"\ud83d",
        r#"{"phone": 5551234567}"#,
        r#"["\n ana@example.org"]"#,
        " ana@example.org ",
    ];
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..150 {
        let text: String = (0..random.usize(1..8)).map(|_| *random.choice(&PIECES).unwrap()).collect();
        for record in every_shape(&text) {
            let once = redacted(&record);
            assert!(!once.to_string().contains("ana@"), "{once}");
            assert_eq!(redacted(&once), once);
        }
    }
}

#[test]
fn chat_enters_the_plan_only_when_it_is_set() {
    let scratch = Scratch::new();
    let input = scratch.write("a.jsonl", lines(&[json!({"text": "Hi", "prompt": "Hi"})]));
    let (on, off) =
        (scratch.write("on.toml", "chat = true"), scratch.write("off.toml", "chat = false\nworkers = 1"));
    let plan = |args: &[&str]| Curated::by(&[&[&*input], args].concat()).report["plan"].take();
    assert_eq!([plan(&["--config", &off]), plan(&["--config", &on, "--no-chat"])], [plan(&[]), plan(&[])]);
    assert!(plan(&["--config", &on]) == plan(&["--chat"]) && plan(&["--chat"]) != plan(&[]));
}

#[test]
fn public_sets_come_out_as_they_went_in_and_are_copies_of_themselves() {
    let Some(folder) = test_data("chat") else { return };
    for name in ["alpaca_identity", "messages_kto_en", "sharegpt_glaive_toolcall_zh"] {
        let path = format!("{}/{name}.json", folder.display());
        let records: Vec<Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        assert!(Curated::by(&[&path, "--chat"]).kept == records, "{name}");
        let kept =
            |paths: &[&str]| Curated::by(&[paths, &["--chat", "--stages", "exact-dedup"]].concat()).kept;
        assert!(kept(&[&path, &path]) == kept(&[&path]), "{name}");
    }
}
