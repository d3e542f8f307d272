//! Telling whether a restart has changed the cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::runtime::fake::{FakeCluster, target::Key};

/// Every object but the Leases, without what the server notes of each write.
pub(super) struct Contents(BTreeMap<Key, Value>);

impl Contents {
    pub fn of(cluster: &FakeCluster) -> Self {
        let notes = json!({"metadata": {"resourceVersion": null, "managedFields": null}});
        let mut contents = BTreeMap::new();
        for (key, object) in &cluster.0.lock().objects {
            if !key.collection.is_leases() {
                let mut object = Value::clone(object);
                json_patch::merge(&mut object, &notes);
                contents.insert(key.clone(), object);
            }
        }
        Self(contents)
    }

    /// The first change that leads from these to the `later` ones. It gives no value, which could be a Secret's.
    pub fn first_change(&self, later: &Self) -> Option<String> {
        self.0.keys().chain(later.0.keys()).find_map(|key| {
            match (self.0.get(key), later.0.get(key)) {
                (None, _) => Some(format!("added {key}")),
                (_, None) => Some(format!("removed {key}")),
                (Some(before), Some(after)) => Some(format!(
                    "changed {} of {key}",
                    json_patch::diff(before, after).first()?.path()
                )),
            }
        })
    }
}
