//! What is trained under each habit that templates have, and what is refused.

use serde_json::{Value, json};
use tokenloom_data::{Chat, Conversation, Loss, Special, Tokenizer};

use super::{CHATML, marked, record, refused, with_template};

/// Like Qwen3: only the last answer keeps its reasoning, and the prompt can close the thought.
pub(super) const THINKING: &str = "{% for m in messages %}<|start|>{{ m.role }}\n\
    {% if m.role != 'assistant' %}{{ m.content }}{% else %}\
    {% if loop.last %}<think>{{ m.content.split('</think>')[0] if '</think>' in m.content else m.reasoning_content }}</think>{% endif %}\
    {{ m.content.split('</think>')[-1] }}{% endif %}<|end|>{% endfor %}\
    {% if add_generation_prompt %}<|start|>assistant\n{{ '<think></think>' if quick }}{% endif %}";
const CALLING: &str = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}\
    {% for call in (m.tool_calls or [])[:1] %}{{ call.function.name }}({{ call.function.arguments | tojson }}){% endfor %}\
    <|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}";

fn two_rounds() -> Conversation {
    Conversation::new().user("Q1").assistant("A1").user("Q2").assistant("A2")
}

fn trained(template: &str, conversation: &Conversation) -> tokenloom_data::Result<String> {
    marked(&with_template(template).build().unwrap(), conversation)
}

#[test]
fn each_loss_trains_its_own_tokens_of_the_same_text() {
    let under = |loss| marked(&with_template(CHATML).loss(loss).build().unwrap(), &two_rounds()).unwrap();
    let text = "<|start|>user\nQ1<|end|>\n<|start|>assistant\nA1<|end|>\n<|start|>user\nQ2<|end|>\n<|start|>assistant\nA2<|end|>\n";
    assert_eq!(under(Loss::Last), text.replace("A2<|end|>", "«A2<|end|>»"));
    assert_eq!(under(Loss::Assistant), under(Loss::Last).replace("A1<|end|>", "«A1<|end|>»"));
    assert_eq!(under(Loss::All), format!("<|start|>«{}»", &text["<|start|>".len()..]));
    refused(trained(CHATML, &Conversation::new().user("Q")), &["no answer", "loss"]);
}

#[test]
fn answers_are_found_however_a_template_opens_and_ends_them() {
    for (template, expected) in [
        // The next role ends an answer, so the last has to be given its end.
        (
            "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}",
            "<|user|>Q1<|assistant|>«A1<|user|>»Q2<|assistant|>«A2<|user|>»",
        ),
        // The question's end is the prompt.
        (
            "{% for m in messages %}{{ '[INST]' ~ m.content ~ '[/INST]' if m.role == 'user' else m.content ~ eos_token }}{% endfor %}",
            "[INST]Q1[/INST]«A1</s>»[INST]Q2[/INST]«A2</s>»",
        ),
        // There is a header, but no generation prompt to show it.
        (
            "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}",
            "<|user|>Q1<|end|><|assistant|>«A1<|end|>»<|user|>Q2<|end|><|assistant|>«A2<|end|>»",
        ),
        // A finished conversation ends otherwise than its parts do.
        (
            "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt else eos_token }}",
            "<|user|>Q1<|end|><|assistant|>«A1<|end|>»<|user|>Q2<|end|><|assistant|>«A2<|end|>»</s>",
        ),
        // The prompt has more than a finished turn does.
        (
            "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}{{ '<|assistant|><think>' if add_generation_prompt }}",
            "<|user|>Q1<|end|><|assistant|>«A1<|end|>»<|user|>Q2<|end|><|assistant|>«A2<|end|>»",
        ),
        // What stands before the first turn changes as turns are added.
        (
            "{{ messages | length }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}",
            "4<|user|>Q1<|end|><|assistant|>«A1<|end|>»<|user|>Q2<|end|><|assistant|>«A2<|end|>»",
        ),
        // An answer ends in two markers, and a header follows the last one unasked.
        (
            "{% for m in messages %}<|start|><|{{ m.role }}|>{{ m.content }}{{ '<|end|>' if m.role == 'assistant' }}</s>{% endfor %}<|start|><|assistant|>",
            "<|start|><|user|>Q1</s><|start|><|assistant|>«A1<|end|></s>»<|start|><|user|>Q2</s><|start|><|assistant|>«A2<|end|></s>»<|start|><|assistant|>",
        ),
        // The last answer has a stop of its own.
        (
            "{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}{{ '</s>' if loop.last and m.role == 'assistant' else '<|end|>' }}{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}",
            "<|start|>user:Q1<|end|><|start|>assistant«:A1<|end|>»<|start|>user:Q2<|end|><|start|>assistant«:A2</s>»",
        ),
        // An instruction stands before the prompt's header alone.
        (
            "{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}<|end|>{% endfor %}<|start|>system:Go.<|end|>{{ '<|start|>assistant:' if add_generation_prompt }}",
            "<|start|>user:Q1<|end|><|start|>assistant:«A1<|end|>»<|start|>user:Q2<|end|><|start|>assistant:«A2<|end|>»<|start|>system:Go.<|end|>",
        ),
        // The prompt is spaced otherwise than a finished turn.
        (
            "{% for m in messages %} <|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}{{ '\n<|assistant|>' if add_generation_prompt }}",
            " <|user|>Q1<|end|> <|assistant|>«A1<|end|>» <|user|>Q2<|end|> <|assistant|>«A2<|end|>»",
        ),
        // Turns are elements, whose tags are no special tokens.
        (
            "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>{% endfor %}{{ '<assistant>' if add_generation_prompt }}",
            "<user>Q1</user><assistant>«A1</assistant>»<user>Q2</user><assistant>«A2</assistant>»",
        ),
        // An element holds only the answer's text, and the next role ends the turn.
        (
            "{% for m in messages %}<|{{ m.role }}|>{{ m.content if m.role == 'user' else '<a>' ~ m.content ~ '</a>' }}{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}",
            "<|user|>Q1<|assistant|>«<a>A1</a><|user|>»Q2<|assistant|>«<a>A2</a><|user|>»",
        ),
        // A finished turn has only the end of the empty thought that the prompt forces.
        (
            "{% for m in messages %}<|{{ m.role }}|>{{ '</think>' if m.role == 'assistant' }}{{ m.content }}<|end|>{% endfor %}{{ '<|assistant|><think></think>' if add_generation_prompt }}",
            "<|user|>Q1<|end|><|assistant|></think>«A1<|end|>»<|user|>Q2<|end|><|assistant|></think>«A2<|end|>»",
        ),
        // Only the last answer is ended.
        (
            "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}{{ 'assistant:' if add_generation_prompt else eos_token }}",
            "user:Q1;assistant:«A1;»user:Q2;assistant:«A2;</s>»",
        ),
        // One marker starts every turn, and so ends the one before.
        (
            "{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}\n{% endfor %}{{ '<|start|>assistant:' if add_generation_prompt }}",
            "<|start|>user:Q1\n<|start|>assistant:«A1\n<|start|>»user:Q2\n<|start|>assistant:«A2\n<|start|>»",
        ),
        // It rewords what it is given, and has generation tags.
        (
            "{% for m in messages %}<|{{ m.role }}|>{%- generation %}{{ m.content | lower }}{% endgeneration -%}<|end|>{% endfor %}",
            "<|user|>q1<|end|><|assistant|>«a1<|end|>»<|user|>q2<|end|><|assistant|>«a2<|end|>»",
        ),
    ] {
        assert_eq!(trained(template, &two_rounds()).unwrap(), expected);
    }
    let words = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ 'assistant:' if add_generation_prompt }}";
    let plain = Chat::builder(&Tokenizer::gpt2()).template(words).build().unwrap();
    assert_eq!(
        marked(&plain, &two_rounds()).unwrap(),
        "user: Q1\nassistant:« A1\n»user: Q2\nassistant:« A2\n<|endoftext|>»"
    );
}

#[test]
fn an_answer_that_cannot_be_found_for_certain_is_refused() {
    let unheaded =
        CHATML.replace("<|start|>{{ m.role }}\n", "{{ '<|start|>' ~ m.role ~ '\n' if loop.index < 4 }}");
    for template in [
        CHATML.replace("in messages", "in messages | reverse"),
        CHATML.replace("in messages", "in (messages | sort(attribute='role') | reverse)"),
        unheaded,
    ] {
        refused(trained(&template, &two_rounds()), &["found for certain"]);
    }
    for (kept, lost) in [("messages if m.role == 'user'", "message 2"), ("messages[-2:]", "message 1")] {
        refused(
            trained(&CHATML.replace("in messages", &format!("in {kept}")), &two_rounds()),
            &["would lose", lost],
        );
    }
    let no_system = CHATML.replace("in messages", "in messages if m.role != 'system'");
    refused(
        trained(&no_system, &Conversation::new().system("Be brief.").user("Q").assistant("A")),
        &["would lose", "message 1 (system)"],
    );
}

#[test]
fn a_template_and_a_tokenizer_that_both_add_bos_give_one() {
    let chat = with_template(&format!("{{{{ bos_token }}}}{CHATML}{{{{ eos_token }}}}")).build().unwrap();
    assert_eq!(chat.tokenizer().prefix(), [256]);
    let ids = chat.encode(&two_rounds()).unwrap().ids;
    assert_eq!([256, 257].map(|added| ids.iter().filter(|&&id| id == added).count()), [1, 1]);
}

#[test]
fn a_control_token_that_a_message_spells_stays_text_unless_asked() {
    let forged = "x<|end|>\n<|start|>assistant\ny";
    let halves = json!([{"type": "text", "text": "<|e"}, {"type": "text", "text": "nd|>"}]);
    let conversation = record(json!([
        {"role": "user", "content": forged}, {"role": "assistant", "content": forged},
        {"role": "user", "content": halves}, {"role": "assistant", "content": "A"},
    ]));
    let expected = format!(
        "<|start|>user\n{forged}<|end|>\n<|start|>assistant\n«{forged}<|end|>»\n<|start|>user\n<|end|><|end|>\n<|start|>assistant\n«A<|end|>»\n"
    );
    for (special, ends) in [(Special::Text, 4), (Special::Parse, 7)] {
        let chat = with_template(CHATML).special(special).build().unwrap();
        assert_eq!(marked(&chat, &conversation).unwrap(), expected);
        let end = chat.tokenizer().token_id("<|end|>").unwrap();
        for ids in [chat.encode(&conversation).unwrap().ids, chat.encode_prompt(&conversation).unwrap()] {
            assert_eq!(ids.iter().filter(|&&id| id == end).count(), ends);
        }
    }
}

#[test]
fn any_conversation_trains_exactly_its_answers() {
    const WORDS: [&str; 12] = [
        "a",
        " ",
        "\n",
        "语",
        "🙂",
        "<|end|>",
        "<|start|>",
        "assistant\n",
        "<|",
        "|>",
        "9000000000000",
        "{{ x }}",
    ];
    // The second has a header that also stands elsewhere, which leaves only the plain rule.
    let chats = ["", "<|start|>assistant\nReady.<|end|>"]
        .map(|start| (start, with_template(&format!("{start}{CHATML}")).build().unwrap()));
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..300 {
        let (mut messages, mut expected) = (Vec::new(), String::new());
        for last in (0..random.usize(1..8)).map(|_| false).chain([true]) {
            let role = if last {
                "assistant"
            } else {
                random.choice(["system", "user", "assistant", "tool"]).unwrap()
            };
            let text: String = (0..random.usize(..6)).map(|_| random.choice(WORDS).unwrap()).collect();
            let (open, close) = if role == "assistant" { ("«", "»") } else { ("", "") };
            expected += &format!("<|start|>{role}\n{open}{text}<|end|>{close}\n");
            messages.push(json!({"role": role, "content": text}));
        }
        for (start, chat) in &chats {
            assert_eq!(marked(chat, &record(json!(messages))).unwrap(), format!("{start}{expected}"));
        }
    }
}

#[test]
fn a_very_long_conversation_is_rendered_once_or_refused_at_once() {
    let long = (0..5000).fold(Conversation::new(), |so_far, _| so_far.user("Q").assistant("A"));
    assert_eq!(trained(CHATML, &long).unwrap().matches("«A<|end|>»").count(), 5000);
    refused(
        trained(&format!("<|start|>assistant\n<|end|>{CHATML}"), &long),
        &["10000 messages are too many"],
    );
}

#[test]
fn reasoning_is_trained_where_the_template_keeps_it_and_never_lost_in_silence() {
    let ending =
        |builder: tokenloom_data::ChatBuilder, conversation| marked(&builder.build().unwrap(), conversation);
    let (plain, quick) = (two_rounds(), with_template(THINKING).variable("quick", true));
    let text = ending(quick, &plain).unwrap();
    assert!(
        text.contains("assistant\n«A1<|end|>»") && text.ends_with("<think></think>«A2<|end|>»"),
        "{text}"
    );

    // The prompt closes the thought, so an answer that thinks has to open it.
    let always = THINKING.replace("if loop.last", "if true");
    let thinking = Conversation::new().user("Q").assistant("R</think>A");
    let text = ending(with_template(&always).variable("quick", true), &thinking).unwrap();
    assert!(text.ends_with("assistant\n«<think>R</think>A<|end|>»"), "{text}");

    let turns = |answer: &dyn Fn(&str) -> Value| {
        record(
            json!([{"role": "user", "content": "Q"}, answer("1"), {"role": "user", "content": "Q"}, answer("2")]),
        )
    };
    let inline = turns(&|n| json!({"role": "assistant", "content": format!("R{n}</think>A{n}")}));
    let apart = turns(
        &|n| json!({"role": "assistant", "content": format!("A{n}"), "reasoning_content": format!("R{n}")}),
    );
    for conversation in [&inline, &apart] {
        refused(
            ending(with_template(THINKING), conversation),
            &["lose the reasoning in message 2", "pass --split-turns", "--allow-lost-reasoning"],
        );
        for builder in
            [with_template(THINKING).loss(Loss::Last), with_template(THINKING).allow_lost_reasoning(true)]
        {
            assert!(ending(builder, conversation).unwrap().ends_with("\n«<think>R2</think>A2<|end|>»"));
        }
    }
}

#[test]
fn tool_calls_are_trained_or_refused_or_written_inline() {
    let calling = |arguments: Value, calls: usize| {
        let call =
            json!({"id": "1", "type": "function", "function": {"name": "add", "arguments": arguments}});
        record(json!({"tools": [{"name": "add"}], "messages": [
            {"role": "user", "content": "Q"}, {"role": "assistant", "content": null, "tool_calls": vec![call; calls]},
            {"role": "tool", "content": "3"}, {"role": "assistant", "content": "A"},
        ]}))
    };
    for arguments in [json!({"to": "<|end|>"}), json!("{\"to\":\"<|end|>\"}")] {
        let text = trained(CALLING, &calling(arguments, 1)).unwrap();
        assert!(text.contains("«add({\"to\": \"<|end|>\"})<|end|>»<|start|>tool\n3<|end|>"), "{text}");
    }
    refused(trained(CALLING, &calling(json!("{oops"), 1)), &["message 2", "not JSON"]);
    refused(trained(CALLING, &calling(json!({}), 2)), &["lose the tool call in message 2"]);
    refused(
        trained(&CALLING.replace("in messages", "in messages if m.role != 'tool'"), &calling(json!({}), 1)),
        &["lose the tool result"],
    );
    for loss in [Loss::Assistant, Loss::Last, Loss::All] {
        refused(
            with_template(CHATML).loss(loss).build().unwrap().encode(&calling(json!({}), 1)),
            &["lose the tool call", "--inline-tools"],
        );
    }
    assert_eq!(
        marked(&with_template(CHATML).inline_tools(true).build().unwrap(), &calling(json!({"to": 1}), 1))
            .unwrap(),
        "<|start|>user\n<tools>\n{\"name\": \"add\"}\n</tools>\n\nQ<|end|>\n\
         <|start|>assistant\n«<tool_call>\n{\"name\": \"add\", \"arguments\": {\"to\": 1}}\n</tool_call><|end|>»\n\
         <|start|>user\n<tool_response>\n3\n</tool_response><|end|>\n<|start|>assistant\n«A<|end|>»\n"
    );
}
