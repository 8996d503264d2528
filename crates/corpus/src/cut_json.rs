//! Finds the records of a JSON array, or of objects that follow one another, without parsing them.

use super::chunk::{Body, Item};
use super::reader::{Cut, count_lines};
use super::record::stray_line;

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Outside,
    /// In an array, where a record or the closing bracket may come.
    BeforeRecord,
    /// In an array, where a comma or the closing bracket must come.
    AfterRecord,
}

#[derive(Default)]
pub(super) struct JsonCutter {
    place: Place,
}

impl JsonCutter {
    pub fn cut(&mut self, held: &[u8], complete: bool, mut line: u64) -> Cut {
        let (mut items, mut at) = (Vec::new(), 0);
        let problem = loop {
            let Some(&byte) = held.get(at) else {
                break (complete && self.place != Place::Outside)
                    .then_some("the array never closes; the file was cut short");
            };
            let mut end = at + 1;
            self.place = match (self.place, byte) {
                (place, b' ' | b'\t' | b'\r' | b'\n') => place,
                (Place::Outside, b'[') | (Place::AfterRecord, b',') => Place::BeforeRecord,
                (Place::BeforeRecord | Place::AfterRecord, b']') => Place::Outside,
                (_, b'`' | b'#' | b'/') if let Some(reason) = stray_line(&held[at..]) => break Some(reason),
                (Place::AfterRecord, _) => break Some("expected a comma or ] after a record"),
                (Place::Outside, _) if byte != b'{' => break Some("expected a JSON array or object"),
                (place, _) => {
                    let Some(length) = value_length(&held[at..]) else {
                        break complete.then_some(
                            "a record never closes; the file was cut short, or a quote is missing",
                        );
                    };
                    end = at + length;
                    items.push((line, Item::Json(at..end)));
                    if place == Place::Outside { place } else { Place::AfterRecord }
                }
            };
            line += count_lines(&held[at..end]);
            at = end;
        };
        match problem {
            Some(reason) if complete && at == held.len() => {
                items.push((line, Item::Bad(reason.into())));
                Cut::Ready(at, Body::Items(items))
            }
            _ if at > 0 || complete && problem.is_none() => Cut::Ready(at, Body::Items(items)),
            Some(reason) => Cut::Broken(at, reason.into()),
            None => Cut::Short,
        }
    }
}

/// The length of the value that starts `bytes`, if it ends within them.
fn value_length(bytes: &[u8]) -> Option<usize> {
    if !matches!(bytes[0], b'{' | b'[' | b'"') {
        return bytes.iter().skip(1).position(|byte| b",] \t\r\n".contains(byte)).map(|at| at + 1);
    }
    let (mut depth, mut at) = (0_usize, 0);
    loop {
        match bytes.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
                if bytes[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}
