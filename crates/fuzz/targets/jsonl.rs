//! libFuzzer's way into [`JSONL`].
#![no_main]

use tokenloom_fuzz::JSONL;

libfuzzer_sys::fuzz_target!(init: JSONL.plant_seeds(), |input: &[u8]| {
    (JSONL.check)(input);
});
