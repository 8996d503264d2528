//! One of our tensors against the next one from PyTorch, bit for bit.

use tch::{Device, Kind, Tensor};
use tokenloom_base::{Result, error};

use super::python::Python;
use crate::error::Doing;

/// The values that are read and compared at a time.
const STRETCH: usize = 1 << 16;

/// How two tensors differ first.
pub(super) struct Mismatch {
    /// Empty if they differ as wholes.
    pub index: Vec<i64>,
    pub ours: String,
    pub theirs: String,
}

pub(super) fn next_mismatch(python: &mut Python, name: &str, ours: &Tensor) -> Result<Option<Mismatch>> {
    let whole = |ours, theirs| Ok(Some(Mismatch { index: Vec::new(), ours, theirs }));
    let theirs = python.header()?;
    let (kind, shape) = (ours.f_kind().doing("read a tensor")?, ours.size());
    let (dtype, show): (_, fn(&[u8]) -> String) = match kind {
        Kind::Int64 => ("torch.int64", |bytes| i64::from_ne_bytes(array(bytes)).to_string()),
        Kind::Int => ("torch.int32", |bytes| i32::from_ne_bytes(array(bytes)).to_string()),
        Kind::Float => ("torch.float32", show_float),
        other => return Err(error!(Torch, "cannot compare {name}, which is {other:?}")),
    };
    if theirs.name != name || theirs.dtype != dtype {
        return whole(format!("{name} as {dtype}"), format!("{} as {}", theirs.name, theirs.dtype));
    }
    let shapes = || whole(format!("shape {shape:?}"), format!("shape {:?}", theirs.shape));
    // Two lists of tokens that differ in length are best told by where they part.
    let values = match (&shape[..], &theirs.shape[..]) {
        ([ours], [theirs]) => *ours.min(theirs) as usize,
        _ if shape == theirs.shape => ours.numel(),
        _ => return shapes(),
    };

    let flat = ours
        .f_detach()
        .and_then(|ours| ours.f_to_device(Device::Cpu)?.f_reshape([-1]))
        .doing("read a tensor")?;
    let width = kind.elt_size_in_bytes();
    let (mut our_bytes, mut their_bytes) = (Vec::new(), Vec::new());
    for start in (0..values).step_by(STRETCH) {
        let count = STRETCH.min(values - start);
        our_bytes.resize(count * width, 0);
        their_bytes.resize(count * width, 0);
        let stretch = flat.f_narrow(0, start as i64, count as i64);
        stretch.and_then(|stretch| stretch.f_copy_data_u8(&mut our_bytes, count)).doing("read a tensor")?;
        python.read(&mut their_bytes)?;
        if our_bytes != their_bytes {
            let mut pairs = our_bytes.chunks(width).zip(their_bytes.chunks(width)).zip(start..);
            return Ok(pairs.find(|((ours, theirs), _)| ours != theirs).map(|((ours, theirs), at)| {
                Mismatch { index: unravel(at as i64, &shape), ours: show(ours), theirs: show(theirs) }
            }));
        }
    }
    if shape == theirs.shape { Ok(None) } else { shapes() }
}

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes[at])
}

/// With its bits, since 0 and -0, or two NaNs, look alike.
fn show_float(bytes: &[u8]) -> String {
    let value = f32::from_ne_bytes(array(bytes));
    format!("{value:?} ({:#010x})", value.to_bits())
}

fn unravel(mut flat: i64, shape: &[i64]) -> Vec<i64> {
    let mut index = vec![0; shape.len()];
    for (place, size) in index.iter_mut().zip(shape).rev() {
        (*place, flat) = (flat % size, flat / size);
    }
    index
}
