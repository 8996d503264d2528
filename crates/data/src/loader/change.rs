//! Going on from a saved state: with the same job, or with other weights, sources and phases.

use std::sync::Arc;

use serde_json::Value;
use tokenloom_base::{Error, Result, ensure, error};

use super::history::{Fingerprint, History, KnownSource, PER_KIND, PER_SOURCE, Start, identities};
use super::sources::{Mixture, Sources};
use super::step::LoaderSpec;
use super::{Feed, Loader, State};
use crate::order::{ENDLESS, Mixing, Place, Progress, Schedule};

/// The keys of a fingerprint that are no one source's, and that a change may touch.
const CHANGEABLE: [&str; 3] = ["weights", "phases", "text_layout"];

/// A run as it goes on from a saved state.
#[derive(Debug)]
#[non_exhaustive]
pub struct Followed<T> {
    /// The loader whose epochs, steps and states are that run's.
    pub loader: Loader<T>,
    /// The same place, with any change recorded.
    pub state: State,
    /// What has changed since the state was saved, a sentence each.
    pub changes: Vec<String>,
}

impl<T> Loader<T> {
    /// Checks `state`, and works out how its run goes on with this loader's settings. [`resume`](Self::resume) does
    /// so itself; this is for seeing what [`allow_change`](super::LoaderBuilder::allow_change) has changed.
    pub fn follow(&self, state: &State) -> Result<Followed<T>> {
        let no_store =
            || error!(State, "a stream cannot resume; make a store with `tokenloom prepare`, and load that");
        let (sources, own) = (self.sources().ok_or_else(no_store)?, &*self.spec.history);
        let (saved, mut place) = (&*state.history, state.place);
        let is_changed = self.check_job(saved)?;
        let mut history =
            if saved.starts.is_empty() { self.history_before(&saved.fingerprint)? } else { saved.clone() };
        let numbers = match (is_changed, &history.last().mixing) {
            (true, _) => match_sources(&mut history, own, sources)?,
            (false, mixing) => mixing.as_ref().map_or(vec![0], |mixing| mixing.sources.clone()),
        };
        ensure!(
            numbers.len() == sources.all.len(),
            State,
            "the state is damaged: its `history` has other sources"
        );
        for (&number, name) in numbers.iter().zip(&sources.given_names) {
            history.sources[number].name = name.clone().or(history.sources[number].name.take());
        }
        let orders: Vec<_> = numbers.iter().map(|&number| history.sources[number].order).collect();
        let all = sources.in_orders(&orders, self.shuffling)?;
        if saved.starts.is_empty() && history.last().mixing.is_none() {
            // An old state does not say how long its epochs were.
            let rows = numbers.iter().position(|&number| number == 0).map(|index| all[index].units);
            ensure!(
                rows.is_some() || place.epoch == 0,
                State,
                "keep the state's one source, if with a weight of 0"
            );
            history.starts[0].schedule.epoch_rows = Some(rows.unwrap_or(ENDLESS));
            ensure!(
                history.is_sound(),
                State,
                "the state's one source has too few rows for a step of this job"
            );
        }
        self.check_place(&history.last().schedule, place)?;

        let (last, at) = (history.last().clone(), history.progress_at(place).unwrap_or_default());
        let is_mixed = last.mixing.is_some() || sources.quotas.is_some();
        let quotas = || sources.quotas.clone().unwrap_or_else(|| vec![(0, vec![1])]);
        let mixing = is_mixed.then(|| Mixing { sources: numbers.clone(), quotas: quotas() });
        let mut schedule = self.spec.schedule.clone();
        schedule.epoch_rows = (!is_mixed).then_some(all[0].units);
        let is_same = (&schedule, &mixing) == (&last.schedule, &last.mixing)
            && (at.place == place || place < last.at.place);
        if !is_same {
            history.starts.retain(|start| {
                start.at.steps < at.steps || start.at.place < place && start.at.steps == at.steps
            });
            if is_mixed && last.mixing.is_none() {
                place = Place { epoch: 0, position: last.schedule.rows_at(place), offset: place.offset };
            }
            history.starts.push(Start {
                at: Progress { steps: at.steps, place },
                schedule: schedule.clone(),
                mixing,
            });
        }
        self.check_place(&schedule, place)?;
        (history.fingerprint, history.tokenizer) = (own.fingerprint.clone(), own.tokenizer.clone());
        let feed = Feed::Stored(Arc::new(sources.mixed(all, Mixture::of(&history, self.shuffling)?)));

        let history = Arc::new(history);
        let changes = if is_changed { describe(&last, &history, sources, saved, place) } else { Vec::new() };
        let spec = Arc::new(LoaderSpec { schedule, history: Arc::clone(&history), ..(*self.spec).clone() });
        Ok(Followed { loader: Self { feed, spec, ..self.clone() }, state: State { place, history }, changes })
    }

    /// Whether the job differs from the one that `saved` is of, in ways that it may.
    pub(super) fn check_job(&self, saved: &History) -> Result<bool> {
        let own = &self.spec.history;
        let Some(first) = differing(&saved.fingerprint, &own.fingerprint).next() else { return Ok(false) };
        let other_tokenizer =
            saved.tokenizer.as_ref().zip(own.tokenizer.as_ref()).is_some_and(|(was, is)| was != is);
        let may_change = |key: &&str| [&CHANGEABLE[..], &PER_SOURCE, &PER_KIND].concat().contains(key);
        let fixed = differing(&saved.fingerprint, &own.fingerprint).find(|key| !may_change(key));
        let refusal = |key, advice| mismatch(key, &saved.fingerprint, &own.fingerprint, advice);
        match (fixed, other_tokenizer, self.spec.allow_change) {
            (Some(key), ..) => Err(refusal(key, "")),
            (None, true, _) => Err(refusal(first, ", the tokenizer included, which is another now")),
            (None, false, false) => {
                Err(refusal(first, ", or pass --allow-change for new weights, sources or phases"))
            }
            (None, false, true) => Ok(true),
        }
    }

    pub(super) fn check_place(
        &self,
        schedule: &Schedule,
        Place { epoch, position, offset }: Place,
    ) -> Result<()> {
        let end = schedule.epoch_rows.unwrap_or(ENDLESS);
        ensure!(
            position < end,
            State,
            "the state is damaged: its `position` is {position}, and an epoch has {end} rows"
        );
        let (layout, has_epoch) = (&self.spec.layout, epoch == 0 || schedule.epoch_rows.is_some());
        ensure!(
            has_epoch,
            State,
            "the state is damaged: a mixture is one endless epoch, and has no epoch {epoch}"
        );
        ensure!(
            offset == 0 || offset < layout.length && !layout.pairs && layout.max_tokens.is_none(),
            State,
            "the state is damaged: its `offset` is {offset}, where no row is cut"
        );
        Ok(())
    }

    /// The history that a state of 0.1.0 is taken to have: one start, with the present ranks and batch size.
    fn history_before(&self, fingerprint: &Fingerprint) -> Result<History> {
        let quotas = fingerprint
            .get("weights")
            .map(|quotas| serde_json::from_value(quotas.clone()).unwrap_or_default());
        let mixing = quotas.map(|quotas: Vec<u64>| Mixing {
            sources: (0..quotas.len()).collect(),
            quotas: vec![(0, quotas)],
        });
        let epoch_rows = mixing.is_none().then_some(ENDLESS);
        let schedule = Schedule::new(self.spec.sampler, self.spec.layout.unit_slots(), epoch_rows, &[]);
        let history = History::new(fingerprint.clone(), &[], schedule, mixing);
        ensure!(
            history.is_sound(),
            State,
            "the state is damaged: its `weights` and its `data` do not go together"
        );
        Ok(history)
    }
}

fn differing<'a>(saved: &'a Fingerprint, own: &'a Fingerprint) -> impl Iterator<Item = &'a str> {
    own.keys().chain(saved.keys()).filter(|&key| saved.get(key) != own.get(key)).map(String::as_str)
}

fn mismatch(key: &str, saved: &Fingerprint, own: &Fingerprint, advice: &str) -> Error {
    let [was, is] =
        [saved, own].map(|fingerprint| fingerprint.get(key).map_or("unset".into(), Value::to_string));
    error!(
        State,
        "the state belongs to another job: `{key}` was {was} when it was saved, and is {is} now; resume with the same data and settings{advice}"
    )
    .reworded(|message| message.naming(advice))
}

/// The number in `history` of each of the job's sources: by its name, or else by its data. New ones are added.
fn match_sources(history: &mut History, own: &History, sources: &Sources) -> Result<Vec<usize>> {
    let (identities, known) = (identities(&own.fingerprint), &mut history.sources);
    let by_name =
        |name: &Option<String>| known.iter().position(|known| name.is_some() && known.name == *name);
    let mut numbers: Vec<_> = sources.given_names.iter().map(by_name).collect();
    for (index, identity) in identities.iter().enumerate() {
        let is_free = |number: &usize| !numbers.contains(&Some(*number));
        let by_data = (0..known.len())
            .filter(is_free)
            .find(|&number| known[number].identity.get("data") == identity.get("data"));
        numbers[index] = numbers[index].or(by_data);
    }
    // Otherwise a change to all the data, or to how it is read, would pass for a new mixture.
    if numbers.iter().all(Option::is_none)
        && (history.tokenizer.is_none() && own.tokenizer.is_some() || sources.given_names.contains(&None))
    {
        let advice = ", since none of its sources is left; to replace them all, keep one with a weight of 0";
        return Err(mismatch("data", &history.fingerprint, &own.fingerprint, advice));
    }
    let number = |((number, identity), name): ((Option<usize>, Fingerprint), &String)| {
        let Some(number) = number else {
            known.push(KnownSource { name: None, order: Some(known.len() as u64), identity });
            return Ok(known.len() - 1);
        };
        let refusal = differing(&known[number].identity, &identity).next().map(|key| {
            let advice =
                if key == "data" { ", or give the source another name to start it anew" } else { "" };
            mismatch(key, &known[number].identity, &identity, advice).at(format_args!("the source `{name}`"))
        });
        refusal.map_or(Ok(number), Err)
    };
    numbers.into_iter().zip(identities).zip(&sources.names).map(number).collect()
}

/// What differs between the run before `place`, whose last start was `before`, and `history` from there on.
fn describe(
    before: &Start,
    history: &History,
    sources: &Sources,
    saved: &History,
    place: Place,
) -> Vec<String> {
    let mut changes = Vec::new();
    if let Some((mixing, timeline)) = history.last().mixing.as_ref().zip(history.timeline()) {
        let position = place.position + u64::from(place.offset > 0);
        let (taken, were) =
            (timeline.taken(position), before.mixing.as_ref().map_or(&[0][..], |own| &own.sources));
        let share_before = |index: usize| {
            let quotas =
                before.mixing.iter().flat_map(|own| &own.quotas).rfind(|(from, _)| *from <= position);
            quotas.map_or(1.0, |(_, quotas)| quotas[index] as f64 / quotas.iter().sum::<u64>() as f64)
        };
        for (&number, name) in mixing.sources.iter().zip(&sources.names) {
            let (share, rows) = (100.0 * timeline.share(number, position), taken[number]);
            changes.extend(
                match were.iter().position(|&own| own == number).map(|index| 100.0 * share_before(index)) {
                    Some(was) if was == share => None,
                    Some(was) => Some(format!(
                        "{name} goes from {was:.1}% of the rows to {share:.1}%, at its row {rows}"
                    )),
                    None if rows > 0 => {
                        Some(format!("{name} is back with {share:.1}% of the rows, at its row {rows}"))
                    }
                    None => Some(format!("{name} is added with {share:.1}% of the rows")),
                },
            );
        }
        for &number in were.iter().filter(|number| !mixing.sources.contains(number)) {
            let KnownSource { name, identity, .. } = &history.sources[number];
            let unnamed =
                || format!("the source of {} tokens", identity.get("data").unwrap_or(&Value::Null)["tokens"]);
            let name = name.clone().unwrap_or_else(unnamed);
            changes.push(format!("{name} is removed, and remembered at its row {}", taken[number]));
        }
        let kept = were.iter().filter(|number| mixing.sources.contains(number));
        if !kept.eq(mixing.sources.iter().filter(|number| were.contains(number))) {
            changes.push("the sources are in another order".into());
        }
    }
    if saved.fingerprint.get("phases") != history.fingerprint.get("phases") {
        changes.push("the job's phases replace the state's".into());
    }
    changes
}
