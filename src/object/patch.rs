//! Patches that apply only to the version of the object that they were planned for.

use json_patch::{
    AddOperation, Patch, PatchOperation, ReplaceOperation, TestOperation, jsonptr::PointerBuf,
};
use kube_core::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

use super::meta::MetaExt;

/// Puts preconditions in front of `operations`. The API server answers 422 if the object has been
/// replaced, and 409 if it has changed.
///
/// This is a JSON Patch because custom resources refuse strategic merge patches.
pub(crate) fn guarded(
    meta: &ObjectMeta,
    operations: impl IntoIterator<Item = PatchOperation>,
) -> Patch {
    let mut patch = match (meta.uid(), meta.resource_version()) {
        // A failed `test` is a 422 like any other. Writing the old version back gives a 409, which
        // tells the caller to try again.
        (Some(uid), Some(version)) => vec![
            test(metadata_path("uid"), json!(uid)),
            replace(metadata_path("resourceVersion"), json!(version)),
        ],
        // Not as a server returned it, so nothing less than all of the metadata identifies it.
        _ => {
            let whole = test(PointerBuf::from_tokens(["metadata"]), json!(meta));
            return Patch([whole].into_iter().chain(operations).collect());
        }
    };
    for operation in operations {
        // Write each such value over itself first, so that the test meets the patch's own spelling.
        // That is safe, since the resource version ensures that the object has these values already.
        patch.extend(ambiguous(&operation).into_iter().map(|(path, it)| replace(path, it.clone())));
        patch.push(operation);
    }
    Patch(patch)
}

/// Whether `operations` can do without being [`guarded`], as far as spelling goes.
pub(crate) fn are_unambiguous(operations: &[PatchOperation]) -> bool {
    operations.iter().all(|operation| ambiguous(operation).is_empty())
}

/// The values that `operation` tests for and that JSON has several spellings of. The API server
/// compares its own spelling with the patch's, and that is up to whoever sends the patch.
fn ambiguous(operation: &PatchOperation) -> Vec<(PointerBuf, &Value)> {
    let PatchOperation::Test(TestOperation { path, value }) = operation else { return Vec::new() };
    let mut pending = vec![(path.clone(), value)];
    let mut found = Vec::new();
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Object(members) => {
                pending.extend(members.iter().map(|(key, it)| (path.with_trailing_token(key), it)));
            }
            Value::Array(items) => {
                pending.extend(
                    items.iter().enumerate().map(|(n, it)| (path.with_trailing_token(n), it)),
                );
            }
            Value::String(text) if !text.bytes().all(is_plain) => found.push((path, value)),
            Value::Number(number) if !number.is_i64() => found.push((path, value)),
            _ => {}
        }
    }
    found
}

fn is_plain(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) && !b"&<>".contains(&byte)
}

fn replace(path: PointerBuf, value: Value) -> PatchOperation {
    PatchOperation::Replace(ReplaceOperation { path, value })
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

/// Fails the patch unless the member at `path` is absent. A cache may have trimmed it, and the
/// resource version does not show that.
pub(crate) fn test_absent(path: PointerBuf) -> PatchOperation {
    test(path, Value::Null)
}

pub(crate) fn metadata_path(field: &str) -> PointerBuf {
    PointerBuf::from_tokens(["metadata", field])
}
