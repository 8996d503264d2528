//! Records that another program hands over a batch at a time. They are read as a pipe's are.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use tokenloom_base::Result;
use tokenloom_base::pipeline::lock;

use super::arrow::{self, Table};
use super::chunk::{Body, Chunk, Origin};
use super::options::Rules;
use super::reader::{Stop, count_lines};

/// Some records, in order.
#[derive(Clone)]
#[doc(hidden)]
pub enum Batch {
    /// Of any size. Its text is never copied.
    Arrow(RecordBatch),
    /// One JSON record a line. It goes to one worker, so about 256 KiB is best.
    JsonLines(Vec<u8>),
}

#[doc(hidden)]
pub type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

/// Starts the batches from their first. It is called once for each reading, and no more for a look beforehand.
#[doc(hidden)]
pub type OpenBatches = Arc<dyn Fn() -> Result<Batches> + Send + Sync>;

pub(super) struct BatchSource {
    /// A panic in it is caught on the worker, and ends the reading.
    open: AssertUnwindSafe<OpenBatches>,
    /// Batches that were opened for a look, from their first.
    opened: Mutex<Option<Batches>>,
}

impl BatchSource {
    pub fn new(open: OpenBatches) -> Self {
        Self { open: AssertUnwindSafe(open), opened: Mutex::new(None) }
    }

    pub fn open(&self) -> Result<Batches> {
        let opened = lock(&self.opened).take();
        opened.map_or_else(|| (*self.open)(), Ok)
    }

    /// The first batch that has rows, which the next reading gets too.
    pub fn first(&self) -> Result<Option<Batch>> {
        let mut batches = self.open()?.fuse();
        let first = batches.find(|batch| match batch {
            Ok(Batch::Arrow(batch)) => batch.num_rows() > 0,
            Ok(Batch::JsonLines(bytes)) => !bytes.is_empty(),
            Err(_) => true,
        });
        let first = first.transpose()?;
        *lock(&self.opened) = Some(Box::new(first.clone().map(Ok).into_iter().chain(batches)));
        Ok(first)
    }
}

pub(super) struct BatchRows {
    batches: Batches,
    table: Table,
    rows_before: u64,
}

impl BatchRows {
    pub fn new(batches: Batches) -> Box<Self> {
        Box::new(Self { batches, table: Table::default(), rows_before: 0 })
    }

    pub fn next(&mut self, rules: &Arc<Rules>, origin: &Arc<Origin>) -> Result<Option<Chunk>, Stop> {
        loop {
            let row = self.table.next_row();
            if let Some(body) = self.table.cut(rules).map_err(|cause| arrow::stop(row, cause))? {
                return Ok(Some(Chunk::of_rows(origin, row, body, 0)));
            }
            let row = self.rows_before + 1;
            match self.batches.next().transpose().map_err(Stop::Raised)? {
                None => return Ok(None),
                Some(Batch::JsonLines(bytes)) => {
                    let is_unended = bytes.last().is_some_and(|&last| last != b'\n');
                    self.rows_before += count_lines(&bytes) + u64::from(is_unended);
                    return Ok(Some(Chunk { bytes, ..Chunk::of_rows(origin, row, Body::JsonLines, 0) }));
                }
                Some(Batch::Arrow(batch)) => {
                    let columns =
                        arrow::columns_of(&batch, rules).map_err(|cause| arrow::stop(row, cause))?;
                    self.table.start(columns, 0..batch.num_rows(), self.rows_before);
                    self.rows_before += batch.num_rows() as u64;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, BooleanArray, StringArray};
    use tokenloom_base::error;

    use super::*;
    use crate::{Corpus, ReadOptions};

    /// Rows `a` to `i`, of which the first six are cut off.
    fn sliced() -> Batch {
        let texts: ArrayRef =
            Arc::new(StringArray::from_iter(('a'..='i').map(|text| (text != 'h').then(|| text.to_string()))));
        let flags: ArrayRef = Arc::new(BooleanArray::from_iter((0..9).map(|row| Some(row > 6))));
        Batch::Arrow(RecordBatch::try_from_iter([("text", texts), ("ok", flags)]).unwrap().slice(6, 3))
    }

    fn read(last: fn() -> Result<Batch>, options: &ReadOptions) -> (String, Result<crate::ReadReport>) {
        let lines = || Batch::JsonLines(br#"{"text": "j", "ok": true}"#.to_vec());
        let open: OpenBatches =
            Arc::new(move || Ok(Box::new([Ok(sliced()), Ok(lines()), last()].into_iter())));
        let mut texts = String::new();
        let report =
            Corpus::from_batches("the table", open, options).unwrap().for_each(|text| texts.push_str(text));
        (texts, report)
    }

    #[test]
    fn a_look_at_the_first_record_takes_nothing() {
        let once = Mutex::new(Some([Ok(Batch::JsonLines(Vec::new())), Ok(sliced())]));
        let open: OpenBatches = Arc::new(move || Ok(Box::new(lock(&once).take().unwrap().into_iter())));
        let corpus = Corpus::from_batches("", open, &ReadOptions::default().filter("ok=true")).unwrap();
        for _ in 0..2 {
            assert_eq!(corpus.first_record(), Ok(Some(serde_json::json!({"text": "g", "ok": false}))));
        }
        assert_eq!(corpus.for_each(|text| assert_eq!(text, "i")).unwrap().documents, 1);
    }

    #[test]
    fn rows_are_numbered_across_batches_and_their_errors_come_through() {
        let options = ReadOptions::default();
        let (texts, report) = read(|| Ok(sliced()), &options.clone().filter("ok=true"));
        assert_eq!((&*texts, report.map(|report| (report.empty, report.filtered))), ("iji", Ok((2, 2))));
        let (_, bad) = read(|| Ok(Batch::JsonLines(b"{}\n".to_vec())), &options);
        assert!(bad.unwrap_err().to_string().starts_with("the table, row 5: there is no field `text`"));
        let raised = read(|| Err(error!(Worker, "theirs")), &options.on_error(crate::OnError::Skip));
        assert_eq!(raised, ("gij".into(), Err(error!(Worker, "theirs"))));
    }
}
