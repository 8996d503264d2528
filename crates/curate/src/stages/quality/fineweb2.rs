//! One of FineWeb 2's files for a language, such as `fra_Latn.yml`, as a preset. Its name gives the language and script.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use tokenloom_base::choice::unknown_name;
use tokenloom_base::{Result, ensure, error};
use tokenloom_location::Location;
use yaml_rust2::{Yaml, YamlLoader};

use super::config::check_limit;
use super::preset::{OFF, Preset};
use super::words::{self, Split};
use crate::stages::language::code_of;

/// The keys that hold one limit, each with our name for its rule.
const LIMITS: [(&str, &str); 7] = [
    ("dup_line_frac", "repeated-lines"),
    ("language_score", "low-language-score"),
    ("line_punct_thr", "unpunctuated-lines"),
    ("max_avg_word_length", "long-words"),
    ("max_non_alpha_words_ratio", "few-letter-words"),
    ("min_avg_word_length", "short-words"),
    ("new_line_ratio", "list-like"),
];
const LISTS: [&str; 3] = ["dup_n_grams", "stopwords", "top_n_grams"];
/// FineWeb 2 finds words in these scripts with dictionaries that we do not have.
const SEGMENTED: [&str; 8] = ["Hang", "Jpan", "Khmr", "Lana", "Laoo", "Mymr", "Thai", "Tibt"];
/// For these, it splits no word at a hyphen.
const HYPHENATED: [&str; 8] = ["dan", "deu", "fin", "nld", "nob", "por", "spa", "swe"];

pub fn load(path: &Path) -> Result<Preset> {
    let file = Location::parse(path)?;
    let (text, name) = (file.read_text()?, path.file_name().unwrap_or_default().to_string_lossy());
    let label = Regex::new("[a-z]{3}_[A-Z][a-z]{3}").expect("the pattern is valid").find(&name);
    let unnamed = || {
        error!(Settings, "its name should give the language and script, as FineWeb 2's `fra_Latn.yml` does")
    };
    let preset = label.ok_or_else(unnamed).and_then(|label| parse(label.as_str(), &text));
    preset.map_err(|error| error.at(format_args!("in the preset {file}")))
}

fn parse(label: &str, text: &str) -> Result<Preset> {
    let documents = YamlLoader::load_from_str(text).map_err(|cause| {
        // Escaped, the lines show what an editor hides. The fault is often found a line late.
        let (line, why) = (cause.marker().line(), cause.info());
        let near = Vec::from_iter(text.lines().take(line).skip(line.saturating_sub(2))).join("\n");
        error!(Input, "this is not valid YAML ({why}), near line {line}: {:.120}", format!("{near:?}"))
    })?;
    let [table @ Yaml::Hash(keys)] = &documents[..] else {
        return Err(error!(
            Input,
            "expected the keys of one of FineWeb 2's files, such as `dup_line_frac: 0.3`"
        ));
    };
    let known: Vec<_> = LIMITS.iter().map(|limit| limit.0).chain(LISTS).collect();
    if let Some(key) =
        keys.keys().map(|key| word(key).unwrap_or_default()).find(|key| !known.contains(&&key[..]))
    {
        return Err(unknown_name(&key, &known));
    }
    if let Some(key) = known.iter().find(|&&key| table[key].is_badvalue()) {
        return Err(error!(Input, "`{key}` is missing; the file may have been cut short"));
    }

    // All else is the same for every language, so Mandarin's has it. FineWeb 2 has no rules against spam.
    let mut preset = Preset::built_in("zh").remove(0);
    ["keyword-stuffing", "few-distinct-words"].iter().for_each(|rule| preset.set(rule, OFF));
    for (key, rule) in LIMITS {
        // To datatrove, 0 turns these off.
        let may_be_off = ["repeated-lines", "long-words"].contains(&rule);
        let limit = limit(key, rule, &table[key])?;
        preset.set(rule, if may_be_off && limit == 0.0 { OFF } else { limit });
    }
    set_ngrams(&mut preset, table, "top_n_grams", 2..=4, |n| format!("top-{n}-gram"))?;
    set_ngrams(&mut preset, table, "dup_n_grams", 5..=10, |n| format!("repeated-{n}-grams"))?;
    let stop_words =
        table["stopwords"].as_vec().and_then(|list| list.iter().map(word).collect::<Option<Vec<_>>>());
    preset.stop_words = stop_words.ok_or_else(|| error!(Input, "`stopwords` should be a list of words"))?;

    let split = match &label[4..] {
        "Hani" => Some(words::chinese as Split),
        script if SEGMENTED.contains(&script) => None,
        _ if HYPHENATED.contains(&&label[..3]) => Some(words::hyphenated as Split),
        _ if preset.stop_words.iter().any(|word| word.ends_with(['\'', '’'])) => {
            Some(words::elided as Split)
        }
        _ => Some(words::spaced as Split),
    };
    (preset.key, preset.note, preset.code) =
        (label.into(), format!("judged-by-{label}").into(), code_of(label));
    (preset.split, preset.ends_sentence) = (split, ends_sentence);
    Ok(preset)
}

/// A word that looks like a number is a word all the same.
fn word(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        _ => None,
    }
}

fn limit(key: &str, rule: &str, value: &Yaml) -> Result<f64> {
    let text = word(value).unwrap_or_default();
    let limit = text
        .parse()
        .map_err(|_| error!(Input, "`{key}` is `{text}`, and should be a number such as 0.25"))?;
    check_limit(key, rule, limit).map(|()| limit)
}

/// Takes a list of pairs, each of an n and its limit.
fn set_ngrams(
    preset: &mut Preset,
    table: &Yaml,
    key: &str,
    sizes: std::ops::RangeInclusive<i64>,
    rule_of: fn(i64) -> String,
) -> Result<()> {
    let pairs = table[key].as_vec().map_or(&[][..], |pairs| pairs);
    let mut found: Vec<_> =
        pairs.iter().filter(|pair| pair[2].is_badvalue()).map(|pair| pair[0].as_i64()).collect();
    found.sort_unstable();
    ensure!(
        found.len() == pairs.len() && found.into_iter().eq(sizes.clone().map(Some)),
        Input,
        "`{key}` should have a pair of n and its limit for each n from {} to {}",
        sizes.start(),
        sizes.end()
    );
    for pair in pairs {
        let rule = rule_of(pair[0].as_i64().unwrap_or_default());
        preset.set(&rule, limit(key, &rule, &pair[1])?);
    }
    Ok(())
}

fn ends_sentence(line: &str) -> bool {
    static END: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{Sentence_Terminal}។៕]$").expect("the pattern is valid"));
    END.is_match(line)
}
