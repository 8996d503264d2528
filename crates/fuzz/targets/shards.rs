//! libFuzzer's way into [`SHARDS`].
#![no_main]

use tokenloom_fuzz::SHARDS;

libfuzzer_sys::fuzz_target!(init: SHARDS.plant_seeds(), |input: &[u8]| {
    (SHARDS.check)(input);
});
