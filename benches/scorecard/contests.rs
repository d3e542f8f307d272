//! The timed rows, and the fixtures that each needs.

use crate::{
    common::{
        contest::Contest,
        reads::Reads,
        workload::{Orphans, Shape, Workload},
        writes,
    },
    evictions, labels,
    owners::Chains,
    subscriptions,
};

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
