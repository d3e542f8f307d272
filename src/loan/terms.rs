//! [`Terms`]: which objects a holder borrows, and which of their fields it overrides for that time.

use std::{collections::BTreeMap, fmt, ops::Bound, sync::Arc};

use json_patch::jsonptr::{Pointer, PointerBuf};
use kube_core::Resource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FieldError, field::ancestors, paths::check_paths};
use crate::{
    claim::{OwnerError, claimant::Claimant},
    object::{MetaExt, Owner},
    selector::Selector,
};

/// What one holder borrows, and which fields it overrides. Make one for each reconcile.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap as Window;
/// # use podindex::{Selector, loan::Terms};
/// # fn terms(window: &Window) -> Result<Terms, Box<dyn std::error::Error>> {
/// // Scales down to one replica, and leaves alone what is switched off.
/// let terms = Terms::new(window, &(), "tier=batch".parse::<Selector>()?)?
///     .set_if(["spec", "replicas"], 1, |replicas| replicas.as_i64() > Some(1))?;
/// # Ok(terms) }
/// ```
#[derive(Clone, Debug)]
pub struct Terms {
    pub(crate) claimant: Claimant,
    pub(super) overrides: BTreeMap<PointerBuf, Override>,
    skips_controlled: bool,
}

type Condition = Arc<dyn Fn(&Value) -> bool + Send + Sync>;

/// The value for one field, and the condition that its original value must meet.
#[derive(Clone)]
pub(super) struct Override {
    pub value: Value,
    condition: Option<Condition>,
}

impl Terms {
    /// Borrows for `holder` the objects that match `selector`.
    ///
    /// # Errors
    /// If the holder's identity is incomplete, or the selector is empty. To mean every object, use
    /// [`Terms::match_everything`].
    pub fn new<O: Resource + 'static>(
        holder: &O,
        dyntype: &O::DynamicType,
        selector: Selector,
    ) -> Result<Self, OwnerError> {
        Ok(Self::of(Claimant::new(holder, dyntype)?.selecting(selector)?))
    }

    /// Borrows for `holder` every object in its [scope](Owner::scope), regardless of labels.
    ///
    /// # Errors
    /// If the holder's identity is incomplete.
    pub fn match_everything<O: Resource + 'static>(
        holder: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        Ok(Self::of(Claimant::new(holder, dyntype)?.selecting_everything()))
    }

    /// Returns terms that select nothing, under which `holder` returns all that it has borrowed.
    pub(crate) fn of_nothing<O: Resource + 'static>(
        holder: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        Claimant::new(holder, dyntype).map(Self::of)
    }

    fn of(claimant: Claimant) -> Self {
        Self { claimant, overrides: BTreeMap::new(), skips_controlled: false }
    }

    /// Leaves out the objects that have a controller, such as an operator that would undo the
    /// overrides. A borrowed object that gains one is given back.
    #[must_use]
    pub fn ignore_controlled(self) -> Self {
        Self { skips_controlled: true, ..self }
    }

    pub(crate) fn selects(&self, object: &impl Resource) -> bool {
        self.claimant.selects(object)
            && !(self.skips_controlled && object.meta().controller().is_some())
    }

    /// Overrides the field at `path` with `value`, or removes it if `value` is `null`. Each part of
    /// the path is a literal key, or the position of an existing item in a list. From then on the
    /// loan follows that item by its `name`, or else by its other members or its value.
    ///
    /// # Errors
    /// If the field cannot be overridden, or overlaps one that was set before.
    pub fn set(
        self,
        path: impl IntoIterator<Item = impl Into<String>>,
        value: impl Into<Value>,
    ) -> Result<Self, FieldError> {
        self.add(path, Override { value: value.into(), condition: None })
    }

    /// Like [`set`](Self::set), but only on objects where `condition` accepts the field's original
    /// value, which is `null` if it is absent. An object to which no override applies is not
    /// borrowed.
    ///
    /// # Errors
    /// As for [`set`](Self::set).
    pub fn set_if(
        self,
        path: impl IntoIterator<Item = impl Into<String>>,
        value: impl Into<Value>,
        condition: impl Fn(&Value) -> bool + Send + Sync + 'static,
    ) -> Result<Self, FieldError> {
        let condition = Some(Arc::new(condition) as Condition);
        self.add(path, Override { value: value.into(), condition })
    }

    fn add(
        mut self,
        path: impl IntoIterator<Item = impl Into<String>>,
        wanted: Override,
    ) -> Result<Self, FieldError> {
        let path = PointerBuf::from_tokens(path.into_iter().map(Into::<String>::into));
        // An overlap is an ancestor of `path` or a descendant. Descendants sort from `path/` on.
        let above = ancestors(&path).filter(|above| self.overrides.contains_key(*above));
        let within = (Bound::Included(path.with_trailing_token("")), Bound::Unbounded);
        let next = self.overrides.range(within).next().map(|(next, _)| next.as_ptr());
        check_paths(above.chain(next).chain([path.as_ptr()]))?;
        self.overrides.insert(path, wanted);
        Ok(self)
    }

    /// The holder that these terms borrow for.
    pub fn holder(&self) -> &Owner {
        &self.claimant.owner
    }

    /// Whether the selector matches JSON `labels`. Malformed ones pass, to fail in a later decode.
    pub(super) fn selects_labels(&self, labels: &Value) -> bool {
        Option::<BTreeMap<String, String>>::deserialize(labels).ok().is_none_or(|labels| {
            self.claimant.selector.as_ref().is_some_and(|selector| selector.passes(labels.as_ref()))
        })
    }

    /// Whether two versions of an object differ in a field that these terms override.
    pub(crate) fn sees_change_between(&self, one: &impl Serialize, other: &impl Serialize) -> bool {
        let (Ok(one), Ok(other)) = (serde_json::to_value(one), serde_json::to_value(other)) else {
            return true;
        };
        self.overrides.keys().any(|path| path.resolve(&one).ok() != path.resolve(&other).ok())
    }

    /// Whether there are overrides, and each has a condition that rejects its `known` value.
    pub(crate) fn are_declined_by(&self, known: impl Fn(&Pointer) -> Option<Value>) -> bool {
        let mut overrides = self.overrides.iter();
        overrides.len() > 0 && overrides.all(|(path, wanted)| wanted.is_declined_by(known(path)))
    }
}

impl Override {
    pub fn applies_to(&self, original: &Value) -> bool {
        self.condition.as_ref().is_none_or(|condition| condition(original))
    }

    pub fn is_conditional(&self) -> bool {
        self.condition.is_some()
    }

    pub fn is_declined_by(&self, known: Option<Value>) -> bool {
        known.is_some_and(|original| !self.applies_to(&original))
    }
}

impl fmt::Debug for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The value is not printed, because it could be meant for a Secret.
        f.write_str(if self.is_conditional() { "set on a condition" } else { "set" })
    }
}
