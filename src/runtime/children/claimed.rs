//! An owner's children, and changing or deleting one.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use ahash::AHashMap;
use compact_str::CompactString;
use kube_core::{
    ObjectMeta, Resource,
    params::{DeleteParams, Patch, Preconditions, PropagationPolicy},
};
use parking_lot::Mutex;
use serde::Serialize;
use smallvec::SmallVec;

use super::{parent::Parent, record::Author, siblings::Siblings, waiting::Waiting};
use crate::{
    claim::Rules,
    object::{MetaExt, ObjectName},
    runtime::{
        error::{ChildProblem, Error},
        protocol::decode::Watchable,
        requests::{
            Failure,
            endpoint::{Endpoint, Grounds, Part},
            tracker::Effect,
        },
        wiring::{
            kind::WatchedKind,
            owner_state::{OwnerKind, OwnerState},
        },
    },
};

type ByName = AHashMap<CompactString, SmallVec<[usize; 1]>>;

/// Shared by the roles of a wiring, so that they can be named at any point of its making.
pub(super) type FormerManagers = Arc<Mutex<Vec<String>>>;

pub(super) struct Kinds<K> {
    pub owners: Arc<dyn OwnerKind>,
    pub children: Arc<WatchedKind<K>>,
    pub waiting: Arc<Waiting>,
    pub former_managers: FormerManagers,
}

/// An owner's children, oldest first, and the way to write to them. Dereferences to a slice.
///
/// | To | Use |
/// |---|---|
/// | keep a number of pods that are all alike | [`scale_to`](Self::scale_to) |
/// | keep a child with a name as it should be | [`apply`](Self::apply) |
/// | keep a set of them, and no others | [`apply_all`](Self::apply_all) |
/// | keep one that cannot be changed in place | [`create_if_missing`](Self::create_if_missing), [`apply_or_recreate`](Self::apply_or_recreate) |
/// | find, make, change or remove one | [`named`](Self::named), [`create`](Self::create), [`patch`](Self::patch), [`delete`](Self::delete) |
///
/// Only [`Children`](super::Children) makes one, so the count is one that it is safe to act on. The
/// slice stays as it is when you write, and the next `sync` shows each write.
pub struct Claimed<'a, K> {
    pub(super) kinds: &'a Kinds<K>,
    pub(super) rules: Rules<K>,
    pub(super) parent: Arc<Parent>,
    pub(super) endpoint: Endpoint,
    /// The owner, in the version that is being reconciled.
    pub(super) owner_state: OwnerState,
    /// Whether to ask the server for the owner before the next create.
    pub(super) doubts_owner: AtomicBool,
    /// The roles in this kind, and the number of this one.
    pub(super) siblings: &'a (Arc<Siblings>, usize),
    pub(super) is_installed: bool,
    pub(super) children: Vec<Arc<K>>,
    /// Their positions. A name can have several where the children span namespaces.
    pub(super) by_name: OnceLock<ByName>,
}

impl<K: Watchable> Claimed<'_, K> {
    /// Whether the server has this kind. It is `false` only for an [optional](crate::runtime::Watch::optional)
    /// one, which then has no children, and fails to create any. The owner is woken when that changes.
    pub fn is_installed(&self) -> bool {
        self.is_installed
    }

    /// The child with this name. If several namespaces have one, it is the oldest.
    pub fn named(&self, name: &str) -> Option<&Arc<K>> {
        self.all_named(name).next()
    }

    pub(super) fn all_named(&self, name: &str) -> impl Iterator<Item = &Arc<K>> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = ByName::with_capacity(self.len());
            for (position, child) in self.iter().enumerate() {
                by_name
                    .entry(child.meta().name().unwrap_or_default().into())
                    .or_default()
                    .push(position);
            }
            by_name
        });
        by_name.get(name).into_iter().flatten().map(|&position| &self.children[position])
    }

    /// Patches `child`, and returns it as the server stored it. A newer object of the same name is never
    /// touched.
    ///
    /// Its field manager is the wiring's with `-patch` added, so that it and
    /// [`apply`](Self::apply) never remove each other's fields.
    ///
    /// # Errors
    /// If the owner does not control `child` or does not decode, or the request fails.
    pub async fn patch(&self, child: &K, patch: &Patch<impl Serialize>) -> Result<K, Error> {
        self.check_controlled(child)?;
        self.parent.last_applied.lock().distrust_cache(child.meta());
        let endpoint =
            self.endpoint.writing_as(&format!("{}-patch", self.endpoint.field_manager()));
        let patched = endpoint.patch_this(child.meta(), Part::Whole, patch).await;
        Ok(patched.map_err(|error| Failure::request("patch", &ObjectName::of(child), error))?)
    }

    /// Deletes `child`, and in the background whatever it owns. A child that is already gone is no
    /// failure, and a newer object of the same name is never touched.
    ///
    /// # Errors
    /// If the owner does not control `child` or does not decode, or the request fails.
    pub async fn delete(&self, child: &K) -> Result<(), Error> {
        self.delete_with(child, PropagationPolicy::Background).await
    }

    /// The same, with a propagation policy. `Orphan` leaves the child's dependents. `Foreground` keeps the
    /// child, terminating, until they are gone. The call does not wait for either. The owner is woken when the
    /// child is gone.
    ///
    /// # Errors
    /// As for [`delete`](Self::delete).
    pub async fn delete_with(&self, child: &K, policy: PropagationPolicy) -> Result<(), Error> {
        self.check_controlled(child)?;
        self.send_delete(child.meta(), None, policy, Grounds::Named).await.map(drop)
    }

    /// As [`delete`](Self::delete), but only if `child` is the version that the server has. If not, this
    /// returns `false`, and the newer version wakes the owner. A change of its status counts too.
    ///
    /// # Errors
    /// As for [`delete`](Self::delete).
    pub async fn delete_if_unchanged(&self, child: &K) -> Result<bool, Error> {
        self.check_controlled(child)?;
        let version = child.meta().resource_version.clone();
        self.send_delete(child.meta(), version, PropagationPolicy::Background, Grounds::Named).await
    }

    /// Reports a write to a child that you made with an `Api` of your own, so that the next `sync` shows it.
    /// Pass the server's reply to a create, a replace or a patch.
    pub fn report(&self, written: &impl Resource) {
        self.parent.last_applied.lock().distrust_cache(written.meta());
        self.endpoint.note_stored(Effect::Appears, written.meta());
        self.endpoint.note_stored(Effect::Changes, written.meta());
    }

    pub(super) fn oldest_first(mut self) -> Self {
        fn age(meta: &ObjectMeta) -> impl Ord {
            (&meta.creation_timestamp, &meta.namespace, &meta.name)
        }
        self.children.sort_unstable_by(|one, other| age(one.meta()).cmp(&age(other.meta())));
        self
    }

    pub(super) fn author(&self) -> Author {
        Author {
            owner_uid: self.rules.owner().uid().to_owned(),
            manager: self.endpoint.field_manager().to_owned(),
            role: self.rules.role_name().to_owned(),
        }
    }

    pub(super) async fn send_delete(
        &self,
        child: &ObjectMeta,
        resource_version: Option<String>,
        policy: PropagationPolicy,
        grounds: Grounds,
    ) -> Result<bool, Error> {
        let name = ObjectName::of_metadata(child);
        self.parent.fights.lock().forget(&name);
        self.parent.last_applied.lock().distrust_cache(child);
        self.parent.recent.lock().note_deleted(child.uid().unwrap_or_default());
        let wanted = Preconditions { uid: child.uid.clone(), resource_version };
        let params = DeleteParams { propagation_policy: Some(policy), ..DeleteParams::default() };
        let deleted = self.endpoint.delete(&name, &params.preconditions(wanted), grounds).await;
        let is_deleted = deleted.map_err(|error| Failure::request("delete", &name, error))?;
        tracing::info!(action = "delete", object = %name, "{}", if is_deleted { "done" } else { "skipped" });
        Ok(is_deleted)
    }

    pub(super) fn check_installed(&self) -> Result<(), Error> {
        if self.is_installed {
            Ok(())
        } else {
            Err(Error::NotInstalled(self.kinds.children.cache.kind.clone()))
        }
    }

    fn check_controlled(&self, child: &K) -> Result<(), Error> {
        if !self.rules.holds(child.meta()) {
            return Err(self.not_a_child(&ObjectName::of(child), ChildProblem::NotControlled));
        }
        self.kinds.owners.owner_state(self.rules.owner()).map(drop)
    }

    pub(super) fn not_a_child(&self, object: &ObjectName, problem: ChildProblem) -> Error {
        Error::NotAChild { object: object.clone(), owner: self.rules.owner().clone(), problem }
    }
}

impl<K> Deref for Claimed<'_, K> {
    type Target = [Arc<K>];

    fn deref(&self) -> &[Arc<K>] {
        &self.children
    }
}

impl<K: Resource> fmt::Debug for Claimed<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} children of {}", self.len(), self.rules.owner())
    }
}
