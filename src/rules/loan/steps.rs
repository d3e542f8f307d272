//! From a verdict on a cached object to its place in a plan.

use std::sync::Arc;

use json_patch::jsonptr::PointerBuf;
use kube_core::Resource;
use serde::Serialize;
use serde_json::Value;

use super::{
    ErrorKind, Kept, Plan, Step, Taken,
    document::{Document, Origin},
    draft::{clear, undo},
    intent::{Intent, Verdict},
    paths::mark_path,
    record::Record,
};
use crate::{data::meta::ObjectName, rules::guard::guarded};

/// Reads a document back into the caller's type, to see what would survive that.
pub(super) type ReadBack<K> = fn(&Value) -> serde_json::Result<K>;

impl<K: Resource + Serialize> Plan<K> {
    pub(super) fn add(&mut self, object: &Arc<K>, intent: &Intent, read_back: Option<ReadBack<K>>) {
        if let Err(kind) = self.try_add(object, intent, read_back) {
            // The cache may be behind, or may have been trimmed of the annotation.
            if kind == ErrorKind::OriginalLost {
                self.unconfirmed
                    .insert(ObjectName::of(&**object), (Arc::clone(object), intent.clone()));
            }
            self.errors.push(kind.on(&**object));
        }
    }

    fn try_add(
        &mut self,
        shared: &Arc<K>,
        intent: &Intent,
        read_back: Option<ReadBack<K>>,
    ) -> Result<(), ErrorKind> {
        let object = || Arc::clone(shared);
        let meta = shared.meta();
        match intent.decide(&**shared, intent.state_of(meta))? {
            Verdict::Leave => {}
            Verdict::Taken(holder) => self.taken.push(Taken { object: object(), holder }),
            Verdict::Keep(_, changed_by_others) => {
                self.keep.push(Kept { object: object(), changed_by_others });
            }
            Verdict::Borrow(draft) => {
                let changed = draft.changed_by_others.clone();
                let (document, _) = draft.seal(meta)?;
                let after = read_back.map(|read| read(&document.json)).transpose();
                let step = step(shared, intent, document, changed);
                if let Some(after) = after.map_err(ErrorKind::malformed)? {
                    step.verify(&after).map_err(|error| error.kind)?;
                }
                self.borrow.push(step);
            }
            Verdict::GiveBack(record) => {
                self.give_back.push(give_back(shared, intent, Some(&record))?)
            }
            Verdict::Clear(_) => self.give_back.push(give_back(shared, intent, None)?),
        }
        Ok(())
    }
}

fn give_back<K: Resource + Serialize>(
    object: &Arc<K>,
    intent: &Intent,
    record: Option<&Record>,
) -> Result<Step<K>, ErrorKind> {
    let mut document = Document::of(&**object)?;
    let changed = record.map(|record| undo(&mut document, record)).transpose()?;
    clear(&mut document)?;
    Ok(step(object, intent, document, changed.unwrap_or_default()))
}

fn step<K: Resource>(
    object: &Arc<K>,
    intent: &Intent,
    document: Document,
    changed_by_others: Vec<PointerBuf>,
) -> Step<K> {
    let borrows = !document.get(&mark_path()).is_null();
    let preconditions = document.preconditions(Origin::Cache);
    let patch = guarded(object.meta(), preconditions.into_iter().chain(document.operations));
    let basis = Basis { intent: intent.clone(), patch: patch.clone(), borrows };
    Step { object: Arc::clone(object), patch, changed_by_others, basis }
}

/// What a step was planned from, and its patch before the caller could edit it.
pub(crate) struct Basis {
    pub intent: Intent,
    pub patch: json_patch::Patch,
    pub borrows: bool,
}

impl std::fmt::Debug for Basis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}
