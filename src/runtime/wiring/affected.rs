//! Whom a change may concern.

use kube_core::{ObjectMeta, Resource};

use crate::{
    claim::tie::Tie,
    index::Change,
    loan::{
        RECORD_KEY,
        state::{LoanState, Mark},
    },
    object::{MetaExt, ObjectName},
};

/// How an object belongs to an owner.
#[derive(Clone, Copy)]
pub(crate) enum Relation {
    Control,
    Loan,
    /// It does not belong to the owner, which only reads it.
    Reference,
}

pub(crate) enum Affected<'a> {
    /// The object's controller or its holder, by UID.
    Holder(String),
    /// Each owner that reaches this namespace.
    Reaching(Option<&'a str>),
    /// Each owner whose selector matches.
    Selecting(&'a ObjectMeta),
    /// Each owner that refers to this object, or that has this name and ties its children.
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

    pub fn affected(self, relation: Relation) -> Vec<Affected<'a>> {
        let mut affected = Vec::new();
        for meta in self.before.into_iter().chain(self.after) {
            match relation {
                Relation::Control => {
                    if let Some(controller) = meta.controller() {
                        affected.push(Affected::Holder(controller.uid.clone()));
                    } else if let Some(tie) = Tie::of(meta) {
                        affected.push(Affected::Naming(ObjectName::new(
                            tie.namespace.as_deref(),
                            &tie.name,
                        )));
                    }
                }
                Relation::Reference => {
                    affected.push(Affected::Naming(ObjectName::of_metadata(meta)))
                }
                // The holders that are waiting for a borrowed object report on it too.
                Relation::Loan => {
                    affected.extend(holder(meta).into_iter().chain([Affected::Selecting(meta)]))
                }
            }
        }
        if let (Relation::Control, Some(after)) = (relation, self.after)
            && after.controller().is_none()
        {
            affected.push(Affected::Selecting(after));
        }
        affected
    }

    /// Whether each of the [`affected`](Self::affected) owners is woken, without asking its rules.
    pub fn affects_all(self) -> bool {
        let Some((before, after)) = self.before.zip(self.after) else { return true };
        before.labels != after.labels
            || before.owner_references != after.owner_references
            || before.is_terminating() != after.is_terminating()
            || before.annotation(RECORD_KEY) != after.annotation(RECORD_KEY)
    }
}

/// Who may have borrowed the object.
fn holder(meta: &ObjectMeta) -> Option<Affected<'_>> {
    let state = LoanState::of(meta);
    if let Some(holder) = state.holder() {
        return Some(Affected::Holder(holder.uid().to_owned()));
    }
    match (state, Mark::of(meta)) {
        (LoanState::Free, _) => None,
        (_, Some(mark)) => Some(Affected::Holder(mark.holder.to_owned())),
        (_, None) => Some(Affected::Reaching(meta.namespace())),
    }
}
