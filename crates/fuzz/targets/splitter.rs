//! libFuzzer's way into [`SPLITTER`].
#![no_main]

use tokenloom_fuzz::SPLITTER;

libfuzzer_sys::fuzz_target!(init: SPLITTER.plant_seeds(), |input: &[u8]| {
    (SPLITTER.check)(input);
});
