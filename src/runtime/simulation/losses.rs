//! The simulation's built-in check that a controller destroys no object or field that others own.

use bytes::Bytes;
use http::Request;
use kube_core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    object::managed_fields::{Owned, field_names, owned, value_at},
    runtime::{
        children::record::{RECORD_KEY, Record},
        fake::store::Change,
        requests::endpoint::DeleteReason,
    },
};

/// Describes what `request` has wrongly destroyed in making `change`, if anything.
pub(super) fn loss(request: &Request<Bytes>, change: &Change) -> Option<String> {
    let (key, before) = (&change.key, change.before.as_deref()?);
    let is_target =
        request.uri().path().ends_with(&format!("/{}/{}", key.collection.plural, key.name));
    let after = change.after.as_deref();
    let is_deleted = after.is_none_or(|after| !after["metadata"]["deletionTimestamp"].is_null());
    let meta = ObjectMeta::deserialize(&before["metadata"]).ok()?;
    // The annotation `podindex/applied` says who has applied the object, if anyone.
    let applier = Record::of(&meta).map(|record| record.author.manager);
    match request.extensions().get::<DeleteReason>() {
        // This need not be the target: the garbage collector deletes claims along with their owner.
        Some(DeleteReason::Replaced)
            if is_deleted && key.collection.plural == "persistentvolumeclaims" =>
        {
            Some(format!("the controller has deleted {key} to make a child again"))
        }
        Some(DeleteReason::Pruned | DeleteReason::Replaced) if is_target && applier.is_none() => {
            Some(format!("the controller has deleted {key}, which it has not applied"))
        }
        // Only applies are checked, since a caller's own patch names the fields that it changes.
        // A first apply has no record yet, and is skipped: it may take a former manager's fields.
        None if is_target && is_about_ownership(request) => {
            let field = lost_field(before, after?, &applier?, request.body())?;
            Some(format!("the controller has taken {field} of {key} from another manager"))
        }
        _ => None,
    }
}

/// Whether `request` is an apply, or a JSON Patch that sets only `managedFields`.
fn is_about_ownership(request: &Request<Bytes>) -> bool {
    let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
    // A patch starts with two operations that guard the UID and the resource version.
    body["metadata"]["annotations"].get(RECORD_KEY).is_some()
        || (body[2]["path"] == "/metadata/managedFields" && body.get(3).is_none())
}

/// A field that other managers owned `before` and lost, although the request's `body` does not set
/// it. Fields inside a list item that the applier owns do not count, since they go with the item.
fn lost_field(before: &Value, after: &Value, applier: &str, body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let ours = fields(before, |manager| manager == applier);
    let is_in_our_item = |path: &[String]| {
        (1..path.len()).any(|end| path[end - 1].starts_with("k:") && ours.contains(&path[..end]))
    };
    let is_other = |manager: &str| manager != applier;
    let lost = &fields(before, is_other) - &fields(after, is_other);
    let path = lost.iter().find(|path| value_at(&body, path).is_none() && !is_in_our_item(path))?;
    Some(field_names(path).join("."))
}

fn fields(object: &Value, is_wanted: impl Fn(&str) -> bool) -> Owned {
    let meta = ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default();
    let entries = meta.managed_fields.iter().flatten();
    entries
        .filter(|entry| is_wanted(entry.manager.as_deref().unwrap_or_default()))
        .flat_map(owned)
        .collect()
}
