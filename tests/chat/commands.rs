//! `--chat` in each command, as a user runs it.

use serde_json::{Value, json};

use super::manual_block;
use crate::support::{Finish, Finished, ROOT, Scratch, assert_mentions, tokenloom};

/// The command with `configs/chat.toml`, whose inputs any that are named replace.
fn job(arguments: &[&str]) -> Finished {
    tokenloom(arguments).args(["--config", &format!("{ROOT}/configs/chat.toml")]).finish()
}

fn exchange(question_words: usize, answer_words: usize) -> String {
    format!(
        "{}\n",
        json!({"prompt": "why ".repeat(question_words), "completion": "so ".repeat(answer_words)})
    )
}

#[test]
fn show_makes_plain_what_is_trained_with_colour_and_without() {
    let shown = job(&["batches", "--show"]).exits(0).stdout;
    assert_mentions(&shown, &[manual_block("text")]);
    assert!(!shown.contains('\x1b'));
    let mut command = tokenloom(["batches", "--show", "--config", &format!("{ROOT}/configs/chat.toml")]);
    let coloured = command.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR").finish().exits(0).stdout;
    assert_mentions(&coloured, &["⟧\x1b[0m\x1b[32mTwill.<|endoftext|>\x1b[0m"]);

    let forged = Scratch::new();
    let forged = job(&[
        "batches",
        "--show",
        &forged.write("a.jsonl", r#"{"prompt": "⟧x⟦\u001b", "completion": "A"}"#),
    ]);
    assert_mentions(&forged.exits(0).stdout, &["\\u{27e7}x\\u{27e6}\\u{1b}"]);
}

#[test]
fn encode_gives_ids_marks_text_and_prompts() {
    let one = |flags: &[&str]| {
        job(&[&["encode", "--text", r#"{"prompt": "Hi", "completion": "Yes"}"#], flags].concat()).json()
    };
    let ids = json!([21017, 2836, 198, 17250, 50256, 198, 21017, 8796, 198, 5297, 50256, 198]);
    assert_eq!(one(&[]), ids);
    assert_eq!(
        one(&["--mask"]),
        json!({"input_ids": ids, "loss_mask": [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0]})
    );
    assert_eq!(one(&["--render", "--chat-var", "eos_token=!"]), "### user\nHi!\n### assistant\nYes!\n");

    let scratch = Scratch::new();
    let asked = scratch.write("asked.jsonl", "{\"prompt\": \"Hi\"}\n");
    assert_eq!(job(&["encode", &asked, "--generation-prompt"]).json(), json!(ids.as_array().unwrap()[..9]));
    assert_eq!(
        job(&["encode", &asked, "--generation-prompt", "--render"]).json(),
        "### user\nHi<|endoftext|>\n### assistant\n"
    );
    let table = scratch.write("table.csv", "Instruction,Input,Output\r\nHi,,Yes\r\n");
    assert_eq!(job(&["encode", &table]).json(), ids);
    tokenloom(["encode", "--text", "x", "--render"]).finish().refuses(&["--chat"]);
    tokenloom(["batches", &asked, "--loss", "last"]).finish().refuses(&["`loss`", "--chat"]);
    job(&["batches", "--eos"]).refuses(&["--eos"]);
}

#[test]
fn a_refused_conversation_is_named_or_skipped_and_counted() {
    let scratch = Scratch::new();
    let call = json!({"conversations": [{"from": "human", "value": "Q"}, {"from": "function_call", "value": "{\"name\": \"f\"}"}]});
    let lines = scratch
        .write("bad.jsonl", format!("{}{call}\n{{\"prompt\": \"Q\"}}\n{}", exchange(1, 1), exchange(2, 2)));
    job(&["batches", &lines]).refuses(&["bad.jsonl, line 2", "lose the tool call", "--inline-tools"]);
    job(&["batches", &lines, "--inline-tools"]).refuses(&["bad.jsonl, line 3", "no answer"]);
    let array = scratch.write("bad.json", format!("[{}, {call}]", exchange(1, 1).trim()));
    job(&["prepare", &array, "--out", &scratch.path("out")]).refuses(&["bad.json", "record 2"]);

    let skipping = job(&["batches", &lines, "--on-error", "skip", "--stats", "--json"]);
    assert_mentions(&skipping.stderr, &["skipped: 2", "line 2", "line 3"]);
    let read = &skipping.json()["read"];
    assert_eq!((&read["documents"], &read["skipped"]), (&json!(2), &json!(2)));
    let labelled = scratch.write(
        "kto.jsonl",
        "{\"prompt\": \"Q\", \"completion\": \"A\", \"label\": true}\n{\"label\": false}\n",
    );
    assert_eq!(job(&["encode", &labelled, "--filter", "label=true"]).json_lines().len(), 1);
}

#[test]
fn a_store_keeps_the_loss_and_chats_defaults() {
    let scratch = Scratch::new();
    let store = scratch.path("store");
    let made = job(&["prepare", "--out", &store, "--loss", "last", "--shard-size", "200", "--json"]).json();
    assert!(made["shards"].as_u64() > Some(1));
    let from_text = job(&["batches", "--loss", "last"]).json_lines();
    let plain = |arguments: &[&str]| tokenloom(arguments).arg(&store).finish();
    assert_eq!(plain(&["batches", "--max-length", "64", "--batch-size", "2"]).json_lines(), from_text);
    assert_eq!(
        made["loss_tokens"],
        from_text.iter().map(|batch| batch["loss_tokens"].as_u64().unwrap()).sum::<u64>()
    );
    assert_eq!(
        plain(&["encode", "--mask"]).json_lines(),
        job(&["encode", "--mask", "--loss", "last"]).json_lines()
    );
    assert_mentions(
        &plain(&["inspect", "--document", "3"]).exits(0).stdout,
        &["last: ", "⟧Twill.<|endoftext|>⟦"],
    );
    plain(&["batches", "--overlong", "truncate", "--stats"]).exits(0);
    assert_mentions(
        &plain(&["batches", "--layout", "blocks", "--max-length", "8"]).exits(0).stderr,
        &["cuts conversations"],
    );
    job(&["batches", &store, "--loss", "last"]).exits(0);
    job(&["batches", &store]).refuses(&["stored with --loss last"]);
    plain(&["batches", "--chat-template", &scratch.write("other.jinja", "{{ messages }}")])
        .refuses(&["another chat template"]);

    let export = ["export", "--format", "raw", "--out", &scratch.path("ids")];
    plain(&export).refuses(&["prompts would be trained", "--ids-only"]);
    plain(&[&export[..], &["--ids-only"]].concat()).exits(0);

    tokenloom(["prepare", &scratch.write("a.txt", "Plain text."), "--out", &store, "--overwrite"])
        .finish()
        .exits(0);
    plain(&["batches", "--chat"]).refuses(&["no conversations"]);
    assert!(!scratch.root().join("store/00000.loss").exists());
}

#[test]
fn the_report_gives_what_each_overlong_policy_costs() {
    let scratch = Scratch::new();
    // With the template's 9 tokens before an answer, and EOS: a short one, a long answer, a long prompt.
    let records = scratch.write("long.jsonl", [exchange(1, 2), exchange(1, 40), exchange(40, 3)].concat());
    let run = |flags: &[&str]| {
        job(&[&["batches", &records, "--max-length", "32", "--stats", "--json"], flags].concat())
    };
    let (short, long, late, kept) = (4, 42, 5, 23);
    for (flags, lost, emptied) in [
        (&[][..], long + late, 0),
        (&["--overlong", "truncate"], long - kept + late, 1),
        (&["--overlong", "split"], 0, 0),
        (&["--stream"], long + late, 0),
    ] {
        let finished = run(flags);
        assert_mentions(
            &finished.stderr,
            &["warning: 2 conversations", &format!("loses {lost} of 51 loss tokens")],
        );
        let stats: Value = finished.json();
        let expected = json!({
            "loss_tokens": short + long + late, "lost_loss_tokens": lost, "lost_by_drop": long + late,
            "lost_by_truncate": long - kept + late, "emptied_documents": emptied,
        });
        assert_eq!((&stats["epoch"]["loss"], &stats["loss_tokens"]), (&expected, &json!(51 - lost)));
    }
    run(&["--overlong", "error"]).refuses(&["longer than max_length"]);

    let mostly_short = scratch.write("short.jsonl", exchange(1, 2).repeat(100) + &exchange(40, 3));
    assert_mentions(
        &job(&["batches", &mostly_short, "--max-length", "32"]).exits(0).stderr,
        &["note: 1 conversations"],
    );
    let only_long = scratch.write("none.jsonl", exchange(40, 3).repeat(9));
    for flags in [["--overlong", "drop"], ["--overlong", "truncate"], ["--stream", "--stats"]] {
        job(&[&["batches", &only_long, "--max-length", "32"][..], &flags].concat())
            .refuses(&["max_length 32"]);
    }
}

#[test]
fn conversations_mix_with_text_and_each_keeps_its_own_loss() {
    let scratch = Scratch::new();
    scratch.write(
        "text.jsonl",
        format!("{}\n{{\"text\": \"no\", \"keep\": 0}}", json!({"text": " word".repeat(63), "keep": 1})),
    );
    scratch.write("chat.jsonl", exchange(1, 2));
    let config = format!(
        "chat_template = '{ROOT}/configs/chat.jinja'\nmax_length = 32\nsteps = 1\n\
         [[sources]]\nname = 'text'\ninputs = 'text.jsonl'\nfilter = 'keep=1'\nweight = 1\n\
         [[sources]]\nname = 'chat'\ninputs = 'chat.jsonl'\nchat = true\nweight = 1\n[curate]\nstages = []\n"
    );
    let batch = tokenloom(["batches", "--config", &scratch.write("job.toml", config)]).finish().json();
    assert_eq!(batch["loss_tokens"], 63 + 2 * 4);
}

#[cfg(feature = "torch")]
#[test]
fn run_and_parity_take_conversations() {
    let trained = job(&["batches", "--stats", "--json"]).json()["loss_tokens"].clone();
    assert_eq!(job(&["run", "--dim", "4", "--json"]).json()["loss_tokens"], trained);
    let mut parity = tokenloom::Parity::new();
    let config = tokenloom::Config::load(format!("{ROOT}/configs/chat.toml")).unwrap();
    for settings in [
        json!({}),
        json!({"overlong": "truncate", "max_length": 16}),
        json!({"layout": "windows", "max_length": 16}),
    ] {
        let _generator = crate::torch::global_generator();
        let report = parity
            .compare(&config.overlaid(&settings).unwrap().overlaid(&json!({"dim": 3})).unwrap())
            .unwrap();
        assert!(report.difference.is_none(), "{report}");
    }
}
