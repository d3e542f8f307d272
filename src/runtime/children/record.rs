//! The `podindex/applied` annotation, which records who applied a child, and a digest of the
//! desired contents. It is a stored format, described in `docs/child-records.md`.

use kube_core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::object::{MetaExt, ObjectName, digest::stable_digest, secret::is_secret};

pub(crate) const RECORD_KEY: &str = "podindex/applied";

const VERSION: u32 = 1;

/// Who applied a child: one role of one controller, for one owner.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Author {
    pub owner_uid: String,
    pub manager: String,
    pub role: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    version: u32,
    /// The child's own name, which exposes a record that was copied to another object.
    object: String,
    pub author: Author,
    /// A digest of the desired contents. It is empty for a child that was created and not applied.
    pub digest: String,
    /// The managers whose fields have been taken over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_managers: Vec<String>,
}

impl Record {
    pub fn new(name: &ObjectName, author: Author, desired: &Value, former: Vec<String>) -> Self {
        let mut digested = contents(desired);
        if is_secret(desired) {
            // Leave out a Secret's data, or whoever reads the digest could test guesses at it.
            digested.remove("data");
        }
        let mut digested = Value::Object(digested);
        digested.sort_all_objects();
        let digest = stable_digest(&digested.to_string());
        Self { version: VERSION, object: name.to_string(), author, digest, former_managers: former }
    }

    /// Reads a child's record. One that is damaged, copied or of another version gives `None`.
    pub fn of(child: &ObjectMeta) -> Option<Self> {
        let record: Self = serde_json::from_str(child.annotation(RECORD_KEY)?).ok()?;
        let is_its_own = record.object == ObjectName::of_metadata(child).to_string();
        (record.version == VERSION && is_its_own).then_some(record)
    }

    /// Returns the name of the role in the record of `child`, if there is one.
    pub fn role_of(child: &ObjectMeta) -> Option<String> {
        Self::of(child).map(|record| record.author.role).filter(|role| !role.is_empty())
    }

    /// Writes a record with no digest, for a child that is only created. An unnamed role gets none.
    pub fn write_role(name: &ObjectName, author: Author, desired: &mut Value) {
        if !author.role.is_empty() {
            let record = Self::new(name, author, &Value::Null, Vec::new());
            Self { digest: String::new(), ..record }.write_to(desired);
        }
    }

    pub fn is_applied_by(&self, author: &Author) -> bool {
        self.author == *author && !self.digest.is_empty()
    }

    pub fn write_to(&self, desired: &mut Value) {
        desired["metadata"]["annotations"][RECORD_KEY] = json!(json!(self).to_string());
    }
}

/// Returns `object` without its type, its metadata and its status.
pub(super) fn contents(object: &Value) -> Map<String, Value> {
    let mut members = object.as_object().cloned().unwrap_or_default();
    members
        .retain(|name, _| !["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()));
    members
}
