//! Maps a change to an object to the owners (the reconciled objects) that it should wake. Each call
//! of `Wiring::claims`, `references` or `loans` makes one [`Role`], which holds every owner's
//! rules.

use std::{collections::BTreeSet, sync::Arc};

use ahash::AHashMap;
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;

use super::{
    owner_store::OwnerEvent,
    triggers::{Queue, changed},
};
use crate::{
    index::Change,
    object::{MetaExt, ObjectName, Owner},
    runtime::{requests::Expectations, watch::CacheEvent},
    selector::{Selector, SelectorIndex},
};

/// An owner's interest in objects of kind `K`: its claim rules, its loan terms, or a list of names.
pub(crate) trait Interest<K> {
    /// An annotation that decides who owns an object, as labels and owner references do.
    const OWNER_ANNOTATION: Option<&str> = None;

    /// Returns the ways to look up the owners that a change may concern.
    fn affected(versions: Versions<'_>) -> Vec<Affected<'_>>;

    fn selector(&self) -> Option<&Selector>;

    fn names(&self) -> Vec<ObjectName> {
        Vec::new()
    }

    /// Whether an update that leaves ownership as it is could alter this owner's decisions.
    fn is_affected_by(&self, old: &K, new: &K) -> bool;
}

/// Holds each owner's rules `R`, unless they are invalid, and its state `S` across reconciles.
pub(crate) struct Role<R, S> {
    members: Mutex<Members<R, S>>,
    new_state: fn(Arc<Expectations>) -> Arc<S>,
    queue: Arc<Queue>,
    /// The kind of the objects, for the reason of a reconcile.
    kind: String,
}

/// The owners in a role, by UID, by selector, and by the names that they refer to.
struct Members<R, S> {
    by_uid: AHashMap<Arc<str>, Arc<Member<R, S>>>,
    selectors: SelectorIndex<Arc<str>>,
    /// Each object that an owner refers to, with that owner's UID.
    named: BTreeSet<(ObjectName, String)>,
}

struct Member<R, S> {
    owner: Owner,
    rules: Option<R>,
    names: Vec<ObjectName>,
    state: Arc<S>,
}

impl<R, S> Role<R, S> {
    pub fn new(
        queue: &Arc<Queue>,
        kind: &str,
        new_state: fn(Arc<Expectations>) -> Arc<S>,
    ) -> Arc<Self> {
        let members = Mutex::new(Members {
            by_uid: AHashMap::new(),
            selectors: SelectorIndex::new(),
            named: BTreeSet::new(),
        });
        Arc::new(Self { members, new_state, queue: Arc::clone(queue), kind: kind.to_owned() })
    }

    /// Adds, updates or removes the owner in `event`. Returns the names that it referred to before.
    pub fn follow<K, O>(
        &self,
        event: &OwnerEvent<'_, O>,
        rules_of: impl FnOnce(&O) -> Option<R>,
    ) -> Vec<ObjectName>
    where
        R: Interest<K>,
    {
        // The old rules hold the user's closures, so they are dropped after the lock is released.
        let replaced = match *event {
            OwnerEvent::Current(owner, object, expectations) => {
                let rules = rules_of(object);
                let selector = rules.as_ref().and_then(|rules| rules.selector().cloned());
                let names = rules.as_ref().map(R::names).unwrap_or_default();
                let state = self
                    .state(owner.uid())
                    .unwrap_or_else(|| (self.new_state)(Arc::clone(expectations)));
                let member = Member { owner: owner.clone(), rules, names, state };
                self.members.lock().insert(member, selector)
            }
            OwnerEvent::Gone(owner) => self.members.lock().remove(owner.uid()),
            OwnerEvent::Unreconciled => None,
        };
        replaced.map(|member| member.names.clone()).unwrap_or_default()
    }

    /// Whether the selector of any owner matches `object`.
    pub fn selects(&self, object: &ObjectMeta) -> bool {
        self.members.lock().selectors.matching_metadata(object).next().is_some()
    }

    /// Whether any owner refers to `object`.
    pub fn is_referenced(&self, object: &ObjectName) -> bool {
        self.members.lock().naming(object).next().is_some()
    }

    /// Calls `read` with an owner's rules, unless the owner is unknown or its rules are invalid.
    pub fn with_rules<T>(&self, uid: &str, read: impl FnOnce(&R) -> T) -> Option<T> {
        let member = self.members.lock().by_uid.get(uid).cloned()?;
        member.rules.as_ref().map(read)
    }

    pub fn state(&self, uid: &str) -> Option<Arc<S>> {
        self.members.lock().by_uid.get(uid).map(|member| Arc::clone(&member.state))
    }

    /// Wakes the owners that `event` concerns. Returns whether it may concern an owner outside this
    /// role, such as a deleted holder whose loans need returning.
    pub fn wake<K: Resource>(&self, event: &CacheEvent<K>) -> bool
    where
        R: Interest<K>,
    {
        let (versions, update) = match event {
            CacheEvent::Ready(namespace) => {
                self.wake_reaching(namespace.as_deref());
                return true;
            }
            CacheEvent::Object(change) => {
                (Versions::of(change), change.before().zip(change.after()))
            }
            CacheEvent::Stub(change) => (Versions::of(change), None),
            CacheEvent::Vacated(_) => return false,
        };
        // Each owner's rules are asked only about an update that leaves ownership as it is.
        let update = if versions.may_change_owner(R::OWNER_ANNOTATION) { None } else { update };
        let mut has_unknown_owner = false;
        for affected in R::affected(versions) {
            let members = self.find(&affected);
            has_unknown_owner |= match affected {
                Affected::Selecting(_) => false,
                Affected::Reaching(_) => true,
                _ => members.is_empty(),
            };
            for member in members {
                let is_affected = match (update, &member.rules) {
                    (Some((old, new)), Some(rules)) => rules.is_affected_by(old, new),
                    _ => true,
                };
                if is_affected && let Some(object) = versions.after.or(versions.before) {
                    self.queue.push(member.owner.object_name(), changed(&self.kind, object));
                }
            }
        }
        has_unknown_owner && update.is_none()
    }

    pub fn wake_affected(&self, affected: &Affected<'_>) {
        for member in self.find(affected) {
            self.queue.push(member.owner.object_name(), format_args!("a {} changed", self.kind));
        }
    }

    /// Wakes the owners whose scope overlaps `namespace`. `None` means all namespaces.
    pub fn wake_reaching(&self, namespace: Option<&str>) {
        for member in self.members.lock().by_uid.values() {
            if namespace.is_none() || member.owner.scope().covers(namespace) {
                self.queue
                    .push(member.owner.object_name(), format_args!("{} was listed", self.kind));
            }
        }
    }

    fn find(&self, affected: &Affected<'_>) -> Vec<Arc<Member<R, S>>> {
        let members = self.members.lock();
        let Members { by_uid, selectors, .. } = &*members;
        match affected {
            Affected::Uid(uid) => Vec::from_iter(by_uid.get(uid.as_str()).cloned()),
            Affected::Reaching(namespace) => {
                let all = by_uid.values();
                all.filter(|member| member.owner.scope().covers(*namespace)).cloned().collect()
            }
            Affected::Naming(object) => members.naming(object).cloned().collect(),
            Affected::Selecting(meta) => {
                selectors.matching_metadata(meta).map(|uid| Arc::clone(&by_uid[uid])).collect()
            }
        }
    }
}

impl<R, S> Members<R, S> {
    /// Returns the member that this one replaces.
    fn insert(
        &mut self,
        new: Member<R, S>,
        selector: Option<Selector>,
    ) -> Option<Arc<Member<R, S>>> {
        let replaced = self.remove(new.owner.uid());
        let uid = Arc::<str>::from(new.owner.uid());
        if let Some(selector) = selector {
            self.selectors.insert(Arc::clone(&uid), new.owner.scope(), selector);
        }
        self.named.extend(new.names.iter().map(|name| (name.clone(), uid.to_string())));
        self.by_uid.insert(uid, Arc::new(new));
        replaced
    }

    fn remove(&mut self, uid: &str) -> Option<Arc<Member<R, S>>> {
        let removed = self.by_uid.remove(uid)?;
        self.selectors.remove(uid);
        for name in &removed.names {
            self.named.remove(&(name.clone(), uid.to_owned()));
        }
        Some(removed)
    }

    fn naming(&self, object: &ObjectName) -> impl Iterator<Item = &Arc<Member<R, S>>> {
        let named = self.named.range((object.clone(), String::new())..);
        let named = named.take_while(move |(name, _)| name == object);
        named.filter_map(|(_, uid)| self.by_uid.get(uid.as_str()))
    }
}

/// A set of owners that a change may concern.
pub(crate) enum Affected<'a> {
    /// The owner with this UID: the object's controller, or the holder of its loan.
    Uid(String),
    /// Each owner whose scope covers this namespace.
    Reaching(Option<&'a str>),
    /// Each owner whose selector matches this object.
    Selecting(&'a ObjectMeta),
    /// Each owner that refers to this name, or that has this name and ties its children by label.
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
            before: change.before().map(|old| old.meta()),
            after: change.after().map(|new| new.meta()),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = &'a ObjectMeta> {
        self.before.into_iter().chain(self.after)
    }

    /// Whether the change may alter who owns the object, so that every affected owner is woken.
    fn may_change_owner(self, annotation: Option<&str>) -> bool {
        let Some((before, after)) = self.before.zip(self.after) else { return true };
        before.labels != after.labels
            || before.owner_references != after.owner_references
            || before.is_terminating() != after.is_terminating()
            || annotation.is_some_and(|key| before.annotation(key) != after.annotation(key))
    }
}
