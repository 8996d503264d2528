//! Each family of tokenizer, against its Python reference.

mod damaged;
mod formats;
mod hub;
mod models;
mod options;
mod references;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use base64::Engine;
use tokenloom::{SAMPLE_TEXT, Tokenizer};

use crate::support::{Finish, python};

const SMOLLM2: &str = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";
const BERT: &str = "hf:google-bert/bert-base-uncased";
const T5: &str = "hf:google-t5/t5-small";
const XLM_R: &str = "hf:FacebookAI/xlm-roberta-base";

/// A file of tiktoken's ranks or of `made.py`, which runs once for all tests.
fn made(name: &str) -> String {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tokenizers");
        fs::create_dir_all(&folder).unwrap();
        for name in ["r50k_base", "p50k_base", "cl100k_base", "o200k_base"] {
            fs::write(folder.join(name).with_extension("tiktoken"), ranks(name)).unwrap();
        }
        fs::write(folder.join("text.txt"), SAMPLE_TEXT).unwrap();
        python(include_str!("made.py")).arg(&folder).finish().exits(0);
        folder
    });
    folder.join(name).display().to_string()
}

/// A built-in vocabulary as tiktoken's file of it.
fn ranks(name: &str) -> String {
    let tokenizer = Tokenizer::load(name).unwrap();
    let ordinary = (0..tokenizer.vocab_size() as u32)
        .filter(|&id| tokenizer.special_tokens().all(|special| special.1 != id));
    let line = |id| {
        Some(format!(
            "{} {id}\n",
            base64::engine::general_purpose::STANDARD.encode(tokenizer.token_bytes(id).ok()?)
        ))
    };
    ordinary.filter_map(line).collect()
}

/// Seeded texts with something of everything that tokenizers treat specially.
fn odd_texts() -> Vec<String> {
    #[rustfmt::skip]
    const PARTS: &[&str] = &[
        " ", " ", "  ", "\n", "\r\n", "\t", "\t \t \t", "\u{4}", "\u{a0}", "\u{3000}", "\u{200b}", "▁", "'s", "'LL", "'ſ",
        "the", " Oda", " ledger", "qz", "ferry", "ｘ y", "HTTPServer", "é", "e\u{301}", "\u{212b}", "ﬁ", "①", "мир",
        "测试的", "这是一个", "。", "한글", "\u{1112}\u{1161}", "हिन्दी", "🙂", "👩‍🔬", "\u{50000}", "7", "2026", "²", "...", "/",
        "<|endoftext|>", "<|im_end|>", "<think>", "<mask>", "<|end|>", "</s>", "[SEP]", "people",
    ];
    let mut rng = fastrand::Rng::with_seed(6);
    let text = |_| (0..rng.usize(1..60)).map(|_| *rng.choice(PARTS).unwrap()).collect();
    (0..1500).map(text).chain([SAMPLE_TEXT.into()]).collect()
}
