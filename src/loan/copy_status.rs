//! What an object shows of a copy that its mark does not name. A copy is saved before its loan
//! begins, so that loan may never have begun, or someone may have removed its traces.

use json_patch::jsonptr::PointerBuf;
use kube_core::DynamicObject;
use serde_json::{Value, json};

use super::{
    ErrorKind, RECORD_KEY,
    document::Document,
    draft::undo,
    field::{Field, at, is_same},
    managers,
    record::LoanRecord,
};
use crate::object::MetaExt;

pub(crate) enum CopyStatus {
    /// No field needs the copy's original.
    Obsolete,
    /// Its loan is running.
    Running,
    /// These fields may need it.
    InDoubt(Vec<PointerBuf>),
}

/// Whether the record on an object has a copy of its own. One from an old manifest has none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backing {
    Copied,
    Uncopied,
}

impl LoanRecord {
    /// By the object's values alone.
    pub fn status(&self, object: &DynamicObject) -> CopyStatus {
        let json = json!(object);
        self.status_of(self.overridden_in(&json), &json)
    }

    /// For an object that has no mark, and that `manager` would have patched.
    pub fn status_on_free(&self, object: &DynamicObject, manager: &str) -> CopyStatus {
        if object.metadata.annotation(RECORD_KEY) == Some(&self.text()) {
            return CopyStatus::Running;
        }
        let entries = object.metadata.managed_fields.as_deref().unwrap_or_default();
        let json = json!(object);
        let mut overridden = self.overridden_in(&json);
        let has_gained = managers::has_gained(entries, &self.managers, manager);
        // A removal owns no field, so its absence is all the trace that it leaves.
        if overridden.iter().any(|field| has_gained || field.r#override.is_null()) {
            return CopyStatus::Running;
        }
        overridden.retain(|field| !managers::is_set_by_another(entries, &field.path, manager));
        self.status_of(overridden, &json)
    }

    /// For an object that is on loan under `current`, which is another record.
    pub fn status_beside(
        &self,
        current: &LoanRecord,
        backing: Backing,
        object: &DynamicObject,
    ) -> Result<CopyStatus, ErrorKind> {
        let mut returned = Document::of(object)?;
        undo(&mut returned, current)?;
        let mut at_stake = self.overridden_in(&returned.json);
        if at_stake.is_empty() && backing == Backing::Uncopied {
            at_stake = self.overridden_in(&json!(object));
            at_stake.retain(|it| !is_same(at(&returned.json, &it.path), it.original.value()));
        }
        Ok(self.status_of(at_stake, &returned.json))
    }

    fn status_of(&self, overridden: Vec<Field>, object: &Value) -> CopyStatus {
        let mut fields = self.untraceable_in(object);
        fields.extend(overridden.into_iter().map(|field| field.path));
        if fields.is_empty() { CopyStatus::Obsolete } else { CopyStatus::InDoubt(fields) }
    }
}
