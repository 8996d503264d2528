//! An array of ids that `numpy.save` wrote: the magic, a version, a header that is a Python dict, and the values.
//!
//! Little-endian values of 16 or 32 bits are mapped where they lie. Any others are converted into memory.

use tokenloom_base::machine::free_memory_bytes;
use tokenloom_base::{Result, ensure, error};
use tokenloom_tokenizer::TokenId;

use crate::store::ids::{Dtype, IdBuffer, Ids};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// An array of one dimension, or of two, whose rows follow each other.
pub(super) struct Array<'a> {
    pub header_bytes: usize,
    values: &'a [u8],
    width_bytes: usize,
    is_signed: bool,
    is_big_endian: bool,
    /// The number of rows, if they are stored column by column.
    fortran_rows: Option<usize>,
}

impl<'a> Array<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let damaged = || error!(Store, "its NumPy header is cut short or damaged");
        let (start, length) = match file[MAGIC.len()..] {
            [1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0])),
            [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
            _ => return Err(damaged()),
        };
        let header_bytes = start + length as usize;
        let header = String::from_utf8_lossy(file.get(start..header_bytes).ok_or_else(damaged)?);
        let header = header.replace('"', "'").replace(' ', "");
        let entry = |key: &str, end: char| {
            let (_, rest) = header.split_once(&format!("'{key}':")).ok_or_else(damaged)?;
            Ok(rest.split(end).next().unwrap_or_default().trim_matches(['\'', '(']))
        };
        let descr = entry("descr", ',')?;
        let &[order @ (b'<' | b'>' | b'|'), kind @ (b'i' | b'u'), width @ (b'1' | b'2' | b'4' | b'8')] =
            descr.as_bytes()
        else {
            let what = match descr.as_bytes().get(1) {
                Some(b'f') => "floats",
                Some(b'O') => "pickled Python objects",
                _ => "no integers",
            };
            return Err(error!(
                Store,
                "the array holds {what} (`{:.20}`); save the ids as one array of integers",
                descr.escape_debug().to_string()
            ));
        };
        let sizes = entry("shape", ')')?.split(',').filter(|size| !size.is_empty());
        let shape = sizes.map(|size| size.parse().map_err(|_| damaged())).collect::<Result<Vec<usize>>>()?;
        ensure!(
            matches!(shape.len(), 1 | 2),
            Store,
            "the array has {} dimensions, and ids have one, or two with a sequence in each row",
            shape.len()
        );
        let (values, width_bytes) = (&file[header_bytes..], usize::from(width - b'0'));
        let expected = shape.iter().fold(width_bytes, |bytes, &size| bytes.saturating_mul(size));
        ensure!(
            values.len() == expected,
            Store,
            "its array should have {expected} bytes and has {}; it was cut, or more was written after it",
            values.len()
        );
        ensure!(expected > 0, Input, "the array is empty");
        let is_fortran = entry("fortran_order", ',')?.starts_with("True") && shape.len() == 2;
        Ok(Self {
            header_bytes,
            values,
            width_bytes,
            is_signed: kind == b'i',
            is_big_endian: order == b'>',
            fortran_rows: is_fortran.then_some(shape[0]),
        })
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.width_bytes
    }

    /// Its width, if it can be served where it lies. A signed array is read through, since padding may be negative.
    pub fn mappable(&self) -> Option<Dtype> {
        let (dtype, largest_signed) = match self.width_bytes {
            2 => (Dtype::U16, i16::MAX as TokenId),
            4 => (Dtype::U32, i32::MAX as TokenId),
            _ => return None,
        };
        let is_plain = !self.is_big_endian
            && self.fortran_rows.is_none()
            && self.header_bytes.is_multiple_of(self.width_bytes);
        let has_negatives = || Ids::from_bytes(self.values, dtype).max() > Some(largest_signed);
        (is_plain && !(self.is_signed && has_negatives())).then_some(dtype)
    }

    /// Its ids, in the `wanted` width or else the narrowest.
    pub fn converted(&self, wanted: Option<Dtype>) -> Result<(IdBuffer, Dtype)> {
        let (count, limit_bytes) = (self.len(), free_memory_bytes() / 2);
        let too_large = || {
            error!(
                Limit,
                "its {count} ids have to be converted, and would not fit in memory; \
                 save them as uint16 or uint32 in C order, which are read where they lie"
            )
        };
        if count as u64 * Dtype::U16.size_bytes() > limit_bytes {
            return Err(too_large());
        }
        let mut largest = 0;
        for place in 0..count {
            let value = self.value(place);
            let no_id = |_| error!(Store, "it has {value} at place {place}, and ids run from 0 to 2^32 - 1");
            largest = largest.max(TokenId::try_from(value).map_err(no_id)?);
        }
        let dtype = Dtype::choose(u64::from(largest) + 1, wanted)?;
        let mut ids = IdBuffer::new(dtype);
        if count as u64 * dtype.size_bytes() > limit_bytes || !ids.try_reserve(count) {
            return Err(too_large());
        }
        (0..count).for_each(|place| ids.extend(Ids::U32(&[self.value(place) as TokenId])));
        Ok((ids, dtype))
    }

    /// The value that `ravel` puts at `place`.
    fn value(&self, place: usize) -> i128 {
        let index = self.fortran_rows.map_or(place, |rows| {
            let columns = self.len() / rows;
            place % columns * rows + place / columns
        });
        let bytes = self.values[index * self.width_bytes..][..self.width_bytes].iter();
        let shift_in = |value: i128, &byte: &u8| value << 8 | i128::from(byte);
        let value = if self.is_big_endian { bytes.fold(0, shift_in) } else { bytes.rfold(0, shift_in) };
        let bits = 8 * self.width_bytes;
        if self.is_signed && value >> (bits - 1) == 1 { value - (1 << bits) } else { value }
    }
}
