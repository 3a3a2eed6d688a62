//! Runs [`corewise_fuzz::c_api`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    corewise_fuzz::c_api(bytes);
});
