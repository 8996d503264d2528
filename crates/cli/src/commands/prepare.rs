//! `tokenloom prepare`.

use std::path::PathBuf;
use std::time::Instant;

use serde::Serialize;
use serde_json::json;
use tokenloom_data::ByteSize;

use super::{curate::tell_kept, inspect};
use crate::flags::{self, InputFlags};
use crate::shares::{share, tasks_line};
use crate::{Outcome, notes, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: OutputFlags,
    /// Replace a store, or another job's unfinished work, in the folder
    #[arg(long)]
    overwrite: bool,
    /// Run only share I of N, counted from 0, and do not commit
    #[arg(long, value_name = "I/N", value_parser = share, conflicts_with = "commit")]
    task: Option<(u64, u64)>,
    /// Commit what the shares have finished, and run no task
    #[arg(long)]
    commit: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputFlags,
}

#[derive(clap::Args, Serialize)]
struct OutputFlags {
    /// The folder to write, here or in a bucket
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How much input goes into one task, and so one shard [default: 256M]
    #[arg(long, value_name = "SIZE")]
    shard_size: Option<ByteSize>,
}

pub fn run(args: &Args) -> Outcome {
    let started = Instant::now();
    let config = flags::require_input(args.input.config()?.overlaid(&args.output)?)?;
    let corpus = config.corpus()?;
    tell_kept(corpus.kept_folders());
    let prepare = config
        .prepare(&corpus, &notes::watch(&corpus, config.tokenize_options()?))?
        .overwrite(args.overwrite);
    if let Some((index, shares)) = args.task {
        let tasks = prepare.run_share(index, shares)?;
        drop(prepare);
        let next = (
            "next",
            "when every share is done, run the same command with --commit in place of --task".into(),
        );
        return output::summary(args.json, &json!({"tasks": tasks}), &[tasks_line(tasks), next]);
    }
    let (store, tasks) = match args.commit {
        true => (prepare.commit()?, None),
        false => prepare.run_reporting().map(|(store, tasks)| (store, Some(tasks)))?,
    };
    drop(prepare);
    notes::reading(store.read_report());
    let (mut object, mut lines) = inspect::describe(&store)?;
    let seconds = started.elapsed().as_secs_f64();
    (object["tasks"], object["seconds"]) = (json!(tasks), json!(seconds));
    lines.extend(tasks.map(tasks_line));
    lines.push(("time", format!("{seconds:.3} s")));
    output::summary(args.json, &object, &lines)
}
