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
    let is_wanted = |numbers: &[u8]| numbers.iter().any(|number| chosen.contains(number));
    let mut rows = Vec::new();

    #[cfg(feature = "runtime")]
    for (numbers, measure) in [
        (
            &[27, 28, 29, 30, 31, 32, 33, 39, 40, 41, 42, 43, 44][..],
            served::cache_rows as fn() -> _,
        ),
        (&[34, 37], served::resolver_rows),
        (&[35, 36, 38, 45], served::lookups::rows),
    ] {
        if is_wanted(numbers) {
            eprintln!("measuring rows {numbers:?} on served pods");
            rows.extend(measure());
        }
    }
    #[cfg(not(feature = "runtime"))]
    if chosen.iter().any(|&number| number >= 27) {
        eprintln!("the rows from 27 on need --features runtime");
    }
    common::each_contest(is_wanted, |mut contest| {
        let (figures, Contest { number, measure, baseline_name, .. }) = (contest.run(), contest);
        let [ours, theirs] = figures.map(time);
        eprintln!("{measure}: {ours}, {baseline_name} {theirs}");
        rows.extend(number.map(|number| Row::new(number, measure, baseline_name, figures, time)));
    });
    if is_wanted(&[12, 13, 14, 15]) {
        eprintln!("measuring memory and stalls");
        rows.extend(relists::rows());
    }
    rows.sort_by_key(|row| row.number);
    rows.iter().filter(|row| is_wanted(&[row.number])).for_each(Row::print);
    ExitCode::SUCCESS
}
