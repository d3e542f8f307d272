//! Decides the next step of a loan from an object's latest version: borrow it (override its fields
//! on behalf of a *holder*), keep it, or return it (restore the originals).

use std::collections::BTreeSet;

use json_patch::jsonptr::Pointer;
use kube_core::{DynamicObject, ObjectMeta};
use serde_json::json;

use super::{
    ErrorKind, Terms,
    document::Document,
    draft::Draft,
    record::LoanRecord,
    state::{LoanState, Mark, mentions, record_on},
};
use crate::object::Owner;

/// What the caller wants done with an object.
#[derive(Clone, Debug)]
pub(crate) enum Intent {
    /// Borrow the object under these terms, or return it if they do not cover it.
    Follow(Terms),
    /// Like `Follow`, but a record copied from another object counts as the holder's own.
    Accept(Terms),
    /// Return the object if this owner holds it.
    GiveBack(Owner),
    /// Return the object, using a record that was copied from another object.
    GiveBackCopy,
    /// Remove a leftover `returned` mark (the loan's label) whose record (its annotation) is gone.
    ClearReturned,
}

/// The next step for an object.
pub(crate) enum Verdict {
    Leave,
    /// Another holder has borrowed the object.
    Taken(Owner),
    /// The object stays on loan under this record.
    Keep(LoanRecord),
    Borrow(Box<Draft>),
    GiveBack(LoanRecord),
    /// The fields are already restored, so only the mark and the record are left to remove.
    Clear(Option<LoanRecord>),
}

impl Intent {
    pub fn state_of(&self, meta: &ObjectMeta) -> LoanState {
        if self.accepts_copies() { LoanState::accepting_copy(meta) } else { LoanState::of(meta) }
    }

    fn accepts_copies(&self) -> bool {
        matches!(self, Self::Accept(_) | Self::GiveBackCopy)
    }

    /// Decides the next step for `object`, whose state is from [`state_of`](Self::state_of).
    pub fn decide(&self, object: &DynamicObject, state: LoanState) -> Result<Verdict, ErrorKind> {
        let meta = &object.metadata;
        let terms = self.terms();
        let selects = terms.is_some_and(|terms| terms.selects(object));
        let may_borrow = terms.filter(|terms| selects && terms.claimant.may_take(object));
        let is_mentioned = self.holder().is_some_and(|holder| mentions(meta, holder));
        match state {
            LoanState::Held(record) if self.owns(&record, meta) => {
                check_no_earlier_override(object, &record)?;
                // The terms' paths mean nothing at another API version, so the loan begins anew.
                let goes_on = selects && record.other_api_version(object).is_none();
                match terms {
                    Some(terms) if goes_on && !terms.claimant.terminating => {
                        hold(object, terms, Some(record))
                    }
                    _ => Ok(Verdict::GiveBack(record)),
                }
            }
            LoanState::Returned(record) if is_mentioned || self.accepts_copies() => {
                Ok(Verdict::Clear(record))
            }
            LoanState::Returned(None) if matches!(self, Self::ClearReturned) => {
                Ok(Verdict::Clear(None))
            }
            LoanState::Unusable(error) => {
                // An unusable record is an error only if the caller wants or may hold the object.
                let is_copy = matches!(error, ErrorKind::CopiedRecord(_));
                let might_hold = is_mentioned || (selects && Mark::of(meta).is_none());
                let is_concerned = may_borrow.is_some() || self.holder().is_none();
                if is_concerned || (might_hold && !is_copy) {
                    Err(error)
                } else {
                    Ok(Verdict::Leave)
                }
            }
            // An object whose fields are restored and whose record is gone is free to borrow.
            LoanState::Free | LoanState::Returned(None) => {
                may_borrow.map_or(Ok(Verdict::Leave), |terms| hold(object, terms, None))
            }
            other => match other.holder() {
                Some(holder) if may_borrow.is_some() => Ok(Verdict::Taken(holder)),
                _ => Ok(Verdict::Leave),
            },
        }
    }

    pub fn holder(&self) -> Option<&Owner> {
        match self {
            Self::GiveBack(holder) => Some(holder),
            _ => self.terms().map(Terms::holder),
        }
    }

    pub fn terms(&self) -> Option<&Terms> {
        match self {
            Self::Follow(terms) | Self::Accept(terms) => Some(terms),
            Self::GiveBack(_) | Self::GiveBackCopy | Self::ClearReturned => None,
        }
    }

    fn owns(&self, record: &LoanRecord, meta: &ObjectMeta) -> bool {
        // A copied record is `Held` only for an intent that accepts copies, so it counts as owned.
        let is_copy = record.check_belongs_to(meta).is_err();
        is_copy || self.holder().is_some_and(|holder| holder.key() == record.holder().key())
    }
}

/// Decides on an object that `terms` select. `held` is its record if it is already on loan.
fn hold(
    object: &DynamicObject,
    terms: &Terms,
    held: Option<LoanRecord>,
) -> Result<Verdict, ErrorKind> {
    let meta = &object.metadata;
    let document = Document::of(object)?;
    if held.is_none()
        && let Some(earlier) = record_on(meta)
    {
        // Overrides left by an earlier record must not be saved as originals.
        let mut fields = Vec::from_iter(
            earlier.overridden_in(&document.json).into_iter().map(|field| field.path),
        );
        if !fields.is_empty() && earlier.check_belongs_to(meta).is_err() {
            return Err(ErrorKind::CopiedRecord(earlier.object_uid));
        }
        // A rollback revives only the template. Elsewhere, someone chose the equal value.
        fields.retain(|path| path.starts_with(Pointer::from_static("/spec/template")));
        fields.retain(|path| {
            terms.overrides.get(path).is_some_and(|wanted| wanted.applies_to(document.get(path)))
        });
        if !fields.is_empty() {
            return Err(ErrorKind::EarlierOverride { fields });
        }
    }
    // A record that was recovered from its backup has to be put back on the object.
    let is_on_object = |held: &LoanRecord| matches!(LoanState::of(meta), LoanState::Held(stored) if stored == *held);
    Ok(match (Draft::new(document, meta, terms, held.as_ref())?, held) {
        (Some(draft), Some(held)) if draft.is_already_in(&held) && is_on_object(&held) => {
            Verdict::Keep(held)
        }
        (Some(draft), _) if !terms.selects_labels(&draft.document.json["metadata"]["labels"]) => {
            return Err(ErrorKind::StopsMatching);
        }
        (Some(draft), _) => Verdict::Borrow(Box::new(draft)),
        (None, held) => held.map_or(Verdict::Leave, Verdict::GiveBack),
    })
}

/// Fails if a rollback has brought back an earlier record whose overrides are in effect. In that
/// case `current` was recovered from its backup in a ControllerRevision.
fn check_no_earlier_override(
    object: &DynamicObject,
    current: &LoanRecord,
) -> Result<(), ErrorKind> {
    let Some(earlier) = record_on(&object.metadata) else { return Ok(()) };
    if earlier == *current
        || earlier.object_uid != current.object_uid
        || current.other_api_version(object).is_some()
    {
        return Ok(());
    }
    let json = json!(object);
    let mut fields =
        Vec::from_iter(earlier.overridden_in(&json).into_iter().map(|field| field.path));
    let intact = current.fields.iter().filter_map(|field| field.locate_intact(&json));
    let ours = BTreeSet::from_iter(intact.map(|field| field.path));
    fields.retain(|path| !ours.contains(path));
    if fields.is_empty() { Ok(()) } else { Err(ErrorKind::EarlierOverride { fields }) }
}
