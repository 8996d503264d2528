//! libFuzzer's way into [`STORE`].
#![no_main]

use tokenloom_fuzz::STORE;

libfuzzer_sys::fuzz_target!(init: STORE.plant_seeds(), |input: &[u8]| {
    (STORE.check)(input);
});
