//! A look at the first record, before a job starts, that takes nothing from the reading after it.

use std::io::{self, Read, Seek, Write};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tempfile::SpooledTempFile;
use tokenloom_base::Result;
use tokenloom_base::pipeline::lock;

use super::buffer::Buffer;
use super::format::Bytes;
use super::input::Opened;
use super::{Batch, Corpus, Input, InputFormat, InputRange, OnError, ReadOptions, parse_record};

const IDS_FIELD: &str = "input_ids";
/// A pipe may give a line at a time, and its first lines may be bad.
const CHUNKS_TRIED: usize = 8;
/// Parquet is read from its end, so a look at it takes all of a pipe. More than this goes to a temporary file.
const HELD_BYTES: usize = 4 << 20;

impl Corpus {
    /// The first good record of the first input that has any, with all its fields and before any filter. Plain text has
    /// none, and neither does a columnar file whose field holds text, since its other columns may be large. What is
    /// taken from a pipe or from batches is kept for the next reading.
    #[doc(hidden)]
    pub fn first_record(&self) -> Result<Option<Value>> {
        let options = ReadOptions { filters: Vec::new(), on_error: OnError::Skip, ..self.options().clone() };
        let texts = Self { rules: Arc::new(options.compile()?), ..self.clone() };
        let corpus = texts.whole_records(&[options.field_name(), IDS_FIELD])?;
        for input in self.inputs() {
            let peeked = self.peek(input)?;
            let (record, has_any) = match input.as_batches() {
                Some(source) => match source.first()? {
                    Some(batch) => corpus.first_in(&Arc::new(alone(batch)))?,
                    None => continue,
                },
                None if peeked.head.is_empty() => continue,
                None if peeked.format == InputFormat::Text => return Ok(None),
                None if peeked.format.is_columnar() && texts.has_text_column(input)? => return Ok(None),
                None if input.location().is_some() => corpus.first_in(input)?,
                None => self.replaying(input, || corpus.first_in(input))?,
            };
            if has_any {
                return Ok(record);
            }
        }
        Ok(None)
    }

    fn has_text_column(&self, input: &Arc<Input>) -> Result<bool> {
        if input.location().is_none() || self.options().field_name().ends_with(IDS_FIELD) {
            return Ok(false);
        }
        let first = self.record_chunks(vec![InputRange { input: Arc::clone(input), range: None }]).next();
        first.map_or(Ok(false), |chunk| Ok(self.visitor().visit(&chunk?, |_, _| ())?.documents > 0))
    }

    /// The first good record, and whether there is any, good or bad.
    fn first_in(&self, input: &Arc<Input>) -> Result<(Option<Value>, bool)> {
        let (mut visitor, mut first, mut skipped) = (self.visitor(), None, 0);
        let chunks = self.record_chunks(vec![InputRange { input: Arc::clone(input), range: None }]);
        for chunk in chunks.take(CHUNKS_TRIED) {
            let report = visitor.visit_records(&chunk?, |source, _| match first {
                None => parse_record(source).map(|record| first = Some(record)),
                Some(_) => Ok(()),
            })?;
            skipped += report.skipped;
            if first.is_some() {
                return Ok((first, true));
            }
        }
        Ok((None, skipped > 0))
    }

    /// Lets `look` read from a pipe, and then puts back what it took.
    fn replaying<T>(&self, pipe: &Input, look: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut opened = pipe.open(&self.rules)?;
        let source = std::mem::take(&mut opened.buffer).into_reader();
        let taken =
            Arc::new(Mutex::new(Taken { source, copy: SpooledTempFile::new(HELD_BYTES), fault: None }));
        let buffer = Buffer::new(Box::new(Tee(Arc::clone(&taken))), true);
        pipe.put_back(Opened { buffer, raw_bytes: Arc::default(), ..opened });
        let seen = look();
        let Taken { source, copy, fault } = &mut *lock(&taken);
        let mut copy = std::mem::replace(copy, SpooledTempFile::new(0));
        copy.rewind().map_err(|cause| pipe.failed(&cause))?;
        let mut rest = Buffer::new(std::mem::replace(source, Box::new(io::empty())), true);
        (rest.ended, rest.fault) = (fault.is_some(), fault.take());
        pipe.put_back(Opened {
            buffer: Buffer::new(Box::new(copy.chain(rest.into_reader())), true),
            ..opened
        });
        seen
    }
}

fn alone(batch: Batch) -> Input {
    Input::batches("", Arc::new(move || Ok(Box::new(std::iter::once(Ok(batch.clone()))))))
}

struct Taken {
    source: Bytes,
    copy: SpooledTempFile,
    /// What ended the copy. It is the later reading's to report.
    fault: Option<io::Error>,
}

struct Tee(Arc<Mutex<Taken>>);

impl Read for Tee {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Taken { source, copy, fault } = &mut *lock(&self.0);
        if fault.is_some() {
            return Ok(0);
        }
        match source.read(out).and_then(|count| copy.write_all(&out[..count]).map(|()| count)) {
            Err(cause) if cause.kind() != io::ErrorKind::Interrupted => {
                *fault = Some(cause);
                Ok(0)
            }
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use flate2::write::GzEncoder;
    use serde_json::json;

    use super::*;

    /// The first record of a pipe, and then what reading it gives.
    fn piped(bytes: Vec<u8>, options: &ReadOptions) -> (Option<Value>, Result<u64>) {
        let (reader, mut writer) = io::pipe().unwrap();
        let corpus = Corpus::open([format!("/dev/fd/{}", reader.as_raw_fd())], options).unwrap();
        // A named pipe opens only while it has a writer, so this is more than it can hold.
        assert!(bytes.len() > 100_000);
        std::thread::spawn(move || writer.write_all(&bytes));
        let first = corpus.first_record().unwrap();
        assert_eq!(corpus.first_record().unwrap(), first);
        (first, corpus.for_each(|_| ()).map(|report| report.documents))
    }

    #[test]
    fn a_pipe_loses_nothing_to_a_look() {
        let lines: String = (0..20_000).map(|id| format!("{}\n", json!({"id": id, "text": "a"}))).collect();
        let (first, options) = (Some(json!({"id": 0, "text": "a"})), ReadOptions::default());
        assert_eq!(piped(lines.clone().into(), &options.clone().filter("id>0")), (first.clone(), Ok(19_999)));
        assert_eq!(piped("word ".repeat(30_000).into(), &options), (None, Ok(1)));

        let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::none());
        packed.write_all(lines.as_bytes()).unwrap();
        let (found, cut) = piped(packed.finish().unwrap()[..110_000].into(), &options);
        assert!(found == first && cut.is_err_and(|error| error.to_string().contains("cut short")));

        let texts = arrow_array::StringArray::from_iter_values(std::iter::repeat_n("a", 50_000));
        let batch = arrow_array::RecordBatch::try_from_iter([("text", Arc::new(texts) as _)]).unwrap();
        let mut file = arrow_ipc::writer::FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
        file.write(&batch).unwrap();
        assert_eq!(piped(file.into_inner().unwrap(), &options), (Some(json!({"text": "a"})), Ok(50_000)));
    }
}
