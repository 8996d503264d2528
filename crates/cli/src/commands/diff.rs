//! `tokenloom diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use tokenloom_data::{TensorComparison, TensorDiff, TensorFile, TensorVerdict, Tolerance};

use crate::Outcome;
use crate::output::{grouped, inert, print};

#[derive(clap::Args)]
pub struct Args {
    /// The safetensors file to check
    a: PathBuf,
    /// The safetensors file that it should equal
    b: PathBuf,
    /// Floats agree if |a - b| <= ATOL + RTOL * |b|
    #[arg(long, default_value_t = 0.0, allow_hyphen_values = true)]
    atol: f64,
    /// The relative part of that tolerance
    #[arg(long, default_value_t = 0.0, allow_hyphen_values = true)]
    rtol: f64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Outcome {
    let tolerance = Tolerance::new(args.atol, args.rtol)?;
    let diff = TensorDiff::between(&TensorFile::open(&args.a)?, &TensorFile::open(&args.b)?, tolerance)?;
    let first = diff.first_difference().map(|tensor| &tensor.name);
    match args.json {
        true => print(json!({"ok": first.is_none(), "first_difference": first, "tensors": diff.tensors}))?,
        false => print(format_args!("{}\n{}", table(&diff), conclusion(&diff)))?,
    }
    Ok(if first.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn table(diff: &TensorDiff) -> String {
    let heading =
        ["tensor", "shape", "type", "max abs", "max rel", "max ULP", "NaNs", "result"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(diff.tensors.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 8] = std::array::from_fn(width);
    let line = |row: &[String; 8]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

fn row(tensor: &TensorComparison) -> [String; 8] {
    let (specs, values) = ([&tensor.a, &tensor.b].map(Option::as_ref), tensor.values.as_ref());
    let figure = |value: f64| if value == 0.0 { "0".into() } else { format!("{value:.2e}") };
    [
        Some(inert(&tensor.name)),
        Some(sides(specs.into_iter().flatten().map(|spec| format!("{:?}", spec.shape)))),
        Some(sides(specs.into_iter().flatten().map(|spec| spec.dtype.clone()))),
        values.map(|values| figure(values.max_abs)),
        values.map(|values| figure(values.max_rel)),
        values.and_then(|values| values.max_ulp).map(grouped),
        values.map(|values| sides(values.nans.into_iter().map(grouped))),
        Some(result(tensor)),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

/// What both files say, or `A's / B's`.
fn sides(texts: impl Iterator<Item = String>) -> String {
    let mut texts: Vec<_> = texts.collect();
    texts.dedup();
    texts.join(" / ")
}

fn result(tensor: &TensorComparison) -> String {
    match (tensor.verdict, &tensor.values) {
        (TensorVerdict::Equal, _) => "equal".into(),
        (TensorVerdict::Close, _) => "close".into(),
        (TensorVerdict::TypesDiffer, _) => "types differ".into(),
        (TensorVerdict::ShapesDiffer, _) => "shapes differ".into(),
        (TensorVerdict::OnlyInA, _) => "missing from B".into(),
        (TensorVerdict::OnlyInB, _) => "missing from A".into(),
        (_, Some(values)) => format!("{} of {} differ", grouped(values.differing), grouped(values.count)),
        (_, None) => "bytes differ".into(),
    }
}

fn conclusion(diff: &TensorDiff) -> String {
    let count = |wanted: fn(TensorVerdict) -> bool| diff.tensors.iter().filter(|t| wanted(t.verdict)).count();
    let (total, equal) = (diff.tensors.len(), count(|verdict| verdict == TensorVerdict::Equal));
    let Some(first) = diff.first_difference() else {
        return format!("tensors that agree: all {total}, and {equal} of them bit for bit");
    };
    let detail = match first.values.as_ref().and_then(|values| values.first.as_ref()) {
        Some(pair) if first.verdict == TensorVerdict::ValuesDiffer => {
            format!("at {:?}, A has {} and B has {}", pair.index, pair.a, pair.b)
        }
        _ => result(first),
    };
    let differing = count(|verdict| !verdict.agrees());
    format!("tensors that differ: {differing} of {total}\nthe first is `{}`: {detail}", inert(&first.name))
}
