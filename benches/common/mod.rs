//! The workload, the baselines and the measured operations, shared by all benchmarks.
#![allow(dead_code, reason = "each benchmark uses its own part")]

pub mod contest;
pub mod evictions;
pub mod labels;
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

/// Hands each timed contest in turn to `judge`, and builds only what the wanted numbers need.
pub fn each_contest(is_wanted: impl Fn(&[u8]) -> bool, mut judge: impl FnMut(Contest<'_>)) {
    let mut judge = |contest: Contest<'_>| {
        if is_wanted(contest.number.as_slice()) {
            judge(contest);
        }
    };
    let spread = Workload::new(Shape::standard(Orphans::Spread));
    let crowded = Workload::new(Shape::standard(Orphans::Crowded));
    if is_wanted(&[1, 2, 3, 4, 5, 6, 11, 16, 17, 18, 20]) {
        let reads = Reads::new(&spread);
        reads.spread(&reads.store()).into_iter().for_each(&mut judge);
        judge(Chains::new(&spread.shape, &reads).contest(&reads));
        judge(writes::load(&reads.pods));
    }
    if is_wanted(&[7]) {
        judge(Reads::new(&crowded).crowded());
    }
    type Write = fn(&Workload) -> Contest<'_>;
    let writes: [(u8, Write, _); 4] = [
        (8, writes::status_update, &spread),
        (9, writes::owner_change, &spread),
        (19, writes::move_between_owners, &spread),
        (10, writes::held_update, &crowded),
    ];
    for (_, contest, workload) in writes.into_iter().filter(|(number, ..)| is_wanted(&[*number])) {
        judge(contest(workload));
    }
    if is_wanted(&[21, 22, 23, 24]) {
        labels::each_contest(&mut judge);
    }
    if is_wanted(&[25, 26]) {
        evictions::each_contest(&mut judge);
    }
}
