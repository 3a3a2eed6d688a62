//! Runs [`corewise_fuzz::saved_chat`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    corewise_fuzz::saved_chat(bytes);
});
