//! libFuzzer's way into [`ARROW`].
#![no_main]

use tokenloom_fuzz::ARROW;

libfuzzer_sys::fuzz_target!(init: ARROW.plant_seeds(), |input: &[u8]| {
    (ARROW.check)(input);
});
