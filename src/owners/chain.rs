//! [`Chain`]: follows controller references upwards, such as from a pod to its Deployment.

use std::{borrow::Borrow, slice, vec};

use kube_core::Resource;
use smallvec::SmallVec;

use crate::object::{IdentityError, Owner, owner::are_identical};

/// The most owners that a chain lists. Real chains rarely have more than five.
pub const MAX_DEPTH: usize = 1024;

/// An object's controller, that controller's own controller, and so on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    owners: SmallVec<[Owner; 3]>,
    end: End,
}

/// How a [`Chain`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum End {
    /// The last owner has no controller. If there are no owners, the object itself has none.
    Root,
    /// The last owner is known only from a reference, so it may have a controller of its own. It is
    /// listed as [`Owner::controller_of`] returns it.
    Unseen,
    /// The last owner's controller is already in the chain.
    Loop,
    /// The chain goes on past [`MAX_DEPTH`] owners.
    TooDeep,
}

/// The workload that a telemetry agent would report for a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Workload<'a> {
    /// The workload is this owner.
    Found(&'a Owner),
    /// This ReplicaSet, ReplicationController or Job has not been seen yet. The workload is either
    /// it or its controller.
    Pending(&'a Owner),
    /// The pod has no controller, or is a mirror pod, whose controller is its Node.
    None,
}

/// Follows controller references upwards from `object`.
///
/// `lookup` is given each [controller](Owner::controller_of) on the way, and returns the record of
/// the object with that UID. A record counts only if its kind, name and UID agree with the
/// reference, and it is in the same namespace or is cluster-scoped.
///
/// ```
/// # use std::collections::HashMap;
/// # use k8s_openapi::api::core::v1::Pod;
/// use podindex::owners::{Record, Workload, chain};
///
/// # let pod = Pod::default();
/// let by_uid: HashMap<String, Record> = HashMap::new();
/// let chain = chain(&pod, |reference| by_uid.get(reference.uid()));
/// assert_eq!(chain.workload(), Workload::None);
/// ```
pub fn chain<R: Borrow<Record>>(
    object: &impl Resource,
    lookup: impl FnMut(&Owner) -> Option<R>,
) -> Chain {
    Chain::climb(Owner::controller_of(object), lookup)
}

impl Chain {
    /// Builds the chain that starts at the controller `next`.
    pub(crate) fn climb<R: Borrow<Record>>(
        mut next: Option<Owner>,
        mut lookup: impl FnMut(&Owner) -> Option<R>,
    ) -> Self {
        let mut owners = SmallVec::<[Owner; 3]>::new();
        let end = loop {
            let Some(reference) = next else { break End::Root };
            if owners.iter().any(|owner| owner.fits(reference.namespace(), reference.key())) {
                break End::Loop;
            }
            if owners.len() == MAX_DEPTH {
                break End::TooDeep;
            }
            let found = lookup(&reference);
            let Some(record) =
                found.as_ref().map(R::borrow).filter(|record| record.is_named_by(&reference))
            else {
                owners.push(reference);
                break End::Unseen;
            };
            owners.push(record.identity().clone());
            next = record.controller().cloned();
        };
        Self { owners, end }
    }

    /// The controllers, nearest first and without repeats.
    pub fn owners(&self) -> &[Owner] {
        &self.owners
    }

    /// How the walk ended.
    pub fn end(&self) -> End {
        self.end
    }

    /// The nearest owner, or the one above it if the nearest is a ReplicaSet, a
    /// ReplicationController or a Job that has a controller.
    ///
    /// So a pod belongs to its Deployment, Rollout, CronJob or StatefulSet, even if an operator
    /// controls that workload. For another level, pick from [`owners`](Self::owners).
    pub fn workload(&self) -> Workload<'_> {
        match self.owners() {
            [] => Workload::None,
            [nearest, ..] if is_node(nearest) => Workload::None,
            [nearest] if is_intermediate(nearest) && self.end == End::Unseen => {
                Workload::Pending(nearest)
            }
            [nearest, above, ..] if is_intermediate(nearest) && !is_node(above) => {
                Workload::Found(above)
            }
            [nearest, ..] => Workload::Found(nearest),
        }
    }
}

impl<'a> IntoIterator for &'a Chain {
    type Item = &'a Owner;
    type IntoIter = slice::Iter<'a, Owner>;

    fn into_iter(self) -> Self::IntoIter {
        self.owners.iter()
    }
}

impl IntoIterator for Chain {
    type Item = Owner;
    type IntoIter = vec::IntoIter<Owner>;

    fn into_iter(self) -> Self::IntoIter {
        self.owners.into_vec().into_iter()
    }
}

fn is_node(owner: &Owner) -> bool {
    (owner.group(), owner.kind()) == ("", "Node")
}

/// Whether `owner` is of a kind that a workload creates for each revision or run.
pub(crate) fn is_intermediate(owner: &Owner) -> bool {
    matches!(
        (owner.group(), owner.kind()),
        ("apps" | "extensions", "ReplicaSet") | ("", "ReplicationController") | ("batch", "Job")
    )
}

/// The part of an object that an owner chain needs: its identity and its controller.
#[derive(Clone, Debug, Eq)]
pub struct Record {
    pub(super) identity: Owner,
    pub(super) controller: Option<Owner>,
}

/// Unlike owners, records differ if their API versions do.
impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        are_identical(Some(&self.identity), Some(&other.identity))
            && are_identical(self.controller(), other.controller())
    }
}

impl Record {
    /// The record of `object`.
    ///
    /// # Errors
    /// As for [`Owner::of`].
    pub fn of<K: Resource + 'static>(
        object: &K,
        dyntype: &K::DynamicType,
    ) -> Result<Self, IdentityError> {
        Ok(Self { identity: Owner::of(object, dyntype)?, controller: Owner::controller_of(object) })
    }

    /// The object's own identity.
    pub fn identity(&self) -> &Owner {
        &self.identity
    }

    /// The object's controller, as [`Owner::controller_of`] returns it.
    pub fn controller(&self) -> Option<&Owner> {
        self.controller.as_ref()
    }

    /// Whether this is the object that `reference` names.
    #[inline]
    pub(crate) fn is_named_by(&self, reference: &Owner) -> bool {
        self.identity.fits(reference.namespace(), reference.key())
    }
}
