use std::{fmt, sync::Arc};

use kube_core::Resource;

use super::{Adoptions, LetGo, Plan, Release, ReleaseReason, patch};
use crate::{
    data::{meta::MetaExt, owner::Owner, selector::Selector},
    rules::claimant::{Claimant, OwnerError},
};

type Predicate<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;

/// How one owner claims objects of kind `K`. Make one for each reconcile, from the cached owner.
///
/// | Controller | Matches | Owner terminating | Object terminating | Outcome |
/// |---|---|---|---|---|
/// | another | | | | ignore |
/// | this owner | yes | | | keep |
/// | this owner | no | no | | release |
/// | this owner | no | yes | | ignore |
/// | none | yes | no | no | adopt |
/// | none, otherwise | | | | ignore |
pub struct Rules<K> {
    claimant: Claimant,
    required: Vec<Predicate<K>>,
    ignored: Vec<Predicate<K>>,
    finalizers: Vec<String>,
}

impl<K: Resource> Rules<K> {
    /// Claims for `owner` the objects that match `selector`. With no selector nothing matches, so
    /// the owner adopts nothing and releases what it has.
    ///
    /// # Errors
    /// If the owner's identity is incomplete, or the selector is empty. To mean every object, use
    /// [`Rules::match_everything`].
    pub fn new<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
        selector: impl Into<Option<Selector>>,
    ) -> Result<Self, OwnerError> {
        Claimant::new(owner, dyntype, selector.into()).map(Self::of)
    }

    /// Claims for `owner` every orphan within its reach, whatever its labels.
    ///
    /// # Errors
    /// If the owner's identity is incomplete.
    pub fn match_everything<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        Claimant::of_everything(owner, dyntype).map(Self::of)
    }

    fn of(claimant: Claimant) -> Self {
        Self { claimant, required: Vec::new(), ignored: Vec::new(), finalizers: Vec::new() }
    }

    /// Makes `filter` part of matching: an object that fails it is not adopted, and is released.
    #[must_use]
    pub fn require(mut self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.required.push(Box::new(filter));
        self
    }

    /// Leaves the objects that `filter` accepts out of plans: not kept, adopted or released.
    #[must_use]
    pub fn ignore(mut self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.ignored.push(Box::new(filter));
        self
    }

    /// Adds `finalizer` to each object on adoption, and removes it on release.
    #[must_use]
    pub fn finalizer(mut self, finalizer: impl Into<String>) -> Self {
        self.finalizers.push(finalizer.into());
        self
    }

    /// The owner that these rules claim for.
    pub fn owner(&self) -> &Owner {
        &self.claimant.owner
    }

    pub(crate) fn selector(&self) -> Option<&Selector> {
        self.claimant.selector.as_ref()
    }

    /// Decides on each of `objects`, which may be any list.
    /// [`Index::claim`](crate::Index::claim) does this over just the candidates.
    pub fn plan<'a>(&self, objects: impl IntoIterator<Item = &'a Arc<K>>) -> Plan<K>
    where
        K: 'a,
    {
        let (mut keep, mut adopt, mut release) = (Vec::new(), Vec::new(), Vec::new());
        for shared in objects {
            let object: &K = shared;
            let is_ignored = || self.ignored.iter().any(|ignores| ignores(object));
            if object.meta().controller().is_none() {
                if self.claimant.reaches(object)
                    && self.claimant.may_take(object)
                    && self.mismatch(object).is_none()
                    && !is_ignored()
                {
                    adopt.push(Arc::clone(shared));
                }
            } else if self.owner().controls(object) && !is_ignored() {
                match self.mismatch(object) {
                    None => keep.push(Arc::clone(shared)),
                    Some(_) if self.claimant.terminating => {}
                    Some(reason) => release.push(self.release(shared, reason)),
                }
            }
        }
        let (owner, finalizers) = (self.owner().clone(), self.finalizers.clone());
        Plan { keep, adopt: Adoptions { owner, finalizers, objects: adopt }, release }
    }

    /// Releases those of `children` that the owner controls, matching or not, so that they outlive
    /// it. Call this while a finalizer of yours holds the terminating owner. To let only some go,
    /// pass only those; the garbage collector deletes the rest.
    ///
    /// **Foreground deletion takes the children at once, finalizer or not.** Objects that must
    /// survive every kind of deletion should be [borrowed](crate::loan) instead.
    pub fn let_go<'a>(&self, children: impl IntoIterator<Item = &'a Arc<K>>) -> LetGo<K>
    where
        K: 'a,
    {
        let held = children.into_iter().filter(|child| self.owner().controls::<K>(child));
        LetGo { release: held.map(|child| self.release(child, ReleaseReason::LetGo)).collect() }
    }

    fn mismatch(&self, object: &K) -> Option<ReleaseReason> {
        if !self.claimant.selects(object) {
            Some(ReleaseReason::SelectorMismatch)
        } else if !self.required.iter().all(|passes| passes(object)) {
            Some(ReleaseReason::FilterMismatch)
        } else {
            None
        }
    }

    fn release(&self, object: &Arc<K>, reason: ReleaseReason) -> Release<K> {
        let patch = patch::release(object.meta(), self.owner(), &self.finalizers);
        Release { object: Arc::clone(object), patch, reason }
    }
}

impl<K> fmt::Debug for Rules<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules")
            .field("claimant", &self.claimant)
            .field("finalizers", &self.finalizers)
            .finish_non_exhaustive()
    }
}
