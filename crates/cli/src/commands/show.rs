//! `tokenloom batches --show`: rows as text, read from the batch's own segments and targets.

use std::io::IsTerminal;

use tokenloom_base::Result;
use tokenloom_data::{Batch, IGNORE_INDEX, Segment, TokenId, Tokenizer};

use crate::output::inert;

pub const LEGEND: &str = "⟦text⟧ is read but not predicted; → is a last target that lies beyond the row; ‖ parts documents; \
     \\xNN is a byte of a character that the row has only part of";

const MARKS: [char; 3] = ['⟦', '⟧', '‖'];

pub fn wants_colour() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    (std::io::stdout().is_terminal() || is_set("CLICOLOR_FORCE")) && !is_set("NO_COLOR")
}

fn paint(colour: bool, code: &str, text: &str) -> String {
    if colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
}

/// `ids` as text, with those that are not `predicted` dimmed and in brackets.
pub fn marked(ids: &[TokenId], predicted: &[bool], tokenizer: &Tokenizer, colour: bool) -> Result<String> {
    // A character of several tokens is marked as its first is, so that no bracket cuts it.
    let (mut marks, mut first_mark) = (Vec::with_capacity(ids.len()), None);
    for (&id, &is_predicted) in ids.iter().zip(predicted) {
        let bytes = tokenizer.token_bytes(id)?;
        let only_continues = !bytes.is_empty() && bytes.iter().all(|byte| (0x80..0xC0).contains(byte));
        first_mark = if only_continues { first_mark } else { Some(is_predicted) };
        marks.push(first_mark.unwrap_or(is_predicted));
    }
    let (mut shown, mut rest) = (String::new(), ids);
    for stretch in marks.chunk_by(|a, b| a == b) {
        let words = inert(&tokenizer.decode_escaped(rest.split_off(..stretch.len()).unwrap_or_default())?);
        // The data's own marks are spelt out, so that none passes for ours.
        let words =
            MARKS.iter().fold(words, |words, mark| words.replace(*mark, &mark.escape_unicode().to_string()));
        shown += &if stretch[0] {
            paint(colour, "32", &words)
        } else {
            paint(colour, "2", &format!("⟦{words}⟧"))
        };
    }
    Ok(shown)
}

/// What a segment is as preference data.
fn name_of(batch: &Batch, row: usize, segment: usize) -> Option<String> {
    let is_it = |own: &Segment| (own.row, own.segment) == (row, segment);
    let pairs = batch.info.pairs.iter().flatten().enumerate();
    let mut sides =
        pairs.flat_map(|(index, pair)| [(index, "chosen", pair.chosen), (index, "rejected", pair.rejected)]);
    let side = sides.find(|(.., own)| is_it(own)).map(|(index, side, _)| format!("{side} {index}: "));
    let label = batch.info.labels.iter().flatten().find(|(own, _)| is_it(own));
    side.or(label.map(|(_, label)| format!("label {label}: ")))
}

pub fn rows(batch: &Batch, tokenizer: &Tokenizer, colour: bool) -> Result<String> {
    // Rows without segments have no padding, unless they are filler from end to end.
    let segment_of = |slot: usize| {
        batch.segment_ids.as_ref().map_or(i64::from(batch.targets[slot] != IGNORE_INDEX), |ids| ids[slot])
    };
    let mut text = String::new();
    for row in 0..batch.info.rows {
        let slots: Vec<usize> = (row * batch.info.width..(row + 1) * batch.info.width).collect();
        let mut segments = Vec::new();
        for segment in slots.chunk_by(|&a, &b| segment_of(a) == segment_of(b)) {
            let (first, last) = (segment[0], segment[segment.len() - 1]);
            if segment_of(first) == 0 {
                segments.push(paint(colour, "2", &format!("padding × {}", segment.len())));
                continue;
            }
            let predicted = |slot: usize| slot > first && batch.targets[slot - 1] != IGNORE_INDEX;
            let (ids, predicted): (Vec<_>, Vec<_>) =
                segment.iter().map(|&slot| (batch.inputs[slot] as TokenId, predicted(slot))).unzip();
            let mut shown = marked(&ids, &predicted, tokenizer, colour)?;
            if batch.targets[last] != IGNORE_INDEX {
                shown +=
                    &format!(" →{}", marked(&[batch.targets[last] as TokenId], &[true], tokenizer, colour)?);
            }
            let name = name_of(batch, row, segment_of(first) as usize);
            segments.push(name.map(|name| paint(colour, "1;33", &name)).unwrap_or_default() + &shown);
        }
        text += &format!("{row:>4}  {}\n", segments.join(&paint(colour, "1;33", " ‖ ")));
    }
    Ok(text)
}
