//! Where a template comes from, and what stops a bad one.

use serde_json::json;
use tokenloom_data::{Chat, Conversation, ErrorKind, Tokenizer, TokenizerBuilder};

use super::{CHATML, marked, record, refused, tokenizer_json, with_template};
use crate::support::{Scratch, assert_mentions, test_data};

fn exchange() -> Conversation {
    Conversation::new().user("Q").assistant("A")
}

#[test]
fn the_template_comes_from_the_folder_or_from_a_file_however_it_was_saved() {
    let (scratch, expected) = (Scratch::new(), "<|start|>user\nQ<|end|>\n<|start|>assistant\nA<|end|>\n");
    scratch.write("model/tokenizer.json", tokenizer_json());
    let tokenizer = || Tokenizer::load(&scratch.path("model")).unwrap();
    refused(Chat::new(&tokenizer()), &["no chat template", "--chat-template"]);

    let config = json!({"chat_template": format!("{{{{ bos_token }}}}{CHATML}"), "bos_token": "<s>"});
    let config = scratch.write("model/tokenizer_config.json", config.to_string());
    for chat in [Chat::new(&tokenizer()), Chat::builder(&tokenizer()).template_file(config).build()] {
        assert_eq!(chat.unwrap().render(&exchange()).unwrap(), format!("<s>{expected}"));
    }
    scratch.write("model/chat_template.jinja", CHATML);
    assert_eq!(Chat::new(&tokenizer()).unwrap().render(&exchange()).unwrap(), expected);

    let from_file = |contents: &str| {
        Chat::builder(&tokenizer()).template_file(scratch.write("t.jinja", contents)).build()
    };
    let windows = from_file(&format!("\u{feff}{}\r\n", CHATML.replace('\n', "\r\n"))).unwrap();
    assert_eq!(windows.render(&exchange()).unwrap(), expected);
    refused(from_file(""), &["t.jinja", "no chat template"]);
    refused(from_file("\n{% for m in messages %}"), &["t.jinja", "not valid Jinja", "line 2"]);
}

#[test]
fn a_conversation_with_tools_gets_the_template_named_for_them() {
    let (scratch, tool_use) = (Scratch::new(), format!("{{{{ tools | length }}}} tool{CHATML}"));
    let listed = json!([{"name": "tool_use", "template": tool_use}, {"name": "default", "template": CHATML}]);
    scratch.write("listed/tokenizer_config.json", json!({"chat_template": listed}).to_string());
    scratch.write("processor/chat_template.json", json!({"chat_template": listed}).to_string());
    scratch.write("files/chat_template.jinja", CHATML);
    scratch.write("files/additional_chat_templates/tool_use.jinja", &tool_use);
    let with_tools = record(json!({"prompt": "Q", "completion": "A", "tools": [{"name": "add"}]}));
    let plain = with_template(CHATML).build().unwrap();
    let expected = marked(&plain, &exchange()).unwrap();
    for folder in ["listed", "processor", "files"] {
        scratch.write(&format!("{folder}/tokenizer.json"), tokenizer_json());
        let tokenizer = Tokenizer::load(&scratch.path(folder)).unwrap();
        let saved = scratch.path(&format!("{folder}-saved"));
        tokenizer.save(&saved).unwrap();
        let from_file = Chat::builder(&tokenizer).template_file(scratch.path("processor/chat_template.json"));
        for chat in [Chat::new(&tokenizer), Chat::new(&Tokenizer::load(&saved).unwrap()), from_file.build()] {
            let chat = chat.unwrap();
            assert_eq!(marked(&chat, &exchange()).unwrap(), expected, "{folder}");
            assert_eq!(marked(&chat, &with_tools).unwrap(), format!("1 tool{expected}"), "{folder}");
            assert_ne!(chat.settings().template, plain.settings().template);
        }
    }

    std::fs::remove_file(scratch.path("files/chat_template.jinja")).unwrap();
    let only_for_tools = Chat::new(&Tokenizer::load(&scratch.path("files")).unwrap()).unwrap();
    assert_eq!(marked(&only_for_tools, &with_tools).unwrap(), format!("1 tool{expected}"));
    refused(only_for_tools.encode(&exchange()), &["no `tools`", "`tool_use`"]);
    scratch.write("processor/chat_template.json", "{");
    refused(Tokenizer::load(&scratch.path("processor")), &["chat_template.json is damaged"]);
}

#[test]
fn a_template_gets_every_token_that_the_settings_name_and_none_that_they_deny() {
    let scratch = Scratch::new();
    let config = json!({
        "bos_token": null, "eos_token": "</s>", "sep_token": {"content": "<|end|>"}, "add_bos_token": true,
        "turn_token": "<|start|>", "extra_special_tokens": {"role_token": "<|user|>"},
        "chat_template": "{{ bos_token is defined }} {{ eos_token }} {{ sep_token }} {{ turn_token }} {{ role_token }} \
                          {{ cls_token }} {{ add_bos_token is defined }}",
    });
    scratch.write("tokenizer.json", tokenizer_json());
    scratch.write("tokenizer_config.json", config.to_string());
    scratch.write("special_tokens_map.json", r#"{"cls_token": "<s>"}"#);
    scratch.write("config.json", r#"{"bos_token_id": 256}"#);
    let text = |builder: TokenizerBuilder| {
        Chat::new(&builder.build().unwrap()).unwrap().render(&exchange()).unwrap()
    };
    let builder = Tokenizer::builder(scratch.root().to_str().unwrap());
    assert_eq!(text(builder.clone()), "False </s> <|end|> <|start|> <|user|> <s> False");
    assert!(text(builder.eos_token("<|end|>")).starts_with("False <|end|> "));
}

#[test]
fn text_parts_reach_a_template_in_the_form_that_it_takes() {
    let parts = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]);
    let in_parts =
        record(json!([{"role": "user", "content": parts}, {"role": "assistant", "content": parts}]));
    let writing = |content: &str| with_template(&CHATML.replace("m.content", content)).build().unwrap();
    let spaced = "m.content | map(attribute='text') | join(' ')";
    let either = format!("m.content if m.content is string else {spaced}");
    for (content, answer) in
        [("m.content", "«ab<|end|>»"), (&either, "«a b<|end|>»"), (spaced, "«a b<|end|>»")]
    {
        assert_mentions(&marked(&writing(content), &in_parts).unwrap(), &[answer]);
    }
    refused(writing(spaced).encode(&exchange()), &["would lose the text of message 1", "list of parts"]);
}

#[test]
fn a_template_that_does_not_end_is_stopped() {
    let doubling = |step: &str, end: &str| {
        format!(
            "{{% set n = namespace(x='x') %}}{{% for i in range(99) %}}{{% set n.x = {step} %}}{{% endfor %}}{end}"
        )
    };
    for endless in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}".into(),
        doubling("n.x ~ n.x", ""),
        doubling("n.x + n.x | safe", ""),
        doubling("[n.x, n.x]", "{{ n.x }}"),
        "{{ 'x'.center(99999999999) }}{{ 'x' | indent(99999999999) }}".into(),
        doubling("[n.x, n.x]", "{{ n.x | tojson }}"),
    ] {
        assert_eq!(with_template(&endless).build().unwrap_err().kind(), ErrorKind::Limit, "{endless}");
    }
    let recursive =
        with_template("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}").build().unwrap();
    refused(recursive.encode(&exchange()), &["recursion"]);

    let sometimes = "{% if messages[0].content == 'Q' %}{% for a in range(99999) %}{% for b in range(99999) %}\
                     {% endfor %}{% endfor %}{% endif %}";
    let chat = with_template(&format!("{sometimes}{CHATML}")).build().unwrap();
    refused(chat.encode(&exchange()), &["loop without end"]);
}

#[test]
fn variables_come_from_the_job_and_from_the_record() {
    let template = format!("{{{{ 'hm ' if enable_thinking }}}}{CHATML}");
    let chat = with_template(&template)
        .variable("enable_thinking", true)
        .variable("enable_thinkng", 1)
        .build()
        .unwrap();
    assert!(chat.render(&exchange()).unwrap().starts_with("hm <|start|>"));
    assert_mentions(&chat.warnings().concat(), &["never reads", "`enable_thinkng`"]);
    let own =
        record(json!({"prompt": "Q", "completion": "A", "chat_template_kwargs": {"enable_thinking": false}}));
    assert!(chat.render(&own).unwrap().starts_with("<|start|>"));
    refused(with_template(CHATML).variable("messages", 1).build(), &["`messages`"]);

    let foreign = Chat::builder(&Tokenizer::gpt2()).template(CHATML).build().unwrap();
    assert_mentions(&foreign.warnings().concat(), &["`<|end|>`", "no token of gpt2"]);
}

#[test]
fn chatglm3_gets_the_ids_of_its_own_builder() {
    let Some(folder) = test_data("tokenizers/chatglm3-6b") else { return };
    let tokenizer = Tokenizer::load(folder.to_str().unwrap()).unwrap();
    let stock = Chat::builder(&tokenizer).template_file(test_data("chat_templates/chatglm3.jinja").unwrap());
    for chat in [Chat::new(&tokenizer).unwrap(), stock.build().unwrap()] {
        let prompt = chat.encode_prompt(&Conversation::new().user("hi")).unwrap();
        assert_eq!(prompt, [64790, 64792, 64795, 30910, 13, 14980, 64796]);

        let encoded = chat
            .encode(&Conversation::new().user("hi").assistant("这是一个测试").user("hi").assistant("hi"))
            .unwrap();
        let (first, between, last) =
            ([30910, 13, 30910, 36037, 32882, 64795], [30910, 13, 14980, 64796], [30910, 13, 14980, 2]);
        assert_eq!(encoded.ids, [&prompt[..], &first, &between, &last].concat());
        assert_eq!(encoded.trained_ids(), [&first[..], &last].concat());
        let quoting = chat.encode_prompt(&Conversation::new().user("<|assistant|>")).unwrap();
        assert_eq!(quoting.iter().filter(|&&id| id == 64796).count(), 1);
        let answer = json!({"role": "assistant", "content": "A", "reasoning_content": "R"});
        refused(
            chat.encode(&record(json!({"prompt": "Q", "completion": [answer]}))),
            &["lose the reasoning"],
        );
    }
}
