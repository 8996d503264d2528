//! Plan, tasks and commit: the same bytes however the work is done, and nothing lost unasked.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use tokenloom_data::{ErrorKind, Prepare, Store, TokenizeOptions};

use crate::support::*;

const SHARD_BYTES: u64 = 10_000;

/// Six files, each of which is one task.
fn six_files(scratch: &Scratch) -> PathBuf {
    for file in 0..6 {
        scratch.write(&format!("in/{file}.jsonl"), jsonl(&[format!("file {file}{}", " word".repeat(1500))]));
    }
    scratch.path("in")
}

/// Changes a word of a file of [`six_files`], and keeps its size.
fn revise(path: &Path) {
    fs::write(path, fs::read_to_string(path).unwrap().replacen("word", "loom", 1)).unwrap();
    let later = SystemTime::now() + Duration::from_secs(60);
    File::options().write(true).open(path).unwrap().set_modified(later).unwrap();
}

fn assert_as_if_fresh(input: &Path, out: &Path) {
    let fresh = Scratch::new();
    prepare(input, &fresh.path("out"), SHARD_BYTES).run().unwrap();
    assert!(snapshot(out) == snapshot(&fresh.path("out")), "{:?}", snapshot(out).keys());
}

#[test]
fn any_workers_shares_and_place_give_the_same_bytes() {
    let contents = jsonl(&awkward_documents(6, 9000));
    let written = |workers, shares| {
        let scratch = Scratch::new();
        let (input, out) = (corpus(&scratch.write("a.jsonl", &contents)), scratch.path("out"));
        let job =
            Prepare::new(&input, &TokenizeOptions::default().workers(workers), &out).shard_bytes(300_000);
        std::thread::scope(|scope| {
            // Each share runs twice, and all at once.
            for share in (0..shares).chain(0..shares) {
                let job = &job;
                scope.spawn(move || job.run_share(share, shares).unwrap());
            }
        });
        let store = if shares == 0 { job.run() } else { job.commit() };
        assert!(store.unwrap().info().shards > 2);
        snapshot(&out)
    };
    let expected = written(0, 0);
    for (workers, shares) in [(1, 0), (2, 1), (8, 0), (2, 3), (0, 7)] {
        assert!(written(workers, shares) == expected, "{workers} workers, {shares} shares");
    }
}

#[test]
fn finished_tasks_are_kept_unless_their_input_or_shard_changed() {
    let scratch = Scratch::new();
    let (input, out) = (six_files(&scratch), scratch.path("out"));
    let job = prepare(&input, &out, SHARD_BYTES);
    assert_eq!(job.run_share(0, 2).unwrap().ran, 3);
    assert_eq!(job.run_share(0, 2).unwrap().kept, 3);
    fails(Store::open(&out), ErrorKind::Store, &["unfinished", "prepare"]);
    fails(job.commit(), ErrorKind::Store, &["3 of 6 tasks", "[1, 3, 5]"]);

    revise(&input.join("2.jsonl"));
    edit(&out.join(".unfinished/00004.bin"), |bytes| bytes.truncate(10));
    let report = job.run_reporting().unwrap().1;
    assert_eq!((report.planned, report.kept, report.ran), (6, 1, 5));
    assert_as_if_fresh(&input, &out);

    assert_eq!(job.run_share(1, 2).unwrap().kept, 3);
    assert_eq!(job.commit().unwrap().document_count(), 6);
    assert_as_if_fresh(&input, &out);
}

#[test]
fn a_store_is_replaced_only_on_request_and_stays_whole_until_then() {
    let scratch = Scratch::new();
    let (input, out) = (six_files(&scratch), scratch.path("out"));
    prepare(&input, &out, SHARD_BYTES).run().unwrap();
    let other = scratch.write("other.jsonl", jsonl(&["other"]));
    for job in [prepare(&other, &out, SHARD_BYTES), prepare(&input, &out, SHARD_BYTES)] {
        fails(job.run(), ErrorKind::Settings, &["already holds a store", "--overwrite"]);
    }
    let bad = scratch.write("bad.jsonl", "{oops");
    fails(prepare(&bad, &out, SHARD_BYTES).overwrite(true).run(), ErrorKind::Input, &["line 1"]);
    assert_as_if_fresh(&input, &out);

    let job = prepare(&other, &out, SHARD_BYTES).overwrite(true);
    job.run_share(0, 1).unwrap();
    assert_eq!(Store::open(&out).unwrap().document_count(), 6);
    job.commit().unwrap();
    assert_as_if_fresh(&other, &out);
}

#[test]
fn a_folder_of_other_files_is_never_written_to() {
    let scratch = Scratch::new();
    let input = six_files(&scratch);
    for name in ["notes.txt", "manifest.json", "00000.bin"] {
        let folder = Scratch::new();
        folder.write(name, "{}");
        let job = prepare(&input, &folder.path(""), SHARD_BYTES).overwrite(true);
        fails(job.run(), ErrorKind::Settings, &["not empty", name]);
        assert_eq!(snapshot(&folder.path("")).len(), 1);
    }
    fails(prepare(&input, &scratch.write("file", ""), 1).run(), ErrorKind::Settings, &["is a file"]);
    fails(prepare(&input, &input, 1).run(), ErrorKind::Settings, &["every input lies inside"]);
}

#[test]
fn a_store_inside_its_input_folder_is_no_input() {
    let scratch = Scratch::new();
    let input = six_files(&scratch);
    for _ in 0..2 {
        let store = prepare(&input, &input.join("out"), SHARD_BYTES).overwrite(true).run().unwrap();
        assert_eq!(store.document_count(), 6);
    }
}

#[test]
fn another_job_s_unfinished_work_is_dropped_only_on_request_and_never_by_a_commit() {
    let scratch = Scratch::new();
    let (input, out) = (six_files(&scratch), scratch.path("out"));
    let first = prepare(&input, &out, SHARD_BYTES + 1);
    first.run_share(0, 1).unwrap();
    let second = prepare(&input, &out, SHARD_BYTES);
    fails(second.run(), ErrorKind::Settings, &["other inputs or settings", "--overwrite"]);
    fails(second.clone().overwrite(true).commit(), ErrorKind::Settings, &["other inputs or settings"]);
    assert_eq!(first.run_share(0, 1).unwrap().kept, 6);
    assert_eq!(second.overwrite(true).run_reporting().unwrap().1.ran, 6);
    assert_as_if_fresh(&input, &out);
}

#[test]
fn receipts_of_another_job_are_not_trusted_when_its_claim_is_gone() {
    let scratch = Scratch::new();
    let (input, out) = (six_files(&scratch), scratch.path("out"));
    let without_eos = Prepare::new(&corpus(&input), &TokenizeOptions::default().eos(false), &out);
    without_eos.shard_bytes(SHARD_BYTES).run_share(0, 1).unwrap();
    fs::remove_file(out.join(".unfinished/plan")).unwrap();
    prepare(&input, &out, SHARD_BYTES).run().unwrap();
    assert_as_if_fresh(&input, &out);
}

#[test]
fn shares_that_replace_a_store_are_not_lost_to_a_commit_that_may_not() {
    let scratch = Scratch::new();
    let (input, out) = (six_files(&scratch), scratch.path("out"));
    let job = prepare(&input, &out, SHARD_BYTES);
    job.run().unwrap();
    revise(&input.join("0.jsonl"));
    job.clone().overwrite(true).run_share(0, 1).unwrap();
    fails(job.commit(), ErrorKind::Settings, &["--overwrite"]);
    job.overwrite(true).commit().unwrap();
    assert_as_if_fresh(&input, &out);
}

#[test]
fn a_commit_that_failed_half_way_is_finished_or_redone() {
    for input_changes in [false, true] {
        let scratch = Scratch::new();
        let (input, out) = (six_files(&scratch), scratch.path("out"));
        let job = prepare(&input, &out, SHARD_BYTES);
        job.run_share(0, 1).unwrap();
        fs::create_dir(out.join("00003.idx")).unwrap();
        fails(job.commit(), ErrorKind::Io, &["00003.idx"]);
        fails(Store::open(&out), ErrorKind::Store, &["unfinished"]);
        fs::remove_dir(out.join("00003.idx")).unwrap();
        if input_changes {
            revise(&input.join("1.jsonl"));
        }
        assert_eq!(job.run_reporting().unwrap().1.ran > 0, input_changes);
        assert_as_if_fresh(&input, &out);
    }
}

#[test]
fn progress_adds_up_to_the_size_of_the_input() {
    let scratch = Scratch::new();
    let lines = jsonl(&awkward_documents(7, 4000));
    scratch.write("in/a.jsonl", format!("\u{feff}{lines}"));
    scratch.write("in/b.jsonl.gz", compress("gz", &lines));
    scratch.write("in/c.txt", utf16(&lines, u16::to_le_bytes));
    let (input, done) = (corpus(&scratch.path("in")), Arc::new(AtomicU64::new(0)));
    let counter = Arc::clone(&done);
    let job =
        TokenizeOptions::default().progress(move |bytes| _ = counter.fetch_add(bytes, Ordering::Relaxed));
    Prepare::new(&input, &job, scratch.path("out")).shard_bytes(100_000).run().unwrap();
    assert_eq!(Some(done.load(Ordering::Relaxed)), input.size_bytes());
}
