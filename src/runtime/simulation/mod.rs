//! Running a whole controller under faults, on a paused clock. Needs the `simulation` feature,
//! which belongs in your `dev-dependencies`.

mod delivery;
mod losses;
mod network;
mod run;
mod transcript;

pub use self::{run::Simulation, transcript::Counterexample};
pub use crate::runtime::fake::workloads::run_workloads;
