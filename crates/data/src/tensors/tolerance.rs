//! How far apart two floats may be, and what each type of float can hold.

use half::{bf16, f16};
use tokenloom_base::{Result, ensure};

/// Floats agree if `|a - b| <= absolute + relative * |b|`, as in `torch.isclose`. Integers must be
/// equal. The default allows no difference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// `None` goes by the types, in either part.
    absolute: Option<f64>,
    relative: Option<f64>,
    allows_two_floats: bool,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { absolute: Some(0.0), relative: Some(0.0), allows_two_floats: false }
    }
}

impl Tolerance {
    /// Both must be finite, and not negative.
    pub fn new(absolute: f64, relative: f64) -> Result<Self> {
        Self::default().atol(absolute)?.rtol(relative)
    }

    /// The limits of `torch.testing.assert_close` for the narrower of each pair's types. Two types of float may agree.
    pub fn auto() -> Self {
        Self { absolute: None, relative: None, allows_two_floats: true }
    }

    /// The same, with this absolute part for every type.
    pub fn atol(self, absolute: f64) -> Result<Self> {
        Ok(Self { absolute: Some(checked("atol", absolute)?), ..self })
    }

    /// The same, with this relative part for every type.
    pub fn rtol(self, relative: f64) -> Result<Self> {
        Ok(Self { relative: Some(checked("rtol", relative)?), ..self })
    }

    /// The absolute and the relative part, for tensors of these types.
    pub(super) fn limits(self, a: &str, b: &str) -> (f64, f64) {
        let (absolute, relative) = match Float::narrower(a, b) {
            None => (0.0, 0.0),
            Some(Float::F64) => (1e-7, 1e-7),
            Some(Float::F32) => (1e-5, 1.3e-6),
            Some(Float::F16) => (1e-5, 1e-3),
            Some(Float::BF16) => (1e-5, 1.6e-2),
        };
        (self.absolute.unwrap_or(absolute), self.relative.unwrap_or(relative))
    }

    pub(super) fn allows_types(self, a: &str, b: &str) -> bool {
        a == b || self.allows_two_floats && Float::named(a).and(Float::named(b)).is_some()
    }
}

fn checked(name: &str, value: f64) -> Result<f64> {
    ensure!(
        value.is_finite() && value >= 0.0,
        Settings,
        "{name} is {value}, and must be a finite number from 0"
    );
    Ok(value)
}

/// The types of float that are read as numbers, from the most digits to the fewest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Float {
    F64,
    F32,
    F16,
    BF16,
}

impl Float {
    pub const ALL: [Self; 4] = [Self::F64, Self::F32, Self::F16, Self::BF16];

    pub fn name(self) -> &'static str {
        ["F64", "F32", "F16", "BF16"][self as usize]
    }

    pub fn named(dtype: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|float| float.name() == dtype)
    }

    /// `None` if neither is a float.
    pub fn narrower(a: &str, b: &str) -> Option<Self> {
        Self::named(a).max(Self::named(b))
    }

    /// The step from 1 to the next float.
    pub fn epsilon(self) -> f64 {
        [f64::EPSILON, f32::EPSILON.into(), f16::EPSILON.into(), bf16::EPSILON.into()][self as usize]
    }

    /// The nearest float of this type. PyTorch also goes by way of f32.
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::F64 => value,
            Self::F32 => (value as f32).into(),
            Self::F16 => f16::from_f32(value as f32).into(),
            Self::BF16 => bf16::from_f32(value as f32).into(),
        }
    }
}
