//! What lasts from one reconcile of an owner to the next.

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::Mutex;

use super::{fights::Fights, last_applied::LastApplied, names::Names, recent::RecentChildren};
use crate::runtime::requests::writes::Writes;

pub(super) struct Parent {
    pub writes: Arc<Writes>,
    pub names: Mutex<Names>,
    pub last_applied: Mutex<LastApplied>,
    pub recent: Mutex<RecentChildren>,
    pub fights: Mutex<Fights>,
    /// Whether a webhook has changed the latest new child so that the owner would not count it.
    pub was_rewritten: AtomicBool,
}

impl Parent {
    pub fn new(writes: Arc<Writes>) -> Arc<Self> {
        Arc::new(Self {
            writes,
            names: Mutex::default(),
            last_applied: Mutex::default(),
            recent: Mutex::default(),
            fights: Mutex::default(),
            was_rewritten: AtomicBool::new(false),
        })
    }
}
