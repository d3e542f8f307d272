use std::sync::Arc;

use crate::{
    claim::OwnerError,
    health::FeedState,
    loan::FieldError,
    object::{ObjectName, Owner},
    runtime::{
        protocol::{
            decode::{Undecodable, Watchable, undecodable},
            redaction::{redact, unreadable},
        },
        requests::{
            Failure, Failures,
            reply::{Refusal, describe, is_refused, is_transient},
        },
    },
    selector,
};

/// All that can go wrong in a reconciler on [`Wiring`](super::Wiring), your own calls to kube
/// included. `?` converts the errors of selectors, rules and terms.
///
/// ```
/// # use std::{sync::Arc, time::Duration};
/// # use kube::runtime::controller::Action;
/// fn error_policy<O, C>(_: Arc<O>, error: &podindex::runtime::Error, _: Arc<C>) -> Action {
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
    /// The terms of a loan name a field that cannot be overridden.
    #[error(transparent)]
    Field(#[from] FieldError),
    /// An earlier call of [`loans`](super::Wiring::loans) has the same kind or the same finalizer. The
    /// two would give back each other's objects, or let a holder go that still has some.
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
        /// Its namespace, or `None` for all.
        namespace: Option<String>,
        /// What it is doing.
        state: FeedState,
    },
    /// This optional kind [is not installed](super::Claimed::is_installed), so no child of it can be made.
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
    /// The rules release children by their labels, and the watch would not show a child that loses its labels.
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
    /// A create or delete was not sent, or a create was taken back.
    #[error("cannot treat \"{object}\" as a child of {owner}: {problem}")]
    #[non_exhaustive]
    NotAChild {
        /// The object.
        object: ObjectName,
        /// The owner.
        owner: Owner,
        /// Why not.
        problem: ChildProblem,
    },
    /// A child cannot be made, because another object has its name.
    #[error("AlreadyExists: the name {object} is held by {}", describe_holder(.holder))]
    #[non_exhaustive]
    NameTaken {
        /// The object that has the name.
        object: ObjectName,
        /// Its controller, if it has one.
        holder: Option<Owner>,
    },
    /// The server would take a child as a new object, but not as a change to the one that exists.
    #[error("cannot change {object} in place, and {reason}: {}", describe(.error))]
    #[non_exhaustive]
    Immutable {
        /// The child.
        object: ObjectName,
        /// Why it has not been deleted and made again.
        reason: NotRecreated,
        /// The server's refusal.
        error: Box<kube_client::Error>,
    },
    /// The server refuses an apply beside what someone else has set, or making the child again would lose that.
    #[error("cannot apply {object} beside {}: {}", describe_fields(.fields), describe(.error))]
    #[non_exhaustive]
    Clash {
        /// The child.
        object: ObjectName,
        /// Those fields, or the nearest to what the server has named, each with its manager.
        fields: Vec<(String, String)>,
        /// The server's refusal.
        error: Box<kube_client::Error>,
    },
    /// A child is wanted, but its predecessor is terminating and has a finalizer of the rules.
    #[error("{object} cannot be made again until you remove its finalizer {finalizer:?}")]
    #[non_exhaustive]
    Finalizing {
        /// The child.
        object: ObjectName,
        /// The finalizer.
        finalizer: String,
    },
    /// Someone else has undone five applies in a row, each within a minute. The next waits for a second,
    /// doubling up to five minutes, or until you apply something else. The owner is woken then.
    #[error("{} keeps undoing what this controller applies to {object}", describe_manager(.manager))]
    #[non_exhaustive]
    Contested {
        /// The child.
        object: ObjectName,
        /// Their field manager, unless they only remove fields or delete the child, which leaves no trace.
        manager: Option<String>,
    },
    /// Requests of ours failed.
    #[error(transparent)]
    Failed(#[from] Failures),
    /// More than one part of [`apply_all`](super::Claimed::apply_all) failed.
    #[error("{}", first_few(.0.iter().map(Self::to_string)))]
    Several(Vec<Self>),
    /// The objects of a kind that a rule needs could not be listed.
    #[error("cannot list the objects of kind {kind}: {}", describe(.error))]
    #[non_exhaustive]
    List {
        /// The kind.
        kind: crate::related::Kind,
        /// What the client reported.
        error: Box<kube_client::Error>,
    },
    /// A request of yours failed. A refusal that could be about a Secret has lost its explanation.
    #[error("{}", describe(.0))]
    Kube(#[source] Box<kube_client::Error>),
    /// An error of your own, from [`Error::other`].
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

/// Why an object cannot be an owner's child.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChildProblem {
    /// It has another controller, or none.
    #[error("it does not belong to that owner")]
    NotControlled,
    /// It is outside the owner's namespace, where an owner reference cannot reach.
    #[error("it is outside the owner's namespace, which takes `Rules::tied_anywhere`")]
    OtherNamespace,
    /// The owner's rules would not count it, so it would be replaced for ever.
    #[error("it does not match the owner's selector and filters")]
    NotMatching,
    /// It lies outside the namespaces or the label selector of the watch.
    #[error("the watch would not see it")]
    NotWatched,
    /// It does not convert to the watched type, for this reason.
    #[error("it does not fit the watched type: {0}")]
    Malformed(String),
    /// Its kind is cluster-scoped and the owner's is not, or it needs a namespace and has none.
    #[error("it would have a namespace though its kind has none, or the reverse")]
    WrongScope,
    /// An admission webhook or policy changes it so that the owner would not count it, or the watch
    /// would not see it.
    #[error("the server changes it so that the owner would not count it")]
    Rewritten,
    /// It is to be applied, and has no name.
    #[error("it has no name")]
    Nameless,
    /// It is the template for several children, and has a name.
    #[error("it is to be one of many, and has a name")]
    Named,
    /// It has the name of an earlier one in the same set.
    #[error("its name is in the set twice")]
    Repeated,
    /// It is to be pruned, and its record does not say which of several roles has applied it.
    #[error(
        "another role may have applied it, so give each role a name of its own with `Rules::role`"
    )]
    UnnamedRole,
}

/// Why a child that cannot be changed in place has not been deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotRecreated {
    /// The call was one that never does that.
    #[error("only `apply_or_recreate` would make it again")]
    NotAsked,
    /// It is a claim, a volume, a namespace or a CRD.
    #[error("deleting it would lose data")]
    HoldsData,
    /// It was adopted or created, or was applied by another role or before there were records.
    #[error("it has no record of an apply by this role, so it is for you to delete")]
    NoRecord,
    /// The desired object is the one that was applied last.
    #[error("the desired object has not changed")]
    Unchanged,
    /// It is a StatefulSet, and the desired one has another selector.
    #[error("with another selector, a successor might not adopt its pods")]
    NewSelector,
}

impl Error {
    /// Wraps an error or a message of your own. It does not count as transient.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// Whether trying again within seconds may succeed, as after a conflict, a lost connection or
    /// a server error. If not, someone has to mend an object, a permission or a quota first.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::UnknownOwner(_) => true,
            Self::WatchDown { state: FeedState::Failing { is_transient, .. }, .. } => *is_transient,
            Self::Failed(failures) => failures.iter().any(Failure::is_transient),
            Self::Several(errors) => errors.iter().any(Self::is_transient),
            Self::Kube(error) | Self::List { error, .. } => is_transient(error),
            // The watch itself wakes the owner when it recovers or delivers.
            _ => false,
        }
    }

    /// Whether it is one request of ours, which was refused for `reason`.
    pub(crate) fn is_refused(&self, reason: Refusal) -> bool {
        let Self::Failed(failures) = self else { return false };
        matches!(&failures[..], [Failure::Request { error, .. }] if is_refused(error, &[reason]))
    }
}

/// Reads the server's reply as a `K`.
pub(crate) fn decode<K: Watchable>(object: &serde_json::Value) -> Result<K, Error> {
    K::deserialize(object).or_else(|error| {
        let bad = undecodable::<K>(object.to_string().as_bytes(), &error).map_err(unreadable)?;
        Err(bad.into())
    })
}

/// A message may end up in a status, so it is kept short.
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
    manager
        .as_ref()
        .map_or("someone".to_owned(), |manager| format!("the field manager {manager:?}"))
}

impl From<Arc<Undecodable>> for Error {
    fn from(bad: Arc<Undecodable>) -> Self {
        Self::Undecodable { object: ObjectName::of(&*bad), reason: bad.reason.clone() }
    }
}

impl From<kube_client::Error> for Error {
    fn from(error: kube_client::Error) -> Self {
        // Only a refusal that names its kind, in the server's own words, is known not to be about a Secret.
        let kube_client::Error::Api(status) = &error else { return Self::Kube(error.into()) };
        let kind = status.details.as_ref().map_or("", |details| &details.kind);
        let is_safe =
            !matches!(kind, "" | "Secret" | "secrets") && !is_refused(&error, &[Refusal::Denied]);
        Self::Kube(Box::new(if is_safe { error } else { redact(error) }))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(Failures::of(failure))
    }
}
