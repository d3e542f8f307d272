//! What an error says about its request. No other code reads a status code to find that out.
//!
//! A request is done if it has no error, refused if [`refusal`] gives one, and otherwise unknown:
//! it may have been stored, or may be yet.

use kube_client::Error;

use super::redaction::forbidden_because;

/// Why the server has refused a request. That had no effect, unless the client had sent it before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// The object does not exist.
    Gone,
    /// The name is taken, or the object has changed or been replaced.
    Conflict,
    /// A patch's test has failed, or its result is invalid. The server's answer is the same.
    Invalid,
    /// By a role, a quota or a built-in admission plugin.
    Forbidden,
    NamespaceTerminating,
    /// By a webhook or a policy, with whatever code that chose.
    Denied,
    WebhookDown,
    Throttled,
    Budget,
    Other,
}

pub(crate) fn refusal(error: &Error) -> Option<Refusal> {
    let status = match error {
        Error::Api(status) => status,
        Error::BuildRequest(_) => return Some(Refusal::Other),
        _ => return None,
    };
    // A webhook chooses the code, the reason and the details. Only the start of the message is the
    // server's own: what follows may quote any name or value.
    let says = |text| status.message.starts_with(text);
    let is_by_policy = forbidden_because(&status.message)
        .is_some_and(|it| it.starts_with("ValidatingAdmissionPolicy '"));
    let has_cause =
        |cause| status.details.iter().flat_map(|it| &it.causes).any(|it| it.reason == cause);
    Some(match status.code {
        _ if says("admission webhook \"") || is_by_policy => Refusal::Denied,
        500 if says("Internal error occurred: failed calling webhook") => Refusal::WebhookDown,
        500 if says("This pod has more than one PodDisruptionBudget") => Refusal::Other,
        500 if says("failed to create typed ") => Refusal::Other,
        // It is found only after validation, by the allocator.
        500 if says("duplicate nodePort: ") => Refusal::Invalid,
        403 if has_cause("NamespaceTerminating") => Refusal::NamespaceTerminating,
        403 if says("poddisruptionbudget.policy \"") => Refusal::Budget,
        403 => Refusal::Forbidden,
        404 => Refusal::Gone,
        409 => Refusal::Conflict,
        422 => Refusal::Invalid,
        429 if has_cause("DisruptionBudget") => Refusal::Budget,
        429 => Refusal::Throttled,
        408 => return None,
        400..500 => Refusal::Other,
        _ => return None,
    })
}

/// The fields that the server found invalid, such as `spec.ports[1].name`.
pub(crate) fn invalid_fields(error: &Error) -> Vec<&str> {
    let Error::Api(status) = error else { return Vec::new() };
    status
        .details
        .iter()
        .flat_map(|it| &it.causes)
        .map(|cause| &*cause.field)
        .filter(|field| !field.is_empty())
        .collect()
}

pub(crate) fn is_refused(error: &Error, reasons: &[Refusal]) -> bool {
    refusal(error).is_some_and(|refusal| reasons.contains(&refusal))
}

/// Whether we have stopped waiting for the reply.
pub(crate) fn is_timeout(error: &Error) -> bool {
    matches!(error, Error::Service(cause) if cause.is::<tokio::time::error::Elapsed>())
}

/// `None` in place of the error that says that the object does not exist.
pub(crate) fn unless_gone<T>(reply: Result<T, Error>) -> Result<Option<T>, Error> {
    match reply {
        Err(error) if is_refused(&error, &[Refusal::Gone]) => Ok(None),
        reply => reply.map(Some),
    }
}

/// Whether trying again within seconds may succeed.
pub(crate) fn is_transient(error: &Error) -> bool {
    match error {
        Error::Api(status) if is_refused(error, &[Refusal::Denied]) => status.code == 429,
        Error::Api(status) if status.code == 500 => {
            !is_refused(error, &[Refusal::Invalid, Refusal::Other])
        }
        Error::Api(status) => matches!(status.code, 401 | 408 | 409 | 410 | 429 | 500..),
        Error::BuildRequest(_) | Error::SerdeError(_) => false,
        _ => true,
    }
}

/// One line. kube's own text for a status ends in a debug dump.
pub(crate) fn describe(error: &Error) -> String {
    let text = match error {
        Error::Api(status) if status.message.is_empty() => {
            format!("the server answered {} {}", status.code, status.reason)
        }
        Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    };
    text.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}
