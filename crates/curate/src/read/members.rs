//! A gzipped archive, read one member at a time, so that damage to one costs no other.
//!
//! Each WARC record is as a rule a member of its own, and is handed on only after its checksum.

use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::bufread::GzDecoder;
use memchr::memmem;
use tokenloom_corpus::skip_padding;
use tokenloom_location::{Location, Reader, is_read_failure};

const MAGIC: &[u8] = &[0x1F, 0x8B, 0x08];
/// Of a larger member, this much is handed on at a time, unchecked.
const HELD_BYTES: u64 = 16 << 20;

/// Gives one error for each damaged stretch, and then goes on after it.
pub struct Members {
    decoder: Option<GzDecoder<BufReader<Reader>>>,
    /// Where the current member starts.
    start: u64,
    held: Cursor<Vec<u8>>,
    fault: Option<io::Error>,
    raw_bytes: Arc<AtomicU64>,
}

impl Members {
    /// Nothing, if the file is not gzip.
    pub fn open(location: &Location, raw_bytes: Arc<AtomicU64>) -> io::Result<Option<Self>> {
        let mut file = BufReader::with_capacity(64 << 10, location.open()?);
        let decoder = file.fill_buf()?.starts_with(MAGIC).then(|| GzDecoder::new(file));
        Ok(decoder.map(|decoder| Self {
            decoder: Some(decoder),
            start: 0,
            held: Cursor::default(),
            fault: None,
            raw_bytes,
        }))
    }

    fn refill(&mut self, mut decoder: GzDecoder<BufReader<Reader>>) -> io::Result<()> {
        let mut held = Vec::new();
        let outcome = decoder.by_ref().take(HELD_BYTES).read_to_end(&mut held);
        if matches!(outcome, Ok(count) if count as u64 == HELD_BYTES) {
            (self.held, self.decoder) = (Cursor::new(held), Some(decoder));
            return Ok(());
        }
        let mut file = decoder.into_inner();
        match outcome {
            Err(cause) if is_read_failure(&cause) => return Err(cause),
            Err(cause) => {
                // Where one member holds many records, those before the last are as good as can be told.
                held.truncate(memmem::rfind(&held, b"\r\n\r\nWARC/").map_or(0, |at| at + 4));
                self.fault = Some(cause);
                file.seek(SeekFrom::Start(self.start + 1))?;
                skip_to_member(&mut file)?;
            }
            Ok(_) => _ = skip_padding(&mut file)?,
        }
        let next = file.stream_position()?;
        self.raw_bytes.fetch_add(next - std::mem::replace(&mut self.start, next), Ordering::Relaxed);
        self.held = Cursor::new(held);
        self.decoder = (!file.fill_buf()?.is_empty()).then(|| GzDecoder::new(file));
        Ok(())
    }
}

/// Goes to the next member that starts with a record, or to the end.
fn skip_to_member(file: &mut BufReader<Reader>) -> io::Result<()> {
    while file.skip_until(MAGIC[0])? > 0 && !file.fill_buf()?.is_empty() {
        if file.buffer()[0] != MAGIC[1] {
            continue;
        }
        file.seek_relative(-1)?;
        let (start, mut head) = (file.stream_position()?, [0; 5]);
        let is_record = GzDecoder::new(&mut *file).read_exact(&mut head).is_ok() && head == *b"WARC/";
        file.seek(SeekFrom::Start(start + u64::from(!is_record)))?;
        if is_record {
            break;
        }
    }
    Ok(())
}

impl Read for Members {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.held.fill_buf()?.is_empty() {
            self.fault.take().map_or(Ok(()), Err)?;
            let Some(decoder) = self.decoder.take() else { break };
            self.refill(decoder)?;
        }
        self.held.read(out)
    }
}
