use json_patch::jsonptr::PointerBuf;

use crate::{
    loan::reading::ServerReading,
    object::{ObjectName, Owner},
};

/// What a holder has, after [`Loans::sync`](super::Loans::sync).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Holdings {
    /// The objects that it holds, in order.
    pub held: Vec<ObjectName>,
    /// The objects that it wants and another holder has, in order. It is woken when one is free.
    pub taken: Vec<(ObjectName, Owner)>,
    /// The held objects on which someone else has replaced an override, in order, each with those
    /// fields. Their values stay, also when the loan ends.
    pub changed_by_others: Vec<(ObjectName, Vec<PointerBuf>)>,
}

impl Holdings {
    pub(super) fn hold(&mut self, object: ObjectName, reading: Option<&ServerReading>) {
        let changed = reading.map(|it| it.changed_by_others.clone()).filter(|it| !it.is_empty());
        if let Some(fields) = changed {
            self.changed_by_others.push((object.clone(), fields));
        }
        self.held.push(object);
    }

    pub(super) fn merged_with(mut self, other: Self) -> Self {
        self.held.extend(other.held);
        self.taken.extend(other.taken);
        self.changed_by_others.extend(other.changed_by_others);
        self.held.sort_unstable();
        self.taken.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        self.changed_by_others.sort_unstable();
        self
    }
}
