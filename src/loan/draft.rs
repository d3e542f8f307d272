//! Builds the patches that borrow an object (override its fields and save the originals) or return
//! it. The *terms* say which fields to override with what. A change of terms is a return and a new
//! loan in one patch, so an override is never saved as an original.

use std::collections::{BTreeMap, BTreeSet};

use json_patch::{
    Patch, PatchOperation,
    jsonptr::{Pointer, PointerBuf},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use super::{
    ErrorKind, Terms,
    document::{Document, original},
    field::{Field, Original, ancestors, at, is_same},
    managers,
    paths::{
        check_keeps_volume_claims, check_paths, check_safe_to_override, mark_path, record_path,
    },
    record::LoanRecord,
    state::{Mark, token},
};
use crate::{
    annotations::MAX_BYTES,
    object::{
        patch::{are_unambiguous, guarded},
        secret::is_secret,
    },
};

/// A planned loan: the object with its overrides applied, and the record that is still to be
/// written.
#[derive(Clone)]
pub(crate) struct Draft {
    pub(super) document: Document,
    /// The object as it would be with no loan.
    pub(super) restored: Value,
    pub(super) record: LoanRecord,
    /// The fields that others have changed, sorted. They keep their values and record entries.
    pub changed_by_others: Vec<PointerBuf>,
}

impl Draft {
    /// Plans a loan under `terms`. `held` is the object's current record, if it is on loan. Returns
    /// `None` if all overrides are conditional and no condition holds.
    pub(super) fn new(
        mut document: Document,
        meta: &ObjectMeta,
        terms: &Terms,
        held: Option<&LoanRecord>,
    ) -> Result<Option<Self>, ErrorKind> {
        let live = document.json.clone();
        // During a loan, a path in the terms keeps pointing to the same list item even if that
        // moves. So each recorded field is paired with where it is now.
        let earlier = held.iter().flat_map(|record| &record.fields);
        let earlier: BTreeMap<&PointerBuf, (&Field, Option<Field>)> =
            earlier.map(|field| (&field.path, (field, field.locate(&document.json)))).collect();
        let changed = match held {
            Some(record) => undo(&mut document, record)?,
            None => Vec::new(),
        };
        let restored = document.json.clone();

        // `ours` are the fields to write. `fields` starts with those that others have changed.
        let mut ours = Vec::new();
        let mut fields = Vec::new();
        for (path, wanted) in terms.overrides.iter() {
            let entry = earlier.get(path).map(|(entry, _)| *entry);
            if let Some(entry) = entry
                && changed.binary_search(path).is_ok()
            {
                fields.push(entry.clone());
                continue;
            }
            let located = earlier.get(path).and_then(|(_, located)| located.as_ref());
            let place = located.map_or(path, |located| &located.path);
            document.require_unchanged(place);
            if wanted.applies_to(document.get(place)) {
                let mut field = new_field(&document, place, &wanted.value)?;
                let unchanged = entry.filter(|entry| entry.r#override == wanted.value);
                field.filled = unchanged.map(|entry| entry.filled.clone()).unwrap_or_default();
                ours.push((path, field));
            }
        }
        if ours.is_empty() && fields.is_empty() && !terms.overrides.is_empty() {
            return Ok(None);
        }
        check_paths(ours.iter().map(|(_, field)| &*field.path)).map_err(ErrorKind::malformed)?;
        for (_, field) in &ours {
            document.write(&field.path, &field.r#override)?;
        }
        let overrides = terms.overrides.iter().map(|(path, wanted)| (path, &wanted.value));
        check_safe_to_override(&restored, &document.json, overrides)?;
        check_keeps_volume_claims(&live, &document.json)?;

        let overridden: BTreeSet<PointerBuf> =
            ours.iter().map(|(_, field)| field.path.clone()).collect();
        for (path, field) in ours {
            let field = field.described_in(&document.json, &overridden);
            let is_as_before = field.path == *path && earlier.contains_key(path);
            if !is_as_before && field.is_ambiguous(&document.json) {
                return Err(ErrorKind::AmbiguousItem(path.clone()));
            }
            fields.push(field.moved_to(path));
        }
        fields.sort_by(|one, other| one.path.cmp(&other.path));
        let mut record = LoanRecord::new(meta, terms.holder(), fields);
        record.api_version = restored["apiVersion"].as_str().map(str::to_owned);
        if let Some(held) = held {
            record.side_effects = held.side_effects.clone();
            record.managers = held.managers.clone();
        }
        Ok(Some(Self { document, restored, record, changed_by_others: changed }))
    }

    /// Whether `held` already has these overrides, for this object and in the current format.
    pub(super) fn is_already_in(&self, held: &LoanRecord) -> bool {
        fn overrides(record: &LoanRecord) -> impl Iterator<Item = (&PointerBuf, &Value)> {
            record.fields.iter().map(|field| (&field.path, &field.r#override))
        }
        held.is_up_to_date(self.record.api_version.as_deref())
            && held.object_uid == self.record.object_uid
            && overrides(held).eq(overrides(&self.record))
    }

    /// Writes the record annotation and the mark label, and returns the finished document.
    pub(super) fn seal(mut self, meta: &ObjectMeta) -> Result<(Document, LoanRecord), ErrorKind> {
        self.record.seal(meta);
        self.document.write(&record_path(), &self.record.text().into())?;
        self.document.write(&mark_path(), &self.record.mark.clone().into())?;

        let annotations = self.document.get(Pointer::from_static("/metadata/annotations"));
        let entries = annotations.as_object().into_iter().flatten();
        let size = entries.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
        if size > MAX_BYTES {
            return Err(ErrorKind::TooLarge(size));
        }
        Ok((self.document, self.record))
    }

    /// Returns the patch that makes the loan, and the record that it writes.
    pub fn patch(&self, object: &DynamicObject) -> Result<(Patch, LoanRecord), ErrorKind> {
        let (document, record) = self.clone().seal(&object.metadata)?;
        Ok((patch_by_generation(&object.metadata, document), record))
    }

    /// Completes the record from `preview`, the result of a dry run of the patch by `manager`.
    pub fn learn(
        &mut self,
        object: &DynamicObject,
        preview: &DynamicObject,
        manager: &str,
    ) -> Result<(), ErrorKind> {
        let (sent, _) = self.clone().seal(&object.metadata)?;
        let stored = json!(preview);
        let is_lost = |path: &PointerBuf| at(&stored, path) != sent.get(path);
        if let Some(field) = [mark_path(), record_path()].into_iter().find(is_lost) {
            return Err(ErrorKind::NotRecorded { field });
        }
        self.learn_side_effects(&stored)?;
        let before = entries(&object.metadata);
        let after = entries(&preview.metadata);
        // Save the manager's own entries only before the loan: later they include borrowed fields.
        if Mark::of(&object.metadata).is_none() && self.record.managers.is_empty() {
            self.record.managers = managers::entries_of(before, manager);
        }
        managers::save_losses(&mut self.record.managers, before, after, manager);
        Ok(())
    }

    /// Compares the draft with `preview`, the result of a dry run. Records the defaults that the
    /// server filled in within each override, and the other fields that it changed (side effects).
    fn learn_side_effects(&mut self, preview: &Value) -> Result<(), ErrorKind> {
        let is_secret = is_secret(&self.restored);
        let mut overridden = BTreeSet::new();
        let mut ours = Vec::new();
        for field in &mut self.record.fields {
            let Some(Field { path, .. }) = field.locate(&self.document.json) else { continue };
            overridden.insert(path.clone());
            if self.changed_by_others.binary_search(&field.path).is_ok() {
                continue;
            }
            let stored = at(preview, &path);
            field.filled.clear();
            if !fills_in(&field.r#override, stored, &mut PointerBuf::new(), &mut field.filled) {
                let field = field.path.clone();
                // The error for a Secret leaves out the value.
                return Err(if is_secret {
                    ErrorKind::SecretData(field)
                } else {
                    ErrorKind::NotStoredAsWritten { field, stored: Box::new(stored.clone()) }
                });
            }
            ours.push((field, path));
        }

        let on_override_path = overridden.iter().flat_map(|path| ancestors(path)).collect();
        let mut comparison =
            Comparison { overridden: &overridden, on_override_path, differences: Vec::new() };
        // Side effects on a Secret are not saved, because that would copy its data to an
        // annotation.
        if !is_secret {
            comparison.visit(&mut PointerBuf::new(), &self.document.json, preview);
        }
        let changed = overridden.iter().chain(&comparison.differences).cloned().collect();
        for (field, path) in ours {
            // List items are described where they are now, but recorded under the terms' path.
            let described = field.moved_to(&path).described_in(preview, &changed);
            *field = described.moved_to(&field.path);
        }
        self.record.side_effects.clear();
        for path in comparison.differences {
            let original = original(&self.restored, &path)?;
            let stored = at(preview, &path).clone();
            let side_effect = Field::new(path, original, stored).described_in(preview, &changed);
            self.record.side_effects.push(side_effect);
        }
        self.record.count_equal_values(preview);
        Ok(())
    }
}

/// Restores the fields of `record`. Returns the sorted paths of those that someone else has
/// changed.
pub(super) fn undo(
    document: &mut Document,
    record: &LoanRecord,
) -> Result<Vec<PointerBuf>, ErrorKind> {
    let fields = record.untraceable_in(&document.json);
    if !fields.is_empty() {
        return Err(ErrorKind::FieldsMoved { fields });
    }
    // Side effects are undone only if at least one override is still in place. They go first,
    // because they may lie in a parent that the override created.
    if record.fields.iter().any(|field| field.locate_intact(&document.json).is_some()) {
        document.restore(&record.side_effects)?;
    }
    let mut changed: Vec<_> =
        document.restore(&record.fields)?.iter().map(|field| field.path.clone()).collect();
    changed.sort();
    Ok(changed)
}

/// Removes the record and the mark, which ends a loan.
pub(super) fn clear(document: &mut Document) -> Result<(), ErrorKind> {
    document.remove_entry(&record_path())?;
    document.remove_entry(&mark_path())
}

fn new_field(document: &Document, path: &Pointer, value: &Value) -> Result<Field, ErrorKind> {
    let original = match document.original(path)? {
        found @ Original::Value(_) => found,
        // A null override of an absent field creates no parents, so none need removing later.
        _ if value.is_null() => Original::AbsentFrom(path.to_buf()),
        absent => absent,
    };
    Ok(Field::new(path.to_buf(), original, value.clone()))
}

/// Whether `stored` equals `written` except for added members. Their paths are pushed to `filled`.
fn fills_in(
    written: &Value,
    stored: &Value,
    path: &mut PointerBuf,
    filled: &mut Vec<PointerBuf>,
) -> bool {
    if !has_same_shape(written, stored) {
        return is_same(written, stored);
    }
    members(written, stored).into_iter().all(|(key, inner, stored)| {
        let is_added = written.is_object() && written.get(&key).is_none();
        path.push_back(key);
        if is_added {
            filled.push(path.clone());
        }
        let fits = is_added || fills_in(inner, stored, path, filled);
        path.pop_back();
        fits
    })
}

/// Finds the paths outside the overrides at which a dry run's result differs from what was sent.
struct Comparison<'a> {
    overridden: &'a BTreeSet<PointerBuf>,
    /// The overridden paths and their ancestors.
    on_override_path: BTreeSet<&'a Pointer>,
    differences: Vec<PointerBuf>,
}

impl Comparison<'_> {
    fn visit(&mut self, path: &mut PointerBuf, expected: &Value, stored: &Value) {
        // Webhooks stamp the metadata on every update, and none of it belongs to a loan.
        let is_reserved = ["/apiVersion", "/kind", "/metadata", "/status"].contains(&path.as_str());
        if expected == stored || is_reserved || self.overridden.contains(path) {
            return;
        }
        if !has_same_shape(expected, stored) && !self.on_override_path.contains(path.as_ptr()) {
            return self.differences.push(path.clone());
        }
        for (key, expected, stored) in members(expected, stored) {
            path.push_back(key);
            self.visit(path, expected, stored);
            path.pop_back();
        }
    }
}

fn has_same_shape(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => one.len() == other.len(),
        _ => one.is_object() && other.is_object(),
    }
}

/// Each position that two lists share, or each key that either of two objects has, with the values
/// on both sides. An absent object counts as an empty one.
fn members<'a>(one: &'a Value, other: &'a Value) -> Vec<(String, &'a Value, &'a Value)> {
    if let (Value::Array(one), Value::Array(other)) = (one, other) {
        let items = one.iter().zip(other).enumerate();
        return items.map(|(position, (one, other))| (position.to_string(), one, other)).collect();
    }
    let keys =
        [one, other].into_iter().filter_map(Value::as_object).flat_map(|members| members.keys());
    BTreeSet::from_iter(keys).into_iter().map(|key| (key.clone(), &one[key], &other[key])).collect()
}

impl LoanRecord {
    /// Returns the first of the two patches that end a loan, and the fields that others have
    /// changed. The patch restores the remaining fields, and marks the loan as returned.
    pub fn restore_patch(
        &self,
        object: &DynamicObject,
    ) -> Result<(Patch, Vec<PointerBuf>), ErrorKind> {
        let mut document = Document::of(object)?;
        let changed_by_others = undo(&mut document, self)?;
        check_keeps_volume_claims(&json!(object), &document.json)?;
        let mark = Mark { holder: &token(self.holder().uid()), serial: None }.to_string();
        document.write(&mark_path(), &mark.into())?;
        document.write(&record_path(), &self.text().into())?;
        Ok((patch_by_generation(&object.metadata, document), changed_by_others))
    }

    /// Returns the fields that are not restored in `preview`, a dry run of the restoring patch.
    pub fn not_restored(&self, object: &DynamicObject, preview: &DynamicObject) -> Vec<PointerBuf> {
        let preview = json!(preview);
        let overridden = self.overridden_in(&json!(object)).into_iter();
        // The server may add defaults to a list, a map or an absent field, so those count as
        // restored once the override is gone.
        let is_not_restored = |field: &Field| match field.original.value() {
            Value::Null | Value::Array(_) | Value::Object(_) => field.is_intact(&preview),
            original => !is_same(original, at(&preview, &field.path)),
        };
        overridden.filter(is_not_restored).map(|field| field.path).collect()
    }
}

/// Returns the second patch that ends a loan. It removes the record and mark, and hands fields back
/// to their earlier managers. It must be separate, because changing a field takes ownership of it.
pub(crate) fn clear_patch(
    object: &DynamicObject,
    record: Option<&LoanRecord>,
    manager: &str,
) -> Result<Patch, ErrorKind> {
    let mut document = Document::of(object)?;
    let current = entries(&object.metadata);
    clear(&mut document)?;
    let saved = record.map(|record| &record.managers[..]).unwrap_or_default();
    let managers = managers::handed_back(current, saved, manager);
    // The API server treats an empty `managedFields` list as no change.
    if managers != current && !managers.is_empty() {
        document.write(Pointer::from_static("/metadata/managedFields"), &json!(managers))?;
    }
    Ok(guarded(&object.metadata, document.operations))
}

/// Whether two patches have the same `test` operations and resource version.
pub(crate) fn have_same_preconditions(one: &Patch, other: &Patch) -> bool {
    fn preconditions(patch: &Patch) -> impl Iterator<Item = &PatchOperation> {
        let is_version = |op: &PatchOperation| op.path() == "/metadata/resourceVersion";
        patch.iter().filter(move |op| matches!(op, PatchOperation::Test(_)) || is_version(op))
    }
    preconditions(one).eq(preconditions(other))
}

/// Builds a patch that tests `metadata.generation` in place of the resource version, so that
/// frequent status updates cannot starve it. The resource version is used after all for a kind
/// without a generation, or if a tested value has several JSON spellings that the server tells
/// apart.
fn patch_by_generation(meta: &ObjectMeta, mut document: Document) -> Patch {
    for field in ["uid", "generation", "labels", "deletionTimestamp"] {
        document.require_unchanged(&PointerBuf::from_tokens(["metadata", field]));
    }
    let tests = document.preconditions();
    if meta.generation.is_none() || !are_unambiguous(&tests) {
        return guarded(meta, document.operations);
    }
    Patch(tests.into_iter().chain(document.operations).collect())
}

fn entries(meta: &ObjectMeta) -> &[ManagedFieldsEntry] {
    meta.managed_fields.as_deref().unwrap_or_default()
}
