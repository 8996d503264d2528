//! The libtorch binding, held to real PyTorch and real tiktoken.

mod device;
