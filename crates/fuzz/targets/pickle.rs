//! libFuzzer's way into [`PICKLE`].
#![no_main]

use tokenloom_fuzz::PICKLE;

libfuzzer_sys::fuzz_target!(init: PICKLE.plant_seeds(), |input: &[u8]| {
    (PICKLE.check)(input);
});
