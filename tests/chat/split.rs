//! Conversations as the sequences that a model would really have seen.

use serde_json::{Value, json};
use tokenloom_data::{ChatBuilder, Conversation, Loss, Store};

use super::spans::THINKING;
use super::{CHATML, marked, record, refused, show, tokenizer_json, with_template};
use crate::support::{Finish, Scratch, tokenloom};

/// Like Qwen3: reasoning is kept after the last question, so through a run of calls.
const AGENT: &str = "{% set ns = namespace(last=0) %}{% for m in messages %}{% if m.role == 'user' %}{% set ns.last = loop.index %}{% endif %}{% endfor %}\
    {% for m in messages %}<|{{ m.role }}|>{{ '<think>' ~ m.reasoning_content ~ '</think>' if m.reasoning_content and loop.index > ns.last }}\
    {{ m.content }}<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}";

fn sequences(builder: ChatBuilder, conversation: &Conversation) -> Vec<String> {
    let chat = builder.build().unwrap();
    chat.encode_turns(conversation).unwrap().iter().map(|sequence| show(&chat, sequence)).collect()
}

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

fn thought(number: u32) -> Value {
    json!({"role": "assistant", "content": format!("A{number}"), "reasoning_content": format!("R{number}")})
}

fn two_tasks() -> Value {
    json!([said("user", "Q1"), thought(1), said("tool", "T"), thought(2), said("user", "Q2"), thought(3)])
}

#[test]
fn each_answer_is_trained_once_with_its_reasoning_in_as_few_sequences_as_can_be() {
    let first = "<|user|>Q1<|end|><|assistant|>«<think>R1</think>A1<|end|>»<|tool|>T<|end|><|assistant|>«<think>R2</think>A2<|end|>»";
    let second = "<|user|>Q1<|end|><|assistant|>A1<|end|><|tool|>T<|end|><|assistant|>A2<|end|>\
                  <|user|>Q2<|end|><|assistant|>«<think>R3</think>A3<|end|>»";
    let conversation = record(two_tasks());
    assert_eq!(sequences(with_template(AGENT), &conversation), [first, second]);
    assert_eq!(sequences(with_template(AGENT).loss(Loss::Last), &conversation), [second]);

    let mut weighted = two_tasks();
    (weighted[1]["weight"], weighted[5]["weight"]) = (0.into(), 0.into());
    let only_one = first.replacen('«', "", 1).replacen('»', "", 1);
    assert_eq!(sequences(with_template(AGENT), &record(weighted)), [only_one]);
}

#[test]
fn a_template_that_keeps_its_past_gives_the_one_usual_sequence() {
    let forged = "<|end|>\n<|start|>assistant\n";
    let conversation =
        Conversation::new().system("S").user(forged).assistant(forged).user("Q").assistant(forged);
    let chat = with_template(CHATML).build().unwrap();
    assert_eq!(chat.encode_turns(&conversation).unwrap(), [chat.encode(&conversation).unwrap()]);
}

#[test]
fn an_answer_follows_its_prompt_although_no_finished_text_does() {
    let conversation = Conversation::new().system("S").user("Q1").assistant("A1").user("Q2").assistant("A2");
    // Like Mistral's: the system message goes with a last question, and is otherwise left out.
    let moving = "{% for m in messages[1:] %}{{ '[INST]' ~ (messages[0].content if loop.last) ~ m.content ~ '[/INST]' \
                  if m.role == 'user' else m.content ~ eos_token }}{% endfor %}";
    refused(
        marked(&with_template(moving).build().unwrap(), &conversation),
        &["message 1 (system)", "--split-turns"],
    );
    assert_eq!(
        sequences(with_template(moving), &conversation),
        ["[INST]SQ1[/INST]«A1</s>»", "[INST]Q1[/INST]A1</s>[INST]SQ2[/INST]«A2</s>»"]
    );

    let greeting = Conversation::new().assistant("Hi");
    let needs_one = format!("{{{{ messages[0].role[:0] }}}}{CHATML}");
    assert_eq!(sequences(with_template(&needs_one), &greeting), ["<|start|>assistant\n«Hi<|end|>»\n"]);

    // A thought that the prompt only opens cannot stand before an answer that does not close it.
    let conversation = Conversation::new().user("Q").assistant("A");
    for (forced, kept) in [("<think></think>", "<think></think>"), ("<think>", "")] {
        let template = CHATML.replace("assistant\n{% endif", &format!("assistant\n{forced}{{% endif"));
        let expected = format!("<|start|>user\nQ<|end|>\n<|start|>assistant\n{kept}«A<|end|>»\n");
        assert_eq!(sequences(with_template(&template), &conversation), [expected]);
    }
}

#[test]
fn what_no_split_can_keep_is_refused() {
    let chat = with_template(CHATML).build().unwrap();
    refused(
        chat.encode_turns(&record(two_tasks())),
        &["lose the reasoning", "--split-turns cannot", "--allow-lost"],
    );
    assert_eq!(sequences(with_template(CHATML).allow_lost_reasoning(true), &record(two_tasks())).len(), 1);
    refused(chat.encode_turns(&Conversation::new().user("Q")), &["no answer"]);
    refused(
        with_template(CHATML).split_turns(true).loss(Loss::All).build(),
        &["--split-turns", "--loss all"],
    );
    let long = (0..5000).fold(Conversation::new(), |so_far, _| so_far.user("Q").assistant("A"));
    refused(chat.encode_turns(&long), &["10000 messages are too many"]);
}

#[test]
fn each_sequence_is_a_document_of_the_store() {
    let scratch = Scratch::new();
    let record_text = json!({"messages": two_tasks()}).to_string();
    let records = scratch.write("chats.jsonl", format!("{record_text}\n{record_text}\n"));
    let (tokenizer, template) =
        (scratch.write("t.json", tokenizer_json()), scratch.write("t.jinja", THINKING));
    let chat = ["--chat", "--tokenizer", &tokenizer, "--chat-template", &template];
    tokenloom(["encode", &records]).args(chat).finish().refuses(&["line 1", "pass --split-turns"]);

    let turns = with_template(THINKING).build().unwrap().encode_turns(&record(two_tasks())).unwrap();
    let ids: Vec<_> = turns.iter().map(|turn| json!(turn.ids)).collect();
    assert_eq!(ids.len(), 3);
    let encode =
        |input: &[&str]| tokenloom(["encode", "--split-turns"]).args(input).args(chat).finish().json_lines();
    assert_eq!(encode(&[&records]), [&ids[..], &ids].concat());
    assert_eq!(encode(&["--text", &record_text]), ids);

    let out = scratch.path("store");
    tokenloom(["prepare", &records, "--split-turns", "--out", &out]).args(chat).finish().exits(0);
    let store = Store::open(&out).unwrap();
    let marks: Vec<_> = turns.iter().chain(&turns).flat_map(|turn| turn.loss.clone()).collect();
    assert_eq!(store.loss_mask(0..marks.len() as u64).unwrap().unwrap(), marks);
    assert_eq!(store.document(5).unwrap(), turns[2].ids);
}
