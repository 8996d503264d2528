//! Choosing the next token from a model's logits.

use tch::Tensor;
use tokenloom_base::{Result, ensure};

use super::accumulation::upcast;
use crate::error::Doing;

/// One id for each row of `[vocab_size]` or `[rows, vocab_size]` logits, as `[1]` or `[rows, 1]`.
///
/// It divides by `temperature`, keeps the `top_k` greatest and their ties, and draws with `torch.multinomial` from the
/// device's global generator, as transformers and nanoGPT do. A temperature of 0 takes the greatest, and draws nothing.
pub fn sample_top_k(logits: &Tensor, temperature: f64, top_k: Option<u64>) -> Result<Tensor> {
    ensure!(
        temperature.is_finite() && temperature >= 0.0,
        Settings,
        "temperature is {temperature}, and must be a number from 0"
    );
    ensure!(top_k != Some(0), Settings, "top_k is 0, and must be at least 1");
    let sample = || {
        if temperature == 0.0 {
            return logits.f_argmax(-1, true);
        }
        let mut logits = upcast(logits)?.f_div_scalar(temperature)?;
        if let Some((top_k, vocab_size)) = top_k.zip(logits.size().pop()) {
            let kept = top_k.min(vocab_size as u64) as i64;
            let least = logits.f_topk(kept, -1, true, true)?.0.f_narrow(-1, kept - 1, 1)?;
            logits = logits.f_masked_fill(&logits.f_lt_tensor(&least)?, f64::NEG_INFINITY)?;
        }
        logits.f_softmax(-1, None)?.f_multinomial(1, false)
    };
    sample().doing("sample a token")
}
