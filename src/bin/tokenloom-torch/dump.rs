//! `run --dump`: tensors that are kept in memory, and written at the end whole or not at all.

use std::fs::File;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tokenloom::tch::{Device, Tensor};
use tokenloom::{Error, Result, ensure, error, free_memory_bytes};

pub struct Dump {
    path: PathBuf,
    tensors: Vec<(String, Tensor)>,
    bytes: u64,
    limit_bytes: u64,
}

impl Dump {
    /// Finds out now, and not after the run, if `path` cannot be written.
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(
            path.is_file() || !path.exists(),
            Io,
            "cannot write {}: it is not a regular file",
            path.display()
        );
        let dump = Self {
            path: path.to_owned(),
            tensors: Vec::new(),
            bytes: 0,
            limit_bytes: free_memory_bytes() / 4,
        };
        dump.temporary()?;
        Ok(dump)
    }

    pub fn add(&mut self, name: String, tensor: &Tensor) -> Result<()> {
        self.bytes += (tensor.numel() * tensor.kind().elt_size_in_bytes()) as u64;
        ensure!(
            self.bytes <= self.limit_bytes,
            Limit,
            "the dump passes {} MB at {name}, a quarter of the free memory; stop sooner with --steps",
            self.limit_bytes / 1_000_000
        );
        let kept = tensor.f_detach().and_then(|tensor| tensor.f_to_device(Device::Cpu)?.f_contiguous());
        self.tensors.push((name, kept.map_err(|cause| self.failure(cause))?));
        Ok(())
    }

    pub fn write(self) -> Result<()> {
        let file = self.temporary()?;
        Tensor::write_safetensors(&self.tensors, file.path()).map_err(|cause| self.failure(cause))?;
        let kept = file.as_file().sync_all().and_then(|()| Ok(file.persist(&self.path)?));
        kept.map(drop).map_err(|cause| Error::io("write", &self.path, &cause))
    }

    fn temporary(&self) -> Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path));
        file.map_err(|cause| Error::io("write", &self.path, &cause.kind().into()))
    }

    fn failure(&self, cause: impl ToString) -> Error {
        error!(
            Io,
            "cannot write {}: {}",
            self.path.display(),
            cause.to_string().lines().next().unwrap_or_default()
        )
    }
}
