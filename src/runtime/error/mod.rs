//! [`Error`], the error type of a reconciler, and the types that its variants hold.

mod request;

use std::sync::Arc;

use kube_core::Status;

use crate::{
    claim::{OwnerError, StaleOwner},
    health::{FeedState, feeds::NotReady},
    object::{IdentityError, ObjectName, Owner},
    runtime::protocol::{
        Refusal, Undecodable, Watchable, is_refused, is_transient, redact, undecodable, unreadable,
        without_value,
    },
    selector,
};

pub(crate) use self::request::{FailureLog, NotLeading};
pub use self::request::{Failures, RequestError};

/// The error type of a reconciler on a [`Wiring`](super::Wiring). `?` converts the other errors of
/// this crate, and those of kube's client and serde_json.
///
/// ```
/// # use std::{sync::Arc, time::Duration};
/// # use kube::runtime::controller::Action;
/// fn error_policy<O, C>(_: Arc<O>, error: &podindex::runtime::Error, _: Arc<C>) -> Action {
///     if error.status().is_some_and(|status| status.code == 403) {
///         eprintln!("check the role or the quota: {error}");
///     }
///     Action::requeue(Duration::from_secs(if error.is_transient() { 2 } else { 60 }))
/// }
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The owner's selector does not parse.
    #[error(transparent)]
    Selector(#[from] selector::Error),
    /// The owner cannot claim or borrow.
    #[error(transparent)]
    Owner(#[from] OwnerError),
    /// The server's owner is not the cached one, so nothing was adopted.
    #[error(transparent)]
    StaleOwner(#[from] StaleOwner),
    /// An object can be neither borrowed nor given back.
    #[cfg(feature = "loans")]
    #[error(transparent)]
    Loan(Box<crate::loan::Error>),
    /// The terms of a loan name a field that cannot be overridden.
    #[cfg(feature = "loans")]
    #[error(transparent)]
    Field(#[from] crate::loan::FieldError),
    /// An earlier call of [`loans`](super::Wiring::loans) has the same kind or finalizer. The two
    /// would give back each other's objects, or let a holder go that still has some.
    #[cfg(feature = "loans")]
    #[error(
        "loans of kind {kind} with the finalizer {finalizer:?} repeat the kind or finalizer of other loans"
    )]
    #[non_exhaustive]
    DuplicateLoans {
        /// The kind of the objects.
        kind: String,
        /// The finalizer.
        finalizer: String,
    },
    /// The owner has just been deleted, or did not come from this wiring's watch.
    #[error("{0} is being deleted, or is not among the owners being watched")]
    UnknownOwner(Owner),
    /// The owner, or the namespace of its objects, lies outside the watch.
    #[error("no watch of kind {kind} covers {owner}")]
    #[non_exhaustive]
    NotWatched {
        /// The kind of the objects.
        kind: String,
        /// The owner.
        owner: Owner,
    },
    /// A watch has ended or been aborted, or has failed before its first list.
    #[error("the watch of kind {kind} in {} is {state}", .namespace.as_deref().unwrap_or("all namespaces"))]
    #[non_exhaustive]
    WatchDown {
        /// The kind that it watches.
        kind: String,
        /// The watch's namespace, or `None` for all.
        namespace: Option<String>,
        /// The state of the watch.
        state: FeedState,
    },
    /// The child's kind is optional, and [is not installed](super::Claimed::is_installed).
    #[error("the kind {0} is not installed")]
    NotInstalled(String),
    /// An object does not fit its Rust type. If it is a child, its siblings cannot be counted.
    #[error("cannot decode {object}: {reason}")]
    #[non_exhaustive]
    Undecodable {
        /// The object.
        object: ObjectName,
        /// The field at fault, and what is wrong with it.
        reason: String,
    },
    /// An owner names an object that exists, but that the selectors of its watch leave out.
    #[error("{object} exists, but does not match the selector {selector:?} of its watch")]
    #[non_exhaustive]
    FilteredOut {
        /// The object.
        object: ObjectName,
        /// The watch's label and field selectors.
        selector: String,
    },
    /// The rules release a child that loses its labels, but the watch's selector would hide it.
    #[error(
        "the watch of kind {kind} has the selector {selector:?}, and so would hide the children to release"
    )]
    #[non_exhaustive]
    WatchedByLabel {
        /// The kind of the children.
        kind: String,
        /// The watch's label selector.
        selector: String,
    },
    /// The server has had a write for over a minute, and the watch has not delivered it.
    #[error("the watch has not delivered a write to {0} for over a minute")]
    Lagging(ObjectName),
    /// An object cannot be the owner's child, so it was not written, or was deleted again.
    #[error("cannot treat \"{object}\" as a child of {owner}: {problem}")]
    #[non_exhaustive]
    NotAChild {
        /// The object.
        object: ObjectName,
        /// The owner.
        owner: Owner,
        /// The reason that the object cannot be a child.
        problem: ChildProblem,
    },
    /// A child cannot be made, because another object has its name.
    #[error("AlreadyExists: the name {object} is held by {}", describe_holder(.holder))]
    #[non_exhaustive]
    NameTaken {
        /// The object that has the name.
        object: ObjectName,
        /// That object's controller, if it has one.
        holder: Option<Owner>,
    },
    /// The server would accept a child as a new object, but not as a change to the existing one.
    #[error("cannot change {object} in place, and {reason}: {error}")]
    #[non_exhaustive]
    Immutable {
        /// The child.
        object: ObjectName,
        /// The reason that the child was not deleted and created again.
        reason: NotRecreated,
        /// The server's refusal.
        #[source]
        error: RequestError,
    },
    /// An apply conflicts with fields that another manager has set: the server refuses the
    /// combination, or recreating the child would lose those fields.
    #[error("cannot apply {object} without losing {}: {error}", describe_fields(.fields))]
    #[non_exhaustive]
    Clash {
        /// The child.
        object: ObjectName,
        /// The conflicting fields, or those nearest to what the server named, with their managers.
        fields: Vec<(String, String)>,
        /// The server's refusal.
        #[source]
        error: RequestError,
    },
    /// A child cannot be created yet: its predecessor is held by a finalizer of the rules.
    #[error("{object} cannot be made again until you remove its finalizer {finalizer:?}")]
    #[non_exhaustive]
    Finalizing {
        /// The child.
        object: ObjectName,
        /// The finalizer.
        finalizer: String,
    },
    /// Someone else has undone an apply and five fixes in a row, each within a minute. The next
    /// apply waits for a second, doubling up to five minutes, or until the desired object changes.
    /// The owner is woken when the wait ends.
    #[error("{} keeps undoing what this controller applies to {object}", describe_manager(.manager))]
    #[non_exhaustive]
    Contested {
        /// The child.
        object: ObjectName,
        /// The other field manager. `None` if it only removes fields or deletes the child.
        manager: Option<String>,
    },
    /// A request failed, whether this crate's or your own. If a refusal could quote a Secret, the
    /// server's explanation is withheld.
    #[error(transparent)]
    Failed(#[from] RequestError),
    /// This replica is a standby, or its lead has ended since the reconcile began. A write that was
    /// already on its way may have been stored.
    #[error("{}", NotLeading)]
    NotLeading,
    /// More than one part of a call such as [`apply_all`](super::Claimed::apply_all) failed.
    #[error(transparent)]
    Several(Failures),
    /// A wait for a cache has ended, because the cache's watch is failing or has stopped.
    #[error(transparent)]
    NotReady(#[from] NotReady),
    /// An error from [`Error::other`], or any other that `?` converts. Downcast it to tell which.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

/// Why an object cannot be an owner's child.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChildProblem {
    /// The object has another controller, or none.
    #[error("it does not belong to that owner")]
    NotControlled,
    /// The object is outside the owner's namespace, where an owner reference cannot reach.
    #[error("it is outside the owner's namespace, which takes `Rules::tied_anywhere`")]
    OtherNamespace,
    /// The owner's rules would not count the object, so it would be replaced for ever.
    #[error("it does not match the owner's selector and filters")]
    NotMatching,
    /// The object lies outside the namespaces or the label selector of the watch.
    #[error("the watch would not see it")]
    NotWatched,
    /// The object does not convert to the watched type, for the given reason.
    #[error("it does not fit the watched type: {0}")]
    Malformed(String),
    /// The object has a namespace though its kind is cluster-scoped, or the reverse.
    #[error("it would have a namespace though its kind has none, or the reverse")]
    WrongScope,
    /// An admission webhook or policy changes the object so that the owner would not count it, or
    /// the watch would not see it.
    #[error("the server changes it so that the owner would not count it")]
    Rewritten,
    /// The object is to be applied, and has no name.
    #[error("it has no name")]
    Nameless,
    /// The object is the template for several children, and has a name.
    #[error("it is to be one of many, and has a name")]
    Named,
    /// The object has the name of an earlier one in the same set.
    #[error("its name is in the set twice")]
    Repeated,
    /// The object is to be pruned, and its record does not say which of several roles applied it.
    #[error(
        "another role may have applied it, so give each role a name of its own with `Rules::role`"
    )]
    AmbiguousRole,
}

/// Why a child that cannot be changed in place has not been deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotRecreated {
    /// The call was not `apply_or_recreate`.
    #[error("only `apply_or_recreate` would make it again")]
    NotAsked,
    /// The child is a PersistentVolumeClaim, a PersistentVolume, a Namespace or a CRD.
    #[error("deleting it would lose data")]
    HoldsData,
    /// The child was adopted or only created, or was applied by another role or without a record.
    #[error("it has no record of an apply by this role, so it is for you to delete")]
    NoRecord,
    /// The desired object is the one that was applied last.
    #[error("the desired object has not changed")]
    Unchanged,
    /// The child is a StatefulSet, and the desired one has another selector.
    #[error("with another selector, a successor might not adopt its pods")]
    NewSelector,
}

impl Error {
    /// Wraps an error or a message of your own. It does not count as transient.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// Whether trying again within seconds may succeed, as after a conflict, a lost connection or a
    /// server error. If not, someone has to fix an object, a permission or a quota first.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::UnknownOwner(_) | Self::StaleOwner(_) | Self::NotLeading => true,
            Self::WatchDown { state, .. } => state.is_transient(),
            Self::NotReady(not_ready) => not_ready.state().is_transient(),
            Self::Failed(failed) => is_transient(&failed.error),
            Self::Several(errors) => errors.iter().any(Self::is_transient),
            // `Lagging` needs no retry, since the watch wakes the owner when it delivers.
            _ => false,
        }
    }

    /// The server's answer to the failed request, or the first answer of [several](Self::Several).
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Failed(error) | Self::Immutable { error, .. } | Self::Clash { error, .. } => {
                error.status()
            }
            Self::Several(errors) => errors.iter().find_map(Self::status),
            _ => None,
        }
    }

    /// The error of a request. Its message reads "cannot `action` `object`".
    pub(crate) fn request(action: &str, object: &ObjectName, error: kube_client::Error) -> Self {
        if matches!(&error, kube_client::Error::Service(cause) if cause.is::<NotLeading>()) {
            return Self::NotLeading;
        }
        Self::Failed(RequestError {
            action: Some(format!("{action} {object}").into()),
            object: Some(object.clone().into()),
            error: error.into(),
        })
    }

    /// Whether this is a single request that the server refused for `reason`.
    pub(crate) fn is_refused(&self, reason: Refusal) -> bool {
        matches!(self, Self::Failed(failed) if is_refused(&failed.error, &[reason]))
    }
}

/// Reads the server's reply as a `K`.
pub(crate) fn decode<K: Watchable>(object: &serde_json::Value) -> Result<K, Error> {
    K::deserialize(object).or_else(|error| {
        let bad = undecodable::<K>(object.to_string().as_bytes(), &error).map_err(unreadable)?;
        Err(bad.into())
    })
}

/// Joins the first five `parts`. A message may end up in a status, so it is kept short.
fn first_few(mut parts: impl ExactSizeIterator<Item = String>) -> String {
    let shown = Vec::from_iter(parts.by_ref().take(5)).join("; ");
    if parts.len() > 0 { format!("{shown}; and {} more", parts.len()) } else { shown }
}

fn describe_fields(fields: &[(String, String)]) -> String {
    first_few(fields.iter().map(|(field, manager)| format!("{field}, set by {manager:?}")))
}

fn describe_holder(holder: &Option<Owner>) -> String {
    match holder {
        Some(holder) => format!("a child of {holder} with the UID {}", holder.uid()),
        None => "an object that has no controller".to_owned(),
    }
}

fn describe_manager(manager: &Option<String>) -> String {
    match manager {
        Some(manager) => format!("the field manager {manager:?}"),
        None => "someone".to_owned(),
    }
}

impl From<Arc<Undecodable>> for Error {
    fn from(bad: Arc<Undecodable>) -> Self {
        Self::Undecodable { object: ObjectName::of(&*bad), reason: bad.reason.clone() }
    }
}

impl From<kube_client::Error> for Error {
    fn from(error: kube_client::Error) -> Self {
        // Any refusal could quote a Secret, unless the server itself names another kind.
        let is_safe = matches!(&error, kube_client::Error::Api(status)
            if status.details.as_ref().is_some_and(|details| !matches!(&*details.kind, "" | "Secret" | "secrets")))
            && !is_refused(&error, &[Refusal::Denied]);
        Self::Failed(RequestError::new(if is_safe { error } else { redact(error) }))
    }
}

impl From<IdentityError> for Error {
    fn from(error: IdentityError) -> Self {
        Self::Owner(error.into())
    }
}

/// A value that does not fit its type is left out of the message, since it could be a Secret's.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::other(without_value(error))
    }
}

macro_rules! convert_to_other {
    ($($error:ty),* $(,)?) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::other(error)
            }
        }
    )*};
}

convert_to_other!(
    crate::ScopeTaken,
    crate::UnpackError,
    crate::annotations::Error,
    crate::drain::Error,
    crate::index::WriteError,
    crate::related::MissingKind,
    crate::restarts::PlanError,
    crate::restarts::PolicyError,
    crate::runtime::FeedError,
);
