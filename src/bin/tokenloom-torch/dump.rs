//! `run --dump`: tensors that wait in a temporary file, and are written at the end whole or not at all.

use std::path::Path;

use tokenloom::Result;
use tokenloom::tch::Tensor;
use tokenloom::train::Recorder;
use tokenloom_base::ensure;
use tokenloom_base::files::PendingFile;
use tokenloom_base::machine::free_disk_bytes;

pub struct Dump<'a> {
    path: &'a Path,
    recorder: Recorder,
    bytes: u64,
    limit_bytes: u64,
}

impl<'a> Dump<'a> {
    /// Finds out now, and not after the run, if `path` cannot be written.
    pub fn new(path: &'a Path) -> Result<Self> {
        PendingFile::create(path)?;
        // The temporary file and the dump may lie on one disk.
        let limit_bytes = free_disk_bytes(&std::env::temp_dir()).map_or(u64::MAX, |free| free / 3);
        Ok(Self { path, recorder: Recorder::new(), bytes: 0, limit_bytes })
    }

    pub fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.bytes += (tensor.numel() * tensor.kind().elt_size_in_bytes()) as u64;
        ensure!(
            self.bytes <= self.limit_bytes,
            Limit,
            "the dump passes {} MB at {name}, a third of the free space in TMPDIR; stop sooner with --steps",
            self.limit_bytes / 1_000_000
        );
        self.recorder.record(name, tensor)
    }

    pub fn write(self) -> Result<()> {
        self.recorder.save(self.path)
    }
}
