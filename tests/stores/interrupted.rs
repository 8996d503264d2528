//! `prepare` that is killed, runs out of disk or is shared out ends with the bytes of an unbroken run.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use tokenloom::Store;

use super::{limited, records, snapshot};
use crate::support::{Finish, Scratch, tokenloom};

const TASKS: usize = 40;

struct Job {
    scratch: Scratch,
    input: String,
    shard_size: String,
}

impl Job {
    /// A job of [`TASKS`] tasks, whose unbroken result is in the folder `unbroken`.
    fn new() -> Self {
        let (scratch, contents) = (Scratch::new(), records(8000, 100));
        let shard_size = contents.len().div_ceil(TASKS).to_string();
        let job = Self { input: scratch.write("a.jsonl", contents), scratch, shard_size };
        job.command(&job.scratch.path("unbroken")).finish().exits(0);
        job
    }

    fn command(&self, out: &str) -> Command {
        tokenloom(["prepare", &self.input, "--out", out, "--shard-size", &self.shard_size, "--workers", "2"])
    }

    #[track_caller]
    fn assert_as_unbroken(&self, out: &str) {
        assert!(snapshot(out) == snapshot(&self.scratch.path("unbroken")), "{:?}", snapshot(out).keys());
    }
}

/// Sends SIGKILL `delay` after the file `sign` appears, unless the program has ended by then.
fn kill_after(command: &mut Command, sign: &Path, delay: Duration) {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !sign.exists() && child.try_wait().unwrap().is_none() {
        thread::yield_now();
    }
    thread::sleep(delay);
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Files whose arrival marks each stage: the claim, tasks begun and done, and each step of the commit.
fn signs() -> Vec<String> {
    let stages = ["lock", "bin", "keys", "receipt"].into_iter().cycle();
    let tasks =
        (0..TASKS).step_by(3).zip(stages).map(|(task, stage)| format!(".unfinished/{task:05}.{stage}"));
    let commit = [".unfinished/manifest.json", "00000.bin", "00010.idx", "00039.keys", "manifest.json"];
    ["", ".unfinished/plan"].into_iter().chain(commit).map(String::from).chain(tasks).collect()
}

fn receipts(out: &str) -> usize {
    let names = fs::read_dir(Path::new(out).join(".unfinished")).into_iter().flatten();
    names
        .filter(|entry| entry.as_ref().unwrap().path().extension().is_some_and(|end| end == "receipt"))
        .count()
}

#[test]
fn a_kill_at_any_stage_leaves_no_store_and_a_rerun_keeps_what_was_finished() {
    let (job, mut rng, mut caught_half_way) = (Job::new(), fastrand::Rng::with_seed(2), 0);
    for (round, sign) in signs().iter().flat_map(|sign| [sign; 2]).enumerate() {
        let out = job.scratch.path(&round.to_string());
        let delay = Duration::from_micros(round as u64 % 2 * rng.u64(..2000));
        kill_after(&mut job.command(&out), &Path::new(&out).join(sign), delay);
        if let Ok(store) = Store::open(&out) {
            // The kill came after the last step of the commit, so at most the tidying is left.
            assert_eq!((store.document_count(), store.verify(drop)), (8000, vec![]), "after {sign}");
            job.command(&out).arg("--commit").finish().exits(0);
        } else {
            tokenloom(["inspect", &out]).finish().exits(2);
            let finished = receipts(&out);
            let summary = job.command(&out).arg("--json").finish().json();
            assert_eq!(summary["tasks"]["kept"], finished, "after {sign}");
            caught_half_way += usize::from(finished > 0);
        }
        job.assert_as_unbroken(&out);
    }
    assert!(caught_half_way >= 5, "only {caught_half_way} kills came in time");
}

#[test]
fn a_replaced_store_is_the_old_one_or_none_or_the_new_one_through_kill_after_kill() {
    let job = Job::new();
    let (old, out) = (job.scratch.write("old.jsonl", records(3000, 5)), job.scratch.path("out"));
    tokenloom(["prepare", &old, "--out", &out, "--shard-size", "2000"]).finish().exits(0);
    let mut signs = signs();
    signs.rotate_left(7);
    for sign in signs {
        kill_after(job.command(&out).arg("--overwrite"), &Path::new(&out).join(&sign), Duration::ZERO);
        if let Ok(store) = Store::open(&out) {
            assert!([3000, 8000].contains(&store.document_count()), "after {sign}");
            assert_eq!(store.verify(drop), [], "after {sign}");
        }
    }
    job.command(&out).arg("--overwrite").finish().exits(0);
    job.assert_as_unbroken(&out);
}

#[test]
fn a_full_disk_leaves_no_store_and_loses_no_finished_task() {
    let scratch = Scratch::new();
    // The first file fills a task, with few tokens.
    scratch.write("in/1.jsonl", records(10, 5) + &"\n".repeat(1 << 20));
    scratch.write("in/2.jsonl", records(3000, 100));
    let (input, unbroken) = (scratch.path("in"), scratch.path("unbroken"));
    tokenloom(["prepare", &input, "--shard-size", "1100000", "--out", &unbroken]).finish().exits(0);
    // Past a limit on a file's size, writes fail as they do on a full disk.
    for (blocks, kept) in [(0, 0), (2, 1), (200, 1)] {
        let out = scratch.path(&blocks.to_string());
        let args = ["prepare", &input, "--shard-size", "1100000", "--out", &out, "--json"];
        limited(&format!("trap '' XFSZ; ulimit -f {blocks}"), &args)
            .finish()
            .refuses(&["cannot write", &out]);
        assert!(Store::open(&out).is_err());
        assert_eq!(tokenloom(args).finish().json()["tasks"]["kept"], kept, "{blocks} blocks");
        assert!(snapshot(&out) == snapshot(&unbroken));
    }
}

#[test]
fn an_array_of_processes_and_a_commit_write_the_same_bytes() {
    let job = Job::new();
    let out = job.scratch.path("out");
    let run_at_once = |shares: &[&str]| {
        thread::scope(|scope| {
            for share in shares {
                scope.spawn(|| job.command(&out).args(["--task", share]).finish().exits(0));
            }
        });
    };
    run_at_once(&["0/4", "1/4", "1/4", "3/4"]);
    job.command(&out).arg("--commit").finish().refuses(&["10 of 40 tasks", "[2, 6, 10"]);
    tokenloom(["batches", &out]).finish().refuses(&["unfinished"]);
    job.command(&out).args(["--task", "4/4"]).finish().refuses(&["from 0"]);
    run_at_once(&["2/4", "0/4"]);
    job.command(&out).arg("--commit").finish().exits(0);
    job.assert_as_unbroken(&out);
    job.command(&out).finish().refuses(&["already holds a store", "--overwrite"]);
}
