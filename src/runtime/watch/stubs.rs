//! What a wiring keeps of the objects that are not its own.

use std::sync::{Arc, OnceLock};

use futures::lock::Mutex;
use kube_core::ObjectMeta;

use crate::{
    object::MetaExt,
    runtime::protocol::decode::{Filter, Undecodable, untyped_resource},
};

/// Which objects of a kind a cache keeps whole, and which as stubs. Of the rest it knows only the names.
#[derive(Clone)]
pub(crate) struct Needs {
    /// It is asked when an object arrives, so an owner that comes later finds a stub. With `None`, all
    /// arrive as metadata.
    pub whole: Option<Filter>,
    pub stub: fn(&ObjectMeta) -> Option<Stub>,
}

/// Enough of an object to tell whether it is worth reading from the server.
#[derive(Debug)]
pub(crate) struct Stub {
    pub metadata: ObjectMeta,
    /// Held by whoever reads it, so that the others wait for that answer.
    pub reading: Mutex<()>,
    /// Set if this version has been read and does not decode.
    pub undecodable: OnceLock<Arc<Undecodable>>,
}

untyped_resource!(Stub, metadata);

impl Stub {
    /// Only which version of which object it is.
    pub fn of_identity(object: &ObjectMeta) -> Self {
        let metadata = ObjectMeta {
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            uid: object.uid.clone(),
            resource_version: object.resource_version.clone(),
            ..ObjectMeta::default()
        };
        Self { metadata, reading: Mutex::default(), undecodable: OnceLock::new() }
    }

    /// With what decides whether a selector picks it.
    pub fn selectable(object: &ObjectMeta) -> Self {
        let mut stub = Self::of_identity(object);
        stub.metadata.labels.clone_from(&object.labels);
        stub.metadata.deletion_timestamp.clone_from(&object.deletion_timestamp);
        stub.metadata.owner_references = object.controller().map(|owner| vec![owner.clone()]);
        stub.metadata.generation = object.generation;
        stub
    }

    pub fn is_version_of(&self, object: &ObjectMeta) -> bool {
        (self.metadata.uid(), self.metadata.resource_version())
            == (object.uid(), object.resource_version())
    }

    /// Whether a relist may keep `self` for `listed`. A new default can mend an object under its version.
    pub(super) fn stands_for(&self, listed: &Self) -> bool {
        self.metadata == listed.metadata && self.undecodable.get().is_none()
    }
}
