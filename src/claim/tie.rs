//! [`Tie`]: links a child to its owner with no owner reference, so garbage collection spares it.
//!
//! A label finds the child, and an annotation proves the tie. The annotation names the child as
//! well as the owner, so an object with copied metadata is tied to nobody. `docs/child-records.md`
//! has the format.

use kube_core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::object::{MetaExt, ObjectName, Owner, digest::stable_digest};

/// The key of both the label and the annotation.
pub(crate) const TIE_KEY: &str = "podindex/owner";

/// The value of the annotation. It has no UID, so a recreated owner finds its old children.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Tie {
    /// The child's namespace and name. The other fields identify the owner.
    object: String,
    group: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl Tie {
    pub fn between(owner: &Owner, child: &ObjectMeta) -> Self {
        Self {
            object: ObjectName::of_metadata(child).to_string(),
            group: owner.group().to_owned(),
            kind: owner.kind().to_owned(),
            namespace: owner.namespace().map(str::to_owned),
            name: owner.name().to_owned(),
        }
    }

    /// The tie on `child`, unless it was copied from another object.
    pub fn of(child: &ObjectMeta) -> Option<Self> {
        let tie: Self = serde_json::from_str(child.annotation(TIE_KEY)?).ok()?;
        (tie.object == ObjectName::of_metadata(child).to_string()).then_some(tie)
    }

    pub fn annotation(&self) -> String {
        json!(self).to_string()
    }

    /// The value of the label. It is a digest, because a name can be too long for a label.
    pub fn label(owner: &Owner) -> String {
        stable_digest(&format!("{}/{owner}", owner.group()))
    }
}
