//! A job writes the same bytes however it is run, goes on after a kill, and refuses what would lose data.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{ENGLISH, jsonl, snapshot, words};
use crate::support::{Finish, Scratch, tokenloom};

const STAGES: &str = "length,exact-dedup,fuzzy-dedup,paragraph-dedup,pii";

/// A job of four tasks in which each stage has work. Its unbroken result is in the folder `unbroken`.
struct Job(Scratch);

impl Job {
    fn new() -> Self {
        let text = |seed: u64| match seed % 5 {
            0 => words(seed % 70, 8),
            1 => words(seed % 90, 60),
            2 => format!("{} {seed}", words(seed % 40, 80)),
            _ => format!("{}\n{} u{seed}@example.org", words(seed % 7, 20), words(seed + 1000, 30)),
        };
        let job = Self(Scratch::new());
        job.0.write("a.jsonl", jsonl(&(0..1000).map(text).collect::<Vec<_>>()));
        let report = job.command("unbroken").arg("--json").finish().json();
        assert!(
            report["stages"].as_array().unwrap()[1..4].iter().all(|stage| stage["dropped"] != 0),
            "{report}"
        );
        job
    }

    fn command(&self, out: &str) -> Command {
        tokenloom([
            "curate",
            &self.0.path("a.jsonl"),
            "--out",
            &self.0.path(out),
            "--stages",
            STAGES,
            "--shard-size",
            "85K",
        ])
    }

    #[track_caller]
    fn assert_as_unbroken(&self, out: &str) {
        let found = snapshot(self.0.path(out));
        assert!(found == snapshot(self.0.path("unbroken")), "{out}: {:?}", found.keys());
    }
}

#[test]
fn workers_memory_and_shares_change_no_byte() {
    let job = Job::new();
    let input = fs::read(job.0.path("a.jsonl")).unwrap();
    for (workers, memory) in [("0", "1G"), ("1", "2K"), ("7", "50K")] {
        job.command(workers).args(["--workers", workers, "--memory-limit", memory]).finish().exits(0);
        job.assert_as_unbroken(workers);
    }

    let phases =
        job.command("shared").args(["--plan", "--json"]).finish().json()["phases"].as_array().unwrap().len();
    job.command("shared")
        .args(["--task", "0/2", "--phase", "1"])
        .finish()
        .refuses(&["phase 0", "not finished"]);
    for phase in 0..phases {
        // One share runs twice at once, as after a scheduler's retry.
        let start = |share| {
            job.command("shared")
                .args(["--task", share, "--phase", &phase.to_string()])
                .stdout(Stdio::null())
                .spawn()
        };
        for mut child in ["1/2", "0/2", "1/2"].map(|share| start(share).unwrap()) {
            assert!(child.wait().unwrap().success());
        }
    }
    job.command("first").args(["--task", "0/2"]).finish().exits(0);
    job.command("first").arg("--commit").finish().refuses(&["2 of 4 tasks", "[1, 3]"]);
    job.command("first").args(["--task", "1/2"]).finish().exits(0);
    for out in ["shared", "shared", "first"] {
        job.command(out).arg("--commit").finish().exits(0);
        job.assert_as_unbroken(out);
    }
    assert!(fs::read(job.0.path("a.jsonl")).unwrap() == input);
}

#[test]
fn a_job_that_is_killed_goes_on_to_the_same_bytes() {
    let job = Job::new();
    let tasks = [
        "plan",
        "0-00001.lock",
        "1-00000.entries",
        "2-00002.spool",
        "4-00001.receipt",
        "6-00002.lock",
        "8-00003.kept",
    ];
    let signs = tasks
        .map(|name| format!(".curating/{name}"))
        .into_iter()
        .chain(["kept/00000.jsonl".into(), "report.html".into()]);
    let mut cut_short = 0;
    for (number, sign) in signs.enumerate() {
        let (name, out) = (number.to_string(), job.0.root().join(number.to_string()));
        let mut child = job.command(&name).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !out.join(&sign).exists() && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        child.kill().unwrap();
        child.wait().unwrap();
        if [".curating", ".curating.spent"].iter().any(|work| out.join(work).exists()) {
            cut_short += 1;
            job.command(&name).finish().exits(0);
        }
        job.assert_as_unbroken(&name);
    }
    assert!(cut_short >= 3, "{cut_short}");
}

#[test]
fn finished_tasks_are_kept_unless_the_input_has_changed() {
    let job = Job::new();
    let share = || job.command("out").args(["--task", "0/2", "--json"]).finish();
    assert_eq!(share().json()["tasks"]["ran"], 2);
    assert_eq!(share().json()["tasks"]["kept"], 2);
    let input = fs::File::options().write(true).open(job.0.path("a.jsonl")).unwrap();
    input.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    share().refuses(&["unfinished work", "--overwrite"]);
    job.command("out").arg("--overwrite").finish().exits(0);
    job.assert_as_unbroken("out");
}

#[test]
fn no_folder_is_written_over_unasked_and_no_input_at_all() {
    let job = Job::new();
    let (input, out) = (job.0.path("a.jsonl"), job.0.path("unbroken"));
    job.command("unbroken").finish().refuses(&["already holds", "--overwrite"]);
    tokenloom(["curate", &format!("{out}/kept"), "--out", &out, "--overwrite"])
        .finish()
        .refuses(&["never changed"]);
    job.0.write("mine/notes.txt", "mine");
    job.command("mine").arg("--overwrite").finish().refuses(&["not empty", "notes.txt"]);
    tokenloom(["curate", &input, "--out", &out, "--overwrite"]).finish().exits(0);
    assert!(snapshot(&out).keys().eq(["kept/00000.jsonl", "report.html", "report.json"].map(Path::new)));
}

#[test]
fn bad_settings_are_refused_before_anything_is_written() {
    let scratch = Scratch::new();
    let (input, out) = (scratch.write("a.jsonl", jsonl(&[ENGLISH])), scratch.path("out"));
    let typo = scratch.write("typo.toml", "[curate.length]\nmin_char = 3\n");
    let table = scratch.write("quiz.csv", "id,ask\n1,Who wove the first silk cloth in China?\n");
    let cases: [(&[&str], &[&str]); 12] = [
        (&["--stages", "fuzy-dedup"], &["did you mean `fuzzy-dedup`"]),
        (&["--stages", "pii,pii"], &["twice"]),
        (&["--config", &typo], &["typo.toml", "length.min_char", "did you mean `min_chars`"]),
        (&["--stages", "length", "--set", "length.min_chars=many"], &["length.min_chars", "whole number"]),
        (&["--stages", "fuzzy-dedup", "--set", "fuzzy-dedup.threshold=80"], &["from 0.5 to 1"]),
        (&["--stages", "language", "--languages", "eng"], &["did you mean `en`"]),
        (&["--stages", "pii", "--languages", "en"], &["`language`", "--stages"]),
        (&["--stages", "decontaminate"], &["--benchmark"]),
        (&["--stages", "decontaminate", "--benchmark", "gone.jsonl"], &["gone.jsonl"]),
        (&["--stages", "decontaminate", "--benchmark", &table], &["`ask`", "`decontaminate.fields`"]),
        (&["--stages", "safety"], &["needs a list"]),
        (&["--field", "body"], &["line 1", "`body`"]),
    ];
    for (args, words) in cases {
        tokenloom(["curate", &input, "--out", &out]).args(args).finish().refuses(words);
        assert!(!Path::new(&out).exists(), "{args:?}");
    }
    tokenloom(["curate", &scratch.write("empty.jsonl", ""), "--out", &out])
        .finish()
        .refuses(&["no documents"]);
    tokenloom(["curate", "-", "--out", &out, "--stages", STAGES])
        .finish_with(jsonl(&[ENGLISH]).as_bytes())
        .exits(0);
}

#[test]
fn a_job_with_no_stage_says_so_and_names_stages_that_run() {
    let scratch = Scratch::new();
    let input = scratch.write("a.jsonl", jsonl(&[ENGLISH]));
    let warning = tokenloom(["curate", &input, "--out", &scratch.path("bare")]).finish().exits(0).stderr;
    assert!(warning.contains("no stage"), "{warning}");
    let stages = warning.split_once("--stages ").unwrap().1.trim();
    let run =
        tokenloom(["curate", &input, "--out", &scratch.path("out"), "--stages", stages]).finish().exits(0);
    assert!(run.stderr.is_empty() && run.stdout.contains("1 kept"), "{run:?}");
}
