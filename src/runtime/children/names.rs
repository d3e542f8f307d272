//! The names that one owner's children are given.

use std::{iter, sync::Arc};

use ahash::AHashSet;
use kube_core::Resource;
use parking_lot::Mutex;

use crate::object::ObjectName;

#[derive(Default)]
pub(super) struct Names {
    /// The prefixes and names of creates that were not confirmed. Such a create may yet be stored,
    /// whatever a read says now. If the next one takes its name, only one of them can be.
    unconfirmed: Vec<(ObjectName, ObjectName)>,
    random: fastrand::Rng,
}

/// A name for one create. If it is dropped without being settled, the create's outcome is unknown, and
/// the next create with the same prefix gets this name.
pub(super) struct GeneratedName<'a> {
    names: &'a Mutex<Names>,
    prefix: Option<ObjectName>,
    pub name: ObjectName,
}

impl Names {
    /// Forgets the unconfirmed names of `children`, which the reconciler is about to count.
    pub fn retire<K: Resource>(&mut self, children: &[Arc<K>]) {
        if !self.unconfirmed.is_empty() {
            let counted: AHashSet<_> = children.iter().map(|it| ObjectName::of(&**it)).collect();
            self.unconfirmed.retain(|(_, name)| !counted.contains(name));
        }
    }

    /// As the API server would make it: at most 63 bytes, and with no vowels to spell words.
    fn name_with(&mut self, prefix: &ObjectName) -> ObjectName {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        if let Some(place) = self.unconfirmed.iter().rposition(|(other, _)| other == prefix) {
            return self.unconfirmed.remove(place).1;
        }
        let stem = prefix.name()[..prefix.name().floor_char_boundary(58)].chars();
        let letter = || char::from(LETTERS[self.random.usize(..LETTERS.len())]);
        let name: String = stem.chain(iter::repeat_with(letter).take(5)).collect();
        ObjectName::new(prefix.namespace(), &name)
    }
}

impl<'a> GeneratedName<'a> {
    pub fn new(names: &'a Mutex<Names>, prefix: ObjectName) -> Self {
        let name = names.lock().name_with(&prefix);
        Self { names, prefix: Some(prefix), name }
    }

    pub fn settle(mut self) {
        self.prefix = None;
    }
}

impl Drop for GeneratedName<'_> {
    fn drop(&mut self) {
        if let Some(prefix) = self.prefix.take() {
            self.names.lock().unconfirmed.push((prefix, self.name.clone()));
        }
    }
}
