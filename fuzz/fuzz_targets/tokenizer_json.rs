//! Runs [`corewise_fuzz::tokenizer_json`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    corewise_fuzz::tokenizer_json(bytes);
});
