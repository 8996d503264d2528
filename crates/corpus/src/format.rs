//! Knows an input's format by its name and its first bytes.

use std::io::Read;

use tokenloom_base::choice;

use super::lenient::mended_json;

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
        /// Apache Arrow: an IPC stream or file, which Feather is too.
        Arrow = "arrow",
    }
}

impl InputFormat {
    /// Whether its records are rows of columns, and lie on no lines.
    #[doc(hidden)]
    pub fn is_columnar(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow)
    }
}

pub(super) type Bytes = Box<dyn Read + Send>;

/// Enough of an input's start to know its compression and its byte-order mark.
pub(super) const MAGIC_BYTES: usize = 13;

/// The format of an input that is no text, if it is one that is read.
pub(super) fn columnar(head: &[u8]) -> Option<InputFormat> {
    match head {
        // A Thrift field header follows the magic, which tells it from text that starts with these letters.
        [b'P', b'A', b'R', b'1', 0x15, ..] => Some(InputFormat::Parquet),
        _ => super::arrow::starts_as_arrow(head).then_some(InputFormat::Arrow),
    }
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
        // Its first column follows at once, or after padding.
        [b'F', b'E', b'A', b'1', rest @ ..] if rest.iter().take(8).any(|&byte| byte < b'\t') => Some(
            "this is Feather version 1, which is not read; write it again with `pyarrow.feather.write_feather`",
        ),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(
            "this is a NumPy array and no text; ids are read from a local, uncompressed file that ends in .npy",
        ),
        [0x02, 0x21, 0x4C, 0x18, ..] => Some("this is LZ4's legacy format; unpack it first, with `lz4 -d`"),
        [b'L', b'Z', b'I', b'P', 0 | 1, ..] => Some("this is compressed with lzip; unpack it first"),
        [0x1F, 0x9D, ..] => Some("this is compressed with `compress`; unpack it first"),
        [0xFF, 6, 0, 0, b's', b'N', b'a', b'P', ..] => {
            Some("this is compressed with Snappy; unpack it first")
        }
        [b'7', b'z', 0xBC, 0xAF, ..] => Some("this is a 7z archive; unpack it first"),
        [b'R', b'a', b'r', b'!', 0x1A, 7, ..] => Some("this is a RAR archive; unpack it first"),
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

/// Refuses what is valid as UTF-8 and still no text. In UTF-16, each letter of many scripts has a control byte.
pub(super) fn full_of_controls(head: &[u8], format: InputFormat) -> Option<&'static str> {
    let mut head = &head[..head.len().min(4096)];
    // Damage further into a file of records costs only the records that it hits.
    if format != InputFormat::Text {
        head = head.split(|&byte| byte == b'\n').find(|line| line.len() > 3).unwrap_or_default();
    }
    // Logs and manual pages have escapes and backspaces.
    let controls = head.iter().filter(|byte| matches!(byte, 0x00..=0x07 | 0x0E..=0x1A | 0x1C..=0x1F)).count();
    (controls > head.len() / 16 + 1).then_some(
        "this is full of control bytes, so it is no text, or UTF-16 with no byte-order mark; for that, pass \
         --encoding utf-16le or utf-16be, and to read it as it is, --encoding utf-8",
    )
}

/// The format of an input called `name`, whose decoded text starts with `head`.
pub(super) fn detect(name: &str, head: &[u8]) -> InputFormat {
    let name = name.to_ascii_lowercase();
    let packed =
        |extension: &&str| ["gz", "gzip", "zst", "zstd", "xz", "lzma", "bz2", "lz4"].contains(extension);
    let extension = name.rsplit('.').find(|extension| !packed(extension)).filter(|_| name.contains('.'));

    let head = head.trim_ascii();
    let first_line = head.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default().trim_ascii();
    let after_bracket = head.get(1..).unwrap_or_default().trim_ascii_start();
    let array = head.starts_with(b"[");
    // The first line may go on past the head, so running out of text is no sign against JSON.
    let is_strict = |text: &[u8]| {
        serde_json::from_slice::<serde::de::IgnoredAny>(text).map_or_else(|fault| fault.is_eof(), |_| true)
    };
    let reads_as_json =
        |text: &[u8]| is_strict(text) || is_strict(mended_json(&String::from_utf8_lossy(text)).as_bytes());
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
        "arrow" | "arrows" | "feather" => InputFormat::Arrow,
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
