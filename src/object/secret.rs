//! Recognising a Secret, and its data in other text.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

/// A shorter value, such as `true`, equals a label by chance.
const SHORTEST_QUOTE: usize = 8;

pub(crate) fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// Whether `label` is one of the values of `secret`, plain or in base64.
pub(crate) fn quotes_data(secret: &Value, label: &str) -> bool {
    let spellings = [json!(label), json!(ByteString(label.into()))];
    let mut values = secret["data"].as_object().into_iter().flat_map(|data| data.values());
    label.len() >= SHORTEST_QUOTE && values.any(|value| spellings.contains(value))
}

/// As the server does. A Secret of the wrong shape is left as it is.
pub(crate) fn fold_string_data(secret: &mut Value) {
    let Ok(texts) = BTreeMap::<String, String>::deserialize(&secret["stringData"]) else { return };
    for (key, text) in texts {
        json_patch::merge(secret, &json!({"data": {key: ByteString(text.into_bytes())}}));
    }
    json_patch::merge(secret, &json!({"stringData": null}));
}
