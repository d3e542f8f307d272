//! Errors of requests to the API server: [`RequestError`] for one, and [`Failures`] for several.

use std::{fmt, ops::Deref, slice, vec};

use kube_core::Status;

use super::{Error, first_few};
use crate::{object::ObjectName, runtime::protocol::describe};

/// A request that was refused, or whose outcome is unknown. Its `source` is kube's error.
#[derive(Debug)]
pub struct RequestError {
    /// What the request was for, as in "delete shop/web".
    pub(crate) action: Option<Box<str>>,
    pub(crate) object: Option<Box<ObjectName>>,
    pub(crate) error: Box<kube_client::Error>,
}

impl RequestError {
    pub(crate) fn new(error: kube_client::Error) -> Self {
        Self { action: None, object: None, error: error.into() }
    }

    /// The object that the request was about. `None` for a request of your own, a list of a whole
    /// kind, or within [`Error::Clash`] and [`Error::Immutable`], which name the object themselves.
    pub fn object(&self) -> Option<&ObjectName> {
        self.object.as_deref()
    }

    /// The server's answer, if any. With none, a 408 or a 5xx, a write may have been stored.
    pub fn status(&self) -> Option<&Status> {
        let kube_client::Error::Api(status) = &*self.error else { return None };
        Some(status)
    }
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(action) = &self.action {
            write!(f, "cannot {action}: ")?;
        }
        f.write_str(&describe(&self.error))
    }
}

impl std::error::Error for RequestError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.error)
    }
}

/// Ends a request when its term of leadership ends. The request may have been sent and stored.
#[derive(Debug, thiserror::Error)]
#[error("this replica does not lead")]
pub(crate) struct NotLeading;

impl From<NotLeading> for kube_client::Error {
    fn from(error: NotLeading) -> Self {
        Self::Service(error.into())
    }
}

/// The errors of a call that carries on after a failure. It dereferences to a non-empty slice.
///
/// `?` gives its only [`Error`], [`Error::NotLeading`] if all are that, or else [`Error::Several`].
#[derive(Debug)]
pub struct Failures(Vec<Error>);

impl Failures {
    pub(crate) fn check(errors: Vec<Error>) -> Result<(), Self> {
        if errors.is_empty() { Ok(()) } else { Err(Self(errors)) }
    }
}

impl Deref for Failures {
    type Target = [Error];

    fn deref(&self) -> &[Error] {
        &self.0
    }
}

impl IntoIterator for Failures {
    type Item = Error;
    type IntoIter = vec::IntoIter<Error>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Failures {
    type Item = &'a Error;
    type IntoIter = slice::Iter<'a, Error>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&first_few(self.iter().map(Error::to_string)))
    }
}

impl std::error::Error for Failures {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.first()?.source()
    }
}

impl From<Failures> for Error {
    fn from(mut failures: Failures) -> Self {
        let is_one =
            failures.len() == 1 || failures.iter().all(|error| matches!(error, Self::NotLeading));
        if is_one { failures.0.remove(0) } else { Self::Several(failures) }
    }
}

/// Logs and collects the errors of a call that carries on after a failure.
#[derive(Default)]
pub(crate) struct FailureLog(Vec<Error>);

impl FailureLog {
    pub fn check<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        outcome.map_err(|error| self.fail(error)).ok()
    }

    pub fn fail(&mut self, error: Error) {
        tracing::warn!("{error}");
        self.0.push(error);
    }

    pub fn close(self) -> Result<(), Failures> {
        Failures::check(self.0)
    }
}
