//! `--task I/N`, which `prepare` and `curate` have alike.

use tokenloom_data::TaskReport;

/// Parses `I/N`.
pub fn share(text: &str) -> Result<(u64, u64), String> {
    let numbers =
        text.split_once('/').and_then(|(index, shares)| Some((index.parse().ok()?, shares.parse().ok()?)));
    numbers.ok_or_else(|| "expected two whole numbers, such as 0/8".into())
}

pub fn tasks_line(TaskReport { planned, ran, kept, .. }: TaskReport) -> (&'static str, String) {
    ("tasks", format!("{ran} run and {kept} found finished, of {planned} planned"))
}
