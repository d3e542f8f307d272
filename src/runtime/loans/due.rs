use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube_core::ObjectMeta;

use super::copies::{Copies, Subject};
use crate::object::{MetaExt, ObjectName};

/// The objects to read from the server, by name and UID, each with the copies that are known for it.
#[derive(Default)]
pub(super) struct DueObjects(pub BTreeMap<(ObjectName, String), BTreeSet<ObjectName>>);

impl DueObjects {
    pub fn add(&mut self, object: &ObjectMeta) {
        self.0.entry(Self::key(object)).or_default();
    }

    pub fn add_copy(&mut self, copies: &Copies, copy: &ControllerRevision) {
        if let Some(Subject { namespace, name, uid, .. }) = copies.open(copy).map(|it| it.object) {
            let key = (ObjectName::new(namespace.as_deref(), &name), uid);
            self.0.entry(key).or_default().insert(ObjectName::of(copy));
        }
    }

    pub fn key(object: &ObjectMeta) -> (ObjectName, String) {
        (ObjectName::of_metadata(object), object.uid().unwrap_or_default().to_owned())
    }
}
