//! libFuzzer's way into [`TOKENIZER`].
#![no_main]

use tokenloom_fuzz::TOKENIZER;

libfuzzer_sys::fuzz_target!(init: TOKENIZER.plant_seeds(), |input: &[u8]| {
    (TOKENIZER.check)(input);
});
