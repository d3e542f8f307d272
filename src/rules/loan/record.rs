//! The stored format, which `docs/loan-record.md` describes. Later releases must read it as it is.

use json_patch::jsonptr::{Pointer, PointerBuf};
use kube_core::Resource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, ErrorKind, FieldError};
use crate::data::{
    meta::MetaExt,
    owner::{ControllerKey, Owner},
};

/// The annotation that holds a borrowed object's loan record.
pub const RECORD_KEY: &str = "podindex/loan";

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Record {
    version: u64,
    object_uid: String,
    holder: Holder,
    pub fields: Vec<Field>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Holder {
    api_version: String,
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    uid: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Field {
    pub path: PointerBuf,
    pub original: Original,
    /// `null` stands for absent.
    pub r#override: Value,
}

/// What was at a path.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Original {
    Value(Value),
    /// Nothing, from this point of the path on.
    AbsentFrom(PointerBuf),
    /// Nothing, because this ancestor was `null`.
    NullAt(PointerBuf),
}

impl Record {
    pub fn new(object: &impl Resource, holder: &Owner, fields: Vec<Field>) -> Self {
        let holder = Holder {
            api_version: holder.api_version().to_owned(),
            kind: holder.kind().to_owned(),
            namespace: holder.namespace().map(str::to_owned),
            name: holder.name().to_owned(),
            uid: holder.uid().to_owned(),
        };
        let object_uid = object.meta().uid().unwrap_or_default().to_owned();
        Self { version: VERSION, object_uid, holder, fields }
    }

    pub fn read(object: &impl Resource) -> Result<Option<Self>, Error> {
        let meta = object.meta();
        let Some(text) = meta.annotation(RECORD_KEY) else { return Ok(None) };
        let record = Self::parse(text).map_err(|kind| kind.on(object))?;
        if record.object_uid != meta.uid().unwrap_or_default() {
            return Err(ErrorKind::CopiedRecord(record.object_uid).on(object));
        }
        if !record.holder().scope().covers(meta.namespace()) {
            return Err(damaged("its holder is in another namespace").on(object));
        }
        Ok(Some(record))
    }

    pub fn holder(&self) -> Owner {
        let Holder { api_version, kind, namespace, name, uid } = &self.holder;
        Owner::new(api_version, namespace.as_deref(), ControllerKey { uid, kind, name })
    }

    fn parse(text: &str) -> Result<Self, ErrorKind> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let Header { version } = serde_json::from_str(text).map_err(damaged)?;
        if version != VERSION {
            return Err(ErrorKind::UnknownVersion(version));
        }
        let record: Self = serde_json::from_str(text).map_err(damaged)?;
        let Holder { kind, name, uid, .. } = &record.holder;
        if [kind, name, uid].into_iter().any(String::is_empty) {
            return Err(damaged("its holder lacks a kind, name or UID"));
        }
        check_paths(record.fields.iter().map(|field| &*field.path)).map_err(damaged)?;
        for Field { path, original, .. } in &record.fields {
            let on_path = match original {
                Original::Value(_) => true,
                Original::AbsentFrom(gap) => !gap.is_root() && path.starts_with(gap),
                Original::NullAt(gap) => !gap.is_root() && path.starts_with(gap) && path != gap,
            };
            if !on_path {
                return Err(damaged(format_args!("the original of {path} names another path")));
            }
        }
        Ok(record)
    }
}

fn damaged(reason: impl ToString) -> ErrorKind {
    ErrorKind::DamagedRecord(reason.to_string())
}

/// Checks that each path may be overridden, and that none lies within another.
pub(super) fn check_paths<'a>(paths: impl Iterator<Item = &'a Pointer>) -> Result<(), FieldError> {
    let mut paths: Vec<&Pointer> = paths.collect();
    if let Some(reserved) = paths.iter().find(|path| is_reserved(path)) {
        return Err(FieldError::Reserved(reserved.to_buf()));
    }
    // In this order, a path that has others within it stands right before the first of them.
    paths.sort_by(|one, other| one.tokens().cmp(other.tokens()));
    match paths.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
        Some(pair) => Err(FieldError::Overlap(pair[0].to_buf(), pair[1].to_buf())),
        None => Ok(()),
    }
}

fn is_reserved(path: &Pointer) -> bool {
    let tokens: Vec<String> = path.tokens().map(|token| token.decoded().into_owned()).collect();
    match tokens.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["metadata", "annotations", key] => key == RECORD_KEY,
        ["metadata", "labels", _] => false,
        [] | ["apiVersion" | "kind" | "metadata" | "status", ..] => true,
        _ => false,
    }
}
