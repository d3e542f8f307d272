//! Borrowing objects: override some of their fields for a while, then put them back.
//!
//! A borrowed object gets no owner reference, so the garbage collector never takes it and its
//! controller stays its controller. The holder and the original values go into the annotation
//! [`RECORD_KEY`], in the same patch as the overrides. That is all the state there is, so a
//! controller that restarts at any step just plans again.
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
mod error;
mod plan;
mod record;
mod steps;
mod terms;

use std::sync::Arc;

use kube_core::Resource;
use serde::Serialize;

use self::record::Record;
pub use self::{
    error::{Error, ErrorKind, FieldError},
    plan::{Kept, Plan, Step, Taken},
    record::RECORD_KEY,
    terms::Terms,
};
use crate::data::owner::Owner;

/// Who has borrowed `object`, if anyone.
///
/// # Errors
/// If its record is damaged, of a later version, or copied from another object.
pub fn holder(object: &impl Resource) -> Result<Option<Owner>, Error> {
    Ok(Record::read(object)?.map(|record| record.holder()))
}

/// The key function for objects by their holder's UID, to pass to
/// [`Builder::add_index`](crate::index::Builder::add_index). An unreadable record gives no key.
pub fn holder_uid<K: Resource>(object: &K, emit: &mut dyn FnMut(&str)) {
    if let Ok(Some(holder)) = holder(object) {
        emit(holder.uid());
    }
}

/// Plans giving back those of `objects` whose holder has vanished, as one does when its finalizer
/// is removed by hand. Every unreadable record is among the plan's errors.
///
/// `has_vanished` should say no for holders of a kind that is not yours.
pub fn stranded<'a, K: Resource + Serialize + 'a>(
    objects: impl IntoIterator<Item = &'a Arc<K>>,
    mut has_vanished: impl FnMut(&Owner) -> bool,
) -> Plan<K> {
    let mut plan = Plan::empty();
    for object in objects {
        let step = Record::read(&**object).and_then(|record| {
            let stranded = record.filter(|record| has_vanished(&record.holder()));
            stranded.map(|record| steps::give_back(object, &record)).transpose()
        });
        match step {
            Ok(step) => plan.give_back.extend(step),
            Err(error) => plan.errors.push(error),
        }
    }
    plan
}
