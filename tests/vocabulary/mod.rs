//! Training and comparing tokenizers.
