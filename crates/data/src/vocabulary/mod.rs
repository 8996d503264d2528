//! Training tokenizers, and comparing them.
