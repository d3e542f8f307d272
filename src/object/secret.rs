//! Recognising a Secret, and its data in other text.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::syntax::is_label_value;

/// A shorter value, such as `true`, is found in any text by chance.
const SHORTEST_QUOTE: usize = 8;

pub(crate) fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// Whether `text` has a value of `secret`, plain or in base64, or could be a tool's copy of its manifest.
pub(crate) fn may_quote_data(secret: &Value, text: &str) -> bool {
    // A label `postgres-standby` says nothing of a user `postgres`.
    let is_word = is_label_value(text);
    let is_quoted = |value: &str| {
        value.len() >= SHORTEST_QUOTE && if is_word { text == value } else { text.contains(value) }
    };
    let mut values = secret["data"].as_object().into_iter().flat_map(|data| data.values());
    text.contains(['{', '\n'])
        || values.any(|encoded| {
            encoded.as_str().is_some_and(is_quoted)
                || ByteString::deserialize(encoded)
                    .is_ok_and(|it| String::from_utf8_lossy(&it.0).lines().any(is_quoted))
        })
}

/// As the server does. A Secret of the wrong shape is left as it is.
pub(crate) fn fold_string_data(secret: &mut Value) {
    let Ok(texts) = BTreeMap::<String, String>::deserialize(&secret["stringData"]) else { return };
    for (key, text) in texts {
        json_patch::merge(secret, &json!({"data": {key: ByteString(text.into_bytes())}}));
    }
    json_patch::merge(secret, &json!({"stringData": null}));
}
