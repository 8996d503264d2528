//! A comparison as tables of text, which the terminal and the page share.

use std::fmt;

use tokenloom_base::html::grouped;

use super::{ComparedTokenizer, ComparisonReport, EncodedSample};

pub(super) const OVERVIEW: [&str; 9] = [
    "tokenizer",
    "requested",
    "actual",
    "tokens",
    "bytes a token",
    "unknowns",
    "rare",
    "width",
    "parameters",
];
pub(super) const SAMPLE: [&str; 6] =
    ["tokenizer", "tokens", "bytes a token", "unknowns", "round trip", "decoded"];

impl ComparisonReport {
    pub(super) fn caption(&self) -> String {
        format!(
            "Tokens are counted on {} ({} bytes). A rare token occurs there fewer than {} times. \
             Parameters are those of an embedding of width {}.",
            self.corpus,
            grouped(self.read.text_bytes),
            grouped(self.rare_below),
            grouped(self.dim)
        )
    }

    pub(super) fn overview(&self) -> Vec<Vec<String>> {
        let row = |tokenizer: &ComparedTokenizer| {
            vec![
                tokenizer.name.clone(),
                tokenizer.requested_size.map_or_else(|| "-".into(), grouped),
                grouped(tokenizer.actual_size),
                grouped(tokenizer.corpus_tokens),
                format!("{:.2}", tokenizer.bytes_per_token),
                grouped(tokenizer.unknowns),
                format!("{:.1}%", tokenizer.rare_share * 100.0),
                tokenizer.dtype.to_string(),
                grouped(tokenizer.embedding_parameters),
            ]
        };
        self.tokenizers.iter().map(row).collect()
    }

    pub(super) fn settings(&self) -> Vec<Vec<String>> {
        let row = |tokenizer: &ComparedTokenizer| {
            let reason =
                tokenizer.size_reason.as_ref().map(|reason| format!("; the size differs because {reason}"));
            vec![tokenizer.name.clone(), tokenizer.settings.clone() + &reason.unwrap_or_default()]
        };
        self.tokenizers.iter().map(row).collect()
    }

    /// For each sample, each tokenizer's name and what it made of it.
    pub(super) fn by_sample(&self) -> impl Iterator<Item = Vec<(&str, &EncodedSample)>> {
        let column =
            |at: usize| self.tokenizers.iter().filter_map(move |it| Some((&*it.name, it.samples.get(at)?)));
        (0..).map(move |at| column(at).collect::<Vec<_>>()).take_while(|column| !column.is_empty())
    }
}

pub(super) fn sample_rows(column: &[(&str, &EncodedSample)]) -> Vec<Vec<String>> {
    let row = |&(name, sample): &(&str, &EncodedSample)| {
        vec![
            name.into(),
            grouped(sample.tokens),
            format!("{:.2}", sample.bytes_per_token),
            grouped(sample.unknowns),
            if sample.round_trips { "yes" } else { "no" }.into(),
            quoted(&sample.decoded),
        ]
    };
    column.iter().map(row).collect()
}

/// The start of `text` in quotes, on one line.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Columns of words are set to the left, and the others to the right.
fn write_table(f: &mut fmt::Formatter<'_>, headings: &[&str], mut rows: Vec<Vec<String>>) -> fmt::Result {
    rows.insert(0, headings.iter().map(|&heading| heading.into()).collect());
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..headings.len()).map(width).collect();
    for row in &rows {
        for (at, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            match headings[at] {
                "tokenizer" => write!(f, "{cell:<width$}")?,
                "settings" | "decoded" => write!(f, "  {cell}")?,
                _ => write!(f, "  {cell:>width$}")?,
            }
        }
        writeln!(f)?;
    }
    Ok(())
}

impl fmt::Display for ComparisonReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_table(f, &OVERVIEW, self.overview())?;
        writeln!(f, "{}\n", self.caption())?;
        write_table(f, &["tokenizer", "settings"], self.settings())?;
        for column in self.by_sample() {
            writeln!(f, "\n{}: {}", column[0].1.name, quoted(&column[0].1.text))?;
            write_table(f, &SAMPLE, sample_rows(&column))?;
        }
        Ok(())
    }
}
