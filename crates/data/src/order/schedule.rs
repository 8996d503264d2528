//! Which rows each step of a run takes, as phases change the length of a row and the size of a batch.
//!
//! Positions count full rows. A phase with a shorter length serves each as several short rows, so a step may end
//! inside one. Any step is found by arithmetic, without going through those before it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Phase, RankSampler, Tail};
use crate::permute::draw_below;

/// Where a mixture's one epoch ends, which no run reaches.
pub(crate) const ENDLESS: u64 = 1 << 62;
/// Keys the turns that the ranks of a mixture take.
const TURNS: u64 = 0x7475_726E;

/// A place between two steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Place {
    pub epoch: u64,
    /// The full rows of the epoch that all ranks have taken.
    pub position: u64,
    /// The slots that they have taken of the next.
    #[serde(default)]
    pub offset: u64,
}

impl Place {
    pub fn start_of(epoch: u64) -> Self {
        Self { epoch, position: 0, offset: 0 }
    }
}

/// A place, and the steps before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 4]", into = "[u64; 4]")]
pub(crate) struct Progress {
    pub steps: u64,
    pub place: Place,
}

impl From<[u64; 4]> for Progress {
    fn from([steps, epoch, position, offset]: [u64; 4]) -> Self {
        Self { steps, place: Place { epoch, position, offset } }
    }
}

impl From<Progress> for [u64; 4] {
    fn from(Progress { steps, place }: Progress) -> Self {
        [steps, place.epoch, place.position, place.offset]
    }
}

/// The size of a rank's batches, from a point of the run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub from_tokens: u64,
    pub length: u64,
    pub batch_size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub world_size: u64,
    drop_last: bool,
    tail: Tail,
    /// The slots that one position stands for.
    pub row_slots: u64,
    /// None where there is no end.
    pub epoch_rows: Option<u64>,
    /// The first is from 0.
    pub shapes: Vec<Shape>,
}

/// The short rows of one step. With the full length, those are the rows themselves.
#[derive(Clone, Copy)]
pub(crate) struct StepRows {
    first: u64,
    /// The slots of the first that an earlier step, of a shorter length, has taken.
    taken: u64,
    size: u64,
    world_size: u64,
    length: u64,
    parts: u64,
}

impl StepRows {
    /// The slots in a short row, if rows are cut.
    pub fn short_length(&self) -> Option<u64> {
        (self.parts > 1).then_some(self.length)
    }

    /// The position of each of a rank's rows, and its slots unless it is served whole. Positions at or past the
    /// epoch's end are its tail.
    ///
    /// A mixture's pattern of sources repeats, and would pin ranks to sources. So there the ranks `take_turns`.
    pub fn of_rank(self, rank: u64, take_turns: bool) -> impl Iterator<Item = (u64, Option<Range<u64>>)> {
        let Self { first, taken, size, world_size, length, parts } = self;
        (0..size).map(move |round| {
            let start = first + round * world_size;
            let turn = if take_turns && world_size > 1 { draw_below(TURNS, start, world_size) } else { 0 };
            let row = start + if turn == 0 { rank } else { (rank + turn) % world_size };
            let taken = if row == first { taken } else { 0 };
            if parts == 1 && taken == 0 {
                return (row, None);
            }
            (row / parts, Some(row % parts * length + taken..(row % parts + 1) * length))
        })
    }
}

impl Schedule {
    pub fn new(sampler: RankSampler, row_slots: u64, epoch_rows: Option<u64>, phases: &[Phase]) -> Self {
        let RankSampler { world_size, batch_size, drop_last, tail } = sampler;
        let mut shapes = vec![Shape { from_tokens: 0, length: row_slots, batch_size }];
        for phase in phases.iter().filter(|phase| phase.length.or(phase.batch_size).is_some()) {
            let last = shapes[shapes.len() - 1];
            let (length, batch_size) =
                (phase.length.unwrap_or(last.length), phase.batch_size.unwrap_or(last.batch_size));
            shapes.push(Shape { from_tokens: phase.from_tokens, length, batch_size });
        }
        Self { world_size, drop_last, tail, row_slots, epoch_rows, shapes }
    }

    /// Whether one that was read from a file is such as a loader has.
    pub fn is_sound(&self) -> bool {
        let is_size = |size: &u64| (1..1 << 31).contains(size);
        let is_shape = |shape: &Shape| {
            [shape.length, shape.batch_size].iter().all(is_size)
                && self.row_slots.is_multiple_of(shape.length)
                && self.sampler(shape).steps(self.end(shape)) > 0
        };
        [self.world_size, self.row_slots].iter().all(is_size)
            && self.shapes.first().is_some_and(|first| first.from_tokens == 0)
            && self.shapes.is_sorted_by_key(|shape| shape.from_tokens)
            && self.shapes.iter().all(is_shape)
    }

    pub fn sampler(&self, shape: &Shape) -> RankSampler {
        let Self { world_size, drop_last, tail, .. } = *self;
        RankSampler { world_size, batch_size: shape.batch_size, drop_last, tail }
    }

    /// The short rows in an epoch.
    pub fn end(&self, shape: &Shape) -> u64 {
        self.epoch_rows
            .map_or(ENDLESS, |rows| rows.saturating_mul(self.row_slots / shape.length).min(ENDLESS))
    }

    /// The full rows before `place`, over all epochs.
    pub fn rows_at(&self, place: Place) -> u64 {
        place.epoch.saturating_mul(self.epoch_rows.unwrap_or(ENDLESS)).saturating_add(place.position)
    }

    pub fn tokens_at(&self, place: Place) -> u64 {
        self.rows_at(place).saturating_mul(self.row_slots).saturating_add(place.offset)
    }

    /// The shape of a step that starts after these slots, and how many more come before the next shape.
    pub fn shape_at(&self, tokens: u64) -> (&Shape, u64) {
        let next = self.shapes.partition_point(|shape| shape.from_tokens <= tokens);
        (&self.shapes[next - 1], self.shapes.get(next).map_or(u64::MAX, |next| next.from_tokens - tokens))
    }

    fn rows_from(&self, place: Place) -> Option<(StepRows, u64)> {
        let (shape, _) = self.shape_at(self.tokens_at(place));
        let (sampler, length, parts) = (self.sampler(shape), shape.length, self.row_slots / shape.length);
        let first = place.position.saturating_mul(parts).saturating_add(place.offset / length);
        let size = sampler.step_at(first, self.end(shape))?;
        let (taken, world_size) = (place.offset % length, self.world_size);
        Some((StepRows { first, taken, size, world_size, length, parts }, sampler.stride()))
    }

    /// Where `count` steps like `rows` lead.
    fn past(at: Progress, (rows, stride): (StepRows, u64), count: u64) -> Progress {
        let next = rows.first + count * stride;
        let place =
            Place { position: next / rows.parts, offset: next % rows.parts * rows.length, ..at.place };
        Progress { steps: at.steps.saturating_add(count), place }
    }

    /// The step at `at`, if its epoch has one left, and what follows. After an epoch's last step, that is the next epoch.
    pub fn step(&self, at: Progress) -> (Option<StepRows>, Progress) {
        let next_epoch = |steps| Progress { steps, place: Place::start_of(at.place.epoch.saturating_add(1)) };
        let Some(rows) = self.rows_from(at.place) else { return (None, next_epoch(at.steps)) };
        let after = Self::past(at, rows, 1);
        (Some(rows.0), if self.rows_from(after.place).is_some() { after } else { next_epoch(after.steps) })
    }

    /// The first place from `at` on where `reached` holds, as it must ever after; or else the end of all counting.
    pub fn seek(&self, mut at: Progress, reached: impl Fn(Progress) -> bool) -> Progress {
        let last_epoch = if self.epoch_rows.is_some() { u64::MAX } else { 1 };
        while !reached(at) && at.place.epoch < last_epoch && at.steps < u64::MAX {
            if let Some(rows) = self.epoch_rows.filter(|_| at.place == Place::start_of(at.place.epoch)) {
                let (shape, room) = self.shape_at(self.tokens_at(at.place));
                let steps = self.sampler(shape).steps(self.end(shape));
                let like = if room == u64::MAX { room } else { room / rows.saturating_mul(self.row_slots) };
                let most = like.min((u64::MAX - at.steps) / steps).min(last_epoch - at.place.epoch);
                let leap = |count: u64| Progress {
                    steps: at.steps + count * steps,
                    place: Place::start_of(at.place.epoch + count),
                };
                at = furthest(at, most, leap, &reached);
            }
            if let Some(rows @ (StepRows { first, length, .. }, stride)) = self.rows_from(at.place) {
                // The last steps of a shape or an epoch are taken one by one.
                let (shape, room) = self.shape_at(self.tokens_at(at.place));
                let like = if room == u64::MAX { room } else { room / length / stride };
                let most = like.min((self.end(shape) - first) / stride).saturating_sub(1);
                at = furthest(at, most, |count| Self::past(at, rows, count), &reached);
            }
            at = self.step(at).1;
        }
        at
    }
}

/// The last of `from`, and of `leap(1)` to `leap(most)`, at which `reached` does not hold.
fn furthest(
    from: Progress,
    most: u64,
    leap: impl Fn(u64) -> Progress,
    reached: impl Fn(Progress) -> bool,
) -> Progress {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        (low, high) = if reached(leap(middle)) { (low, middle - 1) } else { (middle, high) };
    }
    if low == 0 { from } else { leap(low) }
}

#[cfg(test)]
mod tests {
    use super::{Phase, Progress, RankSampler, Schedule, Tail};

    #[test]
    fn seeking_a_step_arrives_where_taking_each_does() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let tail = [Tail::Repeat, Tail::Drop][rng.usize(..2)];
            let sampler = RankSampler {
                world_size: rng.u64(1..3),
                batch_size: rng.u64(1..4),
                drop_last: rng.bool(),
                tail,
            };
            let phase = |number: u64| {
                let phase = Phase::from_tokens(number * 400 + rng.u64(..400));
                phase.length([2, 3, 4, 12][rng.usize(..4)]).batch_size(rng.u64(1..4))
            };
            let phases: Vec<_> = (0..3).map(phase).collect();
            let schedule = Schedule::new(sampler, 12, rng.bool().then(|| rng.u64(6..30)), &phases);
            let mut at = Progress::default();
            for steps in 1..200 {
                at = schedule.step(at).1;
                assert_eq!(schedule.seek(Progress::default(), |own| own.steps >= steps), at, "{schedule:?}");
            }
        }
    }
}
