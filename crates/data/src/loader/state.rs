//! Where a run stands, as small versioned JSON.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use tokenloom_base::{Result, ensure, error, files};

use super::history::{Fingerprint, History};
use crate::order::{ENDLESS, Place};

const FORMAT: &str = "tokenloom-state";
/// A state has this version only if it holds a change or a phase, and else 1.
const VERSION: u64 = 2;

/// The place that follows a batch. It is equal on all ranks, and resumes with any number of workers,
/// ranks and rows a batch.
#[derive(Clone, Debug)]
pub struct State {
    pub(super) place: Place,
    pub(super) history: Arc<History>,
}

/// States are equal if the same rows follow them, whatever steps led there.
impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        let changes = |history: &History| history.is_steered().then(|| history.starts.clone());
        self.place == other.place
            && self.history.fingerprint == other.history.fingerprint
            && changes(&self.history) == changes(&other.history)
    }
}

impl Eq for State {}

impl State {
    /// The epoch of the next batch. After an epoch's last batch, it is the epoch after.
    pub fn epoch(&self) -> u64 {
        self.place.epoch
    }

    /// How many of that epoch's rows all ranks together have taken. A phase's short rows count by full ones.
    pub fn position(&self) -> u64 {
        self.place.position
    }

    /// The steps since the run's first start, and so the number of the next. A stream's state has none, and
    /// neither has one that 0.1.0 saved until a loader [follows](super::Loader::follow) it.
    pub fn steps(&self) -> Option<u64> {
        self.history.progress_at(self.place).map(|at| at.steps)
    }

    /// The state as one line of JSON, to keep in a checkpoint.
    pub fn to_json(&self) -> String {
        let Self { place: Place { epoch, position, offset }, history } = self;
        let version = if history.is_steered() { VERSION } else { 1 };
        let mut object = json!({"format": FORMAT, "version": version, "epoch": epoch, "position": position});
        if *offset > 0 {
            object["offset"] = json!(offset);
        }
        object["fingerprint"] = json!(history.fingerprint);
        if let Some((steps, timeline)) = self.steps().zip(history.timeline()) {
            (object["steps"], object["history"]) = (json!(steps), json!(**history));
            let rows = history.last().schedule.rows_at(self.place).min(ENDLESS);
            for (source, rows) in timeline.taken(rows).into_iter().enumerate() {
                object["history"]["sources"][source]["rows"] = json!(rows);
            }
        }
        object.to_string()
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Preamble {
            format: String,
            version: u64,
        }
        #[derive(Deserialize)]
        struct Saved {
            #[serde(flatten)]
            place: Place,
            fingerprint: Fingerprint,
            history: Option<History>,
        }
        let damaged = |cause| error!(State, "this is no saved loader state, or it is damaged: {cause}");
        let Preamble { format, version } = serde_json::from_str(text).map_err(damaged)?;
        ensure!(format == FORMAT, State, "expected the format `{FORMAT}`, and found `{format}`");
        ensure!(
            (1..=VERSION).contains(&version),
            State,
            "the state has version {version}, and this release reads up to {VERSION}; upgrade tokenloom"
        );
        let Saved { place, fingerprint, history } = serde_json::from_str(text).map_err(damaged)?;
        ensure!(
            history.as_ref().map_or(version == 1, History::is_sound),
            State,
            "the state is damaged: its `history` is missing, or is no run's"
        );
        Ok(Self { place, history: Arc::new(History { fingerprint, ..history.unwrap_or_default() }) })
    }

    /// Its epoch, and one number for its place in that, which [`at_mark`](Self::at_mark) takes.
    #[doc(hidden)]
    pub fn mark(&self) -> (u64, u64) {
        (
            self.place.epoch,
            self.place.position.saturating_mul(self.marks_a_row()).saturating_add(self.place.offset),
        )
    }

    /// The same run's state at another place.
    #[doc(hidden)]
    pub fn at_mark(&self, (epoch, mark): (u64, u64)) -> Self {
        let place = Place { epoch, position: mark / self.marks_a_row(), offset: mark % self.marks_a_row() };
        Self { place, history: Arc::clone(&self.history) }
    }

    /// Only a phase can leave a run inside a row.
    fn marks_a_row(&self) -> u64 {
        let schedule =
            self.history.starts.iter().map(|start| &start.schedule).find(|own| own.shapes.len() > 1);
        schedule.map_or(1, |schedule| schedule.row_slots)
    }

    /// Writes the state to a file. A crash leaves the old file or the new one, never a mixture.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_atomically(path.as_ref(), format!("{}\n", self.to_json()).as_bytes())
    }

    /// Reads a file that [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_json(&files::read_text(path.as_ref())?).map_err(|error| error.at(path.as_ref().display()))
    }
}
