//! The examples' controllers under simulated faults. The soak runs the ignored tests, on 10,000 seeds
//! or as many as `SEEDS` says:
//!
//! ```sh
//! cargo test --release --all-features --test simulation -- --ignored --nocapture
//! ```

#[path = "../support/mod.rs"]
mod support;

#[path = "../../examples/database/controller.rs"]
mod database_example;
#[path = "../support/database.rs"]
mod database_support;
#[path = "../../examples/maintenance/controller.rs"]
mod maintenance_example;
#[path = "../../examples/replicas/controller.rs"]
mod replicas_example;

#[path = "../support/shuffle.rs"]
mod shuffle;
#[path = "../support/tenant.rs"]
mod tenant_support;

mod bugs;
mod database;
mod losses;
mod maintenance;
mod meddling;
mod moves;
mod pool;
mod settings;
mod tenant;

use std::time::{Duration, Instant};

use podindex::runtime::simulation::Simulation;

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise().into()) }
}

/// From no time at all to longer than a watch lags.
async fn pause(random: &mut fastrand::Rng) {
    let longest = [10, 500, 5000, 20_000][random.usize(..4)];
    tokio::time::sleep(Duration::from_millis(random.u64(..longest))).await;
}

fn soak(name: &str, simulation: Simulation) {
    let seeds: u64 = std::env::var("SEEDS").map_or(10_000, |it| it.parse().unwrap());
    let start = Instant::now();
    simulation.run(0..seeds).unwrap();
    println!("{name}: {:.0} seeds a second", seeds as f64 / start.elapsed().as_secs_f64());
}

#[test]
fn a_seed_replays_exactly() {
    for simulation in [
        pool::simulation(),
        maintenance::simulation(),
        database::simulation(),
        database::rollbacks().with_rewind(),
    ] {
        let simulation = simulation.always(|cluster| {
            let is_over = !cluster.list::<k8s_openapi::api::core::v1::Node>()?.is_empty();
            ensure(!is_over, || "the transcript is wanted".to_owned())
        });
        let simulation = simulation.scenario(async |cluster, _| {
            tokio::time::sleep(Duration::from_secs(150)).await;
            cluster.add(support::object::<k8s_openapi::api::core::v1::Node>("end"))?;
            Ok(())
        });
        for seed in 0..12 {
            let [first, second] = [(); 2].map(|()| simulation.run([seed]).unwrap_err());
            assert!(first.reason.ends_with("is wanted") && first.transcript.len() > 20, "{first}");
            for (one, other) in first.transcript.iter().zip(&second.transcript) {
                assert_eq!(one, other, "with seed {seed}");
            }
            assert_eq!(first, second);
        }
    }
}
