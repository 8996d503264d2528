//! libFuzzer's way into [`STATE`].
#![no_main]

use tokenloom_fuzz::STATE;

libfuzzer_sys::fuzz_target!(init: STATE.plant_seeds(), |input: &[u8]| {
    (STATE.check)(input);
});
