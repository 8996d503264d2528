//! SentencePiece's character map: rules that rewrite a few characters each, as a double-array trie.

use foldhash::HashSet;
use unicode_segmentation::UnicodeSegmentation;

#[derive(Default)]
pub struct CharacterMap {
    /// From text to an offset in `replacements`, where each ends with a NUL.
    trie: Vec<u32>,
    replacements: String,
}

impl CharacterMap {
    /// No bytes are a map with no rules, and damaged ones are none.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let (size, rest) = bytes.split_first_chunk()?;
        let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        let trie = trie.as_chunks().0.iter().map(|unit| u32::from_le_bytes(*unit)).collect();
        Some(Self { trie, replacements: str::from_utf8(replacements).ok()?.into() })
    }

    pub fn is_empty(&self) -> bool {
        self.trie.is_empty()
    }

    fn root(&self) -> usize {
        self.trie.first().map_or(0, |&unit| offset(unit))
    }

    /// The node after `byte`, and whether a rule ends there.
    #[inline]
    fn child(&self, node: usize, byte: u8) -> Option<(usize, bool)> {
        let index = node ^ usize::from(byte);
        let unit = *self.trie.get(index).filter(|&&unit| unit & (1 << 31 | 0xFF) == u32::from(byte))?;
        (byte != 0).then_some((index ^ offset(unit), unit & 1 << 8 != 0))
    }

    /// What each rule that fits the start of `text` makes of it, and how many bytes it takes, the shortest first.
    #[inline]
    fn rules<'a>(&'a self, text: &str) -> impl Iterator<Item = (&'a str, usize)> {
        let path = text
            .bytes()
            .scan(self.root(), |node, byte| self.child(*node, byte).inspect(|&(child, _)| *node = child));
        path.zip(1..).filter_map(|((node, ends_rule), length)| {
            (ends_rule && text.is_char_boundary(length)).then_some(())?;
            let rest = self.replacements.get((self.trie.get(node)? & !(1 << 31)) as usize..)?;
            Some((&rest[..rest.bytes().position(|byte| byte == 0).unwrap_or(rest.len())], length))
        })
    }

    /// What SentencePiece makes of the start of `text`, by the longest rule, and how many bytes it takes.
    #[inline]
    pub fn rewrite_start<'a>(&'a self, text: &'a str) -> (&'a str, usize) {
        let first = text.ceil_char_boundary(1);
        self.rules(text).last().unwrap_or((&text[..first], first))
    }

    /// Appends what `tokenizers` makes of `text`. There the shortest rule that fits a grapheme's start replaces all
    /// of it, if it has under six bytes. Otherwise its characters are replaced one by one.
    pub fn rewrite_graphemes(&self, text: &str, out: &mut String) {
        let shortest = |text: &str| self.rules(text).next().map(|(replacement, _)| replacement);
        let mut rewrite = |grapheme: &str| {
            if grapheme.len() < 6
                && let Some(replacement) = shortest(grapheme)
            {
                return out.push_str(replacement);
            }
            for (at, character) in grapheme.char_indices() {
                match shortest(&grapheme[at..at + character.len_utf8()]) {
                    Some(replacement) => out.push_str(replacement),
                    None => out.push(character),
                }
            }
        };
        // Graphemes are slow to find, and one always ends between two ASCII characters, but for CR and LF.
        let mut start = 0;
        for run in text.as_bytes().chunk_by(|&first, &second| (first | second) >= 0x80 || first == b'\r') {
            let run = &text[start..start + run.len()];
            if run.len() == 1 {
                rewrite(run)
            } else {
                run.graphemes(true).for_each(&mut rewrite)
            }
            start += run.len();
        }
    }

    /// The characters that some rule has after its first.
    pub fn followers(&self) -> HashSet<char> {
        let (mut followers, mut seen) = (HashSet::default(), HashSet::default());
        // A node, the bytes so far of the character that leads through it, and whether that is a rule's first.
        let mut open = vec![(self.root(), [0; 4], 0, true)];
        while let Some((node, mut bytes, count, is_first)) = open.pop() {
            for byte in if count == 0 { 1..=0xF4 } else { 0x80..=0xBF } {
                let Some((child, _)) = self.child(node, byte) else { continue };
                bytes[count] = byte;
                match str::from_utf8(&bytes[..=count]) {
                    Ok(character) => {
                        followers.extend(character.chars().filter(|_| !is_first));
                        open.extend(seen.insert(child).then_some((child, [0; 4], 0, false)));
                    }
                    Err(cause) if cause.error_len().is_none() => {
                        open.push((child, bytes, count + 1, is_first))
                    }
                    Err(_) => {}
                }
            }
        }
        followers
    }
}

#[inline]
fn offset(unit: u32) -> usize {
    ((unit >> 10) << ((unit & 1 << 9) >> 6)) as usize
}
