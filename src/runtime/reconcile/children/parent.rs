//! What lasts from one reconcile of an owner to the next.

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::Mutex;

use super::{failures::EarlyFailures, names::Names, wishes::Wishes};
use crate::runtime::track::writes::Writes;

pub(super) struct Parent {
    pub writes: Arc<Writes>,
    pub names: Mutex<Names>,
    pub wishes: Mutex<Wishes>,
    pub failures: Mutex<EarlyFailures>,
    /// Whether the server has made a new child into something that is none.
    pub was_rewritten: AtomicBool,
}

impl Parent {
    pub fn new(writes: Arc<Writes>) -> Arc<Self> {
        let (names, wishes, failures, was_rewritten) = Default::default();
        Arc::new(Self { writes, names, wishes, failures, was_rewritten })
    }
}
