//! How far apart the values of two tensors of one shape are.

use std::fmt;

use half::{bf16, f16};
use serde::Serialize;

use super::tolerance::Float;
use super::{StoredTensor, Tolerance};

/// The distance between two tensors' values. The largest errors are over the pairs that are both
/// finite; the other pairs count only in `differing` and `nans`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ValueErrors {
    /// The number of pairs.
    pub count: u64,
    /// The pairs that lie outside the tolerance. NaN equals NaN, and 0 equals -0.
    pub differing: u64,
    /// The largest `|a - b|`.
    pub max_abs: f64,
    /// The largest `|a - b| / |b|`, where `b` is not 0.
    pub max_rel: f64,
    /// The most steps between neighbouring floats that part a pair, if both have one float type.
    pub max_ulp: Option<u64>,
    /// The NaNs on each side.
    pub nans: [u64; 2],
    /// The first pair outside the tolerance.
    pub first: Option<ValueMismatch>,
    /// The relative error of the whole, `‖a - b‖ / ‖b‖`, or 1 if only `b` is all 0. Values near 0 do not sway it.
    pub rel_l2: f64,
    /// The pairs that are both NaN.
    pub shared_nans: u64,
}

/// One pair of values that differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ValueMismatch {
    /// Its place along each axis.
    pub index: Vec<u64>,
    /// The first tensor's value, as text, which can also hold NaN and any 64-bit integer.
    pub a: String,
    /// The second tensor's.
    pub b: String,
}

#[derive(Clone, Copy)]
enum Number {
    Whole(i128),
    /// `step` counts the type's floats from zero, so that neighbours differ by 1.
    Float {
        value: f64,
        step: i64,
    },
}

impl Number {
    fn float(value: f64, bits: u64, width: u32) -> Self {
        let sign = 1 << (width - 1);
        let magnitude = (bits & (sign - 1)) as i64;
        Self::Float { value, step: if bits & sign == 0 { magnitude } else { -magnitude } }
    }

    fn value(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Float { value, .. } => value,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Whole(whole) => write!(f, "{whole}"),
            Self::Float { value, .. } if f64::from(value as f32) == value => write!(f, "{:?}", value as f32),
            Self::Float { value, .. } => write!(f, "{value:?}"),
        }
    }
}

/// A tensor's values, which are decoded as they are asked for.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub shape: &'a [u64],
    /// Their type, unless they are integers.
    pub float: Option<Float>,
    bytes: &'a [u8],
    width: usize,
    decode: fn(u64) -> Number,
}

impl<'a> Values<'a> {
    /// `None` for a type that is not read as numbers: complex, and 8 bits or fewer of float.
    pub fn of(tensor: StoredTensor<'a>) -> Option<Self> {
        let (width, decode): (usize, fn(u64) -> Number) = match tensor.spec.dtype.as_str() {
            "BOOL" | "U8" => (1, |bits| Number::Whole(bits.into())),
            "U16" => (2, |bits| Number::Whole(bits.into())),
            "U32" => (4, |bits| Number::Whole(bits.into())),
            "U64" => (8, |bits| Number::Whole(bits.into())),
            "I8" => (1, |bits| Number::Whole((bits as i8).into())),
            "I16" => (2, |bits| Number::Whole((bits as i16).into())),
            "I32" => (4, |bits| Number::Whole((bits as i32).into())),
            "I64" => (8, |bits| Number::Whole((bits as i64).into())),
            "F16" => (2, |bits| Number::float(f16::from_bits(bits as u16).into(), bits, 16)),
            "BF16" => (2, |bits| Number::float(bf16::from_bits(bits as u16).into(), bits, 16)),
            "F32" => (4, |bits| Number::float(f32::from_bits(bits as u32).into(), bits, 32)),
            "F64" => (8, |bits| Number::float(f64::from_bits(bits), bits, 64)),
            _ => return None,
        };
        let (shape, float) = (&tensor.spec.shape, Float::named(&tensor.spec.dtype));
        Some(Self { shape, float, bytes: tensor.bytes, width, decode })
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.width
    }

    pub fn get(&self, at: usize) -> f64 {
        self.number(at).value()
    }

    pub fn iter(self) -> impl Iterator<Item = f64> + Clone + use<'a> {
        (0..self.len()).map(move |at| self.get(at))
    }

    fn number(&self, at: usize) -> Number {
        let bytes = &self.bytes[at * self.width..][..self.width];
        (self.decode)(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }
}

impl ValueErrors {
    /// Compares tensors of one shape, unless a type is not read as numbers.
    pub(super) fn between(a: StoredTensor, b: StoredTensor, tolerance: Tolerance) -> Option<Self> {
        let same_type = a.spec.dtype == b.spec.dtype;
        let limits = tolerance.limits(&a.spec.dtype, &b.spec.dtype);
        let (a, b) = (Values::of(a)?, Values::of(b)?);
        let (mut errors, mut error_squares, mut reference_squares) = (Self::default(), 0.0, 0.0);
        for (x, y) in (0..a.len()).map(|at| (a.number(at), b.number(at))) {
            if let error = x.value() - y.value()
                && error.is_finite()
            {
                error_squares += error * error;
                reference_squares += y.value() * y.value();
            }
            if !errors.measure(x, y, same_type, limits) {
                errors.differing += 1;
                let index = || unravel(errors.count, a.shape);
                errors.first.get_or_insert_with(|| ValueMismatch {
                    index: index(),
                    a: x.to_string(),
                    b: y.to_string(),
                });
            }
            errors.count += 1;
        }
        let whole = if reference_squares > 0.0 { reference_squares } else { error_squares };
        // Where both are 0, `max` drops the NaN.
        errors.rel_l2 = (error_squares / whole).sqrt().max(0.0);
        Some(errors)
    }

    /// Takes in one pair, and tells whether it is within the tolerance.
    fn measure(&mut self, x: Number, y: Number, same_type: bool, (absolute, relative): (f64, f64)) -> bool {
        let (a, b) = (x.value(), y.value());
        if !(a.is_finite() && b.is_finite()) {
            self.nans[0] += u64::from(a.is_nan());
            self.nans[1] += u64::from(b.is_nan());
            self.shared_nans += u64::from(a.is_nan() && b.is_nan());
            return a == b || (a.is_nan() && b.is_nan());
        }
        let (distance, allowed) = match (x, y) {
            // An id that is off by one is another token, however large it is.
            (Number::Whole(x), Number::Whole(y)) => (x.abs_diff(y) as f64, 0.0),
            _ => ((a - b).abs(), absolute + relative * b.abs()),
        };
        if let (Number::Float { step: x, .. }, Number::Float { step: y, .. }, true) = (x, y, same_type) {
            self.max_ulp = self.max_ulp.max(Some(x.abs_diff(y)));
        }
        self.max_abs = self.max_abs.max(distance);
        if b != 0.0 {
            self.max_rel = self.max_rel.max(distance / b.abs());
        }
        distance <= allowed
    }
}

fn unravel(mut flat: u64, shape: &[u64]) -> Vec<u64> {
    let mut index = vec![0; shape.len()];
    for (place, size) in index.iter_mut().zip(shape).rev() {
        (*place, flat) = (flat % size, flat / size);
    }
    index
}
