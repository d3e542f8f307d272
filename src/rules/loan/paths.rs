//! Which fields a loan may override.

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::Value;

use super::{ErrorKind, FieldError, MARK_KEY, RECORD_KEY, field::at};
use crate::data::meta::LAST_APPLIED;

/// Changes that the API server allows in one direction only. A dry run cannot show that, because
/// it cannot start from the borrowed state.
const ONE_WAY: [(&str, &str); 13] = [
    ("ConfigMap", "/immutable"),
    ("Node", "/spec/podCIDR"),
    ("Node", "/spec/podCIDRs"),
    ("Node", "/spec/providerID"),
    ("PersistentVolumeClaim", "/spec/resources/requests/storage"),
    ("PersistentVolumeClaim", "/spec/storageClassName"),
    ("PersistentVolumeClaim", "/spec/volumeName"),
    ("Pod", "/spec/activeDeadlineSeconds"),
    ("Pod", "/spec/affinity"),
    ("Pod", "/spec/nodeSelector"),
    ("Pod", "/spec/schedulingGates"),
    ("Pod", "/spec/tolerations"),
    ("Secret", "/immutable"),
];

pub(super) fn record_path() -> PointerBuf {
    PointerBuf::from_tokens(["metadata", "annotations", RECORD_KEY])
}

pub(super) fn mark_path() -> PointerBuf {
    PointerBuf::from_tokens(["metadata", "labels", MARK_KEY])
}

/// Checks that each path may be overridden, and that none lies within another.
pub(super) fn check_paths<'a>(paths: impl Iterator<Item = &'a Pointer>) -> Result<(), FieldError> {
    let mut paths: Vec<&Pointer> = paths.collect();
    if let Some(reserved) = paths.iter().find(|path| is_reserved(path)) {
        return Err(FieldError::Reserved(reserved.to_buf()));
    }
    // In this order, a path that has others within it stands right before the first of them.
    paths.sort_by(|one, other| one.tokens().cmp(other.tokens()));
    match paths.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
        Some(pair) => Err(FieldError::Overlap(pair[0].to_buf(), pair[1].to_buf())),
        None => Ok(()),
    }
}

/// Refuses to take `before` to `after` by way of `overrides` if that would leak data or be for good.
pub(super) fn check_change<'a>(
    before: &Value,
    after: &Value,
    overrides: impl Iterator<Item = (&'a PointerBuf, &'a Value)>,
) -> Result<(), ErrorKind> {
    let kind = core_kind(before);
    for (path, value) in overrides.filter(|_| kind == Some("Secret")) {
        // The server quotes the whole object when it refuses a value of the wrong type.
        let is_harmless = path.starts_with(Pointer::from_static("/metadata"))
            && path.last().is_some_and(|key| key.decoded() != LAST_APPLIED)
            && (value.is_string() || value.is_null());
        if !is_harmless && path != "/immutable" {
            return Err(ErrorKind::SecretData(path.clone()));
        }
    }
    let paths = ONE_WAY.iter().filter(|(of, _)| kind == Some(of));
    let mut paths = paths.map(|(_, path)| Pointer::from_static(path));
    match paths.find(|path| at(before, path) != at(after, path)) {
        Some(path) => Err(ErrorKind::Irreversible(path.to_buf())),
        None => Ok(()),
    }
}

/// The kind of an object of the core group. A `DynamicObject` from a list has lost its type, and
/// then only a Secret has a `type` beside its `data`.
fn core_kind(object: &Value) -> Option<&str> {
    match object["kind"].as_str() {
        Some(kind) => Some(kind).filter(|_| object["apiVersion"] == "v1"),
        None if object["type"].is_string() && object["spec"].is_null() => Some("Secret"),
        None => object["spec"].is_null().then_some("ConfigMap"),
    }
}

fn is_reserved(path: &Pointer) -> bool {
    let tokens: Vec<String> = path.tokens().map(|token| token.decoded().into_owned()).collect();
    match tokens.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["metadata", "annotations", key] => key == RECORD_KEY,
        ["metadata", "labels", key] => key == MARK_KEY,
        [] | ["apiVersion" | "kind" | "metadata" | "status", ..] => true,
        _ => false,
    }
}
