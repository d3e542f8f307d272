//! Classifies the error of a request: refused and why, or of unknown outcome.
//!
//! A request without an error succeeded. One for which [`refusal`] gives a reason was refused. Any
//! other has an unknown outcome: the write may have been stored, or may be stored later.

use kube_client::Error;
use kube_core::Status;

use super::redaction::forbidden_because;

/// Why the server refused a request. It had no effect, unless the client had also sent it before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// The object does not exist.
    NotFound,
    /// The name is taken, or the object has changed or been replaced.
    Conflict,
    /// A JSON Patch's test failed, or the result is invalid. The server answers 422 to both.
    Invalid,
    /// A role, a quota or a built-in admission plugin forbids the request.
    Forbidden,
    NamespaceTerminating,
    /// A webhook or a policy denied the request, with any status code.
    Denied,
    WebhookDown,
    Throttled,
    /// A PodDisruptionBudget forbids the eviction.
    Budget,
    Other,
}

/// Returns the reason for a definite refusal, or `None` if the outcome is unknown.
pub(crate) fn refusal(error: &Error) -> Option<Refusal> {
    let status = match error {
        Error::Api(status) => status,
        Error::BuildRequest(_) => return Some(Refusal::Other),
        _ => return None,
    };
    // A webhook chooses the code, the reason and the details. Only the start of the message is the
    // server's own, so the message is checked first.
    let says = |text| status.message.starts_with(text);
    let is_by_policy = forbidden_because(&status.message)
        .is_some_and(|reason| reason.starts_with("ValidatingAdmissionPolicy '"));
    let causes = || status.details.iter().flat_map(|details| &details.causes);
    let has_cause = |reason| causes().any(|cause| cause.reason == reason);
    Some(match status.code {
        _ if says("admission webhook \"") || is_by_policy => Refusal::Denied,
        500 if says("Internal error occurred: failed calling webhook") => Refusal::WebhookDown,
        500 if says("This pod has more than one PodDisruptionBudget") => Refusal::Other,
        500 if says("failed to create typed ") => Refusal::Other,
        // The port allocator finds this after validation, and reports it as a 500.
        500 if says("duplicate nodePort: ") => Refusal::Invalid,
        403 if has_cause("NamespaceTerminating") => Refusal::NamespaceTerminating,
        403 if says("poddisruptionbudget.policy \"") => Refusal::Budget,
        403 => Refusal::Forbidden,
        404 => Refusal::NotFound,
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
    let causes = status.details.iter().flat_map(|details| &details.causes);
    causes.map(|cause| &*cause.field).filter(|field| !field.is_empty()).collect()
}

pub(crate) fn is_refused(error: &Error, reasons: &[Refusal]) -> bool {
    refusal(error).is_some_and(|refusal| reasons.contains(&refusal))
}

/// Turns a refusal for this `reason` into `None`.
pub(crate) fn unless_refused<T>(
    reply: Result<T, Error>,
    reason: Refusal,
) -> Result<Option<T>, Error> {
    match reply {
        Err(error) if is_refused(&error, &[reason]) => Ok(None),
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

/// Describes `error` in one line. kube's own text for a status ends in a debug dump.
pub(crate) fn describe(error: &Error) -> String {
    let text = match error {
        Error::Api(status) if status.message.is_empty() => {
            format!("the server answered {} {}", status.code, status.reason)
        }
        Error::Api(status) => status.message.clone(),
        other => with_root_cause(other),
    };
    text.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

/// Describes `error` with its root cause, which hyper's own messages leave out.
pub(super) fn with_root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let text = error.to_string();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    match root.map(ToString::to_string) {
        Some(root) if !text.contains(&root) => format!("{text}: {root}"),
        _ => text,
    }
}

/// Makes a 409 Conflict, which counts as transient, for a change that this crate noticed itself.
pub(crate) fn conflict(message: &str) -> Error {
    Error::Api(Status::failure(message, "Conflict").with_code(409).boxed())
}
