use std::{fmt, ops::Deref};

use super::reply::{describe, is_transient};
use crate::{claim::StaleOwner, loan, object::ObjectName};

/// One part of a plan that was not carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A request for an object failed. A 409 means that it changed after the plan was made.
    #[error("cannot {action} {object}: {}", describe(.error))]
    #[non_exhaustive]
    Request {
        /// What the request was for, as a verb.
        action: &'static str,
        /// The object.
        object: ObjectName,
        /// What the client reported.
        error: Box<kube_client::Error>,
    },
    /// The fresh owner was not the cached one, so nothing was adopted.
    #[error(transparent)]
    StaleOwner(#[from] StaleOwner),
    /// An object can be neither borrowed nor given back.
    #[error(transparent)]
    Loan(#[from] loan::Error),
}

impl Failure {
    pub(crate) fn request(
        action: &'static str,
        object: &ObjectName,
        error: kube_client::Error,
    ) -> Self {
        Self::Request { action, object: object.clone(), error: error.into() }
    }

    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Request { error, .. } => is_transient(error),
            Self::StaleOwner(_) => true,
            Self::Loan(_) => false,
        }
    }
}

/// The parts of a plan that failed, of which there is at least one. All other parts were carried
/// out. Plan again and retry. Dereferences to a slice.
#[derive(Debug)]
pub struct Failures(Vec<Failure>);

impl Failures {
    pub(crate) fn of(failure: Failure) -> Self {
        Self(vec![failure])
    }
}

impl Deref for Failures {
    type Target = [Failure];

    fn deref(&self) -> &[Failure] {
        &self.0
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self[..] {
            [] => Ok(()),
            [only] => only.fmt(f),
            [first, rest @ ..] => write!(f, "{first} (and {} more)", rest.len()),
        }
    }
}

impl std::error::Error for Failures {}

/// Logs and gathers the failures of a plan.
#[derive(Default)]
pub(crate) struct FailureLog(Vec<Failure>);

impl FailureLog {
    pub fn check<T>(&mut self, outcome: Result<T, Failure>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(failure) => {
                self.fail(failure);
                None
            }
        }
    }

    pub fn fail(&mut self, failure: impl Into<Failure>) {
        let failure = failure.into();
        tracing::warn!("{failure}");
        self.0.push(failure);
    }

    pub fn close(self) -> Result<(), Failures> {
        if self.0.is_empty() { Ok(()) } else { Err(Failures(self.0)) }
    }
}
