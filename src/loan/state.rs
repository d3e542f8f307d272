//! Works out whether an object is on loan, from its mark (a label) and its record (an annotation).

use std::{collections::BTreeMap, fmt};

use json_patch::jsonptr::{Pointer, PointerBuf};
use kube_core::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use super::{
    ErrorKind, RECORD_KEY, Terms, field::at, managers::is_revived_by_rollback, record::LoanRecord,
};
use crate::object::{MetaExt, Owner, digest::stable_digest, syntax::is_label_value};

/// Whether an object is on loan, that is, has fields overridden by a holder that will restore them.
pub(crate) enum LoanState {
    /// The object is not on loan. Any record on it is left over from a loan that has ended.
    Free,
    Held(LoanRecord),
    /// The fields are restored. The record, if still there, lists the field managers to restore.
    Returned(Option<LoanRecord>),
    /// The record is damaged, lost, of a later version, or was written for another object.
    Unusable(ErrorKind),
}

impl LoanState {
    pub fn of(meta: &ObjectMeta) -> Self {
        let mark = Mark::of(meta);
        let record = meta.annotation(RECORD_KEY).map(LoanRecord::parse).transpose();
        let is_current = |record: &LoanRecord| record.mark.as_deref().map(Mark::parse) == mark;
        let record = match (mark, record) {
            (Some(Mark { holder, serial: None }), record) => {
                let is_its = |record: &LoanRecord| token(record.holder().uid()) == holder;
                return Self::Returned(record.ok().flatten().filter(is_its));
            }
            (_, Err(unreadable)) => return Self::Unusable(unreadable),
            // Version 1 has no mark to tell that its loan has ended.
            (None, Ok(Some(record))) if is_current(&record) && is_revived_by_rollback(meta) => None,
            (_, Ok(record)) => record.filter(is_current),
        };
        match record {
            Some(record) => match record.check_belongs_to(meta) {
                Ok(()) => Self::Held(record),
                Err(misplaced) => Self::Unusable(misplaced),
            },
            None if mark.is_some() => Self::Unusable(ErrorKind::OriginalLost),
            None => Self::Free,
        }
    }

    /// Like [`LoanState::of`], but a record that was copied from another object counts as held.
    pub fn accepting_copy(meta: &ObjectMeta) -> Self {
        copied_record(meta).map_or_else(|| Self::of(meta), Self::Held)
    }

    pub fn holder(&self) -> Option<Owner> {
        match self {
            Self::Held(record) | Self::Returned(Some(record)) => Some(record.holder()),
            _ => None,
        }
    }
}

/// Returns the object's record if it was written for another object, with or without its mark.
pub(crate) fn copied_record(meta: &ObjectMeta) -> Option<LoanRecord> {
    let (LoanState::Free | LoanState::Unusable(ErrorKind::CopiedRecord(_))) = LoanState::of(meta)
    else {
        return None;
    };
    record_on(meta).filter(|record| Some(&*record.object_uid) != meta.uid())
}

/// Parses the record annotation, without checking that it is current or belongs to the object.
pub(super) fn record_on(meta: &ObjectMeta) -> Option<LoanRecord> {
    LoanRecord::parse(meta.annotation(RECORD_KEY)?).ok()
}

/// Whether the mark names `holder`, or a record that may be unreadable mentions it.
pub(crate) fn mentions(meta: &ObjectMeta, holder: &Owner) -> bool {
    match Mark::of(meta) {
        Some(mark) => mark.holder == token(holder.uid()),
        None => meta.annotation(RECORD_KEY).is_some_and(|text| text.contains(holder.uid())),
    }
}

/// The label that a borrowed object carries for as long as its loan runs.
pub const MARK_KEY: &str = "podindex/loan";

const RETURNED: &str = "returned";

/// The parsed label that says whether a loan is running. It is a label because `kubectl rollout
/// undo` replaces annotations but not labels.
///
/// Its text is the holder's [`token`], a dot, and the serial of the current record or `returned`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Mark<'a> {
    pub holder: &'a str,
    /// `None` once the fields are restored, and only the mark and the record are left to remove.
    pub serial: Option<&'a str>,
}

impl<'a> Mark<'a> {
    pub fn of(meta: &'a ObjectMeta) -> Option<Self> {
        meta.labels.as_ref()?.get(MARK_KEY).map(|text| Self::parse(text))
    }

    pub fn parse(text: &'a str) -> Self {
        let (holder, serial) = text.rsplit_once('.').unwrap_or((text, ""));
        Self { holder, serial: Some(serial).filter(|&serial| serial != RETURNED) }
    }
}

impl fmt::Display for Mark<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.holder, self.serial.unwrap_or(RETURNED))
    }
}

/// Returns `uid` as a label value: itself if it is valid and at most 36 bytes, or else its digest.
pub(crate) fn token(uid: &str) -> String {
    if (1..=36).contains(&uid.len()) && is_label_value(uid) {
        uid.to_owned()
    } else {
        stable_digest(uid)
    }
}

/// Caches what a live read showed of fields that the watch cache may lack, to save the next read.
pub(crate) struct ServerReading {
    version: Option<String>,
    /// The generation, or `None` if the terms override metadata, which does not bump it.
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

    /// Makes a reading from the cache. `None` if `cached` lacks an override, or if an override is a
    /// removal, since a field that the cache has trimmed looks removed too.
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
        let overrides_metadata = terms.overrides.keys().any(is_metadata);
        Self {
            version: meta.resource_version.clone(),
            generation: if overrides_metadata { None } else { meta.generation },
            mark: Mark::of(meta).map(|mark| mark.to_string()),
            values: BTreeMap::new(),
            changed_by_others: Vec::new(),
        }
    }

    /// Merges in an `earlier` reading of the same version, made for another holder's conditions.
    pub fn absorb(&mut self, earlier: &Self) {
        if self.version == earlier.version {
            self.values.extend(earlier.values.clone());
            self.generation = self.generation.and(earlier.generation);
        }
    }

    /// Whether this reading is still valid for the object whose metadata is now `meta`.
    pub fn still_holds(&self, meta: &ObjectMeta) -> bool {
        let has_same_spec = self.generation.is_some() && self.generation == meta.generation;
        (has_same_spec || self.version == meta.resource_version)
            && self.mark.as_deref().map(Mark::parse) == Mark::of(meta)
    }

    pub fn value(&self, path: &Pointer) -> Option<&Value> {
        self.values.get(path)
    }
}
