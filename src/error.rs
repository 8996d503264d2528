//! libtorch's errors as ours: what was being done, then libtorch's reason without its backtrace.

use tch::TchError;
use tokenloom_base::{Result, error};

/// Says what a failed libtorch call was for.
pub(crate) trait Doing<T> {
    /// `action` completes "libtorch cannot …".
    fn doing(self, action: &str) -> Result<T>;
}

impl<T> Doing<T> for Result<T, TchError> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|cause| error!(Torch, "libtorch cannot {action}: {}", reason(&cause)))
    }
}

/// The first line holds the reason. C++ frames, or a list of every backend, follow it.
pub(crate) fn reason(cause: &TchError) -> String {
    match cause {
        TchError::Torch(text) => text.trim_start().lines().next().unwrap_or_default().trim_end().to_owned(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use tch::{Tensor, kind::FLOAT_CPU};

    use super::*;

    #[test]
    fn a_message_keeps_the_reason_and_loses_the_backtrace() {
        let failed = Tensor::zeros([2], FLOAT_CPU).f_add(&Tensor::zeros([3], FLOAT_CPU));
        assert!(failed.as_ref().unwrap_err().to_string().contains("frame #0"));
        let message = failed.doing("add").unwrap_err().to_string();
        assert!(message.starts_with("libtorch cannot add: The size of tensor a (2) must match"), "{message}");
        assert!(!message.contains('\n'), "{message}");
    }
}
