//! Causal attention over a batch, with its documents kept apart.
//!
//! A mask costs the square of a row's width, and rules out flash attention. On CUDA the variable-length kernels take
//! the segments' bounds instead, and cost the squares of the segments.

use tch::{Kind, TchError, Tensor};
use tokenloom_base::{Result, ensure};

use crate::TensorBatch;
use crate::error::Doing;
use crate::ffi::operators::{Argument, call};
use crate::ffi::settings::autocast;

/// The values of `at::SDPBackend` that have a variable-length form. cuDNN takes only what flash attention does.
const FLASH: [i64; 2] = [1, 3];
const MEMORY_EFFICIENT: i64 = 2;
/// `CustomMaskType::CausalFromTopLeft`.
const CAUSAL: i64 = 1;

impl TensorBatch {
    /// `scaled_dot_product_attention` in which each slot sees itself and those before it in its own segment.
    ///
    /// The arguments and the result are `[rows, heads, width, head_dim]`. The keys and values may have fewer heads,
    /// as in grouped-query attention. `dropout` is 0 outside training.
    ///
    /// For `padded` and `packed` rows on CUDA it runs a variable-length kernel: flash attention in 16 bits, and the
    /// memory-efficient one in f32 without dropout. Elsewhere it builds the [mask](Self::attention_mask).
    pub fn attention(&self, query: &Tensor, key: &Tensor, value: &Tensor, dropout: f64) -> Result<Tensor> {
        let (rows, width) = (self.info().rows as i64, self.info().width as i64);
        for (name, tensor) in [("query", query), ("key", key), ("value", value)] {
            let size = if tensor.defined() { tensor.size() } else { Vec::new() };
            ensure!(
                size.len() == 4 && [size[0], size[2]] == [rows, width],
                Input,
                "the {name} must be [{rows}, heads, {width}, head_dim] for this batch, but is {size:?}"
            );
        }
        ensure!(
            (0.0..1.0).contains(&dropout),
            Settings,
            "dropout is {dropout}, and must be from 0 to below 1"
        );
        let is_grouped = query.size()[1] != key.size()[1];
        if let Some(bounds) = self.cu_seqlens().filter(|bounds| bounds.device().is_cuda())
            && let longest = self.info().max_seqlen as i64
            && let Some(attended) = variable_length([query, key, value], bounds, longest, dropout, is_grouped)
                .doing("attend within segments")?
        {
            return Ok(attended);
        }
        let mask = self.segment_ids().map(|_| self.attention_mask()).transpose()?;
        let is_causal = mask.is_none();
        Tensor::f_scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, None, is_grouped)
            .doing("attend")
    }
}

/// `None` where libtorch has no such kernel for this card, type and size of head.
fn variable_length(
    inputs: [&Tensor; 3],
    bounds: &Tensor,
    longest: i64,
    dropout: f64,
    is_grouped: bool,
) -> Result<Option<Tensor>, TchError> {
    use Argument::{Bool, Float, Int};

    // Autocast has a rule for `scaled_dot_product_attention`, and none for the kernels under it.
    let autocast = autocast(bounds.device())?;
    let [query, key, value] = inputs.map(|input| match input.f_kind()? {
        kind if kind == Kind::Double || !autocast.enabled => Ok(input.shallow_clone()),
        _ => input.f_to_kind(if autocast.bfloat16 { Kind::BFloat16 } else { Kind::Half }),
    });
    let (query, key, value) = (query?, key?, value?);
    let backend = Tensor::f_internal_fused_sdp_choice(
        &query,
        &key,
        &value,
        None::<&Tensor>,
        dropout,
        true,
        None,
        is_grouped,
    )?;
    let (rows, heads, width, head_dim) = query.size4()?;
    // `scaled_dot_product_attention` would pad other heads, and the two sizes must agree for flash attention.
    let is_flash = FLASH.contains(&backend) && head_dim % 8 == 0 && value.size()[3] == head_dim;
    if !is_flash && (backend != MEMORY_EFFICIENT || dropout > 0.0) {
        return Ok(None);
    }

    let [query, key, value] = [query, key, value].map(|input| {
        let tokens = input.f_transpose(1, 2)?.f_flatten(0, 1)?;
        if is_flash { Ok(tokens) } else { tokens.f_unsqueeze(0) }
    });
    let (query, key, value) = (query?, key?, value?);
    let [q, k, v, bounds] = [&query, &key, &value, bounds].map(Argument::Tensor);
    let (longest, dropout) = (Int(longest), Float(dropout));
    let results = if is_flash {
        let (is_causal, return_debug_mask) = (Bool(true), Bool(false));
        let arguments = [q, k, v, bounds, bounds, longest, longest, dropout, is_causal, return_debug_mask];
        call(c"aten::_flash_attention_forward", c"", &arguments)?
    } else {
        let (bias, for_backward) = (Argument::None, Bool(true));
        let arguments = [q, k, v, bias, bounds, bounds, longest, longest, dropout, Int(CAUSAL), for_backward];
        call(c"aten::_efficient_attention_forward", c"", &arguments)?
    };
    results[0].f_reshape([rows, width, heads, -1])?.f_transpose(1, 2).map(Some)
}
