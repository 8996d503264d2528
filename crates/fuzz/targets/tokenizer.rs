//! libFuzzer's way into [`TOKENIZER`].
#![no_main]

use tokenloom_fuzz::TOKENIZER;

fn start() {
    // The `tokenizers` crate panics on some damage, which becomes an error. libFuzzer's hook would abort there.
    drop(std::panic::take_hook());
    TOKENIZER.plant_seeds();
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    (TOKENIZER.check)(input);
});
