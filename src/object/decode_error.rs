//! Explains why an object's JSON does not deserialize into its Rust type.

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

/// Returns the path of the field at which decoding a `K` fails, followed by `error`. The error is
/// left out if the object may be a Secret, because serde's messages quote values.
pub(crate) fn describe_decode_error<K: DeserializeOwned>(
    object: &[u8],
    error: &serde_json::Error,
) -> String {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct MaybeSecret {
        data: Option<IgnoredAny>,
        string_data: Option<IgnoredAny>,
    }
    let again = &mut serde_json::Deserializer::from_slice(object);
    let located = serde_path_to_error::deserialize::<_, K>(again).err();
    let field = located.map(|located| located.path().to_string()).unwrap_or_default();
    match serde_json::from_slice(object) {
        Ok(MaybeSecret { data: None, string_data: None }) => format!("{field}: {error}"),
        _ => format!("{field}: invalid"),
    }
}
