//! The workload, the baselines and the measured operations, shared by all benchmarks.
#![allow(dead_code, reason = "each benchmark uses its own part")]

pub mod contest;
pub mod evictions;
pub mod labels;
pub mod owners;
pub mod port;
pub mod reads;
pub mod subscriptions;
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

/// Hands each timed contest in turn to `judge`, and builds only what the wanted names need.
pub fn each_contest(is_wanted: impl Fn(&[&str]) -> bool, mut judge: impl FnMut(Contest<'_>)) {
    let mut judge = |contest: Contest<'_>| {
        if is_wanted(&[contest.name]) {
            judge(contest);
        }
    };
    let spread = Workload::new(Shape::standard(Orphans::Spread));
    let crowded = Workload::new(Shape::standard(Orphans::Crowded));
    if is_wanted(&[
        "owner-handle",
        "owner-small",
        "owner-small-floor",
        "owner-large",
        "owner-large-floor",
        "candidates-flat",
        "candidates-port",
        "candidates-store",
        "candidates-floor",
        "claim",
        "chain",
        "load",
        "restart-plan",
    ]) {
        let reads = Reads::new(&spread);
        reads.spread(&reads.store()).into_iter().for_each(&mut judge);
        judge(Chains::new(&spread.shape, &reads).contest(&reads));
        judge(writes::load(&reads.pods));
    }
    if is_wanted(&["candidates-crowded"]) {
        judge(Reads::new(&crowded).crowded());
    }
    type Write = fn(&Workload) -> Contest<'_>;
    let writes: [(&str, Write, _); 5] = [
        ("update", writes::status_update, &spread),
        ("owner-change", writes::owner_change, &spread),
        ("move", writes::move_between_owners, &spread),
        ("subscribed", subscriptions::subscribed_update, &spread),
        ("held-update", writes::held_update, &crowded),
    ];
    for (_, contest, workload) in writes.into_iter().filter(|(name, ..)| is_wanted(&[name])) {
        judge(contest(workload));
    }
    if is_wanted(&["fan-out"]) {
        judge(subscriptions::fan_out());
    }
    if is_wanted(&["select", "selectors-few", "selectors-many"]) {
        labels::each_contest(&mut judge);
    }
    if is_wanted(&["node-fit", "drain"]) {
        evictions::each_contest(&mut judge);
    }
}
