//! `tokenloom curate`.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokenloom_base::{Result, error};
use tokenloom_curate::{Curate, CurateConfig, Extractor, Report, Stage};
use tokenloom_data::ByteSize;

use crate::flags::ReadFlags;
use crate::output::grouped;
use crate::shares::{share, tasks_line};
use crate::{Outcome, notes, output, progress};

const WARNINGS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    keys: KeyFlags,
    /// A TOML file of settings, which flags override
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Any setting of a stage, such as length.min_chars=200 or quality.limits.few-words=20; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// language: keep only these, such as en,zh
    #[arg(long, value_name = "CODE,...", value_delimiter = ',')]
    languages: Vec<String>,
    /// classify: a fastText model; choose what stays with --set classify.labels=hq --set classify.min_score=0.5
    #[arg(long, value_name = "FILE")]
    classifier: Option<PathBuf>,
    /// quality: en, zh, markdown, or one of FineWeb 2's files, such as fra_Latn.yml [default: en,zh]
    #[arg(long, value_name = "PRESET,...", value_delimiter = ',')]
    presets: Vec<String>,
    /// decontaminate: a file of items to look for; may be repeated
    #[arg(long, value_name = "FILE")]
    benchmark: Vec<PathBuf>,
    /// Replace an earlier result, or another job's unfinished work, in the folder
    #[arg(long)]
    overwrite: bool,
    /// Print the phases and how many tasks each has, and run none
    #[arg(long, conflicts_with_all = ["task", "commit"])]
    plan: bool,
    /// Run only share I of N of a phase, counted from 0, and do not commit
    #[arg(long, value_name = "I/N", value_parser = share, conflicts_with = "commit")]
    task: Option<(u64, u64)>,
    /// The phase that --task is a share of [default: 0]
    #[arg(long, value_name = "N", requires = "task")]
    phase: Option<usize>,
    /// Commit once the shares of phase 0 have finished, and run what is left of later phases
    #[arg(long)]
    commit: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: ReadFlags,
}

#[derive(clap::Args, Serialize)]
struct KeyFlags {
    /// Files, folders, globs, URLs, or - for stdin: HTML, WARC, WET, and every format that other commands read
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The folder to write, here or in a bucket
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, value_name = "STAGE,...", value_delimiter = ',')]
    #[arg(help = format!("The stages to run, in this order, from: {}", Vec::from_iter(Stage::built_in().skip(1).map(Stage::name)).join(", ")))]
    stages: Vec<String>,
    /// Read conversations or preference pairs, edit their messages in place, and keep their shape
    #[arg(long, overrides_with = "no_chat")]
    chat: bool,
    #[arg(long, hide = true)]
    no_chat: bool,
    /// What finds a page's main text: trafilatura, or fast [default: trafilatura]
    #[arg(long, value_name = "NAME")]
    extractor: Option<Extractor>,
    /// Threads; with 0 the main thread does the work [default: the cores]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// How much input goes into one task [default: 256M]
    #[arg(long, value_name = "SIZE")]
    shard_size: Option<ByteSize>,
    /// The memory within which deduplication works [default: 1GB]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
}

impl Args {
    fn config(&self) -> Result<CurateConfig> {
        let mut config = self.config.as_ref().map(CurateConfig::load).transpose()?.unwrap_or_default();
        for flags in [serde_json::to_value(&self.keys), serde_json::to_value(&self.reading)] {
            let mut keys: Map<_, _> = flags
                .and_then(serde_json::from_value)
                .map_err(|_| error!(Settings, "paths must be UTF-8"))?;
            keys.retain(|_, value| ![Value::Null, json!(false), json!([])].contains(value));
            if keys.remove("no_literal_quotes").is_some() {
                config.literal_quotes = Some(false);
            }
            if keys.remove("no_chat").is_some() {
                config.chat = false;
            }
            config = config.overlaid(&keys)?;
        }
        let before = config.clone();
        // It comes before `--set`, which may give that classifier a name.
        if let Some(model) = &self.classifier {
            let model = model.to_str().ok_or_else(|| error!(Settings, "paths must be UTF-8"))?;
            config = config.overlaid(&json!({"classify": {"model": model}}))?;
        }
        config = self.set.iter().try_fold(config, |config, setting| config.with(setting))?;
        if !self.languages.is_empty() {
            config.language.keep.clone_from(&self.languages);
        }
        if !self.presets.is_empty() {
            config.quality.presets.clone_from(&self.presets);
        }
        if !self.benchmark.is_empty() {
            config.decontaminate.benchmarks.clone_from(&self.benchmark);
        }
        // A flag for a stage that does not run would be passed over in silence.
        let (before, after) = (json!(before), json!(config));
        let is_changed = |key: String| before[&key] != after[&key];
        let mut idle = Stage::built_in().filter(|stage| !config.stages.contains(stage));
        match idle.find(|stage| is_changed(stage.name().replace('-', "_"))) {
            Some(stage) => {
                Err(error!(Settings, "a flag sets up `{stage}`, which does not run; add it to --stages"))
            }
            None => Ok(config),
        }
    }
}

/// One bar for each phase, which lasts until the next begins.
fn watched(job: Curate) -> Curate {
    let shown = Mutex::new(None::<(String, ProgressBar)>);
    job.progress(move |phase, bytes, total| {
        let Ok(mut shown) = shown.lock() else { return };
        drop(shown.take_if(|(name, bar)| *name != phase.name || bar.length() != total));
        let new = || (phase.name.clone(), progress::bar("", total).with_message(phase.name.clone()));
        shown.get_or_insert_with(new).1.inc(bytes);
    })
}

pub fn run(args: &Args) -> Outcome {
    let (started, config) = (Instant::now(), args.config()?);
    let job = watched(Curate::new(&config)?.overwrite(args.overwrite));
    tell_kept(job.kept_folders());
    if job.has_no_stage() {
        let (kind, stages) = match config.chat {
            true => ("conversations", Curate::CHAT_STARTER_STAGES),
            false => ("web text", Curate::STARTER_STAGES),
        };
        let stages: Vec<_> = stages.iter().map(|stage| stage.name()).collect();
        notes::warn(format_args!(
            "no stage was named, so documents are only read; for {kind}, start with --stages {}",
            stages.join(",")
        ));
    }
    let phases = job.phases();
    if args.plan {
        let line = |(number, phase): (usize, &tokenloom_curate::Phase)| {
            ("phase", format!("{number}: {} tasks to {}", phase.tasks, phase.name))
        };
        let lines: Vec<_> = phases.iter().enumerate().map(line).collect();
        return output::summary(args.json, &json!({"phases": phases}), &lines);
    }
    if let Some((index, shares)) = args.task {
        let phase = args.phase.unwrap_or(0);
        let tasks = job.run_share(phase, index, shares)?;
        drop(job);
        let further =
            if phase + 1 < phases.len() { format!("--phase {}, or ", phase + 1) } else { String::new() };
        let next = format!(
            "when every share is done, run the same command with {further}--commit in place of --task"
        );
        let object = json!({"phase": phase, "phases": phases.len(), "tasks": tasks});
        return output::summary(args.json, &object, &[tasks_line(tasks), ("next", next)]);
    }
    let report = if args.commit { job.commit()? } else { job.run()? };
    drop(job);
    tell(&report);
    let mut lines = funnel(&report);
    lines.push(("report", config.out.unwrap_or_default().join("report.html").display().to_string()));
    lines.push(("time", format!("{:.3} s", started.elapsed().as_secs_f64())));
    output::summary(args.json, &json!(report), &lines)
}

/// Documents and bytes, of the job and of each stage.
fn funnel(report: &Report) -> Vec<(&'static str, String)> {
    let totals = |input: u64, kept: u64, dropped: u64| {
        let share = kept as f64 * 100.0 / input.max(1) as f64;
        let edits = input.checked_sub(kept + dropped).filter(|&size| size > 0);
        let edits = edits.map(|size| format!(", {} edited out", grouped(size))).unwrap_or_default();
        let [input, kept, dropped] = [input, kept, dropped].map(grouped);
        format!("{input} in, {kept} kept, {dropped} dropped{edits} ({share:.1}% kept)")
    };
    let mut lines = vec![("documents", totals(report.input, report.kept, report.dropped))];
    if let (Some(input), Some(kept), Some(dropped)) =
        (report.input_bytes, report.kept_bytes, report.dropped_bytes)
    {
        lines.push(("bytes", totals(input, kept, dropped)));
    }
    let width = report.stages.iter().map(|stage| stage.stage_name.chars().count()).fold(15, usize::max);
    lines.extend(report.stages.iter().map(|stage| {
        let bytes = stage
            .dropped_bytes
            .filter(|_| stage.dropped > 0)
            .map(|size| format!(" ({} bytes)", grouped(size)));
        let counts = stage.counts.iter().map(|(name, count)| format!(", {} {name}", grouped(*count)));
        let rest: String = bytes.into_iter().chain(counts).collect();
        ("", format!("{:<width$} {} dropped{rest}", stage.stage_name, grouped(stage.dropped)))
    }));
    lines
}

/// Tells which curated folders were taken to mean their kept documents.
pub fn tell_kept(folders: &[PathBuf]) {
    for folder in folders {
        notes::note(format_args!("reading {}/, and not the rejects and reports beside it", folder.display()));
    }
}

fn tell(report: &Report) {
    report.warnings.iter().take(WARNINGS_SHOWN).for_each(notes::warn);
    if let more @ 1.. = report.warnings.len().saturating_sub(WARNINGS_SHOWN) {
        notes::note(format_args!("the report has {more} more warnings"));
    }
}
