//! The errors of a call that carries on after each.

use std::{fmt, ops::Deref, slice, vec};

use super::{Error, first_few};

/// The errors of a call that carries on after a failure. There is at least one.
///
/// It dereferences to a slice. `?` turns it into its only [`Error`], or into [`Error::Several`].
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
