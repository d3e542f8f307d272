//! [`Claimant`]: an owner with a label selector. Both claim rules and loan terms are built on it.

use kube_core::Resource;

use crate::{
    object::{IdentityError, MetaExt, Owner},
    selector::{self, Selector},
};

/// Why an object cannot claim or borrow others.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OwnerError {
    /// The owner lacks a kind, namespace, name or UID.
    #[error(transparent)]
    Identity(#[from] IdentityError),
    /// The owner's selector is empty, and so would match every object in its scope.
    #[error("{0} has an empty selector, which would match every object")]
    EmptySelector(Owner),
    /// The workload has no selector yet. A Job, for example, gets one when the server stores it.
    #[error("{0} has no selector")]
    NoSelector(Owner),
    /// The owner's selector is invalid.
    #[error("{0} has an invalid selector")]
    InvalidSelector(Owner, #[source] selector::Error),
}

/// An owner that claims objects, or borrows them (overrides their fields for a while).
#[derive(Clone, Debug)]
pub(crate) struct Claimant {
    pub owner: Owner,
    /// Whether the owner has a deletion timestamp.
    pub terminating: bool,
    /// The objects to claim. `None` matches nothing.
    pub selector: Option<Selector>,
}

impl Claimant {
    /// A claimant that selects nothing yet.
    pub fn new<O: Resource + 'static>(
        object: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        let owner = Owner::of(object, dyntype)?;
        Ok(Self { owner, terminating: object.meta().is_terminating(), selector: None })
    }

    /// Sets the selector. An empty one is refused, because matching everything is rarely meant.
    pub fn selecting(self, selector: Selector) -> Result<Self, OwnerError> {
        if selector.is_everything() {
            return Err(OwnerError::EmptySelector(self.owner));
        }
        Ok(Self { selector: Some(selector), ..self })
    }

    pub fn selecting_everything(self) -> Self {
        Self { selector: Some(Selector::everything()), ..self }
    }

    /// Whether `object` is in the owner's scope.
    pub fn reaches<K: Resource>(&self, object: &K) -> bool {
        self.owner.scope().covers(object.meta().namespace())
    }

    pub fn selects<K: Resource>(&self, object: &K) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(object))
    }

    /// Whether the owner may adopt or borrow `object`: not itself, and neither is terminating.
    pub fn may_take(&self, object: &impl Resource) -> bool {
        !self.terminating
            && !object.meta().is_terminating()
            && object.meta().uid() != Some(self.owner.uid())
    }
}
