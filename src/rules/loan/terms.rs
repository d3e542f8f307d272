use std::{collections::BTreeMap, sync::Arc};

use json_patch::jsonptr::PointerBuf;
use kube_core::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Error, ErrorKind, FieldError, Plan, RECORD_KEY, Taken,
    record::{Record, check_paths},
    steps::{self, Holding},
};
use crate::{
    data::{meta::MetaExt, owner::Owner, selector::Selector},
    rules::claimant::{Claimant, OwnerError},
};

/// What one holder borrows, and which fields it overrides. Make one for each reconcile.
#[derive(Clone, Debug)]
pub struct Terms {
    pub(super) claimant: Claimant,
    pub(super) overrides: BTreeMap<PointerBuf, Value>,
}

impl Terms {
    /// Borrows for `holder` the objects that match `selector`. With no selector nothing matches,
    /// so the holder gives back what it has.
    ///
    /// # Errors
    /// If the holder's identity is incomplete, or the selector is empty. To mean every object, use
    /// [`Terms::match_everything`].
    pub fn new<O: Resource + 'static>(
        holder: &O,
        dyntype: &O::DynamicType,
        selector: impl Into<Option<Selector>>,
    ) -> Result<Self, OwnerError> {
        Claimant::new(holder, dyntype, selector.into()).map(Self::of)
    }

    /// Borrows for `holder` every object within its reach, whatever its labels.
    ///
    /// # Errors
    /// If the holder's identity is incomplete.
    pub fn match_everything<O: Resource + 'static>(
        holder: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, OwnerError> {
        Claimant::of_everything(holder, dyntype).map(Self::of)
    }

    fn of(claimant: Claimant) -> Self {
        Self { claimant, overrides: BTreeMap::new() }
    }

    /// Overrides the field at `path` with `value`, or removes it if `value` is `null`. Each part
    /// of the path is a literal key, or the position of an existing item in a list.
    ///
    /// # Errors
    /// If the field cannot be overridden, or overlaps one that was set before.
    pub fn set(
        mut self,
        path: impl IntoIterator<Item = impl Into<String>>,
        value: impl Into<Value>,
    ) -> Result<Self, FieldError> {
        let path = PointerBuf::from_tokens(path.into_iter().map(Into::<String>::into));
        check_paths(self.overrides.keys().chain([&path]).map(PointerBuf::as_ptr))?;
        self.overrides.insert(path, value.into());
        Ok(self)
    }

    /// The holder that these terms borrow for.
    pub fn holder(&self) -> &Owner {
        &self.claimant.owner
    }

    /// Decides on each of `objects`. Pass all that are in the holder's [scope](Owner::scope), or
    /// at least those that match and those that it [holds](super::holder_uid).
    pub fn plan<'a, K: Resource + Serialize + DeserializeOwned + 'a>(
        &self,
        objects: impl IntoIterator<Item = &'a Arc<K>>,
    ) -> Plan<K> {
        let mut plan = Plan::empty();
        for object in objects.into_iter().filter(|object| self.claimant.reaches::<K>(object)) {
            if let Err(error) = self.decide(object, &mut plan) {
                plan.errors.push(error);
            }
        }
        plan
    }

    fn decide<K: Resource + Serialize + DeserializeOwned>(
        &self,
        shared: &Arc<K>,
        plan: &mut Plan<K>,
    ) -> Result<(), Error> {
        let object: &K = shared;
        let matches = self.claimant.selects(object);
        let wanted = matches && self.claimant.may_take(object);
        let held = match Record::read(object) {
            Ok(Some(record)) if record.holder().key() == self.holder().key() => {
                if !matches || self.claimant.terminating {
                    plan.give_back.push(steps::give_back(shared, &record)?);
                    return Ok(());
                }
                record.fields
            }
            Ok(Some(record)) if wanted => {
                plan.taken.push(Taken { object: Arc::clone(shared), holder: record.holder() });
                return Ok(());
            }
            Ok(None) if wanted => Vec::new(),
            Err(error) if wanted || self.might_hold(object, &error) => return Err(error),
            _ => return Ok(()),
        };
        match steps::hold(shared, self, &held)? {
            Holding::Patch(step) => plan.borrow.push(step),
            Holding::Keep(kept) => plan.keep.push(kept),
        }
        Ok(())
    }

    /// Whether an unreadable record could be one of this holder's. Others must not block it.
    fn might_hold(&self, object: &impl Resource, error: &Error) -> bool {
        let text = object.meta().annotation(RECORD_KEY).unwrap_or_default();
        !matches!(error.kind, ErrorKind::CopiedRecord(_))
            && (self.claimant.selects(object) || text.contains(self.holder().uid()))
    }
}
