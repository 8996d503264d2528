//! What has been recorded: the names in memory, and the values there too until they pass 64 MiB.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use serde_json::json;
use tch::Tensor;
use tempfile::SpooledTempFile;
use tokenloom_base::error::OnFile;
use tokenloom_base::{Result, error};
use tokenloom_data::{TensorFile, TensorSpec};

use crate::train::weights::{bytes_of, spec_of};

const MEMORY_BYTES: usize = 64 << 20;

pub(super) struct Recording {
    contents: Contents,
    values: SpooledTempFile,
    step: u64,
    is_watched: bool,
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    entries: Vec<Entry>,
    uses: HashMap<String, u64>,
}

#[derive(Clone)]
struct Entry {
    spec: TensorSpec,
    /// Where its bytes wait.
    place: Range<u64>,
    is_missing: bool,
    /// Whether `diff` passes over it if the other file lacks it.
    is_optional: bool,
}

impl Default for Recording {
    fn default() -> Self {
        Self {
            contents: Contents::default(),
            values: SpooledTempFile::new(MEMORY_BYTES),
            step: 0,
            is_watched: false,
        }
    }
}

impl Recording {
    pub fn add(&mut self, name: &str, tensor: &Tensor, is_optional: bool) -> Result<()> {
        let is_missing = !tensor.defined();
        let (mut spec, bytes) = match is_missing {
            true => (TensorSpec::new(name, "U8", [0]), Vec::new()),
            false => (spec_of(name, tensor)?, bytes_of(name, tensor)?),
        };
        let start = self.values.seek(SeekFrom::End(0));
        let start = start.and_then(|start| self.values.write_all(&bytes).map(|()| start)).map_err(|cause| {
            error!(
                Io,
                "cannot keep `{name}` in {}: {cause}; record fewer steps, or set TMPDIR to a folder with more room",
                std::env::temp_dir().display()
            )
        })?;

        let Contents { entries, uses } = &mut self.contents;
        let suffix = if self.step > 0 { format!("@{}", self.step) } else { String::new() };
        while let Some(uses) = uses.get_mut(&format!("{}{suffix}", spec.name)) {
            *uses += 1;
            spec.name = format!("{}#{uses}", spec.name);
        }
        spec.name += &suffix;
        uses.insert(spec.name.clone(), 1);
        entries.push(Entry { spec, place: start..start + bytes.len() as u64, is_missing, is_optional });
        Ok(())
    }

    pub fn step(&self) -> u64 {
        self.step
    }

    pub fn next_step(&mut self) {
        self.step += 1;
    }

    pub fn mark_as_watched(&mut self) {
        self.is_watched = true;
    }

    pub fn specs(&self) -> Vec<TensorSpec> {
        self.contents.entries.iter().map(|entry| entry.spec.clone()).collect()
    }

    /// What [`restore`](Self::restore) can go back to.
    pub fn contents(&self) -> Contents {
        self.contents.clone()
    }

    pub fn restore(&mut self, contents: Contents) {
        self.contents = contents;
    }

    pub fn write(&mut self, path: &Path) -> Result<()> {
        let entries = &self.contents.entries;
        let names = |is_listed: fn(&&Entry) -> bool| {
            json!(entries.iter().filter(is_listed).map(|entry| &entry.spec.name).collect::<Vec<_>>())
                .to_string()
        };
        let mut metadata = Vec::new();
        if entries.iter().any(|entry| entry.is_missing) {
            metadata.push((TensorFile::MISSING_KEY, names(|entry| entry.is_missing)));
        }
        if self.is_watched {
            metadata.push((TensorFile::OPTIONAL_KEY, names(|entry| entry.is_optional)));
        }
        TensorFile::write(path, &self.specs(), &metadata, |index| {
            let Range { start, end } = entries[index].place;
            let mut bytes = vec![0; (end - start) as usize];
            let read =
                self.values.seek(SeekFrom::Start(start)).and_then(|_| self.values.read_exact(&mut bytes));
            read.on("read a temporary file in", &std::env::temp_dir()).map(|()| bytes)
        })
    }
}
