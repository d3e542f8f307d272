//! The workload, the baselines and the measured operations, which `compare`, `scorecard` and `stress` share.
#![allow(dead_code, reason = "each benchmark uses its own part")]

pub mod contest;
pub mod port;
pub mod reads;
pub mod server;
pub mod workload;
pub mod writes;

use std::env;

/// Shrinks a size for a smoke test: `cargo test --benches` does not pass `--bench`.
pub fn scaled(size: usize) -> usize {
    if is_smoke_test() { size / 100 } else { size }
}

pub fn is_smoke_test() -> bool {
    !env::args().any(|argument| argument == "--bench")
}
