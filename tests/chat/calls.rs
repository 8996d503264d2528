//! Templates that write tool calls, or want them, in a way of their own.

use serde_json::{Value, json};

use super::{marked, record, refused, with_template};

/// A template of turns, which has `call` for each call and `result` for a result.
fn turns(call: &str, result: &str) -> String {
    format!(
        "{{% for m in messages %}}<|start|>{{{{ m.role }}}}:{{% for c in m.tool_calls or [] %}}{call}{{% endfor %}}\
         {{% if m.role == 'tool' %}}{result}{{% endif %}}{{{{ m.content }}}}<|end|>{{% endfor %}}\
         {{{{ '<|start|>assistant:' if add_generation_prompt }}}}"
    )
}

/// One answer calls a tool for each of `ids`, and the results come in the order of `answered`.
fn calling(content: Value, ids: &[Option<&str>], answered: &[Option<&str>]) -> Value {
    let call = |(id, name)| json!({"id": id, "function": {"name": name, "arguments": {"to": "x"}}});
    let calls: Vec<_> = ids.iter().zip(["add", "mul"]).map(call).collect();
    let results = answered.iter().map(|id| json!({"role": "tool", "tool_call_id": id, "content": "3"}));
    let start = [
        json!({"role": "user", "content": "Q"}),
        json!({"role": "assistant", "content": content, "tool_calls": calls}),
    ];
    start.into_iter().chain(results).chain([json!({"role": "assistant", "content": "A"})]).collect()
}

fn trained(template: &str, messages: Value) -> tokenloom_data::Result<String> {
    let text = marked(&with_template(template).build().unwrap(), &record(messages))?;
    Ok(text.replace("<|start|>", "").replace("<|end|>", ";"))
}

#[test]
fn a_call_is_trained_through_the_special_tokens_within_it() {
    // Like Gemma 4: a call's stop opens its result, the turn goes on after that, and the call's text comes last.
    let template = "{% for m in messages if m.role != 'tool' %}\
        {{ '<|start|>' ~ m.role ~ ':' if loop.first or loop.previtem.role != m.role }}\
        {% for c in m.tool_calls or [] %}{{ c.function.name }}(<s>{{ c.function.arguments.values() | first }}<s>){% endfor %}\
        {% if m.tool_calls %}<|user|>{% for r in messages if r.role == 'tool' %}{{ r.content }}</s>{% endfor %}{% endif %}\
        {{ m.content }}{{ '<|end|>' if m.content }}{% endfor %}\
        {{ '<|start|>assistant:' if add_generation_prompt and messages[-1].role == 'user' }}";
    for (content, between) in [("", "«"), ("So.", "«So.;")] {
        assert_eq!(
            trained(template, calling(content.into(), &[None], &[None])).unwrap(),
            format!("user:Q;assistant:«add(<s>x<s>)<|user|>»3</s>{between}A;»")
        );
    }
}

#[test]
fn an_answer_may_take_several_turns_of_its_own() {
    // Like gpt-oss: reasoning is closed as a turn is, and the header comes again.
    let template = "{% for m in messages %}{{ '<|start|>assistant think:' ~ m.thinking ~ '<|end|>' if m.thinking }}\
        <|start|>{{ m.role }}:{{ m.content }}<|end|>{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}";
    let messages =
        json!([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A", "reasoning": "R"}]);
    assert_eq!(trained(template, messages).unwrap(), "user:Q;assistant« think:R;assistant:A;»");

    let other_key = template.replace("m.thinking", "m.reasoning");
    let answer =
        |key: &str| json!({"prompt": "Q", "completion": [{"role": "assistant", "content": "A", key: "R"}]});
    assert_eq!(trained(&other_key, answer("reasoning")).unwrap(), "user:Q;assistant« think:R;assistant:A;»");
    refused(trained(&other_key, answer("thinking")), &["lose the reasoning", "a key `reasoning`"]);
}

#[test]
fn ids_and_names_are_made_up_only_for_a_template_that_needs_them() {
    let call = "{{ c.function.name }}#{{ c.id }}{{ c.function.arguments | tojson }}";
    let short =
        |template: &str, messages| trained(template, messages).unwrap().replace("{\"to\": \"x\"}", " ");
    let bare = || calling("".into(), &[None, None], &[None, None]);
    let lenient = turns(call, "{{ m.tool_call_id }}=");
    assert_eq!(short(&lenient, bare()), "user:Q;assistant:«add# mul# ;»tool:=3;tool:=3;assistant:«A;»");

    let strict = turns(
        &format!("{{{{ raise_exception('nine') if c.id | length != 9 }}}}{call}"),
        "{{ m.name + '#' + m.tool_call_id }}=",
    );
    let expected =
        |results: &str| format!("user:Q;assistant:«add#call00000 mul#call00001 ;»{results}assistant:«A;»");
    assert_eq!(short(&strict, bare()), expected("tool:add#call00000=3;tool:mul#call00001=3;"));
    let (first, second) = (Some("call_of_another_length"), Some("b"));
    assert_eq!(
        short(&strict, calling("".into(), &[first, second], &[second, first])),
        expected("tool:mul#call00001=3;tool:add#call00000=3;")
    );
    let own = [Some("123456789")];
    assert!(short(&strict, calling("".into(), &own, &own)).contains("«add#123456789 ;»tool:add#123456789="));

    // Like Kimi's: the id is all that names the tool.
    let by_id = turns("{{ c.id }}{{ c.function.arguments | tojson }}", "");
    assert!(short(&by_id, bare()).contains("«functions.add:0 functions.mul:1 ;»"));
    refused(trained(&by_id, calling("".into(), &own, &own)), &["lose the tool's name in message 2", "`id`"]);
}

#[test]
fn a_null_content_reaches_a_template_in_the_form_that_it_takes() {
    let template = turns("{{ c.function.name + c.function.arguments }}", "");
    let expected = "user:Q;assistant:«add{\"to\": \"x\"};»tool:3;assistant:«A;»";
    let only_null =
        template.replace("or []", "if m.content is none").replace("{{ m.content }}", "{{ m.content or '' }}");
    let only_text = template.replace("{{ m.content }}", "{{ '' + m.content }}");
    let printing = template.replace("{{ m.content }}", "{{ m.get('content') }}");
    for template in [&template, &only_null, &only_text, &printing] {
        assert_eq!(
            trained(template, calling(Value::Null, &[None], &[None])).unwrap(),
            expected,
            "{template}"
        );
    }
    refused(trained(&only_null, calling("".into(), &[None], &[None])), &["lose the tool call", "null"]);
}

#[test]
fn a_template_may_write_calls_only_when_it_has_tools() {
    let template = turns("{{ c.function | tojson if tools }}", "");
    let messages = calling("".into(), &[None], &[None]);
    refused(trained(&template, messages.clone()), &["lose the tool call"]);
    let text = trained(&template, json!({"messages": messages, "tools": [{"name": "add"}]})).unwrap();
    assert!(text.contains("«{\"name\": \"add\", \"arguments\": {\"to\": \"x\"}};»tool:3"), "{text}");
}
