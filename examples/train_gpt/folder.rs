//! The folder of a run: its checkpoint, which also holds the losses so far, and its plot.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokenloom::train::{AdamW, Checkpoint, GradScaler};
use tokenloom::{Error, State};

use crate::Result;
use crate::plot::History;
use crate::settings::{Model, NormKind, Settings};

pub struct Folder {
    pub checkpoint: PathBuf,
    pub plot: PathBuf,
    design: Design,
    _lock: File,
}

/// What no tensor's shape shows of a model, and so the checkpoint notes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Design {
    pub heads: u16,
    pub norm: NormKind,
}

/// A checkpoint's note.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Note {
    Current {
        design: Design,
        history: History,
    },
    /// The first release's: the heads, and a run that seeds each step.
    First(u16, History),
}

impl Design {
    pub fn of(model: &Model) -> Self {
        Self { heads: model.heads, norm: model.norm }
    }

    /// The design that a checkpoint's note gives, and its history.
    pub fn noted(note: &str) -> serde_json::Result<(Self, History)> {
        Ok(match serde_json::from_str(note)? {
            Note::Current { design, history } => (design, history),
            Note::First(heads, history) => {
                (Self { heads, norm: NormKind::Layer }, History { seeds_each_step: true, ..history })
            }
        })
    }

    /// Refuses the weights at `place`, which are those of `found`.
    pub fn check(self, found: Self, place: impl Display) -> Result<()> {
        let difference = match found {
            Self { heads, .. } if heads != self.heads => {
                format!("{heads} heads, and the config has {}", self.heads)
            }
            Self { norm, .. } if norm != self.norm => {
                format!("the norm {}, and the config has {}", json!(norm), json!(self.norm))
            }
            _ => return Ok(()),
        };
        Err(format!("{place} is of a model with {difference}").into())
    }
}

impl Folder {
    /// Takes the folder for this process. A checkpoint in it is never replaced unasked.
    pub fn open(Settings { out, flags, tables, .. }: &Settings) -> Result<Self> {
        let failed = |cause| Error::io("use the folder", out, &cause);
        fs::create_dir_all(out).map_err(failed)?;
        let lock = File::create(out.join(".lock")).map_err(failed)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(format!("another run is using {}; pass another --out", out.display()).into());
        }
        let checkpoint = out.join("checkpoint.safetensors");
        if checkpoint.exists() && !flags.resume && !flags.overwrite {
            return Err(format!(
                "{} exists; pass --resume, --overwrite or another --out",
                checkpoint.display()
            )
            .into());
        }
        // A run that was killed while it saved has left its unfinished file.
        for entry in fs::read_dir(out).map_err(failed)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(".checkpoint.safetensors.") && name.ends_with(".tmp") {
                fs::remove_file(entry.path()).map_err(failed)?;
            }
        }
        Ok(Self { checkpoint, plot: out.join("loss.svg"), design: Design::of(&tables.model), _lock: lock })
    }

    pub fn save(
        &self,
        optimizer: &AdamW,
        scaler: &GradScaler,
        loader: &State,
        history: &History,
    ) -> Result<()> {
        let mut checkpoint = Checkpoint::new(history.losses.len() as u64, loader.clone());
        checkpoint.note = json!({"design": self.design, "history": history}).to_string();
        checkpoint.scaler = scaler.state_dict()?;
        checkpoint.save(&self.checkpoint, optimizer)?;
        Ok(fs::write(&self.plot, history.to_svg()).map_err(|cause| Error::io("write", &self.plot, &cause))?)
    }

    pub fn restore(&self, optimizer: &mut AdamW, scaler: &mut GradScaler) -> Result<(State, History)> {
        let (checkpoint, path) =
            (Checkpoint::restore(&self.checkpoint, optimizer)?, self.checkpoint.display());
        let (design, history) = Design::noted(&checkpoint.note)
            .map_err(|cause| format!("{path} was not written by train_gpt: {cause}"))?;
        self.design.check(design, path)?;
        checkpoint.scaler.map(|state| scaler.load_state_dict(state)).transpose()?;
        Ok((checkpoint.loader, history))
    }
}
