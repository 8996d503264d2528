//! The stages around a byte-level model. An error says why they have no tuned path.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::SplitDelimiterBehavior as Behavior;

use crate::tokenizer::Pattern;
use crate::tokenizer::split::{Compiled, Dialect, Step, Words};

/// The steps of a stage, which may be none, one, or a sequence under `key`.
fn steps<'a>(stage: &'a Value, key: &str) -> Vec<&'a Value> {
    match &stage[key] {
        _ if stage.is_null() => Vec::new(),
        Value::Array(inner) if stage["type"] == "Sequence" => {
            inner.iter().flat_map(|step| steps(step, key)).collect()
        }
        _ => vec![stage],
    }
}

fn kind(step: &Value) -> &str {
    step["type"].as_str().unwrap_or("of no type")
}

pub fn check_decoder(decoder: &Value) -> Result<(), String> {
    match steps(decoder, "decoders")[..] {
        [] => Ok(()),
        [only] if kind(only) == "ByteLevel" => Ok(()),
        _ => Err("its decoder is not ByteLevel alone".into()),
    }
}

/// Whether the normalizer puts text in form C.
pub fn composes(normalizer: &Value) -> Result<bool, String> {
    let steps = steps(normalizer, "normalizers");
    let other = steps.iter().find(|step| kind(step) != "NFC");
    other.map_or(Ok(!steps.is_empty()), |step| Err(format!("its normalizer is {}", kind(step))))
}

/// Whether a space goes before each text. After another split it would go before each word.
pub fn adds_space(pre_tokenizer: &Value) -> Result<bool, String> {
    match steps(pre_tokenizer, "pretokenizers")[..] {
        [.., last] if last["add_prefix_space"] == false => Ok(false),
        [only] if only["add_prefix_space"] == true => Ok(true),
        _ => Err("its ByteLevel step has add_prefix_space, after another split".into()),
    }
}

pub fn words(pre_tokenizer: &Value) -> Result<Words, String> {
    let steps = steps(pre_tokenizer, "pretokenizers");
    let (last, before) = steps
        .split_last()
        .filter(|(last, _)| kind(last) == "ByteLevel")
        .ok_or("its last split is not ByteLevel")?;
    let splits_last = last["use_regex"] != false;
    if splits_last && matches!(before, [one] if **one == json!({"type": "Digits", "individual_digits": true}))
    {
        return Ok(Words::Known(Pattern::Smollm2));
    }
    let mut splits = before.iter().map(|step| split(step)).collect::<Result<Vec<_>, _>>()?;
    splits.extend(splits_last.then(|| Step {
        regex: Pattern::Gpt2.regex(),
        behavior: Behavior::Isolated,
        invert: false,
    }));
    // The known patterns match every character, so there is nothing between matches to remove.
    if let [
        Step { regex, behavior: Behavior::Isolated, .. }
        | Step { regex, behavior: Behavior::Removed, invert: true },
    ] = &splits[..]
        && let Some(known) = Pattern::of_regex(regex)
    {
        return Ok(Words::Known(known));
    }
    let compiled =
        Compiled::new(&splits, Dialect::Oniguruma).map_err(|cause| format!("its split regex has {cause}"))?;
    Ok(Words::Compiled(Box::new(compiled)))
}

fn split(step: &Value) -> Result<Step, String> {
    let read = || match kind(step) {
        "Split" => {
            let literal = step["pattern"]["String"].as_str().map(|text| {
                text.chars().map(|character| format!(r"\x{{{:x}}}", u32::from(character))).collect()
            });
            Some(Step {
                regex: literal.or_else(|| step["pattern"]["Regex"].as_str().map(Into::into))?,
                behavior: Behavior::deserialize(&step["behavior"]).ok()?,
                invert: step["invert"].as_bool()?,
            })
        }
        "Digits" => {
            let behavior =
                if step["individual_digits"].as_bool()? { Behavior::Isolated } else { Behavior::Contiguous };
            Some(Step { regex: r"\p{N}".into(), behavior, invert: false })
        }
        "WhitespaceSplit" => Some(Step { regex: r"\s".into(), behavior: Behavior::Removed, invert: false }),
        _ => None,
    };
    read().ok_or_else(|| format!("its pre-tokenizer has a {} step", kind(step)))
}
