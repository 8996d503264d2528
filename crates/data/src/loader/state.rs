//! Where a run stands, as small versioned JSON.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenloom_base::{Result, ensure, error, files};

const FORMAT: &str = "tokenloom-state";
const VERSION: u64 = 1;

/// The data, and the settings that shape rows. A setting at its default is left out.
pub(super) type Fingerprint = Map<String, Value>;

/// The place that follows a batch. It is equal on all ranks, and resumes with any number of workers,
/// ranks and rows a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub(super) epoch: u64,
    pub(super) position: u64,
    pub(super) fingerprint: Arc<Fingerprint>,
}

impl State {
    /// The epoch of the next batch. After an epoch's last batch, it is the epoch after.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// How many of that epoch's rows all ranks together have taken.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The state as one line of JSON, to keep in a checkpoint.
    pub fn to_json(&self) -> String {
        let Self { epoch, position, fingerprint } = self;
        json!({"format": FORMAT, "version": VERSION, "epoch": epoch, "position": position, "fingerprint": **fingerprint}).to_string()
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Preamble {
            format: String,
            version: u64,
        }
        #[derive(Deserialize)]
        struct Version1 {
            epoch: u64,
            position: u64,
            fingerprint: Fingerprint,
        }
        let damaged = |cause| error!(State, "this is no saved loader state, or it is damaged: {cause}");
        let Preamble { format, version } = serde_json::from_str(text).map_err(damaged)?;
        ensure!(format == FORMAT, State, "expected the format `{FORMAT}`, and found `{format}`");
        ensure!(
            version == VERSION,
            State,
            "the state has version {version}, and this release reads {VERSION}; upgrade tokenloom"
        );
        let Version1 { epoch, position, fingerprint } = serde_json::from_str(text).map_err(damaged)?;
        Ok(Self { epoch, position, fingerprint: Arc::new(fingerprint) })
    }

    /// Writes the state to a file. A crash leaves the old file or the new one, never a mixture.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_atomically(path.as_ref(), format!("{}\n", self.to_json()).as_bytes())
    }

    /// Reads a file that [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_json(&files::read_text(path.as_ref())?).map_err(|error| error.at(path.as_ref().display()))
    }

    /// Refuses a state from other data or settings, and names the first field that differs. An epoch has `end` rows.
    pub(super) fn check_against(&self, own: &Fingerprint, end: u64) -> Result<()> {
        let (saved, position) = (&*self.fingerprint, self.position);
        let Some(key) = own.keys().chain(saved.keys()).find(|&key| saved.get(key) != own.get(key)) else {
            ensure!(
                position < end,
                State,
                "the state is damaged: its `position` is {position}, and an epoch has {end} rows"
            );
            return Ok(());
        };
        let show = |fingerprint: &Fingerprint| fingerprint.get(key).map_or("unset".into(), Value::to_string);
        Err(error!(
            State,
            "the state belongs to another job: `{key}` was {} when it was saved, and is {} now; resume with the same data and settings",
            show(saved),
            show(own)
        ))
    }
}
