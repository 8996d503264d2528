//! `tokenloom batches --show`: rows as text, read from the batch's own segments and targets.

use std::io::IsTerminal;

use tokenloom_data::{Batch, IGNORE_INDEX, Result, TokenId, Tokenizer};

use crate::output::inert;

pub const LEGEND: &str =
    "⟦text⟧ is read but not predicted; → is a last target that lies beyond the row; ‖ parts documents";

pub fn wants_colour() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn rows(batch: &Batch, tokenizer: &Tokenizer, colour: bool) -> Result<String> {
    let decode = |ids: &[i64]| {
        tokenizer
            .decode_lossy(&ids.iter().map(|&id| id as TokenId).collect::<Vec<_>>())
            .map(|text| inert(&text))
    };
    let paint = |code: &str, text: String| if colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text };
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
                segments.push(paint("2", format!("padding × {}", segment.len())));
                continue;
            }
            let predicted = |slot: usize| slot > first && batch.targets[slot - 1] != IGNORE_INDEX;
            let mut shown = String::new();
            for stretch in segment.chunk_by(|&a, &b| predicted(a) == predicted(b)) {
                let words = decode(&batch.inputs[stretch[0]..][..stretch.len()])?;
                shown += &if predicted(stretch[0]) {
                    paint("32", words)
                } else {
                    paint("2", format!("⟦{words}⟧"))
                };
            }
            if batch.targets[last] != IGNORE_INDEX {
                shown += &format!(" →{}", paint("32", decode(&batch.targets[last..=last])?));
            }
            segments.push(shown);
        }
        text += &format!("{row:>4}  {}\n", segments.join(&paint("1;33", " ‖ ".into())));
    }
    Ok(text)
}
