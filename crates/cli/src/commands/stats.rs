//! `tokenloom batches --stats`.

use std::time::Instant;

use serde_json::json;
use tokenloom_data::{BatchInfo, Config, Loader, SourceReport, State, TailReport, Warning};

use crate::Outcome;
use crate::output::{self, grouped, percent};

/// What this rank has been given.
pub struct Stats {
    started: Instant,
    first_batch_seconds: Option<f64>,
    pub batches: u64,
    rows: u64,
    slots: u64,
    padding: u64,
    loss_tokens: u64,
    loss_bytes: Option<u64>,
    excluded: u64,
    pub state: State,
}

impl Stats {
    pub fn new(started: Instant, state: State) -> Self {
        Self {
            started,
            first_batch_seconds: None,
            batches: 0,
            rows: 0,
            slots: 0,
            padding: 0,
            loss_tokens: 0,
            loss_bytes: None,
            excluded: 0,
            state,
        }
    }

    pub fn add(&mut self, info: BatchInfo, loss_bytes: Option<u64>) {
        self.first_batch_seconds.get_or_insert_with(|| self.started.elapsed().as_secs_f64());
        self.batches += 1;
        self.rows += info.rows as u64;
        self.slots += (info.rows * info.width) as u64;
        self.padding += info.padding;
        self.loss_tokens += info.loss_tokens;
        self.loss_bytes = loss_bytes.map(|bytes| bytes + self.loss_bytes.unwrap_or(0));
        self.excluded += info.excluded;
        self.state = info.state;
    }

    pub fn excluded_line(&self, config: &Config) -> Option<String> {
        (!config.exclude.is_empty())
            .then(|| format!("{} slots of excluded documents became padding", grouped(self.excluded)))
    }

    pub fn mixture_lines(&self, loader: &Loader) -> Vec<String> {
        let line = |SourceReport { name, weight, rows, share, passes, .. }| {
            format!(
                "{name}: {} rows, a share of {} for a weight of {}, {passes:.3} passes",
                grouped(rows),
                percent(share),
                percent(weight)
            )
        };
        loader.mixture_report(&self.state).into_iter().map(line).collect()
    }

    pub fn print(&self, config: &Config, loader: &Loader, json: bool) -> Outcome {
        let (seconds, tokens) = (self.started.elapsed().as_secs_f64(), self.slots - self.padding);
        let (padding_share, tokens_per_second) =
            (self.padding as f64 / self.slots.max(1) as f64, (tokens as f64 / seconds) as u64);
        let (coverage, tail, read) = (loader.coverage(), loader.tail_report(), loader.read_report());
        let documents = loader.document_count();
        let object = json!({
            "batches": self.batches,
            "rows": self.rows,
            "tokens": tokens,
            "loss_tokens": self.loss_tokens,
            "loss_bytes": self.loss_bytes,
            "padding": self.padding,
            "excluded": self.excluded,
            "padding_share": padding_share,
            "lost_share": coverage.map(|coverage| coverage.lost_share()),
            "seconds": seconds,
            "first_batch_seconds": self.first_batch_seconds,
            "tokens_per_second": tokens_per_second,
            "data": coverage.map(|epoch| json!({"split": config.split, "documents": documents, "tokens": epoch.tokens})),
            "epoch": coverage,
            "sampled_rows": loader.sampled_rows(),
            "tail": tail,
            "sources": loader.mixture_report(&self.state),
            "read": read,
        });

        let mut lines = vec![
            ("batches", grouped(self.batches)),
            ("rows", grouped(self.rows)),
            ("tokens", format!("{}, with {} in the loss", grouped(tokens), grouped(self.loss_tokens))),
            ("padding", format!("{} slots ({})", grouped(self.padding), percent(padding_share))),
        ];
        lines.extend(self.loss_bytes.map(|bytes| ("bytes", format!("{} in the loss", grouped(bytes)))));
        lines.extend(self.excluded_line(config).map(|line| ("excluded", line)));
        if let Some(epoch) = coverage {
            let [lost, untrained, pairs] =
                [epoch.lost_tokens, epoch.untrained_pairs, epoch.pairs].map(grouped);
            lines.push((
                "data",
                format!(
                    "{}{} tokens, {} rows an epoch",
                    documents.map(|count| format!("{} documents, ", grouped(count))).unwrap_or_default(),
                    grouped(epoch.tokens),
                    grouped(epoch.rows)
                ),
            ));
            lines.push((
                "lost",
                format!(
                    "{lost} tokens an epoch ({}); {untrained} of {pairs} pairs untrained",
                    percent(epoch.lost_share())
                ),
            ));
            if let Some(loss) = epoch.loss.filter(|loss| loss.lost_by_drop > 0) {
                let texts = Warning::overlong_conversations(&loader.layout(), &epoch, &loss);
                lines.extend(["overlong", ""].into_iter().zip(texts));
            }
        }
        let sampled = |rows| {
            format!("{} rows are served an epoch; `data` and `lost` count every row once", grouped(rows))
        };
        lines.extend(loader.sampled_rows().map(|rows| ("sampled", sampled(rows))));
        if tail != TailReport::default() {
            lines.push((
                "tail",
                format!(
                    "rows an epoch: {} dropped, {} repeated, {} filler",
                    tail.dropped_rows, tail.repeated_rows, tail.filler_rows
                ),
            ));
        }
        lines.extend(self.mixture_lines(loader).into_iter().map(|line| ("source", line)));
        lines.push((
            "speed",
            format!("{} tokens a second, {seconds:.3} s in all", grouped(tokens_per_second)),
        ));
        output::summary(json, &object, &lines)
    }
}
