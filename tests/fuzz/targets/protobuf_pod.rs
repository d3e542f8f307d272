#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = podindex_fuzz::protobuf_pod(bytes));
