//! Attention masks, built on the device that their input is on.
//!
//! `true` means "may attend", as in `scaled_dot_product_attention`. Every slot may attend to itself,
//! padding too, so no row of a mask is wholly masked and softmax never gives NaN.

use tch::{Device, Kind, TchError, Tensor};
use tokenloom_base::{Result, ensure, error};

use crate::checks::check_float;
use crate::error::Doing;

/// `[length, length]` booleans: each slot sees itself and those before it.
pub fn causal_mask(length: u64, device: Device) -> Result<Tensor> {
    let length = i64::try_from(length).map_err(|_| error!(Limit, "a mask cannot be {length} long"))?;
    lower_triangle(length, device).doing("make a causal mask")
}

/// `[rows, 1, length, length]` booleans from `[rows, length]` segment ids: each slot sees itself and
/// those before it in its own segment. The axis of 1 spreads over the heads.
///
/// ```
/// # use tokenloom::tch::Tensor;
/// let mask = tokenloom::block_diagonal_mask(&Tensor::from_slice2(&[[1_i64, 1, 2]]))?;
/// let expected = Tensor::from_slice2(&[[true, false, false], [true, true, false], [false, false, true]]);
/// assert_eq!(mask.squeeze(), expected);
/// # Ok::<(), tokenloom::Error>(())
/// ```
pub fn block_diagonal_mask(segment_ids: &Tensor) -> Result<Tensor> {
    let &[rows, length] = &segment_ids.size()[..] else {
        return Err(error!(Input, "segment ids must be [rows, length], but are {:?}", segment_ids.size()));
    };
    let build = || {
        let queries = segment_ids.f_reshape([rows, 1, length, 1])?;
        let keys = segment_ids.f_reshape([rows, 1, 1, length])?;
        queries.f_eq_tensor(&keys)?.f_logical_and_(&lower_triangle(length, segment_ids.device())?)
    };
    build().doing("make a block-diagonal mask")
}

/// A boolean mask as numbers to add to attention scores: 0 where it is true, and minus infinity elsewhere.
pub fn additive_mask(mask: &Tensor, kind: Kind) -> Result<Tensor> {
    let found = mask.f_kind().doing("read a mask")?;
    ensure!(found == Kind::Bool, Input, "expected a mask of booleans, found {found:?}");
    check_float("an additive mask", kind)?;
    Tensor::f_full(mask.size(), f64::NEG_INFINITY, (kind, mask.device()))
        .and_then(|mut scores| scores.f_masked_fill_(mask, 0.0))
        .doing("make an additive mask")
}

fn lower_triangle(length: i64, device: Device) -> Result<Tensor, TchError> {
    Tensor::f_ones([length, length], (Kind::Bool, device))?.f_tril_(0)
}
