//! Any split regex, or sequence of them, compiled to two table look-ups a character.
//!
//! [`syntax`] and [`program`] read each regex, and [`bimachine`] makes one pair of automata of them all. Text goes
//! through in windows. A look-up has to wait for the one before it, so each window is cut into lanes that take turns.

mod alphabet;
mod bimachine;
mod program;
mod syntax;
#[cfg(test)]
mod tests;
mod twin;

use alphabet::Alphabet;
use bimachine::{Bimachine, MAX_STATES, Mark, explore};
use program::Program;
pub use syntax::Dialect;
use tokenizers::SplitDelimiterBehavior;
pub use twin::CompiledTwin;

use super::block::{BLOCK_BYTES, Classifier};
use super::characters::decode;
use super::{Block, Splitter};

/// What a regex has that cannot be compiled, as a phrase.
pub type Cause = String;

const TOO_LARGE: &str = "too many states";
const WINDOW_BYTES: usize = 16 << 10;
const LANES: usize = 4;
/// Forward states from this one on are those after the first character of a word.
const FIRST_START: usize = MAX_STATES / 2;

/// The next state, by what is read and then by the state.
type Table = [[u8; MAX_STATES]; 256];

/// One split of a sequence, as `tokenizers` has it.
#[derive(Clone, Debug)]
pub struct Step {
    pub regex: String,
    pub behavior: SplitDelimiterBehavior,
    pub invert: bool,
}

pub struct Compiled {
    alphabet: Alphabet,
    backward: Box<Table>,
    forward: Box<Table>,
    /// The forward states after a character that is dropped, if there are any.
    drops: Option<[bool; MAX_STATES]>,
    /// Whether text may be cut between two classes.
    cuts: Vec<Vec<bool>>,
}

impl Compiled {
    pub fn new(steps: &[Step], dialect: Dialect) -> Result<Self, Cause> {
        let programs: Vec<_> =
            steps.iter().map(|step| Program::new(&step.regex, dialect)).collect::<Result<_, _>>()?;
        let alphabet = Alphabet::new(&programs.iter().flat_map(|program| &program.sets).collect::<Vec<_>>())?;
        // With no step, the text is one word.
        let backward = vec![vec![0; alphabet.examples.len()]];
        let mut machine =
            Bimachine { backward, forward: vec![vec![(1, Mark::StartsWord)], vec![(1, Mark::Continues)]] };
        for (index, (step, program)) in steps.iter().zip(&programs).enumerate() {
            let own = Bimachine::new(program, &alphabet.examples, step.behavior, step.invert)?;
            machine = if index == 0 { own } else { machine.then(&own)? };
        }

        // A state of the table is one of the machine's with the mark that led to it, so its number tells the mark.
        let (marked, rows) = explore((0, Mark::Continues), |&(state, _), number| {
            machine.forward[state].iter().map(|&next| number(next)).collect::<Vec<_>>()
        })?;
        let mut free = [0..FIRST_START, FIRST_START..MAX_STATES];
        let numbers = marked.iter().map(|&(_, mark)| free[usize::from(mark == Mark::StartsWord)].next());
        let numbers: Vec<usize> = numbers.collect::<Option<_>>().ok_or(TOO_LARGE)?;
        let (mut backward, mut forward) = (Box::new([[0; _]; _]), Box::new([[0; _]; _]));
        let mut drops = None;
        for ((row, &(_, mark)), &state) in rows.iter().zip(&marked).zip(&numbers) {
            forward.iter_mut().zip(row).for_each(|(entries, &next)| entries[state] = numbers[next] as u8);
            if mark == Mark::Dropped {
                drops.get_or_insert([false; _])[state] = true;
            }
        }
        for (entries, &class) in backward.iter_mut().zip(&alphabet.classes) {
            entries
                .iter_mut()
                .zip(&machine.backward)
                .for_each(|(entry, row)| *entry = row[usize::from(class)] as u8);
        }
        Ok(Self { alphabet, backward, forward, drops, cuts: machine.cuts() })
    }

    /// Whether text may be cut between these two characters, and each side split alone.
    pub fn always_splits(&self, before: char, after: char) -> bool {
        self.cuts_between(self.alphabet.symbol(before.into()), self.alphabet.symbol(after.into()))
    }

    fn cuts_between(&self, before: u8, after: u8) -> bool {
        let class = |symbol: u8| usize::from(self.alphabet.classes[usize::from(symbol)]);
        self.cuts[class(before)][class(after)]
    }

    /// Calls `visit` with each stretch of `text` that is kept. `cells` is for its own use.
    pub fn split(&self, mut text: &str, cells: &mut Vec<u8>, visit: &mut dyn FnMut(Marked)) {
        while !text.is_empty() {
            let from = text.floor_char_boundary(WINDOW_BYTES);
            let mut pairs = text[from..].chars().zip(text[from..].char_indices().skip(1));
            let cut = pairs.find(|&(before, (_, after))| self.always_splits(before, after));
            let (window, rest) = text.split_at(cut.map_or(text.len(), |(_, (at, _))| from + at));
            cells.resize(cells.len().max(window.len() + 2 * BLOCK_BYTES), 0);
            let count = self.write_symbols(window.as_bytes(), cells);
            self.run(&mut cells[..count]);
            match &self.drops {
                Some(drops) => visit_kept(window, cells, drops, visit),
                None => visit(Marked { text: window, states: cells }),
            }
            text = rest;
        }
    }

    /// Writes the symbol of each character, and returns how many there are.
    fn write_symbols(&self, text: &[u8], cells: &mut [u8]) -> usize {
        const STRIDE: usize = 32;
        let (mut at, mut count) = (0, 0);
        while at < text.len() {
            while let Some(ascii) = text[at..].first_chunk::<STRIDE>().filter(|bytes| bytes.is_ascii()) {
                cells[count..][..STRIDE].copy_from_slice(ascii);
                (at, count) = (at + STRIDE, count + STRIDE);
            }
            let end = text.len().min(at + STRIDE);
            while at < end {
                let (character, length) =
                    if text[at] < 0x80 { (text[at].into(), 1) } else { decode(&text[at..]) };
                cells[count] = self.alphabet.symbol(character);
                (at, count) = (at + length, count + 1);
            }
        }
        count
    }

    /// Turns each symbol into the backward state at it, and then into the forward state after it.
    fn run(&self, mut cells: &mut [u8]) {
        let mut lanes: [&mut [u8]; LANES] = std::array::from_fn(|lane| {
            let from = (cells.len() / (LANES - lane)).max(1);
            let cut = (from..cells.len()).find(|&at| self.cuts_between(cells[at - 1], cells[at]));
            cells.split_off_mut(..cut.unwrap_or(cells.len())).unwrap_or_default()
        });
        let common = lanes.iter().map(|lane| lane.len()).min().unwrap_or(0);
        let (backward, forward) = (&*self.backward, &*self.forward);
        let step = |table: &Table, state: usize, cell: &mut u8| {
            // As bytes, the lanes' states would be packed into one register, and wait for each other.
            *cell = table[usize::from(*cell)][state % MAX_STATES];
            usize::from(*cell)
        };
        let mut states = lanes
            .each_mut()
            .map(|lane| lane[common..].iter_mut().rfold(0, |state, cell| step(backward, state, cell)));
        let [a, b, c, d] = &mut lanes;
        let (a, b, c, d) = (&mut a[..common], &mut b[..common], &mut c[..common], &mut d[..common]);
        let mut step_all = |table, [w, x, y, z]: [usize; LANES], at: usize| {
            [
                step(table, w, &mut a[at]),
                step(table, x, &mut b[at]),
                step(table, y, &mut c[at]),
                step(table, z, &mut d[at]),
            ]
        };
        (0..common).rfold(states, |states, at| step_all(backward, states, at));
        states = (0..common).fold([0; LANES], |states, at| step_all(forward, states, at));
        for (lane, state) in lanes.into_iter().zip(states) {
            lane[common..].iter_mut().fold(state, |state, cell| step(forward, state, cell));
        }
    }
}

fn visit_kept(text: &str, states: &[u8], drops: &[bool; MAX_STATES], visit: &mut dyn FnMut(Marked)) {
    let mut first_kept = None;
    for (index, (at, _)) in text.char_indices().chain([(text.len(), ' ')]).enumerate() {
        if at < text.len() && !drops[usize::from(states[index])] {
            first_kept.get_or_insert((index, at));
        } else if let Some((index, start)) = first_kept.take() {
            visit(Marked { text: &text[start..at], states: &states[index..] });
        }
    }
}

/// Text of which nothing is dropped, with the forward state after each character, and a block more of any bytes.
#[derive(Clone, Copy)]
pub struct Marked<'a> {
    pub text: &'a str,
    states: &'a [u8],
}

pub struct MarkedSplitter<'a, C> {
    marked: Marked<'a>,
    classifier: C,
    offset: usize,
}

impl<'a, C> MarkedSplitter<'a, C> {
    pub fn new(marked: Marked<'a>, classifier: C) -> Self {
        Self { marked, classifier, offset: 0 }
    }
}

impl<C: Classifier> Splitter for MarkedSplitter<'_, C> {
    #[inline(always)]
    fn next_block(&mut self) -> Option<Block> {
        let Self { marked: Marked { text, states }, classifier, offset } = *self;
        let rest = text.as_bytes().get(offset..).filter(|rest| !rest.is_empty())?;
        let (masks, marks) = (classifier.padded_masks(rest), classifier.masks(states.first_chunk()?));
        let inside = u64::MAX >> (64 - rest.len().min(BLOCK_BYTES));
        let firsts = !masks.continuation & inside;
        let starts = classifier.deposit(marks.lead | marks.continuation, firsts);
        (self.offset, self.marked.states) = (offset + BLOCK_BYTES, &states[firsts.count_ones() as usize..]);
        Some(Block { offset, starts, leads: masks.lead, blanks: masks.blank & masks.blank << 1 })
    }
}
