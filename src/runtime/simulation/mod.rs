//! Running a whole controller under faults, on a paused clock. Needs the `simulation` feature, which
//! belongs in your `dev-dependencies`.

mod delivery;
mod network;
mod run;
mod transcript;

pub use self::{run::Simulation, transcript::Counterexample};
