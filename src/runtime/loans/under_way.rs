//! The borrowing patches that the server may yet store, each by the copy that it would need.
//!
//! An owner's tracker forgets such a patch once a read does not show it, which is enough to count
//! children. But if the patch lands later, its copy must still exist, even if the holder is gone by then.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{object::ObjectName, runtime::requests::endpoint::REPLY_TIMEOUT};

#[derive(Default)]
pub(crate) struct UnderWay(Mutex<Vec<Sent>>);

#[derive(Clone, PartialEq)]
pub(super) struct Sent {
    copy: ObjectName,
    at: Instant,
}

impl UnderWay {
    pub(super) fn begin(&self, copy: &ObjectName) -> Sent {
        let sent = Sent { copy: copy.clone(), at: Instant::now() };
        let mut all = self.0.lock();
        all.retain(Sent::may_land);
        all.push(sent.clone());
        sent
    }

    /// Call it only once the outcome is known.
    pub(super) fn end(&self, sent: &Sent) {
        self.0.lock().retain(|other| other != sent);
    }

    pub(super) fn needs(&self, copy: &ObjectName) -> bool {
        self.0.lock().iter().any(|sent| sent.copy == *copy && sent.may_land())
    }
}

impl Sent {
    fn may_land(&self) -> bool {
        self.at.elapsed() < REPLY_TIMEOUT
    }
}
