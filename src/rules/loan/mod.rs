//! Borrowing objects: override some of their fields for a while, then put them back.
//!
//! A borrowed object gets no owner reference, so the garbage collector never takes it and its
//! controller stays its controller. The holder and the original values go into the annotation
//! [`RECORD_KEY`] and a mark into the label [`MARK_KEY`], in the same patch as the overrides. So a
//! controller that restarts at any step just plans again.
//!
//! **In a controller, use `runtime::Wiring::loans`.** It also keeps a copy of each record, without
//! which a loan cannot outlive `kubectl rollout undo`. Below it are pure plans:
//!
//! ```
//! # use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap as Window};
//! # use podindex::{Index, Selector, loan::Terms};
//! # fn sync(deployments: &Index<Deployment>, window: &Window, selector: Selector)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! let terms = Terms::new(window, &(), selector)?.set(["spec", "replicas"], 0)?;
//! let plan = terms.plan(&deployments.list(terms.holder().scope()));
//! for step in plan.borrow.iter().chain(&plan.give_back) {
//!     // Send `step.patch` to `step.object`.
//! }
//! # Ok(()) }
//! ```
//!
//! Put a finalizer on the holder before borrowing. Once the holder is terminating, the same plan
//! gives everything back, and [`Plan::may_remove_finalizer`] says when that is done.
//!
#![doc = include_str!("../../../docs/loan-record.md")]

mod document;
pub(crate) mod draft;
mod error;
pub(crate) mod evidence;
pub(crate) mod exchange;
mod field;
pub(crate) mod glance;
pub(crate) mod intent;
mod managers;
pub(crate) mod mark;
mod paths;
mod plan;
mod preview;
pub(crate) mod record;
pub(crate) mod state;
mod steps;
mod terms;

use std::sync::Arc;

use kube_core::Resource;
use serde::Serialize;

pub use self::{
    error::{Error, ErrorKind, FieldError},
    mark::MARK_KEY,
    plan::{Kept, Plan, Step, Taken},
    record::RECORD_KEY,
    terms::Terms,
};
use self::{intent::Intent, mark::Mark, state::LoanState};
use crate::data::owner::Owner;

/// Who has borrowed `object`, if anyone. The record of a loan that has ended counts for nothing.
///
/// # Errors
/// If its record is lost, damaged, of a later version, or copied from another object.
pub fn holder(object: &impl Resource) -> Result<Option<Owner>, Error> {
    match LoanState::of(object.meta()) {
        LoanState::Unusable(kind) => Err(kind.on(object)),
        state => Ok(state.holder()),
    }
}

/// The key function for objects by their holder's UID, to pass to
/// [`Builder::add_index`](crate::index::Builder::add_index). If the record is lost or damaged, the
/// mark still gives the key.
pub fn holder_uid<K: Resource>(object: &K, emit: &mut dyn FnMut(&str)) {
    let state = LoanState::of(object.meta());
    if let Some(holder) = state.holder() {
        emit(holder.uid());
    } else if let Some(mark) = Mark::of(object.meta())
        && !matches!(state, LoanState::Unusable(ErrorKind::CopiedRecord(_)))
    {
        emit(mark.holder);
    }
}

/// Plans giving back those of `objects` whose holder has vanished, as one does when its finalizer
/// is removed by hand. Every record that is lost or unreadable is among the plan's errors.
///
/// `has_vanished` should say no for holders of a kind that is not yours.
pub fn stranded<'a, K: Resource + Serialize + 'a>(
    objects: impl IntoIterator<Item = &'a Arc<K>>,
    mut has_vanished: impl FnMut(&Owner) -> bool,
) -> Plan<K> {
    let mut plan = Plan::empty();
    for object in objects {
        match holder(&**object).map(|holder| holder.filter(&mut has_vanished)) {
            Ok(Some(holder)) => plan.add(object, &Intent::GiveBack(holder), None),
            Ok(None) => {}
            Err(error) => plan.errors.push(error),
        }
    }
    plan
}

/// Plans giving `object` the originals from a record that was copied onto it, whoever the holder
/// was. Call it when you know that the object was restored from a backup made during a loan. An
/// object with no such record gets an empty plan.
pub fn give_back_copy<K: Resource + Serialize>(object: &Arc<K>) -> Plan<K> {
    let mut plan = Plan::empty();
    plan.add(object, &Intent::GiveBackCopy, None);
    plan
}
