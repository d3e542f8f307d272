//! The errors of loans. In a loan, a *holder* overrides the fields of an object that its *terms*
//! name, and later restores them. The object carries a *mark* (a label) and a *record* of the
//! originals (an annotation), and a ControllerRevision has a *copy* of that record.

use json_patch::jsonptr::PointerBuf;
use kube_core::Resource;
use serde_json::Value;

use crate::object::ObjectName;

/// An object that can be neither borrowed nor given back. It is left as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{object}: {kind}")]
#[non_exhaustive]
pub struct Error {
    /// The object.
    pub object: ObjectName,
    /// What is wrong with the object.
    pub kind: ErrorKind,
}

/// What is wrong with an object or its loan record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The record does not follow its format. The string says how.
    #[error("damaged loan record: {0}")]
    DamagedRecord(String),
    /// The record has this unknown format version, as when a later release wrote it.
    #[error("loan record of unknown version {0}")]
    UnknownVersion(u64),
    /// The record was written for the object with this UID. Deployments copy their annotations to
    /// their ReplicaSets, and so do backups and `kubectl get | kubectl apply`. If the originals
    /// are right for this object, [accept](crate::runtime::Loans::accept) them.
    #[error("loan record copied from the object with UID {0:?}")]
    CopiedRecord(String),
    /// This path leads through a scalar or past the end of a list, or would remove a list item.
    #[error("cannot write {0}: the object has no such place")]
    NoSuchPlace(PointerBuf),
    /// This path leads through a list item that could not be told apart from another item later.
    #[error("cannot follow {0}, since another item of its list would look the same")]
    AmbiguousItem(PointerBuf),
    /// These fields are not as the loan left them, but their overrides may remain, moved or in
    /// part. The record and its copy are kept.
    #[error(
        "cannot find {} as the loan left it; undo that change, or set all fields as they should be, remove the \
         label and the annotation podindex/loan, and delete the copy",
        list(.fields)
    )]
    #[non_exhaustive]
    FieldsMoved {
        /// The paths that the fields had.
        fields: Vec<PointerBuf>,
    },
    /// A rollback has brought back an earlier record and its overrides of these fields. A new loan
    /// would save those overrides as the originals.
    #[error(
        "a rollback has brought back an earlier override of {}; set that as it should be, for which \
         the annotation podindex/loan has the original, or remove that annotation",
        list(.fields)
    )]
    #[non_exhaustive]
    EarlierOverride {
        /// The fields.
        fields: Vec<PointerBuf>,
    },
    /// The record needs this API version, which is not served. The record and its copy are kept.
    #[error("its loan was recorded at {0}, which the server does not serve")]
    VersionNotServed(String),
    /// The override would read back as something else, and so look like someone else's change.
    #[error("the override of {field} reads back as {stored}")]
    #[non_exhaustive]
    NotStoredAsWritten {
        /// The overridden field.
        field: PointerBuf,
        /// The value that the server would store, with `null` for absent.
        stored: Box<Value>,
    },
    /// The object does not convert to or from JSON, as when an override has the wrong type.
    #[error("does not fit its type: {0}")]
    Malformed(String),
    /// The overrides would change the labels that made the object match.
    #[error("the overrides would stop it from matching the selector")]
    StopsMatching,
    /// The record would bring the annotations to this many bytes, which is over the limit.
    #[error("the loan record would bring its annotations to {0} bytes, over the limit of 256 KiB")]
    TooLarge(usize),
    /// The object is marked as on loan, but its record is gone or is that of another loan, as after
    /// `kubectl rollout undo`, and no copy of it is at hand.
    #[error(
        "it is on loan, but the record of its original values is lost; set its fields as they \
         should be, then remove the label podindex/loan"
    )]
    OriginalLost,
    /// Saving this field could put a Secret's data in an annotation. Of a Secret, only the labels
    /// can be overridden: set to text, or removed.
    #[error("cannot override {0} of a Secret")]
    SecretData(PointerBuf),
    /// The API server would not let this field be changed back.
    #[error("a change to {0} could not be undone")]
    Irreversible(PointerBuf),
    /// The object is a StatefulSet that would delete PersistentVolumeClaims when the loan, or its
    /// end, scales it down.
    #[error(
        "it would delete claims when it is scaled down, by the loan or at its end; terms that scale it down \
         can also set /spec/persistentVolumeClaimRetentionPolicy/whenScaled to Retain"
    )]
    DeletesClaims,
    /// The holder's copy of a record has originals that the object's own record lacks, and they may
    /// still be needed, such as after an old manifest has replaced the object. The copy is kept.
    #[error(
        "the ControllerRevision {copy} may have the original of {}; set that by hand to what it \
         should be, or delete the revision if it is out of date",
        list(.fields)
    )]
    #[non_exhaustive]
    OriginalInDoubt {
        /// The ControllerRevision.
        copy: ObjectName,
        /// The fields that have the copy's overrides.
        fields: Vec<PointerBuf>,
    },
    /// A dry run shows that the server would not store the mark or the record.
    #[error("cannot be borrowed, since a webhook or a policy removes or rewrites {field}")]
    #[non_exhaustive]
    NotRecorded {
        /// The label or the annotation.
        field: PointerBuf,
    },
    /// The API server refuses the patch that restores the object, or would keep an override despite
    /// it.
    #[error(
        "the API server refuses its return: {cause}; remove that cause, or set {} by hand to \
         something else, which the return then leaves",
        list(.fields)
    )]
    #[non_exhaustive]
    ReturnRefused {
        /// The server's message.
        cause: String,
        /// The overridden fields.
        fields: Vec<PointerBuf>,
    },
}

impl ErrorKind {
    pub(crate) fn on(self, object: &impl Resource) -> Error {
        Error { object: ObjectName::of(object), kind: self }
    }

    pub(crate) fn malformed(error: impl ToString) -> Self {
        Self::Malformed(error.to_string())
    }
}

fn list(fields: &[PointerBuf]) -> String {
    Vec::from_iter(fields.iter().map(|field| field.as_str())).join(" and ")
}

/// A field that no loan can override.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FieldError {
    /// The path is the whole object, its type, its status, metadata other than one label or
    /// annotation, or the label or annotation `podindex/loan`.
    #[error("field \"{0}\" cannot be overridden")]
    Reserved(PointerBuf),
    /// The two paths are the same field, or one lies within the other.
    #[error("fields {0} and {1} overlap")]
    Overlap(PointerBuf, PointerBuf),
}
