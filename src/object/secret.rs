//! Helpers for Secrets as JSON: detecting one, finding its data in a label, merging `stringData`.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

/// Shorter values, such as `true`, can equal a label by chance and so do not count as leaks.
const SHORTEST_QUOTE: usize = 8;

pub(crate) fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// Whether the label value `label` equals one of the values of `secret`, plain or in base64.
pub(crate) fn quotes_data(secret: &Value, label: &str) -> bool {
    let spellings = [json!(label), json!(ByteString(label.into()))];
    let mut values = secret["data"].as_object().into_iter().flat_map(|data| data.values());
    label.len() >= SHORTEST_QUOTE && values.any(|value| spellings.contains(value))
}

/// Moves `stringData` into `data`, as the API server does. A malformed Secret is left unchanged.
pub(crate) fn fold_string_data(secret: &mut Value) {
    let Ok(texts) = BTreeMap::<String, String>::deserialize(&secret["stringData"]) else { return };
    for (key, text) in texts {
        json_patch::merge(secret, &json!({"data": {key: ByteString(text.into_bytes())}}));
    }
    json_patch::merge(secret, &json!({"stringData": null}));
}
