//! Each family of tokenizer, against its Python reference.
