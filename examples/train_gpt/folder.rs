//! The folder of a run: its checkpoint, which also holds the losses so far, and its plot.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use serde_json::json;
use tokenloom::train::{AdamW, Checkpoint, GradScaler};
use tokenloom::{Error, State};

use crate::Result;
use crate::plot::History;
use crate::settings::Settings;

pub struct Folder {
    pub checkpoint: PathBuf,
    pub plot: PathBuf,
    /// No tensor's shape shows the number of heads, so the checkpoint notes it.
    heads: u16,
    _lock: File,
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
        Ok(Self { checkpoint, plot: out.join("loss.svg"), heads: tables.model.heads, _lock: lock })
    }

    pub fn save(
        &self,
        optimizer: &AdamW,
        scaler: &GradScaler,
        loader: &State,
        history: &History,
    ) -> Result<()> {
        let mut checkpoint = Checkpoint::new(history.losses.len() as u64, loader.clone());
        checkpoint.note = json!((self.heads, history)).to_string();
        checkpoint.scaler = scaler.state_dict()?;
        checkpoint.save(&self.checkpoint, optimizer)?;
        Ok(fs::write(&self.plot, history.to_svg()).map_err(|cause| Error::io("write", &self.plot, &cause))?)
    }

    pub fn restore(&self, optimizer: &mut AdamW, scaler: &mut GradScaler) -> Result<(State, History)> {
        let (checkpoint, path) =
            (Checkpoint::restore(&self.checkpoint, optimizer)?, self.checkpoint.display());
        let (heads, history): (u16, History) = serde_json::from_str(&checkpoint.note)
            .map_err(|cause| format!("{path} was not written by train_gpt: {cause}"))?;
        if heads != self.heads {
            return Err(format!(
                "{path} is of a model with {heads} heads, and the config has {}",
                self.heads
            )
            .into());
        }
        checkpoint.scaler.map(|state| scaler.load_state_dict(state)).transpose()?;
        Ok((checkpoint.loader, history))
    }
}
