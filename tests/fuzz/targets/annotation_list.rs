#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| podindex_fuzz::annotation_list(text));
