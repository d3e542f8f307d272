#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    podindex_fuzz::loan_record(text);
    podindex_fuzz::loan_restore(text);
});
