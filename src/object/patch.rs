//! Builds JSON Patches with preconditions, so that a patch planned from a stale object fails.

use json_patch::{
    AddOperation, Patch, PatchOperation, ReplaceOperation, TestOperation, jsonptr::PointerBuf,
};
use kube_core::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

use super::meta::MetaExt;

/// Prepends UID and resource version preconditions to `operations`. The API server answers 422 if
/// the object has been replaced, and 409 if it has changed.
///
/// This is a JSON Patch because custom resources refuse strategic merge patches.
pub(crate) fn guarded(
    meta: &ObjectMeta,
    operations: impl IntoIterator<Item = PatchOperation>,
) -> Patch {
    let mut patch = match (meta.uid(), meta.resource_version()) {
        // A failed `test` gives a generic 422. Writing the expected resource version instead gives
        // a 409 Conflict, which tells the caller to retry.
        (Some(uid), Some(version)) => vec![
            test(metadata_path("uid"), json!(uid)),
            replace(metadata_path("resourceVersion"), json!(version)),
        ],
        // The object did not come from a server, so only its whole metadata can identify it.
        _ => {
            let whole = test(PointerBuf::from_tokens(["metadata"]), json!(meta));
            return Patch([whole].into_iter().chain(operations).collect());
        }
    };
    for operation in operations {
        // Rewrite each ambiguous value first, so that the `test` compares equal encodings. This
        // changes nothing, because the resource version proves that the object has these values.
        for (path, value) in ambiguous(&operation) {
            patch.push(replace(path, value.clone()));
        }
        patch.push(operation);
    }
    Patch(patch)
}

/// Whether the API server can evaluate every `test` in `operations` without [`guarded`].
pub(crate) fn are_unambiguous(operations: &[PatchOperation]) -> bool {
    operations.iter().all(|operation| ambiguous(operation).is_empty())
}

/// Returns the values in a `test` operation that have several JSON encodings, such as `<` and
/// `\u003c`. The API server compares encoded bytes, so a test of such a value can fail wrongly.
fn ambiguous(operation: &PatchOperation) -> Vec<(PointerBuf, &Value)> {
    let PatchOperation::Test(TestOperation { path, value }) = operation else { return Vec::new() };
    let mut pending = vec![(path.clone(), value)];
    let mut found = Vec::new();
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Object(members) => {
                for (key, member) in members {
                    pending.push((path.with_trailing_token(key), member));
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    pending.push((path.with_trailing_token(index), item));
                }
            }
            Value::String(text) if !text.bytes().all(is_plain) => found.push((path, value)),
            Value::Number(number) if !number.is_i64() => found.push((path, value)),
            _ => {}
        }
    }
    found
}

/// Whether every JSON encoder, Go's included, writes `byte` in the same way.
fn is_plain(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) && !b"&<>".contains(&byte)
}

fn replace(path: PointerBuf, value: Value) -> PatchOperation {
    PatchOperation::Replace(ReplaceOperation { path, value })
}

/// Replaces a whole metadata field. Unlike an edit by list index, this also applies to a newer
/// version of the object, so a conflict shows as the resource version's 409 and not as a 422.
pub(crate) fn set_metadata(field: &str, value: &impl Serialize) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: metadata_path(field), value: json!(value) })
}

/// Fails the patch with a 422 unless `path` holds `value`. The API server treats a missing key of
/// an existing map as `null`.
pub(crate) fn test(path: PointerBuf, value: Value) -> PatchOperation {
    PatchOperation::Test(TestOperation { path, value })
}

/// Fails the patch unless `path` is absent. The resource version cannot prove that, because a cache
/// may have trimmed the field.
pub(crate) fn test_absent(path: PointerBuf) -> PatchOperation {
    test(path, Value::Null)
}

pub(crate) fn metadata_path(field: &str) -> PointerBuf {
    PointerBuf::from_tokens(["metadata", field])
}
