//! The chosen texts as lines, one for each paragraph, heading, item or table row.

use super::references::decode;
use super::select::Size;
use super::tree::{Gap, Tree};

/// A larger cell is there for layout, and its paragraphs stay lines of their own.
const MAX_CELL_BYTES: usize = 500;

/// The texts of the elements that have a size.
pub fn lines(tree: &Tree, sizes: &[Size]) -> String {
    let (mut lines, mut gap, mut was_in_row) = (Lines::default(), Gap::None, false);
    for text in &tree.texts {
        gap = match (gap, text.gap) {
            (Gap::Cells(passed), Gap::Cells(more)) => Gap::Cells(passed.saturating_add(more)),
            _ => gap.max(text.gap),
        };
        if sizes[text.element].text == 0 {
            continue;
        }
        let decoded = decode(text.source, false);
        // A gap waits for something to see, so that a row of blank cells is no line.
        if gap != Gap::None && !text.is_preformatted && decoded.trim_start().is_empty() {
            continue;
        }
        let cell = tree.elements[text.element].cell;
        let in_row = cell > 0 && sizes[cell].text <= MAX_CELL_BYTES && !text.is_preformatted;
        match std::mem::take(&mut gap) {
            Gap::None => {}
            Gap::Block if in_row && was_in_row => lines.push_spaced(" "),
            Gap::Cells(count) if in_row && was_in_row => (0..count).for_each(|_| lines.push_spaced(" | ")),
            _ => lines.end_line(),
        }
        was_in_row = in_row;
        match text.is_preformatted {
            true => lines.push_verbatim(&decoded),
            false => lines.push_spaced(&decoded),
        }
    }
    lines.end_line();
    lines.text.pop();
    lines.text
}

#[derive(Default)]
struct Lines {
    text: String,
    /// Where the last line starts.
    start: usize,
}

impl Lines {
    /// Each run of spaces becomes one, and none starts a line.
    fn push_spaced(&mut self, text: &str) {
        let is_space = |character: char| character <= ' ' || character == '\u{a0}';
        let mut rest = text;
        while !rest.is_empty() {
            let words = rest.trim_start_matches(is_space);
            if words.len() < rest.len() && self.text.len() > self.start && !self.text.ends_with(' ') {
                self.text.push(' ');
            }
            // Single spaces are copied with their words.
            let bytes = words.as_bytes();
            let ends_run = |at: &usize| match bytes[*at..] {
                [b' ', next, ..] => next <= b' ' || next == 0xC2,
                [0xC2, 0xA0, ..] => true,
                _ => bytes[*at] <= b' ',
            };
            let run;
            (run, rest) = words.split_at((0..bytes.len()).find(ends_run).unwrap_or(bytes.len()));
            self.text.push_str(run);
        }
    }

    fn push_verbatim(&mut self, text: &str) {
        for (number, line) in text.split(['\n', '\r']).enumerate() {
            if number > 0 {
                self.end_line();
            }
            self.text.extend(line.split('\0'));
        }
    }

    /// A line ends in no space, and a blank one is left out.
    fn end_line(&mut self) {
        self.text.truncate(self.start + self.text[self.start..].trim_end().len());
        if self.text.len() > self.start {
            self.text.push('\n');
            self.start = self.text.len();
        }
    }
}
