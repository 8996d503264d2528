//! Where a template comes from, and what stops a bad one.

use serde_json::json;
use tokenloom_data::{Chat, Conversation, ErrorKind, Tokenizer};

use super::{CHATML, record, refused, tokenizer_json, with_template};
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
fn a_template_that_does_not_end_is_stopped() {
    let doubling = |step: &str, end: &str| {
        format!(
            "{{% set n = namespace(x='x') %}}{{% for i in range(99) %}}{{% set n.x = {step} %}}{{% endfor %}}{end}"
        )
    };
    for endless in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}".into(),
        doubling("n.x ~ n.x", ""),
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
