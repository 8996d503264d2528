//! Sorts any number of entries within a budget of memory, and reads ranges of sorted files.
//!
//! A file of entries is bare little-endian words. Runs that do not fit go to nameless files, which vanish
//! with the process.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use tokenloom_base::files::PendingFile;
use tokenloom_base::{Error, Result};

use super::Entry;

pub const ENTRY_BYTES: usize = size_of::<Entry>();
/// This many runs of one size are merged into one, which bounds the files that are open.
const FAN_IN: usize = 32;

/// Entries in rising order.
pub type Sorted = Box<dyn Iterator<Item = Result<Entry>> + Send>;

fn encode(entry: Entry) -> [u8; ENTRY_BYTES] {
    bytemuck::cast(entry.map(u64::to_le))
}

fn read_entry(reader: &mut impl Read) -> io::Result<Entry> {
    let mut entry = Entry::default();
    reader.read_exact(bytemuck::bytes_of_mut(&mut entry))?;
    Ok(entry.map(u64::from_le))
}

fn entries_of(reader: impl Read + Send + 'static, path: PathBuf) -> Sorted {
    let mut reader = BufReader::with_capacity(32 << 10, reader);
    Box::new(std::iter::from_fn(move || {
        let is_over = reader.fill_buf().map(<[u8]>::is_empty);
        let entry = is_over.and_then(|is_over| (!is_over).then(|| read_entry(&mut reader)).transpose());
        entry.map_err(|cause| Error::io("read", &path, &cause)).transpose()
    }))
}

/// The entries of a sorted file whose first word lies in `range`.
pub fn read_range(path: &Path, range: &RangeInclusive<u64>) -> Result<Sorted> {
    let open = || {
        let mut file = File::open(path)?;
        let count = file.metadata()?.len() / ENTRY_BYTES as u64;
        let mut bytes_while = |holds: &dyn Fn(u64) -> bool| {
            let (mut low, mut high) = (0, count);
            while low < high {
                let middle = low.midpoint(high);
                file.seek(SeekFrom::Start(middle * ENTRY_BYTES as u64))?;
                (low, high) =
                    if holds(read_entry(&mut file)?[0]) { (middle + 1, high) } else { (low, middle) };
            }
            io::Result::Ok(low * ENTRY_BYTES as u64)
        };
        let (start, end) =
            (bytes_while(&|word| word < *range.start())?, bytes_while(&|word| word <= *range.end())?);
        file.seek(SeekFrom::Start(start))?;
        Ok(file.take(end.saturating_sub(start)))
    };
    Ok(entries_of(open().map_err(|cause| Error::io("read", path, &cause))?, path.into()))
}

/// Writes a file of entries that appears whole or not at all.
pub fn write(path: &Path, entries: impl Iterator<Item = Result<Entry>>) -> Result<()> {
    let mut file = PendingFile::create(path)?;
    entries.into_iter().try_for_each(|entry| file.write(&encode(entry?)))?;
    file.commit()
}

pub struct Sorter {
    folder: PathBuf,
    capacity: usize,
    held: Vec<Entry>,
    /// Each run, with how many times it has been merged.
    runs: Vec<(u32, Sorted)>,
}

impl Sorter {
    pub fn new(folder: &Path, memory_bytes: u64) -> Self {
        // A vector grows by doubling, so this fills it exactly.
        let capacity = 1 << (memory_bytes as usize / ENTRY_BYTES).max(16).ilog2();
        Self { folder: folder.into(), capacity, held: Vec::new(), runs: Vec::new() }
    }

    pub fn push(&mut self, entry: Entry) -> Result<()> {
        if self.held.len() == self.capacity {
            self.held.sort_unstable();
            self.runs.push((0, spill(&self.folder, self.held.drain(..).map(Ok))?));
            while let Some(first) = self.runs.len().checked_sub(FAN_IN)
                && let level = self.runs[first].0
                && self.runs[first..].iter().all(|run| run.0 == level)
            {
                let merged =
                    spill(&self.folder, merge(self.runs.drain(first..).map(|run| run.1).collect())?)?;
                self.runs.push((level + 1, merged));
            }
        }
        self.held.push(entry);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        self.held.sort_unstable();
        let held: Sorted = Box::new(self.held.into_iter().map(Ok));
        match self.runs.is_empty() {
            true => Ok(held),
            false => merge(self.runs.into_iter().map(|run| run.1).chain([held]).collect()),
        }
    }
}

fn spill(folder: &Path, entries: impl Iterator<Item = Result<Entry>>) -> Result<Sorted> {
    let failed = |cause| Error::io("write to", folder, &cause);
    let mut file = BufWriter::with_capacity(64 << 10, tempfile::tempfile_in(folder).map_err(failed)?);
    entries.into_iter().try_for_each(|entry| file.write_all(&encode(entry?)).map_err(failed))?;
    file.rewind().map_err(failed)?;
    Ok(entries_of(file.into_parts().0, folder.into()))
}

fn merge(mut runs: Vec<Sorted>) -> Result<Sorted> {
    let firsts = runs
        .iter_mut()
        .enumerate()
        .filter_map(|(index, run)| Some(run.next()?.map(|entry| Reverse((entry, index)))));
    let mut heap = firsts.collect::<Result<BinaryHeap<_>>>()?;
    Ok(Box::new(std::iter::from_fn(move || {
        let mut least = heap.peek_mut()?;
        let Reverse((entry, index)) = *least;
        match runs[index].next() {
            Some(Ok(next)) => *least = Reverse((next, index)),
            Some(Err(error)) => return Some(Err(error)),
            None => _ = PeekMut::pop(least),
        }
        Some(Ok(entry))
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_on_disk_equals_sorting_in_memory() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(2));
        // The last makes runs of runs of runs.
        for count in [0, 1, 16, 17, 600, 20_000] {
            let mut entries: Vec<Entry> =
                (0..count).map(|_| [random.u64(..50), random.u64(..2), random.u64(..)]).collect();
            let (mut sorter, path) = (Sorter::new(folder.path(), 1), folder.path().join("sorted"));
            entries.iter().for_each(|&entry| sorter.push(entry).unwrap());
            assert!(sorter.held.capacity() <= 16 && sorter.runs.len() < 3 * FAN_IN);
            write(&path, sorter.finish().unwrap()).unwrap();
            entries.sort_unstable();
            for range in [0..=u64::MAX, 7..=7, 10..=30, 50..=60] {
                let expected = entries.iter().copied().filter(|entry| range.contains(&entry[0]));
                assert!(read_range(&path, &range).unwrap().map(Result::unwrap).eq(expected));
            }
        }
    }
}
