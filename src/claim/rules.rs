use std::{fmt, sync::Arc};

use educe::Educe;
use kube_core::Resource;

use super::{
    Adoptions, LetGo, Plan, Release, ReleaseReason,
    claimant::{Claimant, OwnerError},
    filter::Filter,
    patch,
};
use crate::{
    object::{MetaExt, Owner, patch::guarded},
    selector::Selector,
};

/// How one owner claims objects of kind `K`. Make one for each reconcile, from the cached owner.
///
/// ```
/// # use k8s_openapi::api::core::v1::{ConfigMap, Pod};
/// # use podindex::{Index, Selector, claim::Rules};
/// # fn plan(owner: &ConfigMap, pods: &Index<Pod>) -> Result<(), Box<dyn std::error::Error>> {
/// let rules = Rules::new(owner, &(), "app=web".parse::<Selector>()?)?.ignore_inactive();
/// let plan = pods.claim(&rules);
/// println!("{} stay and {} go", plan.keep.len(), plan.release.len());
/// # Ok(()) }
/// ```
///
/// | Controller | Matches | Owner terminating | Object terminating | Outcome |
/// |---|---|---|---|---|
/// | another | | | | ignore |
/// | this owner | yes | | | keep |
/// | this owner | no | no | | release |
/// | this owner | no | yes | | ignore |
/// | none | yes | no | no | adopt |
/// | none, otherwise | | | | ignore |
///
/// An owner never adopts itself or one of its own owners, since the garbage collector could then
/// delete neither.
pub struct Rules<K>(pub(super) Arc<Settings<K>>);

/// Shared with the plans made from them, which judge an object again if it changes meanwhile.
#[derive(Educe)]
#[educe(Clone)]
pub(super) struct Settings<K> {
    claimant: Claimant,
    /// The UIDs of the owner's own owners.
    above: Vec<String>,
    pub required: Vec<Filter<K>>,
    pub ignored: Vec<Filter<K>>,
    pub finalizers: Vec<String>,
    /// Whether children are known by name, so that the selector is only for adopting.
    is_for_named: bool,
    /// Which of the ignored objects have run to their end, and may be replaced.
    pub finished: Option<fn(&K) -> bool>,
}

/// What the rules say about one object.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Decision {
    Keep,
    Adopt,
    Release(ReleaseReason),
    Ignore,
}

impl<K: Resource> Rules<K> {
    /// Claims for `owner` the objects that match `selector`.
    ///
    /// # Errors
    /// If the owner's identity is incomplete, or the selector is empty. To mean every object, use
    /// [`Rules::match_everything`].
    pub fn new<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
        selector: Selector,
    ) -> Result<Self, OwnerError> {
        Claimant::new(owner, dyntype, selector).map(|claimant| Self::of(owner, claimant))
    }

    /// Claims for `owner` every orphan within its reach, whatever its labels.
    ///
    /// # Errors
    /// If the owner's identity is incomplete.
    pub fn match_everything<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        Claimant::of_everything(owner, dyntype).map(|claimant| Self::of(owner, claimant))
    }

    /// For children that are known by name, such as a Service or the pod `db-0`. The owner keeps all
    /// that it controls, whatever their labels. It releases none, since that would lose the name, and
    /// adopts none unless you ask with [`adopting`](Self::adopting).
    ///
    /// A child that fails a [required](Self::require) filter is left out of plans. That is how two
    /// such roles in one kind tell their children apart.
    ///
    /// # Errors
    /// If the owner's identity is incomplete.
    pub fn named<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        let claimant = Claimant::of_nothing(owner, dyntype)?;
        Ok(Self::of(owner, claimant).with(|settings| settings.is_for_named = true))
    }

    /// Has [`named`](Self::named) rules adopt the orphans that match `selector`, such as the volumes
    /// that an earlier owner of the same name has left. A child that stops matching is still kept.
    ///
    /// On any other rules, it replaces their selector, for releases too.
    ///
    /// # Errors
    /// If the selector is empty.
    pub fn adopting(self, selector: Selector) -> Result<Self, OwnerError> {
        if selector.is_everything() {
            return Err(OwnerError::EmptySelector(self.owner().clone()));
        }
        Ok(self.with(|settings| settings.claimant.selector = Some(selector)))
    }

    fn of(owner: &impl Resource, claimant: Claimant) -> Self {
        let above = owner.meta().owners().iter().map(|above| above.uid.clone()).collect();
        Self(Arc::new(Settings {
            claimant,
            above,
            required: Vec::new(),
            ignored: Vec::new(),
            finalizers: Vec::new(),
            is_for_named: false,
            finished: None,
        }))
    }

    /// Makes `filter` part of matching: an object that fails it is not adopted, and is released.
    #[must_use]
    pub fn require(self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.required.push(Filter::opaque(filter)))
    }

    /// Leaves the objects that `filter` accepts out of plans: not kept, adopted or released.
    #[must_use]
    pub fn ignore(self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.ignored.push(Filter::opaque(filter)))
    }

    /// Adds `finalizer` to each object on adoption, and removes it on release. A child that is deleted keeps it
    /// until you remove it, also in another role.
    #[must_use]
    pub fn finalizer(self, finalizer: impl Into<String>) -> Self {
        self.with(|settings| settings.finalizers.push(finalizer.into()))
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Settings<K>)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// The owner that these rules claim for.
    pub fn owner(&self) -> &Owner {
        &self.0.claimant.owner
    }

    pub(crate) fn selector(&self) -> Option<&Selector> {
        self.0.claimant.selector.as_ref()
    }

    pub(crate) fn is_for_named(&self) -> bool {
        self.0.is_for_named
    }

    pub(crate) fn passes_filters(&self, object: &K) -> bool {
        self.0.required.iter().all(|filter| filter.accepts(object))
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn has_finished(&self, object: &K) -> bool {
        self.0.finished.is_some_and(|finished| finished(object))
    }

    /// Decides on each of `objects`, which may be any list.
    /// [`Index::claim`](crate::Index::claim) does this over just the candidates.
    pub fn plan<'a>(&self, objects: impl IntoIterator<Item = &'a Arc<K>>) -> Plan<K>
    where
        K: 'a,
    {
        let mut keep = Vec::new();
        let mut adopt = Vec::new();
        let mut release = Vec::new();
        for object in objects {
            match self.decide(object) {
                Decision::Keep => keep.push(Arc::clone(object)),
                Decision::Adopt => adopt.push(Arc::clone(object)),
                Decision::Release(reason) => release.push(self.release(object, reason)),
                Decision::Ignore => {}
            }
        }
        let adopt = Adoptions { owner: self.owner().clone(), rules: self.share(), objects: adopt };
        Plan { keep, adopt, release }
    }

    /// As [`plan`](Self::plan), given children that all have the same labels. Reading each one's
    /// labels and owners would be nearly all of the cost.
    pub(crate) fn plan_with_alike_children<'a>(
        &self,
        children: impl ExactSizeIterator<Item = &'a Arc<K>> + Clone,
        others: impl Iterator<Item = &'a Arc<K>>,
    ) -> Plan<K>
    where
        K: 'a,
    {
        let Settings { claimant, required, ignored, .. } = &*self.0;
        if !required.is_empty()
            || !children.clone().next().is_some_and(|it| claimant.selects::<K>(it))
        {
            return self.plan(children.chain(others));
        }
        let mut plan = self.plan(others);
        plan.keep.reserve(children.len());
        let kept = children.filter(|child| !ignored.iter().any(|it| it.accepts(child)));
        kept.for_each(|child| plan.keep.push(Arc::clone(child)));
        plan
    }

    pub(crate) fn decide(&self, object: &K) -> Decision {
        let Settings { claimant, above, ignored, .. } = &*self.0;
        let is_ignored = || ignored.iter().any(|filter| filter.accepts(object));
        if object.meta().controller().is_none() {
            let is_adoptable = claimant.reaches(object)
                && claimant.may_take(object)
                && self.mismatch(object).is_none()
                && !above.iter().any(|uid| object.meta().uid() == Some(uid))
                && !is_ignored();
            return if is_adoptable { Decision::Adopt } else { Decision::Ignore };
        }
        if !self.owner().controls(object) || is_ignored() {
            return Decision::Ignore;
        }
        if self.is_for_named() {
            return if self.passes_filters(object) { Decision::Keep } else { Decision::Ignore };
        }
        match self.mismatch(object) {
            None => Decision::Keep,
            Some(_) if claimant.terminating => Decision::Ignore,
            Some(reason) => Decision::Release(reason),
        }
    }

    /// Makes the metadata of an object that is yet to be created as an adoption would leave it.
    #[cfg(feature = "runtime")]
    pub(crate) fn take_control(&self, meta: &mut kube_core::ObjectMeta) {
        let (owners, finalizers) = patch::once_adopted(meta, self);
        meta.owner_references = Some(owners);
        meta.finalizers = Some(finalizers).filter(|finalizers| !finalizers.is_empty());
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn finalizers(&self) -> &[String] {
        &self.0.finalizers
    }

    pub(crate) fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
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
        if !self.0.claimant.selects(object) {
            Some(ReleaseReason::SelectorMismatch)
        } else if !self.passes_filters(object) {
            Some(ReleaseReason::FilterMismatch)
        } else {
            None
        }
    }

    pub(crate) fn release(&self, object: &Arc<K>, reason: ReleaseReason) -> Release<K> {
        let patch = guarded(object.meta(), patch::release(object.meta(), self));
        Release {
            object: Arc::clone(object),
            patch,
            reason,
            #[cfg(feature = "runtime")]
            rules: self.share(),
        }
    }
}

impl<K> fmt::Debug for Rules<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules")
            .field("claimant", &self.0.claimant)
            .field("finalizers", &self.0.finalizers)
            .finish_non_exhaustive()
    }
}
