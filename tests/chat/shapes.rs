//! Each shape of record gives the conversation that it means, or says what is wrong with it.

use serde_json::{Value, json};
use tokenloom_data::Conversation;

use super::{CHATML, marked, record, refused, with_template};

#[test]
fn every_shape_gives_the_same_conversation() {
    let expected = Conversation::new().system("S").user("Q\n\nI").assistant("A");
    let [system, user, answer] = [("system", "S"), ("user", "Q\n\nI"), ("assistant", "A")]
        .map(|(role, content)| json!({"role": role, "content": content}));
    for shape in [
        json!({"id": 7, "messages": [system, user, answer]}),
        json!([system, user, answer]),
        json!({"messages": json!([system, user, answer]).to_string(), "tools": ""}),
        json!({"messages": [system, user, {"role": "Assistant", "content": "A", "tool_calls": null, "name": null}], "tools": null}),
        json!({"system": "S", "conversations": [{"from": "human", "value": "Q\n\nI"}, {"from": "gpt", "value": "A"}], "tools": "[]"}),
        json!({"system": "S", "instruction": "Q", "input": "I", "output": "A", "history": []}),
        json!({"System": "S", "Instruction": "Q\n\nI", "Input": "", "Output": "A", "messages": null}),
        json!({"system": "S", "prompt": "Q\n\nI", "completion": "A"}),
        json!({"messages": [system.to_string(), user.to_string(), answer.to_string()]}),
        json!({"prompt": [system, user], "completion": [answer]}),
        json!({"prompt": json!([system, user]).to_string(), "completion": json!([answer]).to_string()}),
    ] {
        assert_eq!(record(shape.clone()), expected, "{shape}");
    }
    let history = record(json!({"history": [["Q1", "A1"]], "instruction": "Q2", "output": "A2"}));
    assert_eq!(history, Conversation::new().user("Q1").assistant("A1").user("Q2").assistant("A2"));
}

#[test]
fn text_parts_are_joined_and_a_field_can_be_named() {
    let chat = with_template(CHATML).field("pair.chosen").build().unwrap();
    let parts = json!([{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo"}]);
    let messages = json!([{"role": "user", "content": parts}, {"role": "assistant", "content": parts}]);
    let conversation = chat.read(&json!({"messages": [], "pair": {"chosen": messages}}).to_string()).unwrap();
    assert_eq!(
        marked(&chat, &conversation).unwrap(),
        "<|start|>user\nHello<|end|>\n<|start|>assistant\n«Hello<|end|>»\n"
    );
    refused(chat.read(r#"{"messages": []}"#), &["no field `pair.chosen`", "`messages`"]);
}

#[test]
fn each_name_for_a_weight_keeps_an_answer_out_of_the_loss() {
    let chat = with_template(CHATML).build().unwrap();
    let with = |key: &str, value: Value| {
        let parts = json!([{"type": "text", "value": "4"}]);
        let messages = json!([
            {"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "5", key: value},
            {"role": "user", "content": "Check."}, {"role": "assistant", "content": parts},
        ]);
        marked(&chat, &Conversation::from_json(&messages.to_string())?)
    };
    for key in ["weight", "loss", "loss_mask", "loss_weight", "train", "training"] {
        for (value, trained) in
            [(json!(false), 1), (json!(0.0), 1), (json!(1), 2), (json!(true), 2), (Value::Null, 2)]
        {
            let text = with(key, value).unwrap();
            assert!(text.matches('«').count() == trained && text.contains("«4<|end|>»"), "{key}: {text}");
        }
        refused(with(key, json!(0.5)), &[&format!("`{key}` should be 0 or 1")]);
    }
}

#[test]
fn tools_and_calls_may_be_json_text() {
    let (tool, call) =
        (json!({"type": "function", "function": {"name": "f"}}), json!({"name": "f", "arguments": {}}));
    let with = |tool: Value, call: Value| {
        record(json!({"tools": [tool], "messages": [{"role": "assistant", "tool_calls": [call]}]}))
    };
    assert_eq!(with(tool.to_string().into(), call.to_string().into()), with(tool, call));
}

#[test]
fn a_named_field_that_holds_only_the_answer_keeps_its_prompt() {
    let chat = with_template(CHATML).field("chosen").build().unwrap();
    let [question, answer] =
        [("user", "Q"), ("assistant", "[1]")].map(|(role, text)| json!({"role": role, "content": text}));
    for pair in [
        json!({"prompt": "Q", "chosen": "[1]", "rejected": "B"}),
        json!({"prompt": [question], "chosen": [answer]}),
        json!({"prompt": "Q", "chosen": [question, answer]}),
    ] {
        assert_eq!(
            chat.read(&pair.to_string()).unwrap(),
            Conversation::new().user("Q").assistant("[1]"),
            "{pair}"
        );
    }
}

#[test]
fn an_answer_that_the_record_gives_as_context_is_not_trained() {
    let chat = with_template(CHATML).build().unwrap();
    let turn = |role, content| json!({"role": role, "content": content});
    let unweighted = json!({"role": "assistant", "content": "A1", "weight": 0});
    for shape in [
        json!({"messages": [turn("user", "Q1"), unweighted, turn("user", "Q2"), turn("assistant", "A2")]}),
        json!({"prompt": [turn("user", "Q1"), turn("assistant", "A1"), turn("user", "Q2")], "completion": "A2"}),
    ] {
        let text = marked(&chat, &record(shape)).unwrap();
        assert!(text.matches('«').count() == 1 && text.contains("«A2<|end|>»"), "{text}");
    }
    refused(chat.encode(&record(json!([turn("user", "Q1"), unweighted]))), &["no answer", "loss"]);
    refused(chat.encode(&record(json!({"history": [["Q1", "A1"]], "instruction": "Q2"}))), &["no answer"]);
}

#[test]
fn a_malformed_record_says_what_is_wrong() {
    let second = |message: Value| json!([{"role": "user", "content": "Q"}, message]);
    for (bad, words) in [
        (json!({"text": "plain", "id": 1}), &["no conversation", "`text`, `id`"][..]),
        (json!("plain"), &["expected a conversation"]),
        (json!({"messages": []}), &["no message"]),
        (json!({"messages": {"role": "user"}}), &["list of messages"]),
        (second(json!({"role": "asistant", "content": "A"})), &["message 2", "did you mean `assistant`"]),
        (second(json!({"content": "A"})), &["message 2", "no `role`"]),
        (second(json!({"role": "assistant", "content": null})), &["no `content`"]),
        (second(json!({"role": "assistant", "content": 4})), &["should be a string", "`4`"]),
        (second(json!({"role": "assistant", "content": "A", "weight": 0.5})), &["`weight`", "0.5"]),
        (
            second(json!({"role": "user", "content": [{"type": "image_url", "image_url": "x"}]})),
            &["only text parts"],
        ),
        (second(json!({"from": "function_call", "value": "{\"name\": "})), &["tool call", "JSON"]),
        (json!({"instruction": "Q", "output": ["A"]}), &["`output` should be a string"]),
        (json!({"instruction": "Q", "output": "A", "tools": "{oops"}), &["`tools` should be a list"]),
    ] {
        refused(Conversation::from_json(&bad.to_string()), words);
    }
}
