//! Measures every target and says whether it is met. It exits 0 either way.
//!
//! ```sh
//! cargo bench --features runtime --bench scorecard
//! cargo bench --features runtime --bench scorecard -- claim
//! ```
//!
//! Allocations are counted here, which adds a few nanoseconds to each on both sides. The `compare`
//! benchmark times the same operations on the plain system allocator.

#[path = "../common/mod.rs"]
mod common;
mod relists;
mod rows;
#[cfg(feature = "runtime")]
mod served;

use std::{env, process::ExitCode};

use self::{
    common::contest::{Contest, time},
    rows::Row,
};

fn main() -> ExitCode {
    #[cfg(feature = "runtime")]
    if served::run_as_client() {
        return ExitCode::SUCCESS;
    }
    let names: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let Ok(chosen) = rows::chosen(&names).inspect_err(|error| eprintln!("{error}")) else {
        return ExitCode::FAILURE;
    };
    let is_wanted = |names: &[&str]| names.iter().any(|name| chosen.contains(name));
    let mut rows = Vec::new();

    #[cfg(feature = "runtime")]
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
    common::each_contest(is_wanted, |mut contest| {
        let (figures, Contest { name, measure, baseline_name, .. }) = (contest.run(), contest);
        eprintln!("measured {name}");
        rows.push(Row::new(name, measure, baseline_name, figures, time));
    });
    if is_wanted(&["index-bytes", "relist-stall", "relist-peak", "graph-bytes"]) {
        eprintln!("measuring memory and stalls");
        rows.extend(relists::rows());
    }
    for name in chosen {
        match rows.iter().find(|row| row.name == name) {
            Some(row) => row.print(),
            None if cfg!(feature = "runtime") => panic!("nothing measures {name}"),
            None => eprintln!("{name} needs --features runtime"),
        }
    }
    ExitCode::SUCCESS
}
