//! Helpers for sending patches: UID and resource version preconditions, escaping for server-side
//! apply, and replacing a metadata field.

use std::fmt::Write;

use kube_client::Result;
use kube_core::{ObjectMeta, params::Patch, request};
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::endpoint::{Endpoint, Run};
use crate::{
    object::{
        MetaExt, ObjectName,
        patch::{guarded, metadata_path, set_metadata, test},
    },
    runtime::{
        error::Error,
        protocol::{Refusal, is_refused},
    },
};

/// Returns a user's patch, changed so that it fails on an object with another `uid`, such as one
/// that was recreated under the same name.
pub(super) fn for_uid(patch: &Patch<impl Serialize>, uid: Option<&str>) -> Result<Patch<Value>> {
    let with_uid = |body| {
        let mut body = serde_json::to_value(body).map_err(kube_client::Error::SerdeError)?;
        json_patch::merge(&mut body, &json!({"metadata": {"uid": uid}}));
        Ok(body)
    };
    match patch {
        Patch::Apply(body) => with_uid(body).map(Patch::Apply),
        Patch::Merge(body) => with_uid(body).map(Patch::Merge),
        Patch::Strategic(body) => with_uid(body).map(Patch::Strategic),
        Patch::Json(operations) => {
            let uid_test = test(metadata_path("uid"), json!(uid));
            Ok(Patch::Json(json_patch::Patch([&[uid_test], &operations[..]].concat())))
        }
        _ => Err(kube_client::Error::BuildRequest(request::Error::Validation(
            "unknown kind of patch".into(),
        ))),
    }
}

/// Returns `patch`, changed so that it fails on any other resource `version`. This is for a custom
/// resource's status, where the server ignores the UID in a patch's body. Returns `None` if the
/// patch already names a version, or is a JSON Patch, whose `test` of the UID is never ignored.
pub(super) fn for_version(patch: &Patch<Value>, version: Option<&str>) -> Option<Patch<Value>> {
    let mut pinned = patch.clone();
    let (Patch::Apply(body) | Patch::Merge(body) | Patch::Strategic(body)) = &mut pinned else {
        return None;
    };
    if !body["metadata"]["resourceVersion"].is_null() {
        return None;
    }
    // No object has version 1, so with an unknown version the caller gets a conflict and reads it.
    body["metadata"]["resourceVersion"] = json!(version.unwrap_or("1"));
    Some(pinned)
}

/// Escapes the characters that YAML forbids or reads as line breaks, since the server parses an
/// apply as YAML. JSON has them only within strings, where an escape means the same in both.
pub(super) fn escape_for_yaml(json: &[u8]) -> Vec<u8> {
    let mut escaped = String::with_capacity(json.len());
    for character in String::from_utf8_lossy(json).chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                write!(escaped, "\\u{:04x}", u32::from(character))
                    .expect("a string takes any text");
            }
            _ => escaped.push(character),
        }
    }
    escaped.into_bytes()
}

/// Replaces a metadata `field`, such as the finalizers. Returns `false` if the object is gone, has
/// been replaced or has changed, in which case its watch will deliver an event.
pub(crate) async fn replace_metadata(
    endpoint: &Endpoint,
    object: &ObjectMeta,
    field: &str,
    value: impl Serialize,
) -> Result<bool, Error> {
    let name = ObjectName::of_metadata(object);
    let fail = |error| Error::request("patch the metadata of", &name, error);
    let patch = guarded(object, [set_metadata(field, &value)]);
    let is_patched = match endpoint.patch::<IgnoredAny>(&name, &patch, Run::Real).await {
        Ok(_) => true,
        Err(error) if is_refused(&error, &[Refusal::Conflict]) => false,
        // These can mean that the object is gone or replaced, but admission sends them too.
        Err(error) if is_refused(&error, &[Refusal::NotFound, Refusal::Invalid]) => {
            let current = endpoint.api.metadata_by_uid(&name, object.uid()).await.map_err(fail)?;
            return if current.is_some() { Err(fail(error)) } else { Ok(false) };
        }
        Err(error) => return Err(fail(error)),
    };
    endpoint.wake_on_owner_change();
    Ok(is_patched)
}
