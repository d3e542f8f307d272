//! [`Plan`]: the result of a claim, with the patches that adopt orphans and release children.

use std::{fmt, sync::Arc};

use json_patch::Patch;
use kube_core::Resource;

use super::{Rules, patch};
use crate::object::{MetaExt, ObjectName, Owner, patch::guarded};

/// The objects that an owner should keep, adopt and release.
#[must_use]
#[non_exhaustive]
pub struct Plan<K> {
    /// The children that still match.
    pub keep: Vec<Arc<K>>,
    /// The orphans that match.
    pub adopt: Adoptions<K>,
    /// The children that no longer match.
    pub release: Vec<Release<K>>,
}

/// Orphans to adopt. To get their patches, read the owner from the API server and
/// [`confirm`](Self::confirm) it.
///
/// A cache can show an owner as live when it is already being deleted. Such an owner would take
/// back the children that it has just let go, and the garbage collector would delete them.
pub struct Adoptions<K> {
    pub(crate) rules: Rules<K>,
    pub(crate) objects: Vec<Arc<K>>,
}

impl<K: Resource> Adoptions<K> {
    /// The owner as it was cached. Read this object from the API server before adopting.
    pub fn owner(&self) -> &Owner {
        self.rules.owner()
    }

    /// The orphans. If there are none, the owner need not be read.
    pub fn objects(&self) -> &[Arc<K>] {
        &self.objects
    }

    /// The patches, given the owner as the API server has just returned it, not from a cache.
    ///
    /// # Errors
    /// If `fresh_owner` has another UID or is being deleted.
    pub fn confirm(&self, fresh_owner: &impl Resource) -> Result<Vec<Adoption<K>>, StaleOwner> {
        StaleOwner::check(self.owner(), fresh_owner).map(|()| self.skip_owner_check())
    }

    /// The patches, without checking that the owner is live. For dry runs, or a brand-new owner.
    pub fn skip_owner_check(&self) -> Vec<Adoption<K>> {
        let adoption = |object: &Arc<K>| Adoption {
            object: Arc::clone(object),
            patch: guarded(object.meta(), patch::adopt(object.meta(), &self.rules)),
        };
        self.objects.iter().map(adoption).collect()
    }
}

/// The owner on the API server has been replaced or is being deleted, so it must not adopt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StaleOwner {
    /// Another object has taken this owner's name.
    #[error("{0} has been replaced by an object with another UID")]
    Replaced(Owner),
    /// This owner has a deletion timestamp.
    #[error("{0} is being deleted")]
    Terminating(Owner),
}

impl StaleOwner {
    pub(crate) fn check(cached: &Owner, fresh: &impl Resource) -> Result<(), Self> {
        if fresh.meta().uid() != Some(cached.uid()) {
            Err(Self::Replaced(cached.clone()))
        } else if fresh.meta().is_terminating() {
            Err(Self::Terminating(cached.clone()))
        } else {
            Ok(())
        }
    }
}

/// An orphan, and the patch that makes the owner its controller.
#[non_exhaustive]
pub struct Adoption<K> {
    /// The orphan.
    pub object: Arc<K>,
    /// The patch to send.
    pub patch: Patch,
}

/// A child, and the patch that takes the owner's reference off it.
#[non_exhaustive]
pub struct Release<K> {
    /// The child.
    pub object: Arc<K>,
    /// The patch to send.
    pub patch: Patch,
    /// Why the child is released.
    pub reason: ReleaseReason,
    pub(crate) rules: Rules<K>,
}

/// Why a child is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReleaseReason {
    /// The child's labels do not match the selector.
    SelectorMismatch,
    /// The child fails a [required filter](super::Rules::require), such as a StatefulSet's naming
    /// rule.
    FilterMismatch,
    /// The owner is [letting the child go](super::Rules::let_go).
    LetGo,
}

impl fmt::Display for ReleaseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SelectorMismatch => "its labels do not match the selector",
            Self::FilterMismatch => "it fails the owner's filter",
            Self::LetGo => "its owner is letting it go",
        })
    }
}

/// The children that an owner still has to release before it disappears.
#[must_use]
#[non_exhaustive]
pub struct LetGo<K> {
    /// The releases to send.
    pub release: Vec<Release<K>>,
}

impl<K> LetGo<K> {
    /// Whether no child is left. If some are, send their releases and plan again.
    ///
    /// The answer is only as fresh as the children given. A cache may lack one that was adopted or
    /// created a moment ago, so make the last plan from a list read from the API server.
    pub fn may_remove_finalizer(&self) -> bool {
        self.release.is_empty()
    }
}

impl<K> fmt::Debug for Plan<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("keep", &self.keep.len())
            .field("adopt", &self.adopt)
            .field("release", &self.release.len())
            .finish()
    }
}

impl<K> fmt::Debug for Adoptions<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}", self.objects.len(), self.rules.0.claimant.owner)
    }
}

impl<K: Resource> fmt::Debug for Adoption<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Adoption({})", ObjectName::of(&*self.object))
    }
}

impl<K: Resource> fmt::Debug for Release<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Release({}, {:?})", ObjectName::of(&*self.object), self.reason)
    }
}

impl<K> fmt::Debug for LetGo<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LetGo").field("release", &self.release.len()).finish()
    }
}
