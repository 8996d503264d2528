//! `run --dump`: tensors that are kept in memory, and written at the end whole or not at all.

use std::path::Path;

use tokenloom::Result;
use tokenloom::tch::Tensor;
use tokenloom::train::Recorder;
use tokenloom_base::ensure;
use tokenloom_base::files::PendingFile;
use tokenloom_base::machine::free_memory_bytes;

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
        Ok(Self { path, recorder: Recorder::new(), bytes: 0, limit_bytes: free_memory_bytes() / 4 })
    }

    pub fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.bytes += (tensor.numel() * tensor.kind().elt_size_in_bytes()) as u64;
        ensure!(
            self.bytes <= self.limit_bytes,
            Limit,
            "the dump passes {} MB at {name}, a quarter of the free memory; stop sooner with --steps",
            self.limit_bytes / 1_000_000
        );
        self.recorder.record(name, tensor)
    }

    pub fn write(self) -> Result<()> {
        self.recorder.save(self.path)
    }
}
