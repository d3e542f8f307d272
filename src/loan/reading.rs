//! What a read of the server showed of the fields that a cache may hide. It saves the next read.

use std::collections::BTreeMap;

use json_patch::jsonptr::{Pointer, PointerBuf};
use kube_core::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use super::{
    Terms,
    field::at,
    record::LoanRecord,
    state::{LoanState, Mark},
};

pub(crate) struct ServerReading {
    version: Option<String>,
    /// `None` if the terms have a label or an annotation, whose changes it does not count.
    generation: Option<i64>,
    mark: Option<String>,
    /// The values of the fields that the terms' conditions read.
    values: BTreeMap<PointerBuf, Value>,
    /// The borrowed fields that no longer have their override.
    pub changed_by_others: Vec<PointerBuf>,
}

impl ServerReading {
    pub fn of(object: &DynamicObject, terms: &Terms) -> Self {
        let mut reading = Self::empty(&object.metadata, terms);
        let json = json!(object);
        let conditional = terms.overrides.iter().filter(|(_, wanted)| wanted.is_conditional());
        reading.values.extend(conditional.map(|(path, _)| (path.clone(), at(&json, path).clone())));
        if let LoanState::Held(record) = LoanState::of(&object.metadata) {
            reading.changed_by_others = record.changed_in(&json);
        }
        reading
    }

    /// `None` unless `cached` shows every override, which it cannot do for a removal.
    pub fn of_cached(
        meta: &ObjectMeta,
        cached: &Value,
        record: &LoanRecord,
        terms: &Terms,
    ) -> Option<Self> {
        let has_removal = record.fields.iter().any(|field| field.r#override.is_null());
        if has_removal || !record.changed_in(cached).is_empty() {
            return None;
        }
        Some(Self::empty(meta, terms))
    }

    fn empty(meta: &ObjectMeta, terms: &Terms) -> Self {
        let is_metadata = |path: &PointerBuf| path.starts_with(Pointer::from_static("/metadata"));
        Self {
            version: meta.resource_version.clone(),
            generation: if terms.overrides.keys().any(is_metadata) {
                None
            } else {
                meta.generation
            },
            mark: Mark::of(meta).map(|mark| mark.to_string()),
            values: BTreeMap::new(),
            changed_by_others: Vec::new(),
        }
    }

    /// Keeps what another holder's conditions read of the same version.
    pub fn absorb(&mut self, earlier: &Self) {
        if self.version == earlier.version {
            self.values.extend(earlier.values.clone());
            self.generation = self.generation.and(earlier.generation);
        }
    }

    pub fn still_holds(&self, meta: &ObjectMeta) -> bool {
        let has_same_spec = self.generation.is_some() && self.generation == meta.generation;
        (has_same_spec || self.version == meta.resource_version)
            && self.mark.as_deref().map(Mark::parse) == Mark::of(meta)
    }

    pub fn value(&self, path: &Pointer) -> Option<&Value> {
        self.values.get(path)
    }
}

impl LoanRecord {
    fn changed_in(&self, object: &Value) -> Vec<PointerBuf> {
        let changed = self
            .fields
            .iter()
            .filter(|it| it.locate(object).is_none_or(|it| !it.is_intact(object)));
        changed.map(|field| field.path.clone()).collect()
    }
}
