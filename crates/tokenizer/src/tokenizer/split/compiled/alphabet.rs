//! Sorts characters into classes, such that no set of any step tells two of one class apart.

use foldhash::HashMap;
use regex_syntax::hir::ClassUnicode;

use super::{Cause, TOO_LARGE};

/// Classes outside ASCII are written as symbols from this one on. An ASCII character is its own symbol.
const FIRST_WIDE_SYMBOL: usize = 128;
const BASIC_PLANE: usize = 1 << 16;

pub struct Alphabet {
    /// One character of each class.
    pub examples: Vec<char>,
    /// The class of each symbol.
    pub classes: [u8; 256],
    /// The symbol of each character of the basic plane.
    basic: Box<[u8; BASIC_PLANE]>,
    /// The first character and the class of each run.
    runs: Vec<(u32, u8)>,
}

impl Alphabet {
    pub fn new(sets: &[&ClassUnicode]) -> Result<Self, Cause> {
        let edges = sets.iter().enumerate().flat_map(|(index, set)| {
            set.iter().flat_map(move |range| {
                [(u32::from(range.start()), index), (u32::from(range.end()) + 1, index)]
            })
        });
        let mut edges: Vec<_> = edges.collect();
        // The surrogates are no characters, so a run starts after them.
        edges.extend([(0, sets.len()), (0xE000, sets.len())]);
        edges.sort_unstable();

        let (mut is_in, mut known) = (vec![false; sets.len() + 1], HashMap::default());
        let (mut examples, mut runs) = (Vec::new(), Vec::new());
        for same_place in edges.chunk_by(|one, next| one.0 == next.0) {
            same_place.iter().for_each(|&(_, set)| is_in[set] ^= true);
            let Some(first) = char::from_u32(same_place[0].0) else { continue };
            let class = *known.entry(is_in[..sets.len()].to_vec()).or_insert_with(|| {
                examples.push(first);
                examples.len() - 1
            });
            (FIRST_WIDE_SYMBOL + class < 256).then_some(()).ok_or(TOO_LARGE)?;
            runs.push((u32::from(first), class as u8));
        }

        let mut basic = Box::new([0; BASIC_PLANE]);
        let ends = runs.iter().skip(1).map(|&(first, _)| first as usize).chain([BASIC_PLANE]);
        for (&(first, class), end) in runs.iter().zip(ends) {
            let run = basic.get_mut(first as usize..end.min(BASIC_PLANE)).unwrap_or_default();
            run.fill(FIRST_WIDE_SYMBOL as u8 + class);
        }
        let classes = std::array::from_fn(|symbol| match symbol.checked_sub(FIRST_WIDE_SYMBOL) {
            Some(class) => class.min(examples.len() - 1) as u8,
            None => basic[symbol] - FIRST_WIDE_SYMBOL as u8,
        });
        (0..).zip(&mut basic[..FIRST_WIDE_SYMBOL]).for_each(|(ascii, symbol)| *symbol = ascii);
        Ok(Self { examples, classes, basic, runs })
    }

    #[inline(always)]
    pub fn symbol(&self, character: u32) -> u8 {
        self.basic.get(character as usize).copied().unwrap_or_else(|| {
            let run = self.runs.partition_point(|&(first, _)| first <= character) - 1;
            FIRST_WIDE_SYMBOL as u8 + self.runs[run].1
        })
    }
}
