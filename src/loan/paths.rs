//! Checks which fields a loan may override. A loan restores every field at its end, so changes that
//! cannot be undone are refused, as are those that would leak a Secret.

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::Value;

use super::{ErrorKind, FieldError, MARK_KEY, RECORD_KEY, field::at};
use crate::object::secret::quotes_data;

/// Changes that the API server allows in one direction only. A dry run cannot show that, because
/// it cannot start from the borrowed state.
const ONE_WAY: [(&str, &str, IsIrreversible); 17] = [
    ("ConfigMap", "/immutable", any_change),
    ("Node", "/spec/podCIDR", any_change),
    ("Node", "/spec/podCIDRs", any_change),
    ("Node", "/spec/providerID", any_change),
    ("PersistentVolume", "/spec/nodeAffinity", any_change),
    ("PersistentVolume", "/spec/volumeAttributesClassName", sets_empty_field),
    ("PersistentVolumeClaim", "/spec/resources/requests/storage", any_change),
    ("PersistentVolumeClaim", "/spec/storageClassName", any_change),
    ("PersistentVolumeClaim", "/spec/volumeAttributesClassName", sets_empty_field),
    ("PersistentVolumeClaim", "/spec/volumeName", any_change),
    ("Pod", "/spec/activeDeadlineSeconds", any_change),
    ("Pod", "/spec/affinity", any_change),
    ("Pod", "/spec/nodeSelector", any_change),
    ("Pod", "/spec/schedulingGates", any_change),
    ("Pod", "/spec/tolerations", changes_more_than_seconds),
    ("Secret", "/immutable", any_change),
    ("ServiceCIDR", "/spec/cidrs", any_change),
];

/// Decides from a field's values before and after whether the change is irreversible.
type IsIrreversible = fn(&Value, &Value) -> bool;

fn any_change(before: &Value, after: &Value) -> bool {
    before != after
}

fn sets_empty_field(before: &Value, after: &Value) -> bool {
    before != after && before.as_str().is_none_or(str::is_empty)
}

fn changes_more_than_seconds(before: &Value, after: &Value) -> bool {
    let [mut before, mut after] = [before, after].map(Value::clone);
    let tolerations =
        [&mut before, &mut after].into_iter().filter_map(Value::as_array_mut).flatten();
    for toleration in tolerations.filter_map(Value::as_object_mut) {
        toleration.remove("tolerationSeconds");
    }
    before != after
}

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
    // Sorting by tokens puts a path directly before the first path that lies within it.
    paths.sort_by(|one, other| one.tokens().cmp(other.tokens()));
    match paths.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
        Some(pair) => Err(FieldError::Overlap(pair[0].to_buf(), pair[1].to_buf())),
        None => Ok(()),
    }
}

/// Refuses `overrides`, which turn `before` into `after`, if they leak a Secret or are one-way.
pub(super) fn check_safe_to_override<'a>(
    before: &Value,
    after: &Value,
    overrides: impl Iterator<Item = (&'a PointerBuf, &'a Value)>,
) -> Result<(), ErrorKind> {
    let kind = built_in_kind(before);
    if kind == Some("Secret") {
        for (path, value) in overrides {
            // The server quotes the whole object when it refuses a value of the wrong type.
            let is_harmless = path.starts_with(Pointer::from_static("/metadata/labels"))
                && (value.is_string() || value.is_null())
                && !quotes_data(before, at(before, path).as_str().unwrap_or_default());
            if !is_harmless && path != "/immutable" {
                return Err(ErrorKind::SecretData(path.clone()));
            }
        }
    }
    for (_, path, is_irreversible) in ONE_WAY.iter().filter(|(of, ..)| kind == Some(of)) {
        let path = Pointer::from_static(path);
        if is_irreversible(at(before, path), at(after, path)) {
            return Err(ErrorKind::Irreversible(path.to_buf()));
        }
    }
    check_keeps_volume_claims(before, after)?;
    // Restoring the originals scales the other way, which must not delete claims either.
    check_keeps_volume_claims(after, before)
}

/// Refuses a scale-down that would make a StatefulSet delete PersistentVolumeClaims.
pub(super) fn check_keeps_volume_claims(before: &Value, after: &Value) -> Result<(), ErrorKind> {
    let [had, has] = [&before["spec"], &after["spec"]].map(|spec| {
        let start = spec["ordinals"]["start"].as_i64().unwrap_or(0);
        start..start.saturating_add(spec["replicas"].as_i64().unwrap_or(1))
    });
    let deletes_claims = built_in_kind(before) == Some("StatefulSet")
        && after["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
        && !had.is_empty()
        && (has.start > had.start || has.end < had.end);
    if deletes_claims { Err(ErrorKind::DeletesClaims) } else { Ok(()) }
}

/// Returns the object's kind, if it is in one of the API groups that these checks cover.
fn built_in_kind(object: &Value) -> Option<&str> {
    let version = object["apiVersion"].as_str()?;
    if version == "v1" || version == "apps/v1" || version.starts_with("networking.k8s.io/") {
        object["kind"].as_str()
    } else {
        None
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
