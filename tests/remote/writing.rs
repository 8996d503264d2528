//! `--out` in a bucket: the bytes of a local result, the manifest last, and work that survives any failure.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use super::reading::fail_often;
use super::servers::{Bucket, Fault, Reply, Request};
use super::{Files, files_in, records};
use crate::support::{Finish, Finished, Scratch};

const PREPARE: &str = "prepare new.jsonl --shard-size 3K";
const CURATE: &str = "curate new.jsonl --shard-size 3K --stages length --set length.min_chars=30";
const DEDUPLICATE: &str = "curate new.jsonl --shard-size 3K --stages exact-dedup";
const IMPORT: &str = "import new.store --shard-size 2K";

/// The inputs `old` and `new`, of which the first makes more tasks, and the second three.
fn write_inputs(bucket: &Bucket) {
    for (name, count) in [("old", 40), ("new", 25)] {
        bucket.home.write(&format!("{name}.jsonl"), records(count, count as u64).repeat(2));
        bucket.command(&format!("prepare {name}.jsonl --out {name}.store --overwrite")).finish().exits(0);
    }
}

fn with_inputs() -> Bucket {
    let bucket = Bucket::new();
    write_inputs(&bucket);
    bucket
}

fn run(bucket: &Bucket, job: &str, more: &str) -> Finished {
    bucket.command(&format!("{job} --out @/{more}")).finish()
}

/// What the job writes to a disk.
fn local(bucket: &Bucket, job: &str) -> Files {
    let out = Scratch::new();
    bucket.command(&format!("{job} --out {}", out.path("out"))).finish().exits(0);
    files_in(out.path("out"))
}

#[track_caller]
fn assert_holds(bucket: &Bucket, key: &str, expected: &Files) {
    let found = bucket.files(key);
    assert!(found == *expected, "{key} holds {:?}, and not the bytes of {:?}", found.keys(), expected.keys());
}

/// What jobs have left on the disk, besides the inputs.
fn leftovers(bucket: &Bucket) -> Vec<String> {
    files_in(bucket.home.root()).into_keys().filter(|name| name.contains("upload-")).collect()
}

fn is_manifest(name: &str) -> bool {
    name.ends_with("manifest.json") || name.ends_with("report.json")
}

fn is_write(request: &Request) -> bool {
    !["GET", "HEAD"].contains(&&*request.method)
}

#[test]
fn a_claim_is_made_after_a_conflict_and_without_conditions() {
    let bucket = with_inputs();
    let conflict = Reply::new(409, "<Error><Code>ConditionalRequestConflict</Code></Error>");
    let is_claim = |request: &Request| request.header("if-none-match") == "*";
    bucket.proxy.fail_in_turn(vec![Fault::Answer(conflict)], is_claim);
    run(&bucket, PREPARE, "a").exits(0);
    bucket.command(&format!("{PREPARE} --out @/b")).env("AWS_CONDITIONAL_PUT", "disabled").finish().exits(0);
}

pub fn uploads_what_a_disk_gets(bucket: &Bucket) {
    write_inputs(bucket);
    bucket.command("tokenizer train old.jsonl --algorithm character --out own.json").finish().exits(0);
    let own_tokenizer = format!("{PREPARE} --tokenizer own.json");
    for (index, job) in [&own_tokenizer, CURATE, DEDUPLICATE, IMPORT].into_iter().enumerate() {
        let key = &format!("deep/{index}");
        run(bucket, &job.replace("new", "old"), key).exits(0);
        bucket.put(&format!("{key}/notes.txt"), "mine");
        run(bucket, job, key).refuses(&[&bucket.url(key), "already holds", "--overwrite"]);
        bucket.proxy.take_requests();
        run(bucket, job, &format!("{key}/ --overwrite")).exits(0);
        let mut puts = bucket.proxy.take_requests().into_iter().filter(|request| request.method == "PUT");
        assert!(is_manifest(&puts.next_back().unwrap().target), "{job}");
        let mut expected = local(bucket, job);
        expected.insert("notes.txt".into(), "mine".into());
        assert_holds(bucket, key, &expected);
    }
    assert_eq!(leftovers(bucket), [""; 0]);

    // One file of two parts. The answer that completes the upload is lost.
    bucket.home.write("large.jsonl", records(100, 1).repeat(600));
    let is_last_step = |request: &Request| request.method == "POST" && request.target.contains("uploadId");
    bucket.proxy.fail_in_turn(vec![Fault::LoseReply], is_last_step);
    run(bucket, "curate large.jsonl", "large").exits(0);
    assert!(bucket.proxy.take_requests().iter().any(|request| request.target.contains("partNumber=2")));
    assert_holds(bucket, "large", &local(bucket, "curate large.jsonl"));
}

#[test]
fn every_job_uploads_what_it_would_write_to_a_disk() {
    uploads_what_a_disk_gets(&Bucket::new());
}

/// Google's XML API takes these requests as S3 does.
#[test]
fn a_store_is_uploaded_to_gs() {
    let bucket = with_inputs();
    let mut command = bucket.command(&format!("{PREPARE} --out gs://{}/out", bucket.name));
    command.env("GOOGLE_BASE_URL", &bucket.proxy.url).env("GOOGLE_BEARER_TOKEN", "dummy").finish().exits(0);
    assert_holds(&bucket, "out", &local(&bucket, PREPARE));
}

#[test]
fn uploads_get_through_a_server_that_often_fails() {
    let bucket = with_inputs();
    fail_often(&bucket.proxy);
    let job = "prepare new.jsonl";
    run(&bucket, job, "out").exits(0);
    assert_holds(&bucket, "out", &local(&bucket, job));
}

#[test]
fn an_error_in_the_body_of_a_success_is_retried() {
    let bucket = with_inputs();
    run(&bucket, &PREPARE.replace("new", "old"), "out").exits(0);
    let body = "<?xml version=\"1.0\"?>\n<Error><Code>InternalError</Code></Error>";
    let faults = vec![Fault::Answer(Reply::new(200, body)); 2];
    bucket.proxy.fail_in_turn(faults, |request| !request.header("x-amz-copy-source").is_empty());
    run(&bucket, PREPARE, "out --overwrite").exits(0);
    assert_holds(&bucket, "out", &local(&bucket, PREPARE));
}

/// The server refuses every write from some point on, and the job is run again.
fn survives_a_stop_at_any_write(job: &str, replaces: bool) {
    let bucket = with_inputs();
    let job = &job.replace("3K", "5K");
    let (old, new) = (local(&bucket, &job.replace("new", "old")), local(&bucket, job));
    for step in 0.. {
        let (key, writes) = (&step.to_string(), Arc::new(AtomicUsize::new(0)));
        old.iter().filter(|_| replaces).for_each(|(name, bytes)| bucket.put(&format!("{key}/{name}"), bytes));
        let counted = Arc::clone(&writes);
        bucket.proxy.fail(move |request| match is_write(request) && counted.fetch_add(1, SeqCst) >= step {
            true => Fault::Answer(Reply::new(403, "")),
            false => Fault::None,
        });
        let more = format!("{key}{}", if replaces { " --overwrite" } else { "" });
        let stopped = run(&bucket, job, &more);
        if writes.load(SeqCst) <= step {
            assert!(step > 8);
            return assert_holds(&bucket, key, &new);
        }
        stopped.refuses(&[&bucket.url(key), "403"]);
        let mut visible = bucket.files(key);
        visible.retain(|name, _| !name.starts_with('.'));
        assert!(
            visible == old || visible == new || !visible.keys().any(|name| is_manifest(name)),
            "at {step}"
        );
        bucket.proxy.mend();
        run(&bucket, job, &more).exits(0);
        assert_holds(&bucket, key, &new);
        assert_eq!(leftovers(&bucket), [""; 0]);
    }
}

#[test]
fn prepare_survives_a_stop_at_any_write() {
    survives_a_stop_at_any_write(PREPARE, false);
}

#[test]
fn a_result_that_is_being_replaced_is_never_mixed_with_the_new_one() {
    survives_a_stop_at_any_write(CURATE, true);
    survives_a_stop_at_any_write(DEDUPLICATE, true);
}

#[test]
fn a_killed_job_keeps_its_tasks_and_had_only_one_on_the_disk() {
    let (bucket, (reached, is_reached)) = (with_inputs(), mpsc::channel());
    bucket.proxy.fail(move |request| match request.target.ends_with("/00002.bin") {
        true => reached.send(()).map_or(Fault::Drop, |()| Fault::Drop),
        false => Fault::None,
    });
    let mut job = bucket.command(&format!("{PREPARE} --out @/out")).stdout(Stdio::null()).spawn().unwrap();
    is_reached.recv().unwrap();
    job.kill().and_then(|()| job.wait()).unwrap();
    let shards: Vec<_> = leftovers(&bucket).into_iter().filter(|name| name.ends_with(".bin")).collect();
    assert!(matches!(&shards[..], [only] if only.ends_with("00002.bin")), "{shards:?}");
    bucket.proxy.mend();
    run(&bucket, "prepare old.jsonl", "out").refuses(&["unfinished work", "--overwrite"]);
    let tasks = &run(&bucket, PREPARE, "out --json").json()["tasks"];
    assert_eq!([&tasks["kept"], &tasks["ran"]], [2, 1]);
    assert_holds(&bucket, "out", &local(&bucket, PREPARE));
    assert_eq!(leftovers(&bucket), [""; 0]);
}

#[test]
fn shares_need_no_disk_in_common() {
    let bucket = with_inputs();
    bucket.put("in/new.jsonl", std::fs::read(bucket.home.path("new.jsonl")).unwrap());
    for (job, key) in [(PREPARE, "in/store"), (CURATE, "clean")] {
        // The store lies inside its own input.
        let input = if job == PREPARE { "@/in" } else { "@/in/new.jsonl" };
        let elsewhere = |more: &str| {
            let (disk, line) =
                (Scratch::new(), format!("{} --out @/{key} {more}", job.replace("new.jsonl", input)));
            let mut command = bucket.command(&line);
            command.current_dir(disk.root()).env("HOME", disk.root()).env("TMPDIR", disk.root()).finish()
        };
        std::thread::scope(|scope| {
            for share in ["--task 0/3", "--task 2/3", "--task 0/3"] {
                scope.spawn(move || elsewhere(share).exits(0));
            }
        });
        elsewhere("--commit").refuses(&["1 of 3 tasks", "[1]"]);
        elsewhere("--task 1/3").exits(0);
        for call in ["--commit", "--commit", "--task 1/3"] {
            elsewhere(call).exits(0);
            assert_holds(&bucket, key, &local(&bucket, job));
        }
    }
}

#[test]
fn what_is_not_committed_is_not_read() {
    let bucket = with_inputs();
    run(&bucket, CURATE, "all/clean --task 0/2").exits(0);
    assert!(bucket.names("all/clean").contains(&"kept/00000.jsonl".into()));
    for input in ["clean", "clean/kept", "clean/kept/*.jsonl"] {
        bucket.command(&format!("encode @/all/{input}")).finish().refuses(&["all/clean is unfinished"]);
    }
    bucket.put("all/a.txt", "hi");
    assert_eq!(bucket.command("encode @/all").finish().json_lines().len(), 1);
}

#[test]
fn shares_that_deduplicate_are_told_to_share_a_work_folder() {
    let (bucket, shared) = (with_inputs(), Scratch::new());
    run(&bucket, DEDUPLICATE, "out --task 0/2").refuses(&["TOKENLOOM_WORK_DIR"]);
    for call in ["--task 0/2", "--task 1/2", "--task 0/2 --phase 1", "--commit"] {
        let mut command = bucket.command(&format!("{DEDUPLICATE} --out @/out {call}"));
        command.env("TOKENLOOM_WORK_DIR", shared.root()).finish().exits(0);
    }
    assert_holds(&bucket, "out", &local(&bucket, DEDUPLICATE));
    assert!(files_in(shared.root()).is_empty());
}

#[test]
fn only_the_task_of_a_changed_input_is_run_again() {
    let (bucket, text) = (Bucket::new(), records(20, 1));
    ["in/a.jsonl", "in/b.jsonl"].iter().for_each(|key| bucket.put(key, &text));
    let job = "prepare @/in --shard-size 4K";
    run(&bucket, job, "out --task 0/1").exits(0);
    bucket.put("in/b.jsonl", text.replace("warp", "reed"));
    run(&bucket, job, "out --commit").refuses(&["1 of 2 tasks", "[1]"]);
    assert_eq!(run(&bucket, job, "out --json").json()["tasks"]["ran"], 1);
    assert_holds(&bucket, "out", &local(&bucket, job));
}

#[test]
fn a_job_that_is_refused_or_fails_loses_nothing() {
    let bucket = with_inputs();
    bucket.put("mine/notes.txt", "mine");
    run(&bucket, PREPARE, "mine --overwrite").refuses(&["not empty", "notes.txt"]);
    run(&bucket, "curate @/mine", "mine").refuses(&["inside"]);

    run(&bucket, PREPARE, "out").exits(0);
    bucket.home.write("bad.jsonl", records(60, 1) + "not JSON\n");
    run(&bucket, "prepare bad.jsonl --shard-size 3K", "out --overwrite").refuses(&["line 61"]);
    let mut found = bucket.files("out");
    found.retain(|name, _| !name.starts_with(".unfinished/"));
    assert!(found == local(&bucket, PREPARE));

    bucket.home.write("empty.jsonl", "{\"text\": \"\"}\n");
    run(&bucket, "prepare empty.jsonl", "none").refuses(&["no text"]);
    assert_eq!(bucket.names("none"), [""; 0]);

    for job in ["export new.store --format raw", "tokenizer train new.jsonl --algorithm word"] {
        run(&bucket, job, "x").refuses(&["cannot be written to s3://"]);
    }
    // As Python's pathlib leaves a URL.
    bucket.command(&format!("{PREPARE} --out s3:/{}/slash", bucket.name)).finish().exits(0);
    assert_holds(&bucket, "slash", &local(&bucket, PREPARE));
    assert!(!bucket.home.root().join("s3:").exists());
}
