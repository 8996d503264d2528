//! The text of an error or a warning, which knows the settings that it names.
//!
//! Our own wording spells a setting as its flag, `--max-length`. Which ones a message names is taken from that wording
//! alone, and never from a path or a record that was put into it. What a terminal would act on in those is spelt out.

use std::fmt;

/// A sentence for a user. It prints with flags, and another front can [spell](Self::spelled) them its own way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    text: String,
    /// As config keys.
    settings: Vec<String>,
}

/// Builds a [`Message`] from a format string.
#[macro_export]
macro_rules! message {
    ($wording:literal $($arguments:tt)*) => {
        $crate::Message::new(format!($wording $($arguments)*)).naming($wording)
    };
}

/// Each flag in `text`, with where it starts.
fn flags(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices("--").filter_map(|(start, _)| {
        let length = text[start..].find(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
        Some((start, &text[start..][..length.unwrap_or(text.len() - start)]))
            .filter(|(_, flag)| flag.len() > 2)
    })
}

fn key(flag: &str) -> String {
    flag[2..].replace('-', "_")
}

/// `text`, with each character that a terminal would act on as `spell` has it.
fn respelled(text: &str, spell: impl Fn(char) -> String) -> String {
    let acts = |character: char| {
        character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let (mut inert, mut done) = (String::new(), 0);
    for (at, character) in text.char_indices().filter(|&(_, character)| acts(character)) {
        inert.extend([&text[done..at], &spell(character)]);
        done = at + character.len_utf8();
    }
    inert + &text[done..]
}

impl Message {
    /// Spells out the characters that a terminal would act on, so that users' text stays text.
    #[doc(hidden)]
    pub fn inert(text: &str) -> String {
        respelled(text, |character| character.escape_default().to_string())
    }

    /// The same, but line breaks and tabs stay, and JSON keeps its value.
    #[doc(hidden)]
    pub fn inert_lines(text: &str) -> String {
        respelled(text, |character| match character {
            '\n' | '\t' => character.into(),
            _ => format!("\\u{:04x}", u32::from(character)),
        })
    }

    /// Text that names no setting.
    pub fn new(text: impl Into<String>) -> Self {
        let lines: Vec<_> = text.into().split('\n').map(Self::inert).collect();
        Self { text: lines.join("\n"), settings: Vec::new() }
    }

    /// Notes that it names the settings whose flags are in `wording`, where its text has them too.
    #[must_use]
    pub fn naming(mut self, wording: &str) -> Self {
        for (_, flag) in flags(wording) {
            if !self.settings.contains(&key(flag)) && flags(&self.text).any(|(_, own)| own == flag) {
                self.settings.push(key(flag));
            }
        }
        self
    }

    /// The same, with `place` before it.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { text: format!("{}: {}", Self::inert(&place.to_string()), self.text), ..self }
    }

    /// The same, with `advice` in the place of what follows its last semicolon.
    #[must_use]
    pub fn with_advice(self, advice: &str) -> Self {
        Self::new(format!("{}; {advice}", self.text.rsplit_once("; ").map_or(&*self.text, |parts| parts.0)))
    }

    /// The settings that it names, as config keys.
    pub fn settings(&self) -> impl Iterator<Item = &str> {
        self.settings.iter().map(String::as_str)
    }

    /// The text, with each setting as `spell` has it. That gets the key and the word after the flag, and returns the
    /// spelling and whether it stands for that word too. With `None` the flag stays.
    pub fn spelled(&self, spell: impl Fn(&str, &str) -> Option<(String, bool)>) -> String {
        let (mut spelled, mut done) = (String::new(), 0);
        for (start, flag) in flags(&self.text).filter(|(_, flag)| self.settings.contains(&key(flag))) {
            let end = start + flag.len();
            let word = self.text[end..].strip_prefix(' ').and_then(|rest| rest.split([' ', ',', ';']).next());
            let word = word.unwrap_or_default();
            if let Some((spelling, has_value)) = spell(&key(flag), word).filter(|_| start >= done) {
                spelled.extend([&self.text[done..start], &spelling]);
                done = if has_value && !word.is_empty() { end + 1 + word.len() } else { end };
            }
        }
        spelled + &self.text[done..]
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_our_own_wording_names_settings() {
        let path = "a--seed.txt";
        let message = message!("{path} is long; use --order feistel, or lower --max-length").at("--here");
        assert!(message.settings().eq(["order", "max_length"]));
        let spelled = message.spelled(|key, word| Some((format!("<{key}:{word}>"), key == "order")));
        assert_eq!(spelled, "--here: a--seed.txt is long; use <order:feistel>, or lower <max_length:>");
    }

    #[test]
    fn what_a_terminal_would_act_on_is_spelt_out() {
        let name = "\x1b[2J\u{9b}\u{202e}é";
        assert_eq!(message!("{name}\nmore").at("\r").to_string(), "\\r: \\u{1b}[2J\\u{9b}\\u{202e}é\nmore");
        let json = super::Message::inert_lines(&serde_json::json!(name).to_string());
        assert_eq!(json, r#""\u001b[2J\u009b\u202eé""#);
    }
}
