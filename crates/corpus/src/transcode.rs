//! Other encodings to UTF-8, and a guess at the encoding of text that is not UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE};

/// Stands in for bytes that the encoding does not allow. It is never valid UTF-8, so the record
/// that it lands in is reported, with its line, like any other bad one.
const MALFORMED: u8 = 0xFF;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Transcoder<R> {
    source: BufReader<R>,
    decoder: Option<Decoder>,
    decoded: io::Cursor<Vec<u8>>,
}

impl<R: Read> Transcoder<R> {
    pub fn new(source: R, encoding: &'static Encoding) -> Self {
        let decoder = Some(encoding.new_decoder_without_bom_handling());
        Self {
            source: BufReader::with_capacity(BUFFER_BYTES, source),
            decoder,
            decoded: io::Cursor::default(),
        }
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let input = self.source.fill_buf()?;
            let last = input.is_empty();
            self.decoded.set_position(0);
            let decoded = self.decoded.get_mut();
            decoded.resize(BUFFER_BYTES, 0);
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(input, decoded, last);
            decoded.truncate(written);
            self.source.consume(read);
            match result {
                DecoderResult::Malformed(..) => decoded.push(MALFORMED),
                DecoderResult::InputEmpty if last => self.decoder = None,
                DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
            }
        }
        self.decoded.read(out)
    }
}

/// Knows UTF-16 with no byte-order mark by its zeros, which fall on every other byte.
pub(super) fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let pairs = head[..head.len().min(4096)].as_chunks::<2>().0;
    let zeros = |side: usize| pairs.iter().filter(|pair| pair[side] == 0 && pair[1 - side] != 0).count();
    // Text in other scripts has few zeros, but then it is not valid UTF-8 either.
    let needed = if std::str::from_utf8(pairs.as_flattened()).is_err_and(|fault| fault.error_len().is_some())
    {
        50
    } else {
        2
    };
    let stands_out =
        |side: usize| zeros(side) * needed > pairs.len() && zeros(side) > zeros(1 - side) * 4 + 1;
    [(1, UTF_16LE), (0, UTF_16BE)]
        .into_iter()
        .find(|&(side, _)| stands_out(side))
        .map(|(_, encoding)| encoding)
}

/// Why `record` is not UTF-8 and what to do, judged by the text `around` it.
pub(super) fn explain(record: &[u8], around: &[u8], decoded_as: Option<&'static Encoding>) -> String {
    if let Some(encoding) = decoded_as {
        return format!("the text is not valid {}; check --encoding", encoding.name());
    }
    let Some(fault) = std::str::from_utf8(record).err().filter(|fault| fault.error_len().is_some()) else {
        // One byte of a legacy encoding at a line's end looks the same, so that is named too.
        return format!(
            "the text ends in the middle of a UTF-8 character; it was cut short, or {}",
            guess(around)
        );
    };
    format!("the text is not UTF-8 (byte 0x{:02X}); {}", record[fault.valid_up_to()], guess(around))
}

fn guess(text: &[u8]) -> String {
    const SAMPLE_BYTES: usize = 16 << 10;
    let first = text.iter().position(|byte| !byte.is_ascii()).unwrap_or(0).saturating_sub(16);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&text[first..text.len().min(first + SAMPLE_BYTES)], false);
    let name = match detector.guess(None, Utf8Detection::Allow).name() {
        "UTF-8" => return "the file is damaged here, and --on-error skip would go on".into(),
        "GBK" => "gb18030".into(),
        name => name.to_lowercase(),
    };
    format!("it looks like {name}, so try --encoding {name}")
}
