#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| drop(podindex_fuzz::loan_record(text)));
