//! Knows an input's compression by its first bytes, and takes it off.
//!
//! Joined files and parallel compressors make many members, and tapes and block devices pad them with zeros.

use std::io::{self, BufRead, BufReader, Read};

use liblzma::bufread::XzDecoder;
use liblzma::stream::Stream;

use super::format::Bytes;

type Packed = BufReader<Bytes>;
/// Starts on the member that comes next.
type Start = fn(Packed) -> io::Result<Box<dyn Member>>;

/// The decoder of one member.
pub(super) trait Member: Read + Send {
    /// What follows the member.
    fn into_rest(self: Box<Self>) -> Packed;
}

/// The codec of an input that starts with `head`, if it is compressed.
pub(super) fn codec(head: &[u8]) -> Option<Start> {
    match head {
        [0x1F, 0x8B, ..] => Some(|bytes| Ok(Box::new(flate2::bufread::GzDecoder::new(bytes)))),
        // The second is a skippable frame, with which parallel compressors start.
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(|bytes| {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?.single_frame();
            // The Pile and the Reddit dumps were made with `--long=31`.
            decoder.window_log_max(31)?;
            Ok(Box::new(decoder))
        }),
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(|bytes| Ok(Box::new(XzDecoder::new(bytes)))),
        // It has no magic: these are the settings that every tool writes, and the top of a size or of "unknown".
        [0x5D, 0, 0, _, _, _, _, _, _, _, _, 0, 0, ..] | [0x5D, 0, 0, _, _, 0xFF, 0xFF, 0xFF, 0xFF, ..] => {
            Some(|bytes| Ok(Box::new(XzDecoder::new_stream(bytes, Stream::new_lzma_decoder(u64::MAX)?))))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => {
            Some(|bytes| Ok(Box::new(bzip2::bufread::BzDecoder::new(bytes))))
        }
        [0x04, 0x22, 0x4D, 0x18, ..] => {
            Some(|bytes| Ok(Box::new(lz4_flex::frame::FrameDecoder::new(Unfinished(bytes)))))
        }
        _ => None,
    }
}

/// All the members of an input, one after another.
pub(super) struct Members {
    start: Start,
    member: Option<Box<dyn Member>>,
}

impl Members {
    pub fn new(start: Start, packed: Packed) -> io::Result<Self> {
        Ok(Self { start, member: Some(start(packed)?) })
    }
}

impl Read for Members {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while !out.is_empty()
            && let Some(member) = &mut self.member
        {
            if let count @ 1.. = member.read(out)? {
                return Ok(count);
            }
            if let Some(mut rest) = self.member.take().map(Member::into_rest)
                && skip_padding(&mut rest)?
            {
                self.member = Some((self.start)(rest)?);
            }
        }
        Ok(0)
    }
}

/// Passes over the zeros after a member. Returns whether anything follows them.
#[doc(hidden)]
pub fn skip_padding(bytes: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let held = match bytes.fill_buf() {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            held => held?,
        };
        match held.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!held.is_empty()),
            zeros => bytes.consume(zeros),
        }
    }
}

/// Bytes that may not end yet. The LZ4 library would take a cut between two blocks for the frame's end.
struct Unfinished(Packed);

impl Read for Unfinished {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.0.read(out)? {
            0 if !out.is_empty() => Err(io::Error::other("the frame has no end")),
            count => Ok(count),
        }
    }
}

impl Member for flate2::bufread::GzDecoder<Packed> {
    fn into_rest(self: Box<Self>) -> Packed {
        self.into_inner()
    }
}

impl Member for zstd::Decoder<'static, Packed> {
    fn into_rest(self: Box<Self>) -> Packed {
        self.finish()
    }
}

impl Member for XzDecoder<Packed> {
    fn into_rest(self: Box<Self>) -> Packed {
        self.into_inner()
    }
}

impl Member for bzip2::bufread::BzDecoder<Packed> {
    fn into_rest(self: Box<Self>) -> Packed {
        self.into_inner()
    }
}

impl Member for lz4_flex::frame::FrameDecoder<Unfinished> {
    fn into_rest(self: Box<Self>) -> Packed {
        self.into_inner().0
    }
}
