//! Measures every target and says whether it is met. It exits 0 either way.
//!
//! ```sh
//! cargo bench --features runtime --bench scorecard
//! cargo bench --features runtime --bench scorecard -- claim
//! ```
//!
//! Allocations are counted here, which adds a few nanoseconds to each on both sides.

#[path = "../common/mod.rs"]
mod common;
mod contests;
mod evictions;
mod labels;
mod owners;
mod relists;
mod rows;
mod served;
mod subscriptions;

use std::{env, process::ExitCode};

use self::{
    common::contest::{Contest, time},
    rows::Row,
};

fn main() -> ExitCode {
    if served::run_as_client() {
        return ExitCode::SUCCESS;
    }
    let names: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let Ok(chosen) = rows::chosen(&names).inspect_err(|error| eprintln!("{error}")) else {
        return ExitCode::FAILURE;
    };
    let is_wanted = |names: &[&str]| names.iter().any(|name| chosen.contains(name));
    let mut rows = Vec::new();

    for (starts, measure) in [
        (&["slim", "whole", "packed", "labels"][..], served::cache_rows as fn() -> _),
        (&["agent-bytes", "agent-alone"], served::resolver_rows),
        (&["agent-parts", "agent-map", "agent-lent"], served::lookups::rows),
    ] {
        if chosen.iter().any(|name| starts.iter().any(|start| name.starts_with(start))) {
            eprintln!("measuring {} on served pods", starts.join(", "));
            rows.extend(measure());
        }
    }
    contests::each_contest(is_wanted, |mut contest| {
        let (figures, Contest { name, measure, baseline_name, .. }) = (contest.run(), contest);
        eprintln!("measured {name}");
        rows.push(Row::new(name, measure, baseline_name, figures, time));
    });
    if is_wanted(&["index-bytes", "relist-stall", "relist-peak", "graph-bytes"]) {
        eprintln!("measuring memory and stalls");
        rows.extend(relists::rows());
    }
    for name in chosen {
        rows.iter().find(|row| row.name == name).expect("each row is measured").print();
    }
    ExitCode::SUCCESS
}
