//! The patches that `runtime` sends, made from the server's own document.

use json_patch::{
    Patch, PatchOperation,
    jsonptr::{Pointer, PointerBuf},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use super::{
    ErrorKind,
    document::Document,
    draft::{Draft, clear, undo},
    field::{Field, at, is_same},
    managers,
    paths::{mark_path, record_path},
    record::LoanRecord,
    state::{Mark, token},
};
use crate::object::patch::{are_unambiguous, guarded};

impl Draft {
    /// The patch as far as it is known, and the record that it writes.
    pub fn patch(&self, object: &DynamicObject) -> Result<(Patch, LoanRecord), ErrorKind> {
        let (document, record) = self.clone().seal(&object.metadata)?;
        Ok((tolerant_patch(&object.metadata, document), record))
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
        if Mark::of(&object.metadata).is_none() && self.record.managers.is_empty() {
            self.record.managers = managers::own_entries(before, manager);
        }
        managers::save_losses(&mut self.record.managers, before, after, manager);
        Ok(())
    }
}

impl LoanRecord {
    /// The first patch of a return, and the fields that it leaves to others. It restores the rest,
    /// and says so in the mark.
    pub fn restoring(&self, object: &DynamicObject) -> Result<(Patch, Vec<PointerBuf>), ErrorKind> {
        let mut document = Document::of(object)?;
        let changed_by_others = undo(&mut document, self)?;
        let mark = Mark { holder: &token(self.holder().uid()), serial: None }.to_string();
        document.write(&mark_path(), &mark.into())?;
        document.write(&record_path(), &self.text().into())?;
        Ok((tolerant_patch(&object.metadata, document), changed_by_others))
    }

    /// The fields whose originals are not back in `preview`, the result of a dry run of that patch.
    pub fn not_restored(&self, object: &DynamicObject, preview: &DynamicObject) -> Vec<PointerBuf> {
        let preview = json!(preview);
        let overridden = self.overridden_in(&json!(object)).into_iter();
        // The server may fill in a list or a map, or a field that was absent.
        let is_changed = |field: &Field| match field.original.value() {
            Value::Null | Value::Array(_) | Value::Object(_) => field.is_intact(&preview),
            original => !is_same(original, at(&preview, &field.path)),
        };
        overridden.filter(is_changed).map(|field| field.path).collect()
    }

    /// Whether the loan meets `terms` as it stands, as far as the record alone can tell.
    pub fn meets(&self, terms: &super::Terms, known: impl Fn(&Pointer) -> Option<Value>) -> bool {
        let mut fields = self.fields.iter().peekable();
        let each_is_met = terms.overrides.iter().all(|(path, wanted)| {
            match fields.next_if(|field| field.path == *path) {
                Some(field) => {
                    field.r#override == wanted.value && wanted.applies_to(field.original.value())
                }
                None => wanted.is_declined_by(known(path)),
            }
        });
        each_is_met && fields.next().is_none()
    }
}

/// The second patch of a return. It has to be one of its own, since a patch that changes a field
/// takes it again, whatever it says about managers.
pub(crate) fn clearing(
    object: &DynamicObject,
    record: Option<&LoanRecord>,
    manager: &str,
) -> Result<Patch, ErrorKind> {
    let mut document = Document::of(object)?;
    let current = entries(&object.metadata);
    clear(&mut document)?;
    let saved = record.map(|record| &record.managers[..]).unwrap_or_default();
    let managers = managers::handed_back(current, saved, manager);
    // To the API server, an empty list means no change.
    if managers != current && !managers.is_empty() {
        document.write(Pointer::from_static("/metadata/managedFields"), &json!(managers))?;
    }
    Ok(guarded(&object.metadata, document.operations))
}

/// Whether two patches rest on the same state of their object.
pub(crate) fn have_same_preconditions(one: &Patch, other: &Patch) -> bool {
    fn preconditions(patch: &Patch) -> impl Iterator<Item = &PatchOperation> {
        let is_version = |it: &PatchOperation| it.path() == "/metadata/resourceVersion";
        patch.iter().filter(move |it| matches!(it, PatchOperation::Test(_)) || is_version(it))
    }
    preconditions(one).eq(preconditions(other))
}

/// Where a generation tracks the spec, it takes the place of the resource version, so that status
/// updates cannot starve the patch.
fn tolerant_patch(meta: &ObjectMeta, mut document: Document) -> Patch {
    for field in ["uid", "generation", "labels", "deletionTimestamp"] {
        document.rely_on(&PointerBuf::from_tokens(["metadata", field]));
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
