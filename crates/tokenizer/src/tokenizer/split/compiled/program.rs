//! A regex as a graph of nodes, in which the first way that succeeds is the match, as in a backtracking engine.

use fancy_regex::{Assertion, Expr, LookAround};
use regex_syntax::hir::ClassUnicode;

use super::Cause;
use super::syntax::{Dialect, set_of};

const MAX_NODES: usize = 1024;

/// Sets and nodes are named by their indices.
#[derive(Clone, Copy)]
pub enum Node {
    /// Takes one character of the set.
    Take {
        set: usize,
        next: usize,
    },
    /// Tries the first, and then the second.
    Either(usize, usize),
    /// Goes on if it is `holds` that `body` matches from here.
    Ahead {
        body: usize,
        holds: bool,
        next: usize,
    },
    /// Goes on if it is `holds` that a character of the set comes before.
    Behind {
        set: usize,
        holds: bool,
        next: usize,
    },
    /// The two ends of an atomic group, which is never entered again to try another way.
    Enter(usize),
    Leave(usize),
    Accept,
}

pub struct Program {
    pub nodes: Vec<Node>,
    pub sets: Vec<ClassUnicode>,
    pub start: usize,
    /// Whether a match may be empty.
    pub may_be_empty: bool,
    /// How each set was spelt, and whether case was ignored.
    spellings: Vec<(String, bool)>,
    dialect: Dialect,
}

const ACCEPT: usize = 0;
const ANY: &str = r"[\s\S]";

impl Program {
    pub fn new(regex: &str, dialect: Dialect) -> Result<Self, Cause> {
        let (tree, nodes) = (dialect.parse(regex)?, vec![Node::Accept]);
        let (sets, spellings, may_be_empty) = (Vec::new(), Vec::new(), may_be_empty(&tree));
        let mut program = Self { nodes, sets, start: ACCEPT, may_be_empty, spellings, dialect };
        program.start = program.compile(&tree, ACCEPT)?;
        Ok(program)
    }

    /// Adds the nodes that match `expr` and go on to `next`, and returns their first.
    fn compile(&mut self, expr: &Expr, next: usize) -> Result<usize, Cause> {
        match expr {
            Expr::Empty => Ok(next),
            Expr::Group(inner) => self.compile(inner, next),
            Expr::Concat(parts) => {
                self.check_case(parts)?;
                parts.iter().try_rfold(next, |next, part| self.compile(part, next))
            }
            Expr::Alt(ways) => {
                let firsts = ways.iter().map(|way| self.compile(way, next)).collect::<Result<Vec<_>, _>>()?;
                let (&last, earlier) = firsts.split_last().unwrap_or((&next, &[]));
                earlier.iter().try_rfold(last, |later, &first| self.add(Node::Either(first, later)))
            }
            Expr::Repeat { child, lo, hi, greedy } => self.repeat(child, *lo, *hi, *greedy, next),
            Expr::AtomicGroup(inner) => {
                let leave = self.add(Node::Leave(next))?;
                let body = self.compile(inner, leave)?;
                self.add(Node::Enter(body))
            }
            Expr::LookAround(inner, way @ (LookAround::LookAhead | LookAround::LookAheadNeg)) => {
                let body = self.compile(inner, ACCEPT)?;
                self.add(Node::Ahead { body, holds: *way == LookAround::LookAhead, next })
            }
            Expr::LookAround(inner, way) => {
                let set = self.one_character(inner)?.ok_or("a look behind of more than one character")?;
                self.add(Node::Behind { set, holds: *way == LookAround::LookBehind, next })
            }
            Expr::Assertion(assertion) => self.assert(*assertion, next),
            _ => {
                let set =
                    self.one_character(expr)?.ok_or(r"a back reference, a condition, \G, \K or the like")?;
                self.add(Node::Take { set, next })
            }
        }
    }

    fn repeat(
        &mut self,
        child: &Expr,
        lo: usize,
        hi: usize,
        greedy: bool,
        next: usize,
    ) -> Result<usize, Cause> {
        // Engines differ in when they leave such a loop. Oniguruma reads `{2}?` as optional.
        if hi > 1 && may_be_empty(child) || lo > hi || lo == hi && !greedy {
            return Err("a repetition that engines read differently".into());
        }
        let choice = |again| if greedy { Node::Either(again, next) } else { Node::Either(next, again) };
        let mut first = next;
        if hi == usize::MAX {
            first = self.add(Node::Accept)?;
            self.nodes[first] = choice(self.compile(child, first)?);
        } else {
            for _ in lo..hi {
                let again = self.compile(child, first)?;
                first = self.add(choice(again))?;
            }
        }
        (0..lo).try_fold(first, |next, _| self.compile(child, next))
    }

    fn assert(&mut self, assertion: Assertion, next: usize) -> Result<usize, Cause> {
        match assertion {
            Assertion::StartText => self.behind(ANY, false, next),
            Assertion::EndText => self.ahead(ANY, false, next),
            Assertion::StartLine { crlf: false } => self.behind(r"[^\n]", false, next),
            Assertion::EndLine { crlf: false } => self.ahead(r"[^\n]", false, next),
            Assertion::StartLineOniguruma { crlf: false } => {
                let next = self.ahead(ANY, true, next)?;
                self.behind(r"[^\n]", false, next)
            }
            Assertion::WordBoundary | Assertion::NotWordBoundary => {
                let mut side = |is_word: bool| {
                    let next =
                        self.ahead(r"\w", is_word == (assertion == Assertion::NotWordBoundary), next)?;
                    self.behind(r"\w", is_word, next)
                };
                let either = Node::Either(side(true)?, side(false)?);
                self.add(either)
            }
            other => Err(format!("the assertion {other:?}")),
        }
    }

    fn ahead(&mut self, class: &str, holds: bool, next: usize) -> Result<usize, Cause> {
        let set = self.set(class, false)?;
        let body = self.add(Node::Take { set, next: ACCEPT })?;
        self.add(Node::Ahead { body, holds, next })
    }

    fn behind(&mut self, class: &str, holds: bool, next: usize) -> Result<usize, Cause> {
        let set = self.set(class, false)?;
        self.add(Node::Behind { set, holds, next })
    }

    /// The set that `expr` takes, if it takes exactly one character.
    fn one_character(&mut self, expr: &Expr) -> Result<Option<usize>, Cause> {
        match expr {
            Expr::Delegate { inner, casei } => self.set(inner, *casei).map(Some),
            Expr::Literal { val, casei } if val.chars().count() == 1 => {
                self.set(&regex_syntax::escape(val), *casei).map(Some)
            }
            Expr::Any { newline: true, .. } => self.set(ANY, false).map(Some),
            Expr::Any { crlf: false, .. } => self.set(r"[^\n]", false).map(Some),
            _ => Ok(None),
        }
    }

    fn set(&mut self, class: &str, ignores_case: bool) -> Result<usize, Cause> {
        let spelling = (class.to_owned(), ignores_case);
        if let Some(known) = self.spellings.iter().position(|other| *other == spelling) {
            return Ok(known);
        }
        let all = || Ok(set_of([('\0', char::MAX)]));
        self.sets.push(if class == ANY { all() } else { self.dialect.characters(class, ignores_case) }?);
        self.spellings.push(spelling);
        Ok(self.sets.len() - 1)
    }

    /// In any case, Oniguruma lets these pairs of letters match a ligature or ß.
    fn check_case(&self, parts: &[Expr]) -> Result<(), Cause> {
        let letter = |part: &Expr| match part {
            Expr::Literal { val, casei: true } => val.to_lowercase(),
            _ => " ".into(),
        };
        let letters: String = parts.iter().map(letter).collect();
        let pair = ["ss", "st", "ff", "fi", "fl"].into_iter().find(|pair| letters.contains(pair));
        pair.filter(|_| self.dialect == Dialect::Oniguruma)
            .map_or(Ok(()), |pair| Err(format!("`{pair}` in any case")))
    }

    fn add(&mut self, node: Node) -> Result<usize, Cause> {
        self.nodes.push(node);
        (self.nodes.len() <= MAX_NODES).then(|| self.nodes.len() - 1).ok_or_else(|| super::TOO_LARGE.into())
    }
}

fn may_be_empty(expr: &Expr) -> bool {
    match expr {
        Expr::Any { .. } | Expr::Delegate { .. } | Expr::Literal { .. } => false,
        Expr::Concat(parts) => parts.iter().all(may_be_empty),
        Expr::Alt(ways) => ways.iter().any(may_be_empty),
        Expr::Group(inner) => may_be_empty(inner),
        Expr::AtomicGroup(inner) => may_be_empty(inner),
        Expr::Repeat { child, lo, .. } => *lo == 0 || may_be_empty(child),
        _ => true,
    }
}
