//! [`Rules`]: decides for each object whether an owner keeps, adopts, releases or ignores it.

use std::{fmt, sync::Arc};

use educe::Educe;
use kube_core::{ObjectMeta, Resource};
use serde_json::Value;

use super::{
    Adoptions, LetGo, Plan, Release, ReleaseReason,
    claimant::{Claimant, OwnerError},
    patch,
    tie::{TIE_KEY, Tie},
};
use crate::{
    object::{MetaExt, Owner, Scope, patch::guarded},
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
/// delete neither. Nor does it adopt an object that is [tied](Self::tied) to another owner.
pub struct Rules<K>(pub(super) Arc<Settings<K>>);

/// The contents of [`Rules`]. Plans share them, to decide again on an object after a conflict.
#[derive(Educe)]
#[educe(Clone)]
pub(super) struct Settings<K> {
    pub claimant: Claimant,
    /// The UIDs of the owner's own owners, which it must never adopt.
    owners_of_owner: Vec<String>,
    pub required: Vec<Filter<K>>,
    pub ignored: Vec<Filter<K>>,
    pub finalizers: Vec<String>,
    relation: Relation,
    pub role: String,
    /// Tells whether an ignored child has run to completion, and so may be replaced.
    pub finished: Option<fn(&K) -> bool>,
}

/// The relation that makes an object a child of the owner.
#[derive(Clone, Copy, PartialEq)]
enum Relation {
    /// The owner controls the object, and the object matches the selector.
    Selector,
    /// The owner controls the object, whatever its labels.
    Name,
    /// The object has a [`Tie`] to the owner, and is in the owner's scope.
    Tie,
    /// The object has a [`Tie`] to the owner, and may be in any namespace.
    TieAnywhere,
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
        Ok(Self::of(owner, Claimant::new(owner, dyntype)?.selecting(selector)?))
    }

    /// Claims for `owner` every orphan in its [scope](Owner::scope), whatever its labels.
    ///
    /// # Errors
    /// If the owner's identity is incomplete.
    pub fn match_everything<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        Ok(Self::of(owner, Claimant::new(owner, dyntype)?.selecting_everything()))
    }

    /// Rules for children that are known by name, such as a Service or the pod `db-0`. The owner
    /// keeps all that it controls, whatever their labels. It never releases one, because the orphan
    /// would still hold the name, and adopts only if you call [`adopting`](Self::adopting).
    ///
    /// A child that fails a [required](Self::require) filter is left out of plans.
    ///
    /// # Errors
    /// If the owner's identity is incomplete.
    pub fn named<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        let claimant = Claimant::new(owner, dyntype)?;
        Ok(Self::of(owner, claimant).with(|settings| settings.relation = Relation::Name))
    }

    /// For named children that outlive their owner, such as a database's volumes. They get the
    /// label and annotation `podindex/owner` in place of an owner reference, so the garbage
    /// collector never deletes them, and a later owner of the same kind and name inherits them.
    ///
    /// A child that the owner still controls gets the tie and loses its owner reference when it is
    /// applied, or if it matches the selector of [`adopting`](Self::adopting). `Children::sync`
    /// removes a reference to the owner that is not a controller's, whatever the filters say.
    ///
    /// # Errors
    /// If the owner's identity is incomplete.
    pub fn tied<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        Ok(Self::named(owner, dyntype)?.with(|settings| settings.relation = Relation::Tie))
    }

    /// As [`tied`](Self::tied), but a namespaced owner's children can also be in other namespaces,
    /// or cluster-scoped. Its reconciles then wait for the watch of every namespace.
    ///
    /// # Errors
    /// If the owner's identity is incomplete.
    pub fn tied_anywhere<O: Resource + 'static>(
        owner: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        Ok(Self::named(owner, dyntype)?.with(|settings| settings.relation = Relation::TieAnywhere))
    }

    /// Makes [`named`](Self::named) or [`tied`](Self::tied) rules adopt the orphans in the owner's
    /// [scope](Owner::scope) that match `selector`. A child that stops matching is still kept.
    ///
    /// On any other rules, it replaces their selector, for releases too.
    ///
    /// # Errors
    /// If the selector is empty.
    pub fn adopting(self, selector: Selector) -> Result<Self, OwnerError> {
        let claimant = self.0.claimant.clone().selecting(selector)?;
        Ok(self.with(|settings| settings.claimant = claimant))
    }

    fn of(owner: &impl Resource, claimant: Claimant) -> Self {
        Self(Arc::new(Settings {
            claimant,
            owners_of_owner: owner.meta().owners().iter().map(|owner| owner.uid.clone()).collect(),
            required: Vec::new(),
            ignored: Vec::new(),
            finalizers: Vec::new(),
            relation: Relation::Selector,
            role: String::new(),
            finished: None,
        }))
    }

    /// Names the role, for a kind whose children are split over several calls of `claims`. Each
    /// applied child records the name, and a role prunes or recreates only children with its name.
    #[must_use]
    pub fn role(self, name: impl Into<String>) -> Self {
        self.with(|settings| settings.role = name.into())
    }

    /// Makes `filter` part of matching: an object that fails it is not adopted, and is released.
    /// [`named`](Self::named) and [`tied`](Self::tied) rules ignore such a child instead.
    #[must_use]
    pub fn require(self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.required.push(Filter::opaque(filter)))
    }

    /// Leaves the objects that `filter` accepts out of plans: not kept, adopted or released.
    #[must_use]
    pub fn ignore(self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.ignored.push(Filter::opaque(filter)))
    }

    /// Adds `finalizer` to each object on adoption, and removes it on release. A child that is
    /// deleted keeps it until you remove it, also in another role.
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

    /// The name given to [`role`](Self::role), or an empty string.
    pub(crate) fn role_name(&self) -> &str {
        &self.0.role
    }

    pub(crate) fn finalizers(&self) -> &[String] {
        &self.0.finalizers
    }

    pub(crate) fn has_finished(&self, object: &K) -> bool {
        self.0.finished.is_some_and(|finished| finished(object))
    }

    pub(crate) fn never_releases(&self) -> bool {
        self.0.relation != Relation::Selector
    }

    pub(crate) fn is_tied(&self) -> bool {
        matches!(self.0.relation, Relation::Tie | Relation::TieAnywhere)
    }

    /// The scope that the children can be in.
    pub(crate) fn scope(&self) -> Scope<'_> {
        if self.0.relation == Relation::TieAnywhere { Scope::All } else { self.owner().scope() }
    }

    /// Whether `object` belongs to the owner, whatever the selector and the filters say.
    pub(crate) fn is_child(&self, object: &ObjectMeta) -> bool {
        if !self.is_tied() {
            return self.owner().controls_metadata(object);
        }
        let label = object.labels.as_ref().and_then(|labels| labels.get(TIE_KEY));
        // A tied child must not refer to its owner, or the garbage collector would delete it.
        let mut owners = object.owners().iter();
        let is_referenced =
            owners.any(|owner| owner.controller == Some(true) || owner.uid == self.owner().uid());
        !is_referenced && label == Some(&Tie::label(self.owner())) && self.has_tie(object)
    }

    /// Whether the tie annotation on `object` names this owner.
    pub(super) fn has_tie(&self, object: &ObjectMeta) -> bool {
        self.scope().covers(object.namespace())
            && Tie::of(object) == Some(Tie::between(self.owner(), object))
    }

    pub(crate) fn passes_filters(&self, object: &K) -> bool {
        self.0.required.iter().all(|filter| filter.accepts(object))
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
        let adopt = Adoptions { rules: self.share(), objects: adopt };
        Plan { keep, adopt, release }
    }

    /// A fast path of [`plan`](Self::plan) for children that all have the same labels. It matches
    /// the selector once, because reading each child's labels would be nearly all of the cost.
    pub(crate) fn plan_with_uniform_labels<'a>(
        &self,
        children: impl ExactSizeIterator<Item = &'a Arc<K>> + Clone,
        others: impl Iterator<Item = &'a Arc<K>>,
    ) -> Plan<K>
    where
        K: 'a,
    {
        let Settings { claimant, required, ignored, .. } = &*self.0;
        if !required.is_empty()
            || self.is_tied()
            || !children.clone().next().is_some_and(|child| claimant.selects::<K>(child))
        {
            return self.plan(children.chain(others));
        }
        let mut plan = self.plan(others);
        plan.keep.reserve(children.len());
        let kept = children.filter(|child| !ignored.iter().any(|filter| filter.accepts(child)));
        kept.for_each(|child| plan.keep.push(Arc::clone(child)));
        plan
    }

    /// Applies the table in the documentation of [`Rules`] to one object.
    pub(crate) fn decide(&self, object: &K) -> Decision {
        let Settings { claimant, ignored, .. } = &*self.0;
        let is_ignored = || ignored.iter().any(|filter| filter.accepts(object));
        if !self.is_child(object.meta()) {
            let adopts = self.is_adoptable(object) && claimant.may_take(object) && !is_ignored();
            return if adopts { Decision::Adopt } else { Decision::Ignore };
        }
        if is_ignored() {
            return Decision::Ignore;
        }
        if self.never_releases() {
            return if self.passes_filters(object) { Decision::Keep } else { Decision::Ignore };
        }
        match self.mismatch(object) {
            None => Decision::Keep,
            Some(_) if claimant.terminating => Decision::Ignore,
            Some(reason) => Decision::Release(reason),
        }
    }

    /// Whether `object`, which is not a child yet, qualifies to become one.
    fn is_adoptable(&self, object: &K) -> bool {
        let meta = object.meta();
        if meta.controller().is_some() {
            // Tied rules convert a child that the owner still controls by reference.
            return self.is_tied()
                && self.owner().controls(object)
                && self.mismatch(object).is_none();
        }
        if self.is_tied() && self.has_tie(meta) {
            return self.passes_filters(object);
        }
        self.0.claimant.reaches(object)
            && self.mismatch(object).is_none()
            && !self.0.owners_of_owner.iter().any(|uid| meta.uid() == Some(uid))
            && Tie::of(meta).is_none()
    }

    /// Returns another handle to the same settings.
    pub(crate) fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// Releases those of `children` that the owner controls, matching or not, so that they outlive
    /// it. Call this while a finalizer of yours holds the terminating owner. To let only some go,
    /// pass only those; the garbage collector deletes the rest.
    ///
    /// **Foreground deletion takes the children at once, finalizer or not.** Only
    /// [tied](Self::tied) children survive every kind of deletion.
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
        Release { object: Arc::clone(object), patch, reason, rules: self.share() }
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

/// Returns the fields outside the metadata that a filter reads, as JSON Pointers with their values.
type Inputs<K> = fn(&K) -> Vec<(&'static str, Value)>;

type Predicate<K> = dyn Fn(&K) -> bool + Send + Sync;

/// A predicate on an object, from `Rules::require` or `Rules::ignore`.
#[derive(Educe)]
#[educe(Clone)]
pub(super) struct Filter<K> {
    predicate: Arc<Predicate<K>>,
    /// The fields that the predicate reads. `None` for a user's closure, which may read anything.
    pub inputs: Option<Inputs<K>>,
}

impl<K> Filter<K> {
    pub fn opaque(predicate: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self { predicate: Arc::new(predicate), inputs: None }
    }

    /// Makes a filter whose predicate reads only `inputs`, the name and the deletion timestamp.
    pub fn reading(
        predicate: impl Fn(&K) -> bool + Send + Sync + 'static,
        inputs: Inputs<K>,
    ) -> Self {
        Self { inputs: Some(inputs), ..Self::opaque(predicate) }
    }

    pub fn accepts(&self, object: &K) -> bool {
        (self.predicate)(object)
    }
}
