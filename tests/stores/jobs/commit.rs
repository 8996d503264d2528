//! A job that is killed, fails or meets another at any step leaves the old result or the new one, whole.

use std::process::Stdio;

use super::*;

/// Reads the result as the next job would. The command may refuse what it was given, if that was incomplete.
fn read(bench: &Bench, job: &str) {
    let reader = match job {
        CURATE => "tokenizer train out --algorithm character --out read.json".into(),
        LLMC | MEGATRON => format!("inspect out/{}", bench.visible().keys().next().unwrap().display()),
        TRAIN | TRAIN_FOLDER => "encode --tokenizer out --text warp".into(),
        _ => "inspect out".into(),
    };
    bench.run(&reader, "");
}

fn survives_every_fault(job: &str) {
    let (bench, mut rng) = (Bench::new(), fastrand::Rng::with_seed(7));
    let [old, new] = ["old", "new"].map(|input| bench.result(job, input));
    assert!(old != new);
    let replacing = format!("{job} --overwrite");
    for (before, command) in [(&Files::new(), job), (&old, &replacing)] {
        for fault in ["kill", "fail"] {
            let mut outcomes = [0, 0];
            for step in 0.. {
                bench.reset(before);
                let run = bench.faulty(command, fault, step).finish();
                if !run.stderr.contains("fault\n") {
                    break;
                }
                let place = format!("{fault} at step {step} of {command}: {}", run.stderr);
                assert!(matches!((fault, run.status), ("kill", None) | ("fail", Some(0 | 2))), "{place}");
                assert!(run.status != Some(0) || bench.visible() == new, "{place}");
                // Whatever finishes the work may be killed in its turn.
                if rng.bool() {
                    bench.faulty(command, "kill", rng.usize(..20)).finish();
                }

                // Another tool sees part of one result at worst, and never of two.
                let (seen, is_part) = (bench.visible(), |seen: &Files, whole: &Files| {
                    seen.iter().all(|(name, contents)| whole.get(name) == Some(contents))
                });
                assert!(is_part(&seen, before) || is_part(&seen, &new), "{place}");
                let has_files = seen.values().any(Option::is_some);
                if has_files || ![LLMC, MEGATRON].contains(&job) {
                    read(&bench, job);
                    let seen = bench.visible();
                    assert!(seen == *before || seen == new, "{place}{:?}", seen.keys());
                    outcomes[usize::from(seen == new)] += 1;
                }

                // A job that had ended but for its tidying is a finished one, which is not replaced unasked.
                let is_journal =
                    |name: &PathBuf| name.ends_with("journal") && !name.to_str().unwrap().contains(".spent");
                let is_over = bench.visible() == new && !bench.found().keys().any(is_journal);
                let rerun = bench.run(command, "new");
                assert!(rerun.status == Some(0) || is_over, "{place}{}", rerun.stderr);
                assert!(bench.found() == new, "{place}{:?}", bench.found().keys());
            }
            assert!(outcomes[1] >= 3 && (before.is_empty() || outcomes[0] >= 3), "{command}: {outcomes:?}");
        }
    }
}

#[test]
fn prepare_survives_every_fault() {
    survives_every_fault(PREPARE);
}

#[test]
fn curate_survives_every_fault() {
    survives_every_fault(CURATE);
}

#[test]
fn import_survives_every_fault() {
    survives_every_fault(IMPORT);
}

#[test]
fn export_survives_every_fault() {
    survives_every_fault(LLMC);
    survives_every_fault(MEGATRON);
}

#[test]
fn training_a_tokenizer_survives_every_fault() {
    survives_every_fault(TRAIN);
    survives_every_fault(TRAIN_FOLDER);
}

#[test]
fn an_export_that_is_asked_to_stop_leaves_all_the_shards_of_one_set() {
    let bench = Bench::new();
    let [old, new] = ["old", "new"].map(|input| bench.result(LLMC, input));
    for step in 0.. {
        bench.reset(&old);
        let run = bench.faulty(&format!("{LLMC} --overwrite"), "terminate", step).finish();
        assert!([&old, &new].contains(&&bench.visible()), "step {step}");
        if run.status.is_some() {
            assert!(step > 10);
            break;
        }
    }
}

#[test]
fn a_second_job_waits_for_the_first_or_says_why_not() {
    let bench = Bench::new();
    for job in [PREPARE, CURATE, IMPORT, LLMC, TRAIN] {
        let new = bench.result(job, "new");
        for step in (0..).step_by(4) {
            bench.reset(&Files::new());
            let Some(first) = bench.paused(job, step) else { break };
            let second =
                bench.command(job, "new").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
            // Any order is right. The pause only makes it likely that the second finds the first at work.
            std::thread::sleep(std::time::Duration::from_millis(30));
            let (done, refused): (Vec<_>, Vec<_>) =
                [first, second].map(resumed).into_iter().partition(|run| run.status == Some(0));
            assert!(!done.is_empty() && bench.found() == new, "step {step} of {job}: {refused:?}");
            refused.into_iter().for_each(|run| run.refuses(&["--overwrite"]));
        }
    }
}

#[test]
fn a_reader_heeds_no_journal_that_came_with_a_copy() {
    let bench = Bench::new();
    let new = bench.result(PREPARE, "new");
    let stopped = (0..).find_map(|step| {
        bench.reset(&Files::new());
        bench.faulty(PREPARE, "kill", step).finish();
        (!bench.visible().is_empty()).then(|| bench.found())
    });
    fs::rename(bench.0.path("out"), bench.0.path("original")).unwrap();
    bench.reset(&stopped.unwrap());
    bench.run("inspect out", "").refuses(&["out is unfinished", "again"]);
    bench.run(PREPARE, "new").exits(0);
    assert!(bench.found() == new);
}

#[test]
fn a_stopped_commit_without_a_journal_is_finished() {
    let bench = Bench::new();
    for (job, journal) in [(PREPARE, "out/.unfinished/journal"), (CURATE, "out/.curating/journal")] {
        let new = bench.result(job, "new");
        for step in 0.. {
            bench.reset(&Files::new());
            bench.faulty(job, "kill", step).finish();
            if bench.visible().values().flatten().count() == 2 {
                break;
            }
        }
        fs::remove_file(bench.0.path(journal)).unwrap();
        bench.run(&format!("{job} --commit"), "new").exits(0);
        assert!(bench.found() == new, "{job}");
    }
}
