//! Drops documents that hold an item of a benchmark, whatever its case, spacing and punctuation.
//!
//! Each string field of an item is a passage of its own, so a question is found without its answer. One
//! shared n-gram is no proof, since `1 2 3 … 13` is one, so a share of a passage's n-grams must be there.
//! An n-gram does not count where another operator stands in the place of the item's.

use std::path::PathBuf;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenloom_base::{Error, Result, ensure};
use tokenloom_corpus::{Corpus, Documents, InputFormat, InputRange, ReadOptions, parse_record};

use crate::config::check_share;
use crate::stage::{Notes, Verdict};
use crate::text::{Operand, mix, operands, operators_conflict};
use crate::{Document, Rejection, Stage};

/// An item with no passage of `ngram` tokens is matched whole, down to this many.
const MIN_TOKENS: usize = 6;
/// A table's header is known by one of these.
const COLUMNS: [&str; 7] = ["question", "prompt", "problem", "text", "input", "instruction", "query"];
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// The settings of the `decontaminate` stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DecontaminateConfig {
    /// Files, folders or globs of records, or of plain text with one item a line.
    pub benchmarks: Vec<PathBuf>,
    /// The fields that are looked for. By default every string is.
    pub fields: Vec<String>,
    /// The words in an n-gram, or the characters in a script without spaces. The default is 13.
    pub ngram: usize,
    /// The share of a field's n-grams that condemns a document. The default is 0.3. With 0, one is enough.
    pub min_share: f64,
}

impl Default for DecontaminateConfig {
    fn default() -> Self {
        Self { benchmarks: Vec::new(), fields: Vec::new(), ngram: 13, min_share: 0.3 }
    }
}

struct Passage {
    /// The file, the item's number and id, and the field.
    name: String,
    ngrams: usize,
    tokens: Vec<Operand>,
}

#[derive(Default)]
pub struct Benchmarks {
    config: DecontaminateConfig,
    passages: Vec<Passage>,
    /// The passages that hold each n-gram, and where in each it starts.
    holders: HashMap<u64, Vec<[u32; 2]>>,
    /// The lengths that n-grams have.
    lengths: Vec<usize>,
    too_short: u64,
}

impl Benchmarks {
    pub fn new(config: &DecontaminateConfig) -> Result<Self> {
        ensure!(
            !config.benchmarks.is_empty(),
            Settings,
            "the `decontaminate` stage needs files to look for; pass --benchmark FILE, or set `decontaminate.benchmarks`"
        );
        ensure!((2..=100).contains(&config.ngram), Settings, "`decontaminate.ngram` should be from 2 to 100");
        check_share("decontaminate.min_share", config.min_share)?;
        let columns: Vec<_> = config.fields.iter().map(String::as_str).chain(COLUMNS).collect();
        let options = ReadOptions::default().documents(Documents::Line);
        let corpus = Corpus::open(&config.benchmarks, &options)?.whole_records(&columns)?;
        let mut benchmarks = Self { config: config.clone(), ..Self::default() };
        for input_range in corpus.whole() {
            let (input, before) = (input_range.input.name.clone(), benchmarks.passages.len());
            benchmarks.read(&corpus, input_range).map_err(with_advice)?;
            ensure!(
                benchmarks.passages.len() > before,
                Input,
                "the benchmark {input} has no item of {MIN_TOKENS} words or more{}",
                if config.fields.is_empty() { "" } else { " in `decontaminate.fields`" }
            );
        }
        Ok(benchmarks)
    }

    fn read(&mut self, corpus: &Corpus, input_range: InputRange) -> Result<()> {
        let (file, mut number) = (input_range.input.relative_name.clone(), 0);
        let is_text = corpus.peek(&input_range.input)?.format == InputFormat::Text;
        let mut visitor = corpus.visitor();
        for chunk in corpus.record_chunks(vec![input_range]) {
            let mut add = |id: Option<&Value>, fields: &[(String, String)]| {
                number += 1;
                let id =
                    id.map(|id| format!(" ({})", id.as_str().map_or_else(|| id.to_string(), Into::into)));
                self.add(&format!("{file}:{number}{}", id.unwrap_or_default()), fields);
            };
            match is_text {
                true => visitor.visit(&chunk?, |line, _| add(None, &[("text".into(), line.into())]))?,
                false => visitor.visit_records(&chunk?, |source, _| {
                    let (record, mut fields) = (parse_record(source)?, Vec::new());
                    strings_in(&record, "", &mut fields);
                    add(record.get("task_id").or(record.get("id")), &fields);
                    Ok(())
                })?,
            };
        }
        Ok(())
    }

    fn add(&mut self, item: &str, fields: &[(String, String)]) {
        let is_wanted = |path: &str| {
            let covers = |field: &String| {
                path == field || path.strip_prefix(field).is_some_and(|rest| rest.starts_with('.'))
            };
            self.config.fields.is_empty() || self.config.fields.iter().any(covers)
        };
        let wanted = fields.iter().filter(|(path, _)| is_wanted(path));
        let fields: Vec<_> = wanted.map(|(path, text)| (path, tokens_of(text))).collect();
        // Beside a long passage, a short one such as `return a + b` would only raise false alarms.
        let length = fields.iter().map(|field| field.1.len()).max().unwrap_or(0).min(self.config.ngram);
        if length < MIN_TOKENS.min(self.config.ngram) {
            self.too_short += 1;
            return;
        }
        // A short question beside a long answer is still worth finding.
        let is_asked = |path: &str| COLUMNS.iter().any(|name| name.eq_ignore_ascii_case(path));
        for (path, tokens) in fields {
            let length =
                if is_asked(path) && tokens.len() >= MIN_TOKENS { length.min(tokens.len()) } else { length };
            let mut ngrams: Vec<_> = ngrams_of(&tokens, length).zip(0..).collect();
            ngrams.sort_unstable();
            ngrams.dedup_by_key(|(ngram, _)| *ngram);
            if ngrams.is_empty() {
                continue;
            } else if !self.lengths.contains(&length) {
                self.lengths.push(length);
            }
            for &((hash, _), start) in &ngrams {
                self.holders.entry(hash).or_default().push([self.passages.len() as u32, start]);
            }
            ngrams.dedup_by_key(|((hash, _), _)| *hash);
            let ngrams = ngrams.len();
            self.passages.push(Passage { name: format!("{item}, field `{path}`"), ngrams, tokens });
        }
    }

    pub fn warning(&self) -> Option<String> {
        let count = Some(self.too_short).filter(|&count| count > 0)?;
        Some(format!("{count} benchmark items have under {MIN_TOKENS} words, and were not looked for"))
    }

    pub fn judge(&self, document: &mut Document, _: &mut Notes) -> Verdict {
        let texts: Vec<_> = document.texts().iter().map(|text| tokens_of(text)).collect();
        let all = self
            .lengths
            .iter()
            .flat_map(|&length| texts.iter().flat_map(move |tokens| ngrams_of(tokens, length)));
        let mut shared: Vec<_> = all.filter(|(hash, _)| self.holders.contains_key(hash)).collect();
        shared.sort_unstable();
        shared.dedup();
        let mut holders = Vec::new();
        for (hash, ngram) in shared {
            let agrees = |&&[passage, start]: &&[u32; 2]| {
                !operators_conflict(
                    &ngram[1..],
                    &self.passages[passage as usize].tokens[start as usize + 1..],
                )
            };
            holders.extend(self.holders[&hash].iter().filter(agrees).map(|&[passage, _]| (passage, hash)));
        }
        holders.sort_unstable();
        holders.dedup();
        let found =
            holders.chunk_by(|a, b| a.0 == b.0).map(|run| (&self.passages[run[0].0 as usize], run.len()));
        let condemning =
            found.filter(|(passage, count)| *count as f64 >= self.config.min_share * passage.ngrams as f64);
        // Of passages that are equally complete, the longest says most.
        let best = condemning
            .min_by_key(|(passage, count)| std::cmp::Reverse((count * 100 / passage.ngrams, *count)));
        best.map_or(Ok(()), |(Passage { name, ngrams, .. }, count)| {
            Err(Rejection::new(
                Stage::Decontaminate,
                "benchmark-overlap",
                format!("{name}: {count} of {ngrams} n-grams"),
            ))
        })
    }
}

/// Reading advises `--field`, which is for the inputs and not for a benchmark.
fn with_advice(cause: Error) -> Error {
    const ADVICE: &str = "name some in `decontaminate.fields`, or call a table with no header .txt";
    let advises_field = cause.settings().any(|setting| setting == "field");
    if advises_field { cause.reworded(|message| message.with_advice(ADVICE)) } else { cause }
}

/// Every string in `value`, with its path.
fn strings_in(value: &Value, path: &str, found: &mut Vec<(String, String)>) {
    let below = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
    match value {
        Value::String(text) => found.push((path.into(), text.clone())),
        Value::Array(items) => {
            (0..).zip(items).for_each(|(at, item): (u32, _)| strings_in(item, &below(&at.to_string()), found))
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| strings_in(field, &below(name), found))
        }
        _ => {}
    }
}

fn tokens_of(text: &str) -> Vec<Operand> {
    operands(text).into_iter().filter(|token| token.word != 0).collect()
}

/// Each run of `length` tokens, with a rolling hash of its words.
fn ngrams_of(tokens: &[Operand], length: usize) -> impl Iterator<Item = (u64, &[Operand])> {
    let (oldest, mut hash) = (BASE.wrapping_pow(length as u32), 0_u64);
    let hashes = tokens.iter().enumerate().map(move |(at, token)| {
        let leaving = at.checked_sub(length).map_or(0, |at| mix(tokens[at].word).wrapping_mul(oldest));
        hash = hash.wrapping_mul(BASE).wrapping_add(mix(token.word)).wrapping_sub(leaving);
        hash
    });
    hashes.skip(length - 1).zip(tokens.windows(length))
}
