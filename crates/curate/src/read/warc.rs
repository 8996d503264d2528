//! WARC and WET: records are told apart here, and fastwarc parses each and decodes its payload.
//!
//! A record counts as whole only if the next starts where its length says. After one that is not, reading
//! goes on at the next line that starts a record.

use std::io::{self, Cursor, Read};

use fastwarc::warc::record::{AutoDecode, WarcRecord, WarcRecordType};
use memchr::memmem;
use tokenloom_base::error::catch_panic;
use tokenloom_corpus::{InputFormat, Peeked};
use tokenloom_location::is_read_failure;

use super::limits::{MAX_PAGE_BYTES, check_size};
use super::{Extractor, charset, html, refusal};
use crate::Document;
use crate::stage::Verdict;

const MAX_HEADER_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 64 << 10;
const START: &[u8] = b"WARC/";

pub fn is_archive(name: &str, peeked: &Peeked) -> bool {
    // The name counts too, so that a broken first record costs only itself.
    let is_named_so =
        name.to_ascii_lowercase().split('.').skip(1).any(|part| ["warc", "wet"].contains(&part));
    starts_record(&peeked.head) || is_named_so && peeked.format == InputFormat::Text
}

fn starts_record(bytes: &[u8]) -> bool {
    matches!(bytes.strip_prefix(START), Some([b'0' | b'1', b'.', ..]))
}

/// The bytes of each record, or why they cannot be had. Only the operating system's errors are errors.
pub struct Records {
    source: Box<dyn Read + Send>,
    /// The source has more to give after an error.
    resumes: bool,
    held: Vec<u8>,
    /// Nothing more will come before `fault`, or at all.
    ended: bool,
    fault: Option<io::Error>,
}

impl Records {
    pub fn new(source: Box<dyn Read + Send>, resumes: bool) -> Self {
        Self { source, resumes, held: Vec::new(), ended: false, fault: None }
    }

    /// Holds `count` bytes, if there are so many.
    fn fill(&mut self, count: usize) {
        if !self.ended && self.held.len() < count {
            let wanted = (count - self.held.len()).max(READ_BYTES);
            let outcome = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.held);
            self.ended = !matches!(outcome, Ok(count) if count == wanted);
            self.fault = outcome.err();
        }
    }

    /// The length of the record that the held bytes start with.
    fn length(&mut self) -> Verdict<usize> {
        let broken = |detail| refusal("broken-record", detail);
        if !starts_record(&self.held) {
            return Err(broken("this is no WARC record"));
        }
        let (mut header_bytes, mut length) = (0, None);
        for line in self.held[..self.held.len().min(MAX_HEADER_BYTES)].split_inclusive(|&byte| byte == b'\n')
        {
            header_bytes += line.len();
            match line.split_at_checked(15) {
                _ if line.trim_ascii().is_empty() => break,
                Some((name, value)) if name.eq_ignore_ascii_case(b"content-length:") => {
                    length = length.or(String::from_utf8_lossy(value).trim().parse::<usize>().ok());
                }
                _ => {}
            }
        }
        let length = length.ok_or_else(|| broken("its header gives no length"))?;
        check_size(length)?;
        let end = header_bytes + length;
        self.fill(end + 64);
        let after = self.held.get(end..).ok_or_else(|| broken("it is cut short"))?;
        let next = after.trim_ascii_start();
        // Two line breaks end a record, whatever has become of the next.
        match after.starts_with(b"\r\n\r\n") || next.starts_with(START) || START.starts_with(next) {
            true => Ok(end),
            false => Err(broken("its length is wrong")),
        }
    }

    fn skip_to_record(&mut self) {
        let mut from = 1;
        loop {
            let found = memmem::find_iter(&self.held, b"WARC/1.")
                .find(|&at| at >= from && matches!(self.held.get(at + 8), Some(b'\r' | b'\n')));
            // The mark may straddle two reads.
            let kept = if self.ended { 0 } else { 9 };
            self.held.drain(..found.unwrap_or(self.held.len().saturating_sub(kept)));
            if found.is_some() || self.ended {
                return;
            }
            self.fill(READ_BYTES);
            from = 0;
        }
    }
}

impl Iterator for Records {
    type Item = io::Result<Verdict<Vec<u8>>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.fill(MAX_HEADER_BYTES);
            match self.held.len() - self.held.trim_ascii_start().len() {
                0 => break,
                blank => _ = self.held.drain(..blank),
            }
        }
        let mut record = None;
        if !self.held.is_empty() {
            match self.length() {
                Ok(length) => return Some(Ok(Ok(self.held.drain(..length).collect()))),
                Err(rejection) => record = Some(Err(rejection)),
            }
            self.skip_to_record();
        }
        // A record that damage cut short is counted once, with the damage as its reason.
        if let Some(cause) = self.fault.take_if(|_| self.held.is_empty()) {
            if is_read_failure(&cause) {
                return Some(Err(cause));
            }
            self.ended = !self.resumes;
            record = Some(Err(refusal(
                "damaged",
                format!("the compressed data is cut short or damaged ({cause})"),
            )));
        }
        record.map(Ok)
    }
}

/// The document in a record, unless the record is of a kind that holds none.
pub fn document(bytes: Vec<u8>, extractor: Extractor, field: &str) -> Option<(Document, Verdict)> {
    let nothing = || Document::named(field, String::new());
    let broken = |cause: String| Some((nothing(), Err(refusal("broken-record", cause))));
    let read = || {
        let mut record = match WarcRecord::from_reader(Cursor::new(bytes.clone())) {
            Ok(record) => record,
            Err(cause) => return broken(cause.to_string()),
        };
        match record.record_type() {
            WarcRecordType::Response | WarcRecordType::Resource | WarcRecordType::Conversion => {}
            _ if record.headers().get("WARC-Type").is_none() => {
                return broken("its header gives no type".into());
            }
            _ => return None,
        }
        let (mut document, verdict) = match content(&mut record, &bytes, extractor, field) {
            Ok(document) => (document, Ok(())),
            Err(rejection) => (nothing(), Err(rejection)),
        };
        for (name, header) in [("id", "WARC-Record-ID"), ("url", "WARC-Target-URI"), ("date", "WARC-Date")] {
            if let Some(value) = record.headers().get(header) {
                document.set(name, &value.trim_matches(['<', '>']).into());
            }
        }
        Some((document, verdict))
    };
    catch_panic(read).unwrap_or_else(broken)
}

fn payload(record: &mut WarcRecord, decode: AutoDecode) -> io::Result<Vec<u8>> {
    record.parse_http_with_decode(decode)?;
    let mut bytes = Vec::new();
    if let Some(reader) = record.reader_mut() {
        reader.take(MAX_PAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn content(record: &mut WarcRecord, bytes: &[u8], extractor: Extractor, field: &str) -> Verdict<Document> {
    let body = payload(record, AutoDecode::All).or_else(|cause| {
        // Some crawlers store the decoded page under the headers that it was sent with.
        let stored = WarcRecord::from_reader(Cursor::new(bytes.to_vec())).and_then(|mut again| {
            let body = payload(&mut again, AutoDecode::None)?;
            *record = again;
            Ok(body)
        });
        stored
            .ok()
            .filter(|body| body.trim_ascii_start().starts_with(b"<"))
            .ok_or_else(|| refusal("broken-record", format!("its payload cannot be decoded ({cause})")))
    })?;
    let status = record.http_headers().and_then(|headers| headers.status_line());
    if let Some(line) = status.filter(|line| line.split_whitespace().nth(1) != Some("200")) {
        return Err(refusal("http-status", line));
    }
    check_size(body.len())?;
    let stated = record
        .http_headers()
        .unwrap_or(record.headers())
        .get("Content-Type")
        .unwrap_or_default()
        .to_lowercase();
    let served = stated
        .split_once("charset=")
        .and_then(|(_, rest)| rest.split(['"', '\'', ';']).find(|label| !label.is_empty()));
    let is_conversion = record.record_type() == WarcRecordType::Conversion;
    match stated.split(';').next().unwrap_or_default().trim() {
        "text/html" | "application/xhtml+xml" => extractor.page(&body, served, field),
        _ if !is_conversion && html::starts_as_page(&body) => extractor.page(&body, served, field),
        "text/plain" => Ok(Document::named(field, charset::decode(&body, served).into())),
        "" if is_conversion => Ok(Document::named(field, charset::decode(&body, served).into())),
        other => Err(refusal("not-text", format!("its type is `{other}`"))),
    }
}
