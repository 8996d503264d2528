//! libFuzzer's way into [`HTML`].
#![no_main]

use tokenloom_fuzz::HTML;

libfuzzer_sys::fuzz_target!(init: HTML.plant_seeds(), |input: &[u8]| {
    (HTML.check)(input);
});
