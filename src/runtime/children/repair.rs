//! Clearing the way for an apply that is invalid only together with what others have left.
//!
//! An apply keeps what it does not own. So a port that someone has renumbered stays beside ours, and a
//! defaulted `rollingUpdate` beside `type: Recreate`. Dry runs find the least that has to go.

use std::cmp::Reverse;

use json_patch::{
    AddOperation, PatchOperation, RemoveOperation,
    jsonptr::{Pointer, PointerBuf},
};
use kube_client::Result;
use kube_core::ObjectMeta;
use serde_json::Value;

use super::{
    create::whole_metadata,
    managers::{applied_fields, others_fields, repair_manager},
    merge::{Merged, Owners, contents},
};
use crate::{
    object::{ObjectName, patch::guarded},
    runtime::requests::{
        endpoint::{Endpoint, Run},
        reply::{Refusal, immutable_fields, invalid_fields, is_refused},
    },
};

/// The most parts that are tried.
const SUSPECTS: usize = 16;

pub(super) enum Repaired {
    /// The child now has the desired values.
    Child(Value),
    /// They clash with something of others' that is not ours to remove.
    Clash,
    /// The server would refuse them even if the child had nothing else.
    Refused,
}

pub(super) struct Repair {
    endpoint: Endpoint,
    meta: ObjectMeta,
    /// The top-level fields that the child has.
    fields: Vec<String>,
    merged: Merged,
}

impl Repair {
    pub fn new(endpoint: &Endpoint, current: &Value, desired: &Value) -> Result<Self> {
        let manager = endpoint.field_manager();
        let meta = whole_metadata(current)?;
        let ours = applied_fields(&meta, manager).unwrap_or(&Value::Null);
        let merged =
            Merged::new(current, desired, Owners { ours, others: &others_fields(&meta, manager) });
        let fields =
            contents(current).as_object().into_iter().flat_map(|it| it.keys().cloned()).collect();
        Ok(Self { endpoint: endpoint.writing_as(&repair_manager(manager)), meta, fields, merged })
    }

    pub async fn run(&self) -> Result<Repaired> {
        let refusal = match self.send(&[], Run::Dry).await {
            Err(error) if is_refused(&error, &[Refusal::Invalid]) => error,
            Err(error) => return Err(error),
            Ok(_) => return self.store(&[]).await,
        };
        if immutable_fields(&refusal).into_iter().any(|field| self.is_all_ours(&pointer(field))) {
            return Ok(Repaired::Refused);
        }
        let invalid = Vec::from_iter(invalid_fields(&refusal).into_iter().map(pointer));
        let suspects = suspects(&self.merged, &invalid);
        let mut removed = Vec::new();
        for suspect in &suspects {
            removed.push(suspect);
            if self.is_valid_without(&removed).await? {
                return self.store(&self.fewest_of(removed).await?).await;
            }
        }
        let is_valid_alone = self.is_valid_without(&Vec::from_iter(&self.merged.foreign)).await?;
        Ok(if is_valid_alone { Repaired::Clash } else { Repaired::Refused })
    }

    /// Then no removal changes it.
    fn is_all_ours(&self, field: &Pointer) -> bool {
        !self.merged.foreign.iter().any(|part| part.starts_with(field) || field.starts_with(part))
    }

    /// The last is known to be needed.
    async fn fewest_of<'a>(&self, mut removed: Vec<&'a PointerBuf>) -> Result<Vec<&'a PointerBuf>> {
        for position in (0..removed.len() - 1).rev() {
            let spared = removed.remove(position);
            if !self.is_valid_without(&removed).await? {
                removed.push(spared);
            }
        }
        Ok(removed)
    }

    async fn is_valid_without(&self, parts: &[&PointerBuf]) -> Result<bool> {
        match self.send(parts, Run::Dry).await {
            Err(error) if is_refused(&error, &[Refusal::Invalid]) => Ok(false),
            reply => reply.map(|_| true),
        }
    }

    async fn store(&self, parts: &[&PointerBuf]) -> Result<Repaired> {
        let child = self.send(parts, Run::Real).await?;
        let object = ObjectName::of_metadata(&self.meta);
        for part in parts {
            tracing::warn!(action = "repair", %object, "removed {part}, which was in the way of an apply");
        }
        Ok(Repaired::Child(child))
    }

    async fn send(&self, parts: &[&PointerBuf], run: Run) -> Result<Value> {
        let wanted = self.merged.without(parts);
        let path = |field: &String| PointerBuf::from_tokens([field]);
        let mut operations = Vec::new();
        for field in self.fields.iter().filter(|field| wanted.get(field).is_none()) {
            operations.push(PatchOperation::Remove(RemoveOperation { path: path(field) }));
        }
        for (field, value) in wanted.as_object().into_iter().flatten() {
            operations.push(PatchOperation::Add(AddOperation {
                path: path(field),
                value: value.clone(),
            }));
        }
        self.endpoint
            .patch(&ObjectName::of_metadata(&self.meta), &guarded(&self.meta, operations), run)
            .await
    }
}

/// From the server's `spec.ports[1].name`.
fn pointer(field: &str) -> PointerBuf {
    PointerBuf::from_tokens(field.split(['.', '[', ']']).filter(|token| !token.is_empty()))
}

/// The foreign parts, those nearest to an `invalid` field first. The server may name none.
fn suspects(merged: &Merged, invalid: &[PointerBuf]) -> Vec<PointerBuf> {
    let mut suspects = merged.foreign.clone();
    // A mount can go without its whole sidecar.
    let is_item = |path: &&Pointer| {
        path.parent().is_some_and(|list| list.resolve(&merged.json).is_ok_and(Value::is_array))
    };
    let items = invalid.iter().filter_map(|field| {
        std::iter::successors(Some(field.as_ptr()), |it| it.parent()).find(is_item)
    });
    suspects.extend(
        items
            .filter(|item| merged.foreign.iter().any(|part| item.starts_with(part)))
            .map(Pointer::to_buf),
    );

    let nearness = |part: &PointerBuf| {
        invalid.iter().map(|field| field.intersection(part).count()).max().unwrap_or(1)
    };
    // Someone's limits beside our requests are no list and no union.
    suspects.retain(|part| {
        nearness(part) > 0 && part.tokens().all(|token| token.encoded() != "resources")
    });
    suspects.retain(|part| !part.resolve(&merged.json).is_ok_and(has_container));
    suspects.sort_by_cached_key(|part| (Reverse(nearness(part)), part.count(), part.clone()));
    suspects.dedup();
    suspects.truncate(SUSPECTS);
    suspects
}

/// Someone's sidecar is too much to take for the sake of one of its fields.
fn has_container(part: &Value) -> bool {
    part["image"].is_string()
        || part.as_array().is_some_and(|items| items.iter().any(has_container))
}
