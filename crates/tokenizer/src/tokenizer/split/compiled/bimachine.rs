//! A split as a bimachine: one automaton reads the text backward, and another reads that one's states forward.
//!
//! The backward state at a character says from which nodes of the regex a match can be completed there. Knowing
//! that, the forward automaton always takes the way that a backtracking engine would end on, and never goes back.

use std::hash::Hash;

use foldhash::HashMap;
use tokenizers::SplitDelimiterBehavior as Behavior;

use super::program::{Node, Program};
use super::{Cause, TOO_LARGE};

/// The most states that either automaton may have, so that a state is a byte.
pub const MAX_STATES: usize = 256;

/// What becomes of a character.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mark {
    StartsWord,
    Continues,
    Dropped,
}

/// State 0 of each automaton is that at its end of the text.
pub struct Bimachine {
    /// For the state after a character and its class, the state at it.
    pub backward: Vec<Vec<usize>>,
    /// For the state before a character and the backward state at it, the state after it.
    pub forward: Vec<Vec<(usize, Mark)>>,
}

/// The states that can be reached from `first`, and the row of each. `row` numbers the states that it names.
pub fn explore<S: Clone + Eq + Hash, R>(
    first: S,
    mut row: impl FnMut(&S, &mut dyn FnMut(S) -> usize) -> R,
) -> Result<(Vec<S>, Vec<R>), Cause> {
    let (mut states, mut rows) = (vec![first.clone()], Vec::new());
    let mut numbers = HashMap::from_iter([(first, 0)]);
    while let Some(state) = states.get(rows.len()).cloned() {
        rows.push(row(&state, &mut |state| {
            *numbers.entry(state).or_insert_with_key(|state| {
                states.push(state.clone());
                states.len() - 1
            })
        }));
        (states.len() <= MAX_STATES).then_some(()).ok_or(TOO_LARGE)?;
    }
    Ok((states, rows))
}

/// What is known of the text from a character on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Rest {
    /// For each node that takes a character, its [`Place::reach`] here.
    reaches: Vec<u8>,
    /// Which sets hold this character, of those that a look behind asks about.
    looked_back_on: Vec<bool>,
}

/// Where the search stands after a character.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Search {
    NotBegun,
    BetweenMatches,
    InMatch { node: usize },
}

/// A place between two characters.
struct Place<'a> {
    nodes: &'a [Node],
    before: &'a [bool],
    rest: &'a Rest,
    known: Vec<Option<u8>>,
}

impl<'a> Place<'a> {
    fn new(nodes: &'a [Node], before: &'a [bool], rest: &'a Rest) -> Self {
        Self { nodes, before, rest, known: vec![None; nodes.len()] }
    }

    /// How far the first way from `node` gets: 0 if it fails at once, and one more for each atomic group around
    /// the node that it gets out of, and for the whole regex.
    fn reach(&mut self, node: usize) -> u8 {
        if let Some(reach) = self.known[node] {
            return reach;
        }
        let nodes = self.nodes;
        let reach = match nodes[node] {
            Node::Accept => 1,
            Node::Take { .. } => self.rest.reaches[node],
            Node::Either(first, second) => {
                Some(self.reach(first)).filter(|&reach| reach > 0).unwrap_or_else(|| self.reach(second))
            }
            Node::Ahead { body, holds, next } if (self.reach(body) > 0) == holds => self.reach(next),
            Node::Behind { set, holds, next } if self.before[set] == holds => self.reach(next),
            Node::Ahead { .. } | Node::Behind { .. } => 0,
            Node::Enter(body) => self.reach(body).saturating_sub(1),
            Node::Leave(next) => self.reach(next) + 1,
        };
        *self.known[node].insert(reach)
    }

    /// The node after the next character, if the match from `node` takes that.
    fn take(&mut self, mut node: usize) -> Option<usize> {
        let nodes = self.nodes;
        while self.reach(node) > 0 {
            node = match nodes[node] {
                Node::Accept => break,
                Node::Take { next, .. } => return Some(next),
                Node::Either(first, _) if self.reach(first) > 0 => first,
                Node::Either(_, next) | Node::Enter(next) | Node::Leave(next) => next,
                Node::Ahead { next, .. } | Node::Behind { next, .. } => next,
            };
        }
        None
    }
}

impl Bimachine {
    /// One split, of text whose classes have these `examples`. With `invert`, matches and the text between them
    /// change roles in `behavior`.
    pub fn new(
        program: &Program,
        examples: &[char],
        behavior: Behavior,
        invert: bool,
    ) -> Result<Self, Cause> {
        if program.may_be_empty && !matches!(behavior, Behavior::Isolated | Behavior::Removed) {
            return Err("empty matches that are merged with their neighbours".into());
        }
        let Program { nodes, sets, start, .. } = program;
        let holds = |set: usize, character: char| {
            sets[set].iter().any(|range| (range.start()..=range.end()).contains(&character))
        };
        let members: Vec<Vec<bool>> = examples
            .iter()
            .map(|&example| (0..sets.len()).map(|set| holds(set, example)).collect())
            .collect();
        let mut is_asked = vec![false; sets.len()];
        for node in nodes {
            if let Node::Behind { set, .. } = *node {
                is_asked[set] = true;
            }
        }

        let end = Rest { reaches: vec![0; nodes.len()], looked_back_on: vec![false; sets.len()] };
        let (rests, backward) = explore(end.clone(), |rest, number| {
            let state_at = |is_in: &Vec<bool>| {
                let mut after = Place::new(nodes, is_in, rest);
                let reach = |node: &Node| match *node {
                    Node::Take { set, next } if is_in[set] => after.reach(next),
                    _ => 0,
                };
                let looked_back_on =
                    is_in.iter().zip(&is_asked).map(|(is_in, asked)| is_in & asked).collect();
                number(Rest { reaches: nodes.iter().map(reach).collect(), looked_back_on })
            };
            members.iter().map(state_at).collect()
        })?;

        let (_, forward) = explore((Search::NotBegun, &end.looked_back_on), |&(search, before), number| {
            let mut row = Vec::new();
            for rest in &rests {
                let mut place = Place::new(nodes, before, rest);
                let going_on = if let Search::InMatch { node } = search { place.take(node) } else { None };
                let node = going_on.or_else(|| place.take(*start));
                let is_new =
                    going_on.is_none() && (search != Search::BetweenMatches || place.reach(*start) > 0);
                let was_delimiter = matches!(search, Search::InMatch { .. }) != invert;
                let is_delimiter = node.is_some() != invert;
                let joins = match behavior {
                    Behavior::Isolated | Behavior::Removed => false,
                    Behavior::Contiguous => was_delimiter == is_delimiter,
                    Behavior::MergedWithPrevious => is_delimiter && !was_delimiter,
                    Behavior::MergedWithNext => was_delimiter && !is_delimiter,
                };
                let mark = match search {
                    _ if behavior == Behavior::Removed && is_delimiter => Mark::Dropped,
                    Search::NotBegun => Mark::StartsWord,
                    _ if is_new && !joins => Mark::StartsWord,
                    _ => Mark::Continues,
                };
                let search = node.map_or(Search::BetweenMatches, |node| Search::InMatch { node });
                row.push((number((search, &rest.looked_back_on)), mark));
            }
            row
        })?;
        Ok(Self { backward, forward })
    }

    /// This split, and then `later` on each of its words.
    ///
    /// Where a word ends depends on our forward state. So a backward state of both is one of ours, and one of
    /// `later` for each of our forward states.
    pub fn then(&self, later: &Self) -> Result<Self, Cause> {
        let (rests, backward) = explore((0, vec![0; self.forward.len()]), |(after, laters), number| {
            let state_at = |(class, &own): (usize, &usize)| {
                let laters = self.forward.iter().map(|row| {
                    let next = row[own].0;
                    let goes_on = self.forward[next][*after].1 == Mark::Continues;
                    later.backward[if goes_on { laters[next] } else { 0 }][class]
                });
                number((own, laters.collect()))
            };
            self.backward[*after].iter().enumerate().map(state_at).collect()
        })?;
        let (_, forward) = explore((0, 0), |&(own, theirs), number| {
            let step = |(rest, laters): &(usize, Vec<usize>)| {
                let (next, mark) = self.forward[own][*rest];
                let (theirs, mark) = match mark {
                    Mark::Dropped => (0, mark),
                    Mark::StartsWord => later.forward[0][laters[own]],
                    Mark::Continues => later.forward[theirs][laters[own]],
                };
                (number((next, theirs)), mark)
            };
            rests.iter().map(step).collect()
        })?;
        Ok(Self { backward, forward })
    }

    /// Whether text may be cut between any two characters of these classes, and each side split alone.
    pub fn cuts(&self) -> Vec<Vec<bool>> {
        let distinct = |states: &mut dyn Iterator<Item = usize>| {
            let mut states: Vec<_> = states.collect();
            states.sort_unstable();
            states.dedup();
            states
        };
        let classes = 0..self.backward[0].len();
        let rests: Vec<_> =
            classes.clone().map(|class| distinct(&mut self.backward.iter().map(|row| row[class]))).collect();
        let cuts_after = |before: usize| {
            let alone = self.backward[0][before];
            let searches = distinct(&mut self.forward.iter().map(|row| row[alone].0));
            let is_clean = |&rest: &usize| {
                self.backward[rest][before] == alone
                    && searches.iter().all(|&search| self.forward[search][rest] == self.forward[0][rest])
            };
            rests.iter().map(|rests| rests.iter().all(is_clean)).collect()
        };
        classes.map(cuts_after).collect()
    }
}
