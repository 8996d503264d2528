//! libFuzzer's way into [`FASTTEXT`].
#![no_main]

use tokenloom_fuzz::FASTTEXT;

libfuzzer_sys::fuzz_target!(init: FASTTEXT.plant_seeds(), |input: &[u8]| {
    (FASTTEXT.check)(input);
});
