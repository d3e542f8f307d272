//! [`LoanRecord`]: the annotation that stores a borrowed object's holder and original values.
//! `docs/loan-record.md` describes the format, which later releases must still read.

use std::collections::BTreeSet;

use json_patch::jsonptr::{Pointer, PointerBuf};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::{DynamicObject, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ErrorKind, Terms,
    document::Document,
    draft::undo,
    field::{Field, at, is_same},
    managers::{self, borrower},
    paths::check_paths,
    state::{Mark, token},
};
use crate::object::{MetaExt, Owner, digest::stable_digest, owner::ControllerKey};

/// The annotation that holds a borrowed object's loan record.
pub const RECORD_KEY: &str = "podindex/loan";

const VERSION: u64 = 3;

/// The record of one loan. Version 2 lacks the API version and the fields' `items`. Version 1 also
/// lacks the mark, the side effects, the managers, and the fields' `filled` and `names`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct LoanRecord {
    version: u64,
    pub(super) object_uid: String,
    /// The API version of the object that the paths and values refer to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) api_version: Option<String>,
    /// The value of the mark label while this is the object's current record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
    holder: Holder,
    pub(super) fields: Vec<Field>,
    /// The other fields that the server changed along with the overrides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) side_effects: Vec<Field>,
    /// The fields that the loan took from each field manager.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) managers: Vec<ManagedFieldsEntry>,
}

/// The object that has borrowed the other, such as a maintenance window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Holder {
    api_version: String,
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    uid: String,
}

impl LoanRecord {
    pub(super) fn new(object: &ObjectMeta, holder: &Owner, fields: Vec<Field>) -> Self {
        let holder = Holder {
            api_version: holder.api_version().to_owned(),
            kind: holder.kind().to_owned(),
            namespace: holder.namespace().map(str::to_owned),
            name: holder.name().to_owned(),
            uid: holder.uid().to_owned(),
        };
        let object_uid = object.uid().unwrap_or_default().to_owned();
        Self {
            version: VERSION,
            object_uid,
            api_version: None,
            mark: None,
            holder,
            fields,
            side_effects: Vec::new(),
            managers: Vec::new(),
        }
    }

    /// Gives the record a mark that no other record of `object` has had or will have.
    pub(super) fn seal(&mut self, object: &ObjectMeta) {
        // Hashing the resource version too gives a later loan on the same terms another serial.
        let versioned = Self { mark: object.resource_version.clone(), ..self.clone() };
        let holder = token(&self.holder.uid);
        let serial = stable_digest(&versioned.text());
        self.mark = Some(Mark { holder: &holder, serial: Some(&serial) }.to_string());
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("a record holds only JSON")
    }

    /// Whether the record has the current format version, and was written at `api_version`.
    pub fn is_up_to_date(&self, api_version: Option<&str>) -> bool {
        self.version == VERSION && self.api_version.as_deref() == api_version
    }

    /// Returns the API version that the record was written at, if `object` was read at another.
    /// Older records do not store it, so it is then taken from `managedFields`.
    pub fn other_api_version<'a>(&'a self, object: &'a DynamicObject) -> Option<&'a str> {
        let noted = || borrower(object.metadata.managed_fields.as_deref()?)?.api_version.as_deref();
        let written = self.api_version.as_deref().or_else(noted)?;
        (written != object.types.as_ref()?.api_version).then_some(written)
    }

    pub fn paths(&self) -> Vec<PointerBuf> {
        self.fields.iter().map(|field| field.path.clone()).collect()
    }

    pub fn holder(&self) -> Owner {
        let Holder { api_version, kind, namespace, name, uid } = &self.holder;
        Owner::new(api_version, namespace.as_deref(), ControllerKey { uid, kind, name })
    }

    /// Checks that the record was written for `object`, by a holder whose scope covers it.
    pub fn check_belongs_to(&self, object: &ObjectMeta) -> Result<(), ErrorKind> {
        if self.object_uid != object.uid().unwrap_or_default() {
            Err(ErrorKind::CopiedRecord(self.object_uid.clone()))
        } else if !self.holder().scope().covers(object.namespace()) {
            Err(damaged("its holder is in another namespace"))
        } else {
            Ok(())
        }
    }

    /// Parses and validates a record of any known version.
    pub fn parse(text: &str) -> Result<Self, ErrorKind> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let Header { version } = serde_json::from_str(text).map_err(unparsable)?;
        if !(1..=VERSION).contains(&version) {
            return Err(ErrorKind::UnknownVersion(version));
        }
        let record: Self = serde_json::from_str(text).map_err(unparsable)?;
        let Holder { kind, name, uid, .. } = &record.holder;
        if [kind, name, uid].into_iter().any(String::is_empty) {
            return Err(damaged("its holder lacks a kind, name or UID"));
        }
        let mark_fits = match &record.mark {
            None => version == 1,
            Some(mark) => version > 1 && Mark::parse(mark).holder == token(uid),
        };
        if !mark_fits {
            return Err(damaged("its mark does not fit its version and holder"));
        }
        for fields in [&record.fields, &record.side_effects] {
            check_paths(fields.iter().map(|field| &*field.path)).map_err(damaged)?;
            if let Some(Field { path, .. }) = fields.iter().find(|field| !field.is_consistent()) {
                return Err(damaged(format_args!("the original of {path} names another path")));
            }
        }
        Ok(record)
    }

    pub(super) fn changed_in(&self, object: &Value) -> Vec<PointerBuf> {
        let changed = self.fields.iter().filter(|field| field.locate_intact(object).is_none());
        changed.map(|field| field.path.clone()).collect()
    }

    /// Whether this record already satisfies `terms`. `known` gives a field's current value, if
    /// known.
    pub fn meets(&self, terms: &Terms, known: impl Fn(&Pointer) -> Option<Value>) -> bool {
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

fn damaged(reason: impl ToString) -> ErrorKind {
    ErrorKind::DamagedRecord(reason.to_string())
}

/// Converts a parse error, cut off before any quoted text, which could come from a Secret.
fn unparsable(error: serde_json::Error) -> ErrorKind {
    damaged(error.to_string().split('"').next().unwrap_or_default().trim_end())
}

/// Whether a holder's backup copy of a record is still needed, when the object's mark does not name
/// it. A copy is saved first, so its loan may never have begun, or its mark may have been removed.
pub(crate) enum CopyStatus {
    /// No field needs the copy's original.
    Obsolete,
    /// The copy's loan is still running.
    Running,
    /// These fields may still need the copy's originals.
    InDoubt(Vec<PointerBuf>),
}

/// Whether the record on an object has a backup copy. A record from an old manifest has none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backing {
    Copied,
    Uncopied,
}

impl LoanRecord {
    /// Judges this copy by the values in `object` alone.
    pub fn status(&self, object: &DynamicObject) -> CopyStatus {
        let json = json!(object);
        self.status_of(self.overridden_in(&json), &json)
    }

    /// Judges this copy for an `object` with no mark, also using what the field `manager` owns.
    pub fn status_on_free(&self, object: &DynamicObject, manager: &str) -> CopyStatus {
        if object.metadata.annotation(RECORD_KEY) == Some(&self.text()) {
            return CopyStatus::Running;
        }
        let entries = object.metadata.managed_fields.as_deref().unwrap_or_default();
        let json = json!(object);
        let mut overridden = self.overridden_in(&json);
        let has_gained = managers::has_gained(entries, &self.managers, manager);
        // A removal owns no field in `managedFields`, so the field's absence is its only trace.
        if overridden.iter().any(|field| has_gained || field.r#override.is_null()) {
            return CopyStatus::Running;
        }
        overridden
            .retain(|field| !managers::is_owned_only_by_others(entries, &field.path, manager));
        self.status_of(overridden, &json)
    }

    /// Judges this copy for an `object` that is on loan under another record, `current`.
    pub fn status_beside(
        &self,
        current: &LoanRecord,
        backing: Backing,
        object: &DynamicObject,
    ) -> Result<CopyStatus, ErrorKind> {
        let mut returned = Document::of(object)?;
        undo(&mut returned, current)?;
        let mut overridden = self.overridden_in(&returned.json);
        if overridden.is_empty() && backing == Backing::Uncopied {
            overridden = self.overridden_in(&json!(object));
            overridden
                .retain(|field| !is_same(at(&returned.json, &field.path), field.original.value()));
        }
        Ok(self.status_of(overridden, &returned.json))
    }

    fn status_of(&self, overridden: Vec<Field>, object: &Value) -> CopyStatus {
        let mut fields = self.untraceable_in(object);
        fields.extend(overridden.into_iter().map(|field| field.path));
        if fields.is_empty() { CopyStatus::Obsolete } else { CopyStatus::InDoubt(fields) }
    }
}

/// An original may be discarded only if it is back in the object, or if someone else has set that
/// same field. A missing override proves neither, because the override may have moved, alone or
/// with its list item.
impl LoanRecord {
    /// Returns the fields that still hold an override in `object`, each at its current path.
    pub(super) fn overridden_in(&self, object: &Value) -> Vec<Field> {
        located_intact(self.fields.iter().filter(|field| field.is_change()), object)
    }

    /// Returns the fields that can be neither restored nor safely discarded. `object` must be at
    /// the record's API version.
    pub(super) fn untraceable_in(&self, object: &Value) -> Vec<PointerBuf> {
        let traced = self.traced_in(object);
        let is_lost = |field: &&Field| !is_accounted_for(field, object, &traced);
        let overrides =
            self.fields.iter().filter(|field| is_lost(field) || is_partly_left(field, object));
        // Side effects matter only while an override remains, and a removal leaves nothing to
        // trace.
        let side_effects = if traced.is_empty() { &[][..] } else { &self.side_effects };
        let side_effects = side_effects.iter().filter(|effect| !effect.r#override.is_null());
        overrides.chain(side_effects.filter(is_lost)).map(|field| field.path.clone()).collect()
    }

    /// Records, for each override within a list, how many other places have that value by chance.
    pub(super) fn count_equal_values(&mut self, object: &Value) {
        let traced = self.traced_in(object);
        for field in &mut self.fields {
            let is_in_list = !field.names.is_empty() || !field.items.is_empty();
            if is_in_list && !field.r#override.is_null() && field.locate_intact(object).is_some() {
                field.alike = Some(untraced_copies(field, object, &traced).len());
            }
        }
    }

    /// Returns the current paths of the intact overrides and, if there are any, of side effects.
    fn traced_in(&self, object: &Value) -> BTreeSet<PointerBuf> {
        let mut traced = located_intact(&self.fields, object);
        if !traced.is_empty() {
            traced.extend(located_intact(&self.side_effects, object));
        }
        traced.into_iter().map(|field| field.path).collect()
    }
}

/// Whether `field` is intact, restored, or provably changed by someone else.
fn is_accounted_for(field: &Field, object: &Value, traced: &BTreeSet<PointerBuf>) -> bool {
    let located = field.locate(object);
    if !field.is_change() || located.as_ref().is_some_and(|found| found.is_intact(object)) {
        return true;
    }
    let untraced_copies = || untraced_copies(field, object, traced);
    if located.is_some_and(|found| !at(object, &found.path).is_null()) {
        // An extra copy of the override may be the borrowed item, renamed while another took its
        // name.
        return field.is_back(object)
            || field.alike.is_none_or(|alike| untraced_copies().len() <= alike);
    }
    if field.original.value().is_null() {
        // There is no original to lose, and tools often prune a field that a loan has added.
        return untraced_copies().iter().all(|path| path.last() != field.path.last());
    }
    // The field is back, or was deleted. If the override is a removal, a move would look the same.
    field.is_back(object) || (!field.r#override.is_null() && untraced_copies().is_empty())
}

/// Whether someone has edited an overridden list or map, but left part of the override in it.
fn is_partly_left(field: &Field, object: &Value) -> bool {
    fn remains(r#override: &Value, original: &Value, current: &Value) -> bool {
        let has = |list: &Value, item| {
            list.as_array().is_some_and(|items| items.iter().any(|other| is_same(other, item)))
        };
        match r#override {
            Value::Null => false,
            Value::Object(members) => {
                members.iter().any(|(key, value)| remains(value, &original[key], &current[key]))
            }
            Value::Array(items) => {
                items.iter().any(|item| has(current, item) && !has(original, item))
            }
            _ => is_same(r#override, current) && !is_same(r#override, original),
        }
    }
    let Some(found) = field.locate(object) else { return false };
    !found.is_intact(object)
        && remains(&found.r#override, found.original.value(), at(object, &found.path))
}

/// Returns the paths that hold the override value of `field`, other than the `traced` ones.
fn untraced_copies(
    field: &Field,
    object: &Value,
    traced: &BTreeSet<PointerBuf>,
) -> Vec<PointerBuf> {
    let mut found = Vec::new();
    find_override(field, object, &mut PointerBuf::new(), &mut found);
    found.retain(|path| !traced.contains(path));
    found
}

fn located_intact<'a>(fields: impl IntoIterator<Item = &'a Field>, object: &Value) -> Vec<Field> {
    fields.into_iter().filter_map(|field| field.locate_intact(object)).collect()
}

/// Adds each path within `value` that holds the override of `field`.
fn find_override(field: &Field, value: &Value, path: &mut PointerBuf, found: &mut Vec<PointerBuf>) {
    if ["/status", "/metadata/managedFields", "/metadata/generation"].contains(&path.as_str()) {
        return;
    }
    if field.is_override(value) {
        found.push(path.clone());
    }
    let members =
        value.as_object().into_iter().flatten().map(|(key, member)| (key.clone(), member));
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(n, item)| (n.to_string(), item));
    for (key, inner) in members.chain(items) {
        path.push_back(key);
        find_override(field, inner, path, found);
        path.pop_back();
    }
}
