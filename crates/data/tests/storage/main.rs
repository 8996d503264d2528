//! Reading corpora, and writing and opening stores, through the public API.

mod bad_records;
mod damage;
mod foreign;
mod formats;
mod invariance;
mod prepare;
mod saved_files;
mod splits;
mod support;
mod tokenizer;
mod version_1;
