#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| podindex_fuzz::protobuf_reply(bytes));
