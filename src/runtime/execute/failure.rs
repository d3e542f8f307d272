use std::{fmt, ops::Deref};

use kube_core::Resource;

use crate::{
    data::{meta::ObjectName, owner::Owner},
    rules::{claim::StaleOwner, loan},
};

pub(super) const NOT_FOUND: u16 = 404;
pub(super) const CONFLICT: u16 = 409;
pub(super) const INVALID: u16 = 422;
pub(super) const TOO_MANY_REQUESTS: u16 = 429;

/// One part of a plan that was not carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A request for an object failed. A 409 means that it changed after the plan was made.
    #[error("cannot {action} {object}: {error}")]
    #[non_exhaustive]
    Request {
        /// What the request was for, as a verb.
        action: &'static str,
        /// The object.
        object: ObjectName,
        /// What the client reported.
        error: Box<kube_client::Error>,
    },
    /// The owner could not be read afresh, so nothing was adopted.
    #[error("cannot read {owner} before adopting: {error}")]
    #[non_exhaustive]
    OwnerRead {
        /// The owner.
        owner: Owner,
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

/// The parts of a plan that failed, of which there is at least one. All other parts were carried
/// out. Plan again and retry. Dereferences to a slice.
#[derive(Debug)]
pub struct Failures(Vec<Failure>);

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

/// Logs how each request went, and gathers the failures.
#[derive(Default)]
pub(super) struct Ledger(Vec<Failure>);

impl Ledger {
    /// The reply if the request succeeded. Errors with an `excused` status are not failures.
    pub fn settle<T>(
        &mut self,
        action: &'static str,
        object: &impl Resource,
        excused: &[u16],
        reply: kube_client::Result<T>,
    ) -> Option<T> {
        let object = ObjectName::of(object);
        match reply {
            Ok(reply) => {
                tracing::info!(action, %object, "done");
                return Some(reply);
            }
            Err(kube_client::Error::Api(status)) if excused.contains(&status.code) => {
                tracing::info!(action, %object, status.code, status.message, "skipped");
            }
            Err(error) => self.fail(Failure::Request { action, object, error: error.into() }),
        }
        None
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
