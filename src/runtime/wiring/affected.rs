//! Whom a change may concern.

use kube_core::{ObjectMeta, Resource};

use crate::{
    index::Change,
    loan::{RECORD_KEY, mark::Mark, state::LoanState},
    object::{MetaExt, ObjectName, Owner},
};

/// How an object belongs to an owner.
#[derive(Clone, Copy)]
pub(crate) enum Bond {
    Control,
    Loan,
    /// It does not belong to the owner, which only reads it.
    Reference,
}

pub(crate) enum Party<'a> {
    /// The object's controller, or its holder.
    Holder(Owner),
    /// A word of a loan's mark or unusable record, which may be a holder's UID.
    Mentioned(&'a str),
    /// Each owner whose selector matches.
    Selecting(&'a ObjectMeta),
    /// Each owner that refers to it.
    Naming(ObjectName),
}

/// An object before and after a change.
#[derive(Clone, Copy)]
pub(crate) struct Versions<'a> {
    pub before: Option<&'a ObjectMeta>,
    pub after: Option<&'a ObjectMeta>,
}

impl<'a> Versions<'a> {
    pub fn of<K: Resource>(change: &'a Change<K>) -> Self {
        Self {
            before: change.before().map(|it| it.meta()),
            after: change.after().map(|it| it.meta()),
        }
    }

    pub fn parties(self, bond: Bond) -> Vec<Party<'a>> {
        let mut parties = Vec::new();
        for meta in self.before.into_iter().chain(self.after) {
            match bond {
                Bond::Control => {
                    if let Some(controller) = Owner::controller_in(meta) {
                        parties.push(Party::Holder(controller));
                    }
                }
                Bond::Reference => parties.push(Party::Naming(ObjectName::of_metadata(meta))),
                // The holders that are waiting for a borrowed object report on it too.
                Bond::Loan => parties.extend(holders(meta).chain([Party::Selecting(meta)])),
            }
        }
        if let (Bond::Control, Some(after)) = (bond, self.after)
            && after.controller().is_none()
        {
            parties.push(Party::Selecting(after));
        }
        parties
    }

    /// Whether it concerns every party, whatever their rules read beyond a selector.
    pub fn is_news(self) -> bool {
        let Some((before, after)) = self.before.zip(self.after) else { return true };
        before.labels != after.labels
            || before.owner_references != after.owner_references
            || before.is_terminating() != after.is_terminating()
            || before.annotation(RECORD_KEY) != after.annotation(RECORD_KEY)
    }
}

fn holders(meta: &ObjectMeta) -> impl Iterator<Item = Party<'_>> {
    let state = LoanState::of(meta);
    let holder = state.holder();
    let mut words = Vec::new();
    if holder.is_none() && !matches!(state, LoanState::Free) {
        words.extend(Mark::of(meta).map(|mark| mark.holder));
        words.extend(meta.annotation(RECORD_KEY).unwrap_or_default().split('"'));
    }
    holder.map(Party::Holder).into_iter().chain(words.into_iter().map(Party::Mentioned))
}
