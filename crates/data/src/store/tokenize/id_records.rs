//! Records that hold ids already, as transformers' tokenizers and TRL leave them in a dataset.
//!
//! A job's first record decides whether it reads ids, and whether its store has loss bits, since the manifest and every
//! shard have to agree on both before any is written.

use std::borrow::Cow;

use serde_json::Value;
use tokenloom_base::Result;
use tokenloom_corpus::{Corpus, parse_record, position};
use tokenloom_tokenizer::{ChatSettings, Loss, TokenId, Tokenizer};

use crate::{Dtype, IGNORE_INDEX};

const INPUT_IDS: &str = "input_ids";
const LABELS: &str = "labels";
const ATTENTION_MASK: &str = "attention_mask";
/// As verl, TRL, transformers (today and earlier) and OLMo name it. A token counts only where all that are there say so.
const LOSS_MASKS: [&str; 5] =
    ["loss_mask", "completion_mask", "assistant_masks", "assistant_tokens_mask", "label_mask"];

/// How a corpus's records hold ids.
#[derive(Clone)]
pub(super) struct IdRecords {
    pub field: String,
    /// What the store records, if it has loss bits.
    pub marked: Option<ChatSettings>,
    /// The setting. Without it, every record has to be as the first is.
    loss: Option<Loss>,
}

/// One record's tokens, without its padding.
#[derive(Default)]
pub(super) struct Sequence {
    pub ids: Vec<TokenId>,
    pub loss: Vec<bool>,
}

impl IdRecords {
    /// `None` for a corpus of text.
    pub fn of(corpus: &Corpus, loss: Option<Loss>) -> Result<Option<Self>> {
        let (named, first) = (corpus.options().field_name(), corpus.first_record()?.unwrap_or_default());
        let field = match (named, find(&first, named)) {
            ("text", None) if find(&first, INPUT_IDS).is_some() => INPUT_IDS,
            (_, Some((_, Value::Array(items)))) if named != "text" && are_ids(items) => named,
            _ if named.rsplit('.').next() == Some(INPUT_IDS) => named,
            _ => return Ok(None),
        };
        let has_marks = find(&first, field).is_some_and(|(holder, _)| marks(holder).next().is_some());
        let marked = loss.map_or(has_marks, |loss| loss == Loss::Labels).then(|| {
            let mut settings = ChatSettings::default();
            (settings.loss, settings.template) = (Loss::Labels, "none".into());
            settings
        });
        Ok(Some(Self { field: field.into(), marked, loss }))
    }

    /// The tokens of `record`, or why it is bad. Each id has to fit `dtype`, and be one of `tokenizer`'s.
    pub fn read(
        &self,
        record: &str,
        dtype: Dtype,
        tokenizer: Option<&Tokenizer>,
    ) -> Result<Sequence, String> {
        let (record, field) = (parse_record(record)?, &self.field);
        let (holder, found) = find(&record, field).ok_or_else(|| format!("there is no field `{field}`"))?;
        let ids = integers(field, found)?;
        let one_each = |name: &str, found| match integers(name, found)? {
            values if values.len() == ids.len() => Ok(values),
            values => Err(format!("`{field}` has {} values, and `{name}` has {}", ids.len(), values.len())),
        };
        let mask = |name: &str, found| {
            let values = one_each(name, found)?;
            match values.iter().find(|value| !matches!(value, 0 | 1)) {
                Some(value) => Err(format!("`{name}` should hold 0 and 1, and has {value}")),
                None => Ok(values.iter().map(|&value| value == 1).collect::<Vec<_>>()),
            }
        };
        let attended =
            list_in(holder, ATTENTION_MASK).map(|found| mask(ATTENTION_MASK, found)).transpose()?;
        let places = (0..ids.len()).filter(|&place| attended.as_ref().is_none_or(|mask| mask[place]));

        let (mut counts, mut has_marks) = (vec![true; ids.len()], false);
        for (name, found) in marks(holder).filter(|_| self.loss != Some(Loss::All)) {
            let own = match name {
                LABELS => one_each(name, found).and_then(|labels| trained(&labels, &ids, places.clone())),
                _ => mask(name, found),
            };
            let own = own.map_err(|reason| format!("{reason}; to read the ids alone, pass --loss all"))?;
            counts.iter_mut().zip(own).for_each(|(counts, own)| *counts &= own);
            has_marks = true;
        }
        if self.loss.is_none() && has_marks != self.marked.is_some() && !ids.is_empty() {
            return Err("only one of this record and the first has labels or a loss mask; \
                        to train all of a record that has neither, pass --loss labels"
                .into());
        }
        let mut sequence = Sequence::default();
        for place in places {
            sequence.ids.push(checked(ids[place], dtype, tokenizer)?);
            sequence.loss.push(counts[place]);
        }
        Ok(sequence)
    }
}

/// The value at a dotted `path`, after the object that holds it.
fn find<'a>(record: &'a Value, path: &str) -> Option<(&'a Value, &'a Value)> {
    let child = |name: &str| match record {
        Value::Object(fields) => fields.values().nth(position(fields.keys().map(String::as_str), name)?),
        other => other.get(name.parse::<usize>().ok()?),
    };
    child(path).map(|found| (record, found)).or_else(|| {
        let (step, deeper) = path.split_once('.')?;
        find(child(step)?, deeper)
    })
}

/// Whether a list under another name than `input_ids` is of ids. Bytes that are not UTF-8 come as a list of numbers too.
fn are_ids(items: &[Value]) -> bool {
    let bytes: Option<Vec<u8>> = items.iter().map(|item| item.as_u64()?.try_into().ok()).collect();
    !items.is_empty()
        && items.iter().all(Value::is_number)
        && bytes.is_none_or(|bytes| str::from_utf8(&bytes).is_ok())
}

/// A field with a value for each token. A classifier's `labels` has one for the record, and is none.
fn list_in<'a>(holder: &'a Value, name: &str) -> Option<&'a Value> {
    let is_list =
        |found: &&Value| found.is_array() || found.as_str().is_some_and(|cell| cell.starts_with('['));
    find(holder, name).map(|(_, found)| found).filter(is_list)
}

/// The fields beside the ids that say which of them count in the loss.
fn marks(holder: &Value) -> impl Iterator<Item = (&'static str, &Value)> {
    [LABELS].into_iter().chain(LOSS_MASKS).filter_map(|name| Some((name, list_in(holder, name)?)))
}

/// A list of whole numbers: as such, as a batch of one, or as pandas and numpy print it into a table's cell.
fn integers(name: &str, found: &Value) -> Result<Vec<i64>, String> {
    let items = match found {
        Value::Null => Cow::Borrowed(&[][..]),
        Value::Array(items) => match &items[..] {
            [Value::Array(only)] => Cow::Borrowed(&only[..]),
            items => Cow::Borrowed(items),
        },
        Value::String(cell) => {
            let words = cell.trim_matches(['[', ']']).split(|own: char| own == ',' || own.is_whitespace());
            let value =
                |word: &str| serde_json::from_str(&word.to_lowercase()).unwrap_or_else(|_| word.into());
            words.filter(|word| !word.is_empty()).map(value).collect()
        }
        other => {
            return Err(format!("`{name}` should be a list of integers, and is `{:.40}`", other.to_string()));
        }
    };
    let integer = |item: &Value| {
        // pandas makes floats of a column that has a null anywhere.
        let whole = || item.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64);
        (item.as_i64().or_else(whole).or_else(|| item.as_bool().map(i64::from)))
            .ok_or_else(|| format!("`{name}` should hold integers, and has `{:.40}`", item.to_string()))
    };
    items.iter().map(integer).collect()
}

/// Which tokens `labels` train. A store has no place for a target that is not the token itself.
fn trained(
    labels: &[i64],
    ids: &[i64],
    mut places: impl Iterator<Item = usize>,
) -> Result<Vec<bool>, String> {
    match places.find(|&place| labels[place] != IGNORE_INDEX && labels[place] != ids[place]) {
        Some(place) => Err(format!(
            "`{LABELS}` has {} at place {place}, where it should have the id {} or {IGNORE_INDEX}, with no shift",
            labels[place], ids[place]
        )),
        None => Ok(labels.iter().map(|&label| label != IGNORE_INDEX).collect()),
    }
}

fn checked(id: i64, dtype: Dtype, tokenizer: Option<&Tokenizer>) -> Result<TokenId, String> {
    let id = TokenId::try_from(id).map_err(|_| format!("{id} is no id, since ids run from 0 to 2^32 - 1"))?;
    match tokenizer {
        Some(tokenizer) => tokenizer.token_bytes(id).map(|_| id).map_err(|error| error.to_string()),
        None if dtype == Dtype::U16 && id > u16::MAX.into() => {
            Err(format!("id {id} does not fit in {dtype}"))
        }
        None => Ok(id),
    }
}
