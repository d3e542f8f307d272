//! One request that failed.

use std::{error::Error, fmt};

use kube_core::Status;

use crate::{object::ObjectName, runtime::protocol::reply::describe};

/// A request that was refused, or whose outcome is unknown. Its [`source`](Error::source) is kube's error.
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

    /// The object that the request was about. `None` for a request of your own, or a list of a whole kind.
    pub fn object(&self) -> Option<&ObjectName> {
        self.object.as_deref()
    }

    /// The server's answer, if there was one. Without one, or after a 408 or a 5xx, a write may have been stored.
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

impl Error for RequestError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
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
