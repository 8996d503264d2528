//! Knows an input's compression by its first bytes, and its format by its name and its first text.

use std::io::{self, BufReader, Read};

use tokenloom_base::choice;

choice! {
    /// The formats that documents are read from.
    pub enum InputFormat {
        /// Plain text.
        Text = "text",
        /// One JSON object a line.
        JsonLines = "jsonl",
        /// A JSON array of objects, or objects one after another in any layout.
        Json = "json",
        /// A table with a header. Commas, semicolons, tabs or bars part its cells.
        Csv = "csv",
        /// The same, with tabs tried first.
        Tsv = "tsv",
        /// Apache Parquet.
        Parquet = "parquet",
    }
}

pub(super) type Bytes = Box<dyn Read + Send>;

/// Enough of an input's start to know its compression and its byte-order mark.
pub(super) const MAGIC_BYTES: usize = 10;

type Decompress = fn(BufReader<Bytes>) -> io::Result<Bytes>;

/// The decoder for an input that starts with `head`, if it is compressed. Each reads many members.
pub(super) fn decompressor(head: &[u8]) -> Option<Decompress> {
    match head {
        [0x1F, 0x8B, ..] => Some(|bytes| Ok(Box::new(flate2::bufread::MultiGzDecoder::new(bytes)))),
        // The second is a skippable frame, with which parallel compressors start.
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(|bytes| {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?;
            // The Pile and the Reddit dumps were made with `--long=31`.
            decoder.window_log_max(31)?;
            Ok(Box::new(decoder))
        }),
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => {
            Some(|bytes| Ok(Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(bytes))))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => {
            Some(|bytes| Ok(Box::new(bzip2::bufread::MultiBzDecoder::new(bytes))))
        }
        _ => None,
    }
}

pub(super) fn is_parquet(head: &[u8]) -> bool {
    // A Thrift field header follows the magic, which tells it from text that starts with these letters.
    matches!(head, [b'P', b'A', b'R', b'1', 0x15, ..])
}

pub(super) fn is_warc(head: &[u8]) -> bool {
    matches!(head.strip_prefix(b"WARC/"), Some([b'0' | b'1', b'.', ..]))
}

/// Advice for files that people often bring, and that would otherwise be taken for text.
pub(super) fn unreadable(head: &[u8]) -> Option<&'static str> {
    match head {
        [b'P', b'K', 3, 4, ..] => {
            Some("this is a zip archive or an Office file; unpack it, or save it as CSV or text")
        }
        [b'%', b'P', b'D', b'F', b'-', ..] => Some("this is a PDF; extract its text first"),
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => {
            Some("this is UTF-32, which is not read; save it as UTF-8")
        }
        _ if head.get(257..262) == Some(b"ustar") && head[99] == 0 => {
            Some("this is a tar archive; unpack it first")
        }
        _ if head.starts_with(b"version https://git-lfs.github.com/spec/") => {
            Some("this is a Git LFS pointer and not the data; run `git lfs pull`")
        }
        _ => None,
    }
}

/// The format of an input called `name`, whose decoded text starts with `head`.
pub(super) fn detect(name: &str, head: &[u8]) -> InputFormat {
    let name = name.to_ascii_lowercase();
    let packed = |extension: &&str| ["gz", "gzip", "zst", "zstd", "xz", "bz2"].contains(extension);
    let extension = name.rsplit('.').find(|extension| !packed(extension)).filter(|_| name.contains('.'));

    let head = head.trim_ascii();
    let first_line = head.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default().trim_ascii();
    let after_bracket = head.get(1..).unwrap_or_default().trim_ascii_start();
    let array = head.starts_with(b"[");
    // The first line may go on past the head, so running out of text is no sign against JSON.
    let reads_as_json = |text| {
        serde_json::from_slice::<serde::de::IgnoredAny>(text).map_or_else(|fault| fault.is_eof(), |_| true)
    };
    let object = head.starts_with(b"{") && after_bracket.starts_with(b"\"");
    let object_a_line = object && (first_line.ends_with(b"}") || first_line.len() == head.len());
    // The first line may be a cut or damaged record, which should cost no more than itself.
    let mut later_lines = head.split(|&byte| byte == b'\n').skip(1).take(2).peekable();
    let records_follow = !array
        && later_lines.peek().is_some_and(|line| line.trim_ascii_end().ends_with(b"}"))
        && later_lines.all(|line| line.starts_with(b"{\"") && reads_as_json(line));
    match extension.unwrap_or_default() {
        "txt" | "text" | "md" => InputFormat::Text,
        "csv" => InputFormat::Csv,
        "tsv" | "tab" => InputFormat::Tsv,
        "parquet" => InputFormat::Parquet,
        "jsonl" | "ndjson" if array || first_line == b"{" => InputFormat::Json,
        "jsonl" | "ndjson" => InputFormat::JsonLines,
        _ if records_follow => InputFormat::JsonLines,
        "json" if object_a_line => InputFormat::JsonLines,
        "json" => InputFormat::Json,
        _ if object_a_line && reads_as_json(first_line) => InputFormat::JsonLines,
        _ if (object || array && after_bracket.starts_with(b"{")) && reads_as_json(first_line) => {
            InputFormat::Json
        }
        _ => InputFormat::Text,
    }
}
