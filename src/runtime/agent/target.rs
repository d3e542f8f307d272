use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube_core::ObjectMeta;
use parking_lot::Mutex;

use super::{
    directory::{Now, PodDirectory, Writer},
    info::{KeptKeys, KeyValues, second},
};
use crate::runtime::requests::writes;

/// Where the watches and the readers write.
#[derive(Clone)]
pub(crate) struct Target {
    /// They take turns at it, so that changes are queued in the order that they were made.
    pub writer: Arc<Mutex<Writer>>,
    pub directory: PodDirectory,
    /// The caller's code, so it is run before a turn is taken.
    pub kept: KeptKeys,
}

impl Target {
    pub fn labels_of(&self, object: &ObjectMeta) -> KeyValues {
        KeyValues::of(object.labels.as_ref(), &*self.kept.labels)
    }
}

pub(super) fn now() -> Now {
    Now { unix_second: second(Timestamp::now().as_second()), instant: writes::now() }
}
