//! A run that is changed, skipped, traced and validated, by flags and by config.

use serde_json::{Value, json};

use super::{run, with_texts};
use crate::support::{Finish, Scratch, assert_mentions, tokenloom};

const JOB: &str = "a.store b.store --layout packed --max-length 16 --batch-size 2 --world-size 2";

/// Two stores, of which the second has a bad document on its line 8.
fn with_stores() -> Scratch {
    let scratch = with_texts();
    let record = |line: u64| {
        let text =
            if line == 8 { "zzz qqq \u{1b}[2J zzz".into() } else { format!("Thread {line} of the weft.") };
        format!("{}\n", json!({"text": text, "url": format!("u{line}")}))
    };
    scratch.write("b.jsonl", (1..=20).map(record).collect::<String>());
    run(&scratch, "prepare docs.jsonl --out a.store").exits(0);
    run(&scratch, "prepare b.jsonl --keep url --out b.store").exits(0);
    scratch
}

#[test]
fn a_bad_document_is_traced_to_its_line_and_excluded() {
    let scratch = with_stores();
    let job = |command: &str, flags: &str| {
        run(&scratch, &format!("{command} {JOB} --weights 1,1 --steps 6 {flags}"))
    };
    let found = job("trace", "--find qqq --json").exits(0).stdout;
    let first: Value = serde_json::from_str(found.lines().next().unwrap()).unwrap();
    let keys =
        ["step", "rank", "row", "source", "document", "file", "line", "fields", "start", "tokens", "text"];
    assert!(first.as_object().unwrap().keys().eq(keys));
    assert_eq!(
        ["source", "document", "file", "line", "fields"].map(|key| first[key].clone()),
        [json!("b.store"), json!(7), json!("b.jsonl"), json!(8), json!({"url": "u8"})]
    );
    assert!(job("trace", &format!("--step {} --json", first["step"])).json_lines().contains(&first));
    assert!(job("trace", "--document 7 --source ./b.store --json").json_lines().contains(&first));
    let shown = job("trace", "--document 7 --source b.store").exits(0).stdout;
    assert!(
        shown.contains("from b.jsonl:8 {\"url\":\"u8\"}")
            && shown.contains("\\u{1b}[")
            && !shown.contains('\x1b'),
        "{shown}"
    );

    let rank = format!("--rank {}", first["rank"]);
    let holds_it = |batch: &Value| {
        batch["pieces"]
            .as_array()
            .unwrap()
            .iter()
            .any(|own| own["source"] == "b.store" && own["document"] == 7)
    };
    let step = first["step"].as_u64().unwrap() as usize;
    assert!(holds_it(&job("batches", &format!("{rank} --details")).json_lines()[step]));
    scratch.write("bad.jsonl", &found);
    let after = job("batches", &format!("{rank} --details --exclude bad.jsonl"));
    assert_mentions(&after.stderr, &["slots of excluded documents became padding"]);
    assert!(!after.json_lines().iter().any(holds_it));
    assert!(
        job("batches", &format!("{rank} --exclude bad.jsonl --stats --json")).json()["excluded"].as_u64()
            > Some(0)
    );
    assert_mentions(
        &job("trace", "--find qqq --exclude bad.jsonl").exits(0).stderr,
        &["none of the first 6 steps"],
    );

    scratch.write("bad.jsonl", "\n{\"source\": \"b.store\"}\n");
    job("batches", "--exclude bad.jsonl").refuses(&["bad.jsonl, line 2", "`document`"]);
    job("trace", "").refuses(&["--step"]);
    run(&scratch, &format!("trace {JOB} --weights 1,1 --find qqq")).refuses(&["--steps"]);
}

#[test]
fn a_change_is_printed_and_the_trace_follows_it() {
    let scratch = with_stores();
    let job = |command: &str, flags: &str| run(&scratch, &format!("{command} {JOB} {flags}"));
    job("batches", "--weights 1,1 --steps 3 --save-state one.json").exits(0);
    job("batches", "--weights 1,3 --steps 3 --resume one.json").refuses(&["`weights`", "--allow-change"]);
    let changed = job(
        "batches",
        "--weights 1,3 --steps 3 --resume one.json --allow-change --save-state two.json --details",
    );
    assert_mentions(
        &changed.stderr,
        &["from step 3, b.store goes from 50.0% of the rows to 75.0%, at its row 6"],
    );
    assert_eq!(changed.json_lines().iter().map(|batch| batch["step"].clone()).collect::<Vec<_>>(), [3, 4, 5]);

    let traced = |flags: &str| job("trace", &format!("{flags} --json")).json_lines();
    assert_eq!(traced("--weights 1,3 --resume two.json --step 1"), traced("--weights 1,1 --step 1"));
    assert_eq!(
        traced("--weights 1,3 --resume two.json --step 4"),
        traced("--weights 1,3 --resume one.json --allow-change --step 4")
    );
    let skipping =
        job("batches", "--weights 1,3 --steps 3 --resume two.json --skip-steps 2,7-8,10 --details")
            .json_lines();
    assert_eq!(skipping.iter().map(|batch| batch["step"].clone()).collect::<Vec<_>>(), [6, 9, 11]);
    job("batches", "--skip-steps 9-3").refuses(&["1200-1250,4000"]);
}

#[test]
fn phases_are_tables_or_flags_and_the_plan_tells_them() {
    let scratch = with_stores();
    let phases = "[[phases]]\nfrom_tokens = 0\nlength = 8\n[[phases]]\nfrom_tokens = 1.28e2\nlength = 16\nweights = [0, 1]\n";
    scratch.write("job.toml", format!("weights = [1, 1]\nskip_steps = [1, \"3-4\"]\n{phases}"));
    let by_file = run(
        &scratch,
        "batches --config job.toml a.store b.store --weights 1,1 --layout blocks --max-length 16 --steps 4",
    )
    .json_lines();
    let flags = "--phase from_tokens=0,length=8 --phase from_tokens=128,length=16,weights=[0,1]";
    let job = |more: &str| {
        run(
            &scratch,
            &format!("batches a.store b.store --weights 1,1 --layout blocks --max-length 16 {flags} {more}"),
        )
    };
    assert_eq!(by_file, job("--steps 4 --skip-steps 1,3-4").json_lines());
    assert_eq!(
        by_file.iter().map(|batch| batch["inputs"][0].as_array().unwrap().len()).collect::<Vec<_>>(),
        [8, 8, 16, 16]
    );

    let plan = job("--plan --steps 10 --json").json();
    assert_eq!(
        (&plan["phases"][1]["from_step"], &plan["phases"][1]["sources"][1]["tokens"]),
        (&json!(4), &json!(6 * 64))
    );
    assert_mentions(
        &job("--plan").exits(0).stdout,
        &["from step 4, tokens 128 on", "b.store: 100.0% of the rows; repeats from step"],
    );
    job("--phase from_tokens=999,lenght=4").refuses(&["lenght"]);
}

#[test]
fn a_split_tells_its_own_sizes_and_a_source_is_validated_alone() {
    let scratch = with_stores();
    let held_out = run(&scratch, "inspect b.store --split validation --validation-share 0.5 --json").json();
    let stats = |rank| {
        let flags =
            format!("--weights 1,1 --validation-share 0.5 --validate b.store --rank {rank} --stats --json");
        run(&scratch, &format!("batches {JOB} {flags}")).json()
    };
    let [first, second] = [0, 1].map(stats);
    let sum = |key: &str| first[key].as_u64().unwrap() + second[key].as_u64().unwrap();
    assert_eq!(
        (json!(sum("tokens")), &first["data"]["documents"]),
        (held_out["tokens"].clone(), &held_out["documents"])
    );
    assert!(sum("loss_bytes") > sum("loss_tokens"));
    if cfg!(feature = "torch") {
        let summary =
            run(&scratch, "run b.store --split validation --validation-share 0.5 --max-length 4 --dim 4")
                .exits(0);
        assert_mentions(&summary.stdout, &[&format!("in {} document(s)", held_out["documents"])]);
    }
}

#[test]
fn a_stores_default_windows_get_a_note_and_a_world_of_one_takes_no_rank() {
    let scratch = with_stores();
    assert_mentions(&run(&scratch, "batches a.store --stats").exits(0).stderr, &["each token twice"]);
    assert_eq!(run(&scratch, "batches a.store --stride 128 --stats").exits(0).stderr, "");
    let alone = run(&scratch, "batches book.txt").json_lines();
    let mut command = tokenloom(["batches", &scratch.path("book.txt"), "--world-size=1"]);
    assert_eq!(command.env("RANK", "1").env("WORLD_SIZE", "2").finish().json_lines(), alone);
}
