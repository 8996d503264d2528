//! `tokenloom diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use tokenloom_data::{TensorComparison, TensorDiff, TensorFile, TensorVerdict, Tolerance};

use crate::output::{grouped, inert, print};
use crate::{Outcome, notes};

/// The table of steps is thinned to about this many rows.
const STEPS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The safetensors file to check
    a: PathBuf,
    /// The safetensors file that it should equal
    b: PathBuf,
    /// `auto` takes the limits of torch.testing.assert_close for the narrower type, so that two types of float may agree
    #[arg(long, value_name = "NAME", default_value = "exact", value_parser = ["exact", "auto"])]
    tolerance: String,
    /// Floats agree if |a - b| <= ATOL + RTOL * |b|. It replaces that part of --tolerance
    #[arg(long, allow_hyphen_values = true)]
    atol: Option<f64>,
    /// The relative part of that tolerance
    #[arg(long, allow_hyphen_values = true)]
    rtol: Option<f64>,
    /// Replace the first match in both files' names, with ${1} for a group. It may be repeated
    #[arg(long, value_name = "REGEX=NEW", value_parser = pattern_and_replacement)]
    rename: Vec<(String, String)>,
    /// Leave out the names that match. It may be repeated
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<String>,
    /// List only the tensors that differ
    #[arg(long)]
    only_different: bool,
    /// Count NaN on both sides as a difference, which is otherwise a warning
    #[arg(long)]
    fail_on_nan: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn pattern_and_replacement(rule: &str) -> Result<(String, String), &'static str> {
    let (pattern, new) = rule.rsplit_once('=').ok_or("write it as REGEX=NEW, such as '^layers=blocks'")?;
    Ok((pattern.into(), new.into()))
}

pub fn run(args: &Args) -> Outcome {
    let diff = compare(args)?;
    let listed: Vec<_> =
        diff.tensors.iter().filter(|tensor| !(args.only_different && tensor.verdict.agrees())).collect();
    let [first, beyond_rounding] =
        [diff.first_difference(), diff.first_beyond_rounding()].map(|tensor| Some(&tensor?.name));
    match args.json {
        true => print(json!({
            "ok": first.is_none(),
            "first_difference": first,
            "first_beyond_rounding": beyond_rounding,
            "tensors": listed,
            "steps": diff.steps,
            "warnings": diff.warnings,
        }))?,
        false => print(format_args!("{}{}{}", tensor_table(&listed), step_table(&diff), conclusion(&diff)))?,
    }
    diff.warnings.iter().for_each(|warning| notes::warn(inert(warning)));
    Ok(if first.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn compare(args: &Args) -> tokenloom_base::Result<TensorDiff> {
    let tolerance = if args.tolerance == "auto" { Tolerance::auto() } else { Tolerance::default() };
    let tolerance = args.atol.map_or(Ok(tolerance), |atol| tolerance.atol(atol))?;
    let tolerance = args.rtol.map_or(Ok(tolerance), |rtol| tolerance.rtol(rtol))?;
    let mut builder = TensorDiff::builder().tolerance(tolerance).fail_on_nan(args.fail_on_nan);
    for (pattern, replacement) in &args.rename {
        builder = builder.rename(pattern, replacement)?;
    }
    for pattern in &args.ignore {
        builder = builder.ignore(pattern)?;
    }
    builder.between(&TensorFile::open(&args.a)?, &TensorFile::open(&args.b)?)
}

/// Aligned columns and a blank line, or with no rows nothing.
fn table<const N: usize>(heading: [&str; N], mut rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, heading.map(String::from));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let pad =
            |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count());
        format!("{}\n", row.iter().zip(widths).map(pad).collect::<String>().trim_end())
    };
    rows.iter().map(line).collect::<String>() + "\n"
}

fn tensor_table(tensors: &[&TensorComparison]) -> String {
    let hint = if tensors.iter().any(|tensor| !tensor.hints.is_empty()) { "hint" } else { "" };
    let heading = ["tensor", "shape", "type", "max abs", "max rel", "max ULP", "NaNs", "result", hint];
    table(heading, tensors.iter().copied().map(row).collect())
}

fn row(tensor: &TensorComparison) -> [String; 9] {
    let (specs, values) = ([&tensor.a, &tensor.b].map(Option::as_ref), tensor.values.as_ref());
    [
        Some(inert(&tensor.name)),
        sides(specs.into_iter().flatten().map(|spec| format!("{:?}", spec.shape))),
        sides(specs.into_iter().flatten().map(|spec| spec.dtype.clone())),
        values.map(|values| figure(values.max_abs)),
        values.map(|values| figure(values.max_rel)),
        values.and_then(|values| values.max_ulp).map(grouped),
        values.and_then(|values| sides(values.nans.into_iter().map(grouped))),
        Some(result(tensor)),
        Some(hints(tensor)),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

fn figure(value: f64) -> String {
    if value == 0.0 { "0".into() } else { format!("{value:.2e}") }
}

/// What both files say, or `A's / B's`.
fn sides(texts: impl Iterator<Item = String>) -> Option<String> {
    let mut texts: Vec<_> = texts.collect();
    texts.dedup();
    (!texts.is_empty()).then(|| texts.join(" / "))
}

fn result(tensor: &TensorComparison) -> String {
    match (tensor.verdict, &tensor.values) {
        (TensorVerdict::Equal, _) => "equal".into(),
        (TensorVerdict::Close, _) => "close".into(),
        (TensorVerdict::TypesDiffer, _) => "types differ".into(),
        (TensorVerdict::ShapesDiffer, _) => "shapes differ".into(),
        (TensorVerdict::OnlyInA, _) => "missing from B".into(),
        (TensorVerdict::OnlyInB, _) => "missing from A".into(),
        (TensorVerdict::NoGradientInA, _) => "no gradient in A".into(),
        (TensorVerdict::NoGradientInB, _) => "no gradient in B".into(),
        (TensorVerdict::NoGradient, _) => "no gradient in either".into(),
        (TensorVerdict::NanInBoth, _) => "NaN in both".into(),
        (TensorVerdict::NotCompared, _) => "not compared".into(),
        (_, Some(values)) => format!("{} of {} differ", grouped(values.differing), grouped(values.count)),
        (_, None) => "bytes differ".into(),
    }
}

fn hints(tensor: &TensorComparison) -> String {
    inert(&tensor.hints.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

/// How the error grows: the step at which it starts, the first that differs, the last, and some evenly between.
fn step_table(TensorDiff { steps, .. }: &TensorDiff) -> String {
    let first_differing = steps.iter().position(|step| step.differing > 0);
    let Some(start) = steps.iter().position(|step| step.differing > 0 || step.worst.is_some()) else {
        return String::new();
    };
    let every = steps.len().div_ceil(STEPS_SHOWN);
    let is_shown = |at: usize| {
        at.is_multiple_of(every) || [start, steps.len() - 1].contains(&at) || Some(at) == first_differing
    };
    let row = |at: usize| {
        let step = &steps[at];
        [
            step.step.to_string(),
            format!("{} of {}", grouped(step.differing), grouped(step.tensors)),
            figure(step.max_abs),
            figure(step.rel_l2),
            step.worst.as_deref().map_or("-".into(), inert),
        ]
    };
    let rows = (0..steps.len()).filter(|&at| is_shown(at)).map(row).collect();
    table(["step", "differ", "max abs", "rel L2", "worst tensor"], rows)
}

fn conclusion(diff: &TensorDiff) -> String {
    let count = |wanted: fn(TensorVerdict) -> bool| diff.tensors.iter().filter(|t| wanted(t.verdict)).count();
    let total = count(TensorVerdict::was_compared);
    let mut lines = Vec::new();
    if let unpaired @ 1.. = diff.tensors.len() - total {
        lines.push(format!("outputs that only one side records: {unpaired}"));
    }
    let Some(first) = diff.first_difference() else {
        let equal = count(|verdict| matches!(verdict, TensorVerdict::Equal | TensorVerdict::NoGradient));
        lines.push(format!("tensors that agree: all {total}, and {equal} of them bit for bit"));
        return lines.join("\n");
    };
    lines.push(format!("tensors that differ: {} of {total}", count(|verdict| !verdict.agrees())));
    lines.push(format!("the first is {}", finding(first)));
    let Some(beyond) = diff.first_beyond_rounding() else {
        lines.push("none differs by more than rounding".into());
        return lines.join("\n");
    };
    if beyond.name != first.name {
        lines.push(format!("the first beyond rounding is {}", finding(beyond)));
    }
    let before = diff.tensors.iter().rev().skip_while(|tensor| tensor.name != beyond.name).skip(1);
    let mut unchecked: Vec<_> = before
        .take_while(|tensor| !tensor.verdict.was_compared())
        .map(|tensor| inert(&tensor.name))
        .collect();
    unchecked.reverse();
    if !unchecked.is_empty() {
        lines.push(format!("just before it, and not compared: `{}`", unchecked.join("`, `")));
    }
    lines.join("\n")
}

fn finding(tensor: &TensorComparison) -> String {
    let detail = match tensor.values.as_ref().and_then(|values| values.first.as_ref()) {
        Some(pair) if tensor.verdict == TensorVerdict::ValuesDiffer => {
            format!("at {:?}, A has {} and B has {}", pair.index, pair.a, pair.b)
        }
        _ => result(tensor),
    };
    let hints = if tensor.hints.is_empty() { String::new() } else { format!(" ({})", hints(tensor)) };
    format!("`{}`: {detail}{hints}", inert(&tensor.name))
}
