//! Redacts errors about Secrets, so that no log or status quotes their data.
//!
//! A server, a webhook or a proxy can quote the data in any part of a refusal, and in any encoding.
//! So the data is not searched for: only text that is known to be the server's own is kept.

use kube_core::Status;
use serde::de::Error;

const WITHHELD: &str = "the rest is withheld, since it could quote a Secret";

/// The values of a `Status`'s `reason` that are safe to repeat.
const REASONS: [&str; 16] = [
    "AlreadyExists",
    "BadRequest",
    "Conflict",
    "Expired",
    "Forbidden",
    "Gone",
    "InternalError",
    "Invalid",
    "NamespaceTerminating",
    "NotFound",
    "RequestEntityTooLarge",
    "ResourceVersionTooLarge",
    "ServiceUnavailable",
    "Timeout",
    "TooManyRequests",
    "Unauthorized",
];

/// The field paths that are safe to repeat. A longer path is cut down to one of these.
const FIELDS: [&str; 8] = [
    "data",
    "immutable",
    "metadata.annotations",
    "metadata.labels",
    "metadata.name",
    "patch",
    "stringData",
    "type",
];

/// Whether the URL `path` is that of a collection of Secrets.
pub(crate) fn is_secrets(path: &str) -> bool {
    path.starts_with("/api/v1/") && path.ends_with("/secrets")
}

/// Keeps only the code, the known reasons and fields, and the part that says who refused.
pub(crate) fn redact_status(mut status: Status) -> Status {
    let known = |text: &str, words: &[&str]| {
        words.iter().find(|word| text.starts_with(**word)).map(|word| word.to_string())
    };
    status.reason = known(&status.reason, &REASONS).unwrap_or_default();
    status.metadata = None;
    let mut fields = String::new();
    if let Some(details) = &mut status.details {
        for text in [&mut details.name, &mut details.group, &mut details.kind, &mut details.uid] {
            text.clear();
        }
        for cause in &mut details.causes {
            cause.message.clear();
            cause.reason = known(&cause.reason, &REASONS).unwrap_or_default();
            cause.field = known(&cause.field, &FIELDS).unwrap_or_default();
            if !cause.field.is_empty() && !fields.contains(&cause.field) {
                fields += &format!(" in {}", cause.field);
            }
        }
    }
    status.message = match trusted_prefix(&status.message) {
        Some(own) if own.len() == status.message.len() => return status,
        Some(own) => format!("{} (refused with {}); {WITHHELD}", own.trim_end(), status.code),
        None => format!("{} {}{fields}; {WITHHELD}", status.code, status.reason),
    };
    status
}

/// Replaces serde's message, which quotes the value at fault.
pub(crate) fn redact_json(error: &serde_json::Error) -> serde_json::Error {
    Error::custom(format_args!("invalid JSON value at column {}; {WITHHELD}", error.column()))
}

/// Keeps only the part of serde's message that comes from the Rust type, and drops the value.
pub(crate) fn without_value(error: serde_json::Error) -> serde_json::Error {
    let message = error.to_string();
    if !error.is_data() || message.starts_with("missing field `") {
        return error;
    }
    let starts = ["invalid type: ", "invalid value: ", "unknown variant `", "unknown field `"];
    let start = starts.iter().find(|start| message.starts_with(**start));
    let start = start.map(|start| start.trim_end_matches([':', ' ', '`']));
    match start.zip(message.rsplit_once(", expected ")) {
        Some((start, (_, expected))) if !expected.contains(", there are no ") => {
            Error::custom(format_args!("{start} in JSON, expected {expected}"))
        }
        _ => redact_json(&error),
    }
}

/// The error for a reply that does not decode. It is redacted, since the kind could be Secret.
pub(crate) fn unreadable(error: serde_json::Error) -> kube_client::Error {
    kube_client::Error::SerdeError(redact_json(&error))
}

pub(crate) fn redact(error: kube_client::Error) -> kube_client::Error {
    match error {
        kube_client::Error::Api(status) => kube_client::Error::Api(redact_status(*status).boxed()),
        kube_client::Error::SerdeError(error) => {
            kube_client::Error::SerdeError(redact_json(&error))
        }
        error => error,
    }
}

/// Returns the start of `message` that the API server wrote itself, which says who refused.
fn trusted_prefix(message: &str) -> Option<&str> {
    // Returns `message` up to the `closing` mark of the name that follows `opening` in `rest`.
    let through = |rest: &str, opening: &str, closing: char| {
        let name = rest.strip_prefix(opening)?;
        Some(&message[..message.len() - name.len() + name.find(closing)? + 1])
    };
    if let Some(because) = forbidden_because(message) {
        let is_all_its_own = ["User \"", "exceeded quota: ", "unable to create new content "]
            .iter()
            .any(|start| because.starts_with(start));
        return through(because, "ValidatingAdmissionPolicy '", '\'')
            .or(is_all_its_own.then_some(message));
    }
    through(message, "admission webhook \"", '"')
        .or_else(|| through(message, "Internal error occurred: failed calling webhook \"", '"'))
        .or_else(|| through(message, "failed to create typed ", ' '))
}

/// Returns the text after `pods "name" is forbidden: `. The name is Go-quoted, and may be missing.
pub(crate) fn forbidden_because(message: &str) -> Option<&str> {
    let (_, mut rest) = message.split_once(' ')?;
    if let Some(name) = rest.strip_prefix('"') {
        let mut characters = name.chars();
        loop {
            match characters.next()? {
                '\\' => _ = characters.next(),
                '"' => break,
                _ => {}
            }
        }
        rest = characters.as_str().strip_prefix(' ')?;
    }
    rest.strip_prefix("is forbidden: ")
}
