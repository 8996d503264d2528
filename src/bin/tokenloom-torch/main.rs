//! The commands of `tokenloom` that need libtorch.

fn main() {}
