//! What an object's mark and record say together.

use kube_core::ObjectMeta;

use super::{
    ErrorKind, RECORD_KEY,
    managers::is_revived_by_rollback,
    mark::{Mark, token},
    record::LoanRecord,
};
use crate::object::{MetaExt, Owner};

pub(crate) enum LoanState {
    /// Not on loan. It may carry the record of a loan that has ended, which means nothing.
    Free,
    Held(LoanRecord),
    /// Its fields are restored. The record, if it is still there, has the managers to restore.
    Returned(Option<LoanRecord>),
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

    /// As [`LoanState::of`], but taking a record that was written for another object as this one's.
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

/// The object's record, if that was written for another object. A restore may have dropped its mark.
pub(crate) fn copied_record(meta: &ObjectMeta) -> Option<LoanRecord> {
    let (LoanState::Free | LoanState::Unusable(ErrorKind::CopiedRecord(_))) = LoanState::of(meta)
    else {
        return None;
    };
    record_on(meta).filter(|record| Some(&*record.object_uid) != meta.uid())
}

/// The record in the annotation, whether or not it counts.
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
