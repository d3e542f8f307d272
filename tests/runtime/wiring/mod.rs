//! `Wiring`: running reconcilers, waking owners and electing a leader.

mod election;
mod optional_kinds;
mod related;
mod run;
mod shutdown;
mod strangers;
mod wake;
