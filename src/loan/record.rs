//! [`LoanRecord`]: the annotation that stores a borrowed object's holder and original values.
//! `docs/loan-record.md` describes the format, which later releases must still read.

use json_patch::jsonptr::{Pointer, PointerBuf};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::{DynamicObject, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ErrorKind, Terms,
    field::Field,
    managers::borrower,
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

    /// Whether this record already satisfies `terms`. `known` gives a field's value, if it can.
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
