//! Patches that apply only to the version of the object that they were planned for.

use json_patch::{
    AddOperation, Patch, PatchOperation, ReplaceOperation, TestOperation, jsonptr::PointerBuf,
};
use kube_core::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

use crate::data::meta::MetaExt;

/// Puts preconditions in front of `operations`. The API server answers 422 if the object has been
/// replaced, and 409 if it has changed.
///
/// This is a JSON Patch because custom resources refuse strategic merge patches.
pub(crate) fn guarded(
    meta: &ObjectMeta,
    operations: impl IntoIterator<Item = PatchOperation>,
) -> Patch {
    let preconditions = match meta.uid().zip(meta.resource_version()) {
        // A failed `test` is a 422 like any other. Writing the old version back gives a 409, which
        // tells the caller to try again.
        Some((uid, version)) => vec![
            test(metadata_path("uid"), json!(uid)),
            PatchOperation::Replace(ReplaceOperation {
                path: metadata_path("resourceVersion"),
                value: json!(version),
            }),
        ],
        // Not as a server returned it, so nothing less than all of the metadata identifies it.
        None => vec![test(PointerBuf::from_tokens(["metadata"]), json!(meta))],
    };
    Patch(preconditions.into_iter().chain(operations).collect())
}

/// Sets a whole field of the metadata. Unlike an edit by position, this applies to a newer version
/// too, and so leaves it to the resource version to report the conflict.
pub(crate) fn set_metadata(field: &str, value: &impl Serialize) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: metadata_path(field), value: json!(value) })
}

/// Fails the patch with a 422 unless `path` holds `value`. To the API server, a member that is
/// absent from a parent that is present holds `null`.
pub(crate) fn test(path: PointerBuf, value: Value) -> PatchOperation {
    PatchOperation::Test(TestOperation { path, value })
}

/// Fails the patch unless the member at `path`, which `meta` lacks, is absent indeed. A cache may
/// have trimmed it, and the resource version does not show that.
///
/// JSON Patch has no test for absence. The API server takes `null` for one, but other
/// implementations do not, and they are what applies patches to objects made by hand. So where the
/// metadata is not even complete enough to have a creation time, the member's parent is tested whole.
pub(super) fn test_absent(meta: &ObjectMeta, path: PointerBuf) -> PatchOperation {
    match path.parent().filter(|_| meta.creation_timestamp.is_none()) {
        Some(parent) => {
            let seen = parent.resolve(&json!({"metadata": meta})).cloned().unwrap_or_default();
            test(parent.to_buf(), seen)
        }
        None => test(path, Value::Null),
    }
}

pub(crate) fn metadata_path(field: &str) -> PointerBuf {
    PointerBuf::from_tokens(["metadata", field])
}
