//! Recognising a Secret, and its data in other text.

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;

/// A shorter value, such as `true`, is found in any text by chance.
const SHORTEST_QUOTE: usize = 8;

pub(crate) fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// Whether `text` has a value of `secret`, plain or in base64, as a tool's copy of its manifest does.
pub(crate) fn quotes_data(secret: &Value, text: &str) -> bool {
    let is_quoted = |value: &str| value.len() >= SHORTEST_QUOTE && text.contains(value);
    secret["data"].as_object().into_iter().flatten().any(|(_, encoded)| {
        encoded.as_str().is_some_and(is_quoted)
            || ByteString::deserialize(encoded)
                .is_ok_and(|it| is_quoted(String::from_utf8_lossy(&it.0).trim()))
    })
}
