//! libFuzzer's way into [`REGEX`].
#![no_main]

use tokenloom_fuzz::REGEX;

libfuzzer_sys::fuzz_target!(init: REGEX.plant_seeds(), |input: &[u8]| {
    (REGEX.check)(input);
});
