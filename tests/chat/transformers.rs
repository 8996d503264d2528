//! Text, ids, marks and a real model's loss, against transformers.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokenloom_data::{Chat, Special, Tokenizer};

use super::{manual_block, record, refused};
use crate::support::{Finish, Scratch, python, test_data, tokenloom};

const MODEL: &str = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";
const REFERENCE: &str = include_str!("reference.py");

fn has_calls(case: &Value) -> bool {
    ["\"function_call\"", "\"tool_calls\""].iter().any(|key| case["record"].to_string().contains(key))
}

#[test]
fn text_ids_and_marks_equal_those_of_transformers() {
    let Some(data) = test_data("") else { return };
    let scratch = Scratch::new();
    let cases = python(REFERENCE).arg("cases").arg(data).arg(scratch.root()).finish().json_lines();
    let (own, stock): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case["name"].is_null());
    check_the_models_own_template(&own, &Tokenizer::load(&scratch.path("auto")).unwrap());
    check_chatglm3(&own);

    let tokenizer = Tokenizer::load(scratch.root().to_str().unwrap()).unwrap();
    let mut trained_calls = BTreeMap::<&str, usize>::new();
    for cases in stock.chunk_by(|a, b| (&a["name"], &a["variables"]) == (&b["name"], &b["variables"])) {
        let (name, variables) =
            (cases[0]["name"].as_str().unwrap(), cases[0]["variables"].as_object().unwrap());
        let [plain, parsing] = [Special::Text, Special::Parse].map(|special| {
            let builder =
                Chat::builder(&tokenizer).template(cases[0]["template"].as_str().unwrap()).special(special);
            variables
                .iter()
                .fold(builder, |chat, (name, value)| chat.variable(name, value.clone()))
                .build()
                .unwrap()
        });
        for case in cases {
            let (conversation, about) =
                (record(case["record"].clone()), format!("{name} {variables:?} on {}", case["record"]));
            // One real message spells a control token, which transformers takes for that token.
            let chat = if about.contains("<|user|>") { &parsing } else { &plain };
            assert_eq!(json!(chat.render(&conversation).ok()), case["text"], "{about}");
            assert_eq!(json!(chat.render_prompt(&conversation).ok()), case["prompt"], "{about}");
            match chat.encode(&conversation) {
                _ if case["ids"].is_null() => {}
                Ok(encoded) => {
                    assert_eq!(
                        (&json!(encoded.ids), &json!(encoded.loss)),
                        (&case["ids"], &case["loss"]),
                        "{about}"
                    );
                    *trained_calls.entry(name).or_default() += usize::from(has_calls(case));
                }
                // It leaves out the header of each call after the first.
                lost if has_calls(case) && name == "deepseekv3" => refused(lost, &["found for certain"]),
                lost if has_calls(case) => refused(lost, &["would lose the tool call"]),
                lost => {
                    assert_eq!(name, "deepseekv3", "{about}: {lost:?}");
                    refused(lost, &["would lose the reasoning"]);
                }
            }
        }
        assert!(cases.iter().filter(|case| case["text"].is_string()).count() > 200, "{name}");
    }
    assert_eq!(trained_calls.len(), 12);
    trained_calls.retain(|_, count| *count > 0);
    assert!(
        trained_calls.keys().eq(&["deepseekv3", "glm4moe", "llama3_1", "qwen2_5", "qwen3", "qwen3_training"]),
        "{trained_calls:?}"
    );
}

/// Every record of every set. The template drops tool calls, so those are trained only when inline.
fn check_the_models_own_template(cases: &[&Value], auto: &Tokenizer) {
    let tokenizer = Tokenizer::load(MODEL).unwrap();
    let (chat, inline) =
        (Chat::new(&tokenizer).unwrap(), Chat::builder(&tokenizer).inline_tools(true).build().unwrap());
    assert_eq!(cases.len(), 3091);
    for case in cases {
        let conversation = record(case["record"].clone());
        let text = chat.render(&conversation).unwrap();
        assert_eq!(json!(tokenizer.encode_with(&text, Special::Parse).unwrap()), case["ids"], "{text}");
        assert_eq!(json!(auto.encode_with(&text, Special::Parse).unwrap()), case["auto"], "{text}");
        if has_calls(case) {
            refused(chat.encode(&conversation), &["would lose the tool call"]);
            let trained = tokenizer.decode(&inline.encode(&conversation).unwrap().trained_ids()).unwrap();
            assert!(
                trained.contains("</tool_call><|im_end|>") && !trained.contains("<tool_response>"),
                "{trained}"
            );
        } else {
            let encoded = chat.encode(&conversation).unwrap();
            assert_eq!((&json!(encoded.ids), &json!(encoded.loss)), (&case["ids"], &case["loss"]), "{text}");
        }
    }
}

fn check_chatglm3(cases: &[&Value]) {
    let folder = test_data("tokenizers/chatglm3-6b").unwrap();
    let chat = Chat::new(&Tokenizer::load(folder.to_str().unwrap()).unwrap()).unwrap();
    for case in cases {
        let ids = chat.encode(&record(case["record"].clone())).map(|encoded| encoded.ids);
        match has_calls(case) {
            true => refused(ids, &["would lose the tool call"]),
            false => assert_eq!(json!(ids.unwrap()), case["chatglm3"], "{}", case["record"]),
        }
    }
}

#[test]
fn a_real_models_loss_on_packed_rows_is_its_loss_on_each_conversation_alone() {
    let Some(folder) = test_data("chat") else { return };
    let first = |name: &str, count: usize| {
        let records: Vec<Value> = serde_json::from_slice(&std::fs::read(folder.join(name)).unwrap()).unwrap();
        records[..count].iter().map(|record| format!("{record}\n")).collect::<String>()
    };
    let scratch = Scratch::new();
    let records = scratch.write(
        "records.jsonl",
        first("sharegpt_fastchat_dummy.json", 3) + &first("alpaca_instruction_data.json", 4),
    );
    let job =
        ["batches", &records, "--chat", "--tokenizer", MODEL, "--max-length", "200", "--batch-size", "2"];
    let rows = scratch.write("rows.jsonl", tokenloom(job).finish().exits(0).stdout);

    let code = scratch.write("manual.py", manual_block("python"));
    let losses = python(REFERENCE).args(["loss", &rows, &records, &code]).finish().json();
    println!("{losses}");
    let gap = |name: &str| (losses[name][0].as_f64().unwrap() - losses["alone"][0].as_f64().unwrap()).abs();
    assert_eq!(losses["packed"][1], losses["alone"][1]);
    assert!(gap("packed") < 1e-5, "{losses}");
    assert!(
        gap("leaking") > 1e-2,
        "rows in which conversations see each other should fail this test: {losses}"
    );
}
