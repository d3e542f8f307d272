//! The workload, the baselines and the measured operations, shared by all benchmarks.
#![allow(dead_code, reason = "each benchmark uses its own part")]

pub mod contest;
pub mod owners;
pub mod port;
pub mod reads;
pub mod workload;
pub mod writes;

use std::env;

use self::{
    contest::Contest,
    owners::Chains,
    reads::Reads,
    workload::{Orphans, Shape, Workload},
};

/// Shrinks a size for a smoke test: `cargo test --benches` does not pass `--bench`.
pub fn scaled(size: usize) -> usize {
    if is_smoke_test() { size / 100 } else { size }
}

pub fn is_smoke_test() -> bool {
    !env::args().any(|argument| argument == "--bench")
}

/// Builds each timed contest in turn and hands it to `judge`.
pub fn each_contest(mut judge: impl FnMut(Contest<'_>)) {
    let workload = Workload::new(Shape::standard(Orphans::Spread));
    let reads = Reads::new(&workload);
    reads.spread(&reads.store()).into_iter().for_each(&mut judge);
    judge(Chains::new(&workload.shape, &reads).contest(&reads));
    judge(writes::load(&reads.pods));
    judge(writes::status_update(&workload, &reads.pods));
    judge(writes::owner_change(&workload, &reads.pods));
    judge(writes::move_between_owners(&workload, &reads.pods));
    drop(reads);

    let workload = Workload::new(Shape::standard(Orphans::Crowded));
    let reads = Reads::new(&workload);
    judge(reads.crowded());
    judge(writes::held_update(&workload, &reads.pods));
}
