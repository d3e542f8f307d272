//! The cache of one kind of children. It keeps whole only the objects that may concern an owner.
//! Other orphans are *stubs* (only metadata), which a claim may first have to read from the server.

use std::{fmt, sync::Arc};

use ahash::AHashSet;
use kube_core::{ObjectMeta, Resource};

use super::state::ChildrenState;
use crate::{
    claim::{Plan, Rules, tie::Tie},
    health::{Health, feeds::NotReady},
    index::{Index, Objects},
    object::{MetaExt, Owner},
    runtime::{
        error::Error,
        protocol::{Decoded, Undecodable, Watchable},
        requests::{Effect, Endpoint, concurrently},
        watch::{Cache, KeepRules, Stub, selectable},
        wiring::{Role, WatchedKind},
    },
};

/// If more orphans than this have to be read, one list replaces the reads by name.
const READS_BY_NAME: usize = 16;

/// Keeps whole the orphans that an owner selects, and the children of any owner of `owner_kind`,
/// which may be listed after them. Other orphans are kept as stubs.
pub(super) fn keep_rules<K: 'static>(
    owner_kind: String,
    role: &Arc<Role<Rules<K>, ChildrenState>>,
) -> KeepRules {
    // A strong reference would be a cycle, since the role's expectations hold the cache.
    let role = Arc::downgrade(role);
    let is_wanted = move |object: &ObjectMeta| match object.controller() {
        Some(controller) => controller.kind == owner_kind,
        None => {
            Tie::of(object).is_some_and(|tie| tie.kind == owner_kind)
                || role.upgrade().is_some_and(|role| role.selects(object))
        }
    };
    KeepRules {
        whole: Some(Arc::new(is_wanted)),
        stub: |object| object.controller().is_none().then(|| selectable(object)),
    }
}

pub(super) fn check_decodable<K: Resource>(
    objects: &[Arc<Undecodable>],
    rules: &Rules<K>,
) -> Result<(), Error> {
    match objects.iter().find(|bad| rules.is_child(&bad.metadata)) {
        Some(child) => Err(Arc::clone(child).into()),
        None => Ok(()),
    }
}

/// Plans a claim. Orphans that were cached as stubs, before an owner selected them, are read first.
pub(super) async fn plan<K: Watchable>(
    children: &WatchedKind<K>,
    endpoint: &Endpoint,
    rules: &Rules<K>,
) -> Result<Plan<K>, Error> {
    let cache = &children.cache;
    let (mut undecodable, stubs, whole) = cache.in_one_state(|| {
        let undecodable = cache.undecodable(rules.scope());
        (undecodable, adoptable_stubs(cache, rules), cache.index.maybe_claimable(rules))
    });
    if undecodable.is_empty() && stubs.is_empty() {
        return Ok(whole.plan(rules));
    }
    check_decodable(&undecodable, rules)?;
    if stubs.iter().filter(|stub| stub.is_unread()).count() > READS_BY_NAME
        && let Some(selector) = rules.selector()
    {
        children.read_matching(rules.owner(), selector).await?;
    }

    // The index has only an outdated version of an object that stopped decoding.
    let outdated: AHashSet<_> = undecodable.iter().map(|bad| bad.metadata.uid()).collect();
    let is_current = |object: &&Arc<K>| !outdated.contains(&object.meta().uid());
    let mut current = Vec::from_iter(whole.iter().filter(is_current).cloned());
    for read in concurrently(stubs.iter().map(|stub| children.read_whole(stub)).collect()).await {
        let Some(object) = read? else { continue };
        if rules.is_child(object.meta()) {
            // The cache does not show this child yet, and a later `sync` must not count fewer.
            endpoint.note_stored(Effect::Update, object.meta());
        }
        match object {
            Decoded::Object(object) => current.push(object),
            Decoded::Undecodable(bad) => undecodable.push(bad),
            Decoded::Skipped(_) => {}
        }
    }
    check_decodable(&undecodable, rules)?;
    Ok(rules.plan(&current))
}

fn adoptable_stubs<K: Resource>(cache: &Cache<K>, rules: &Rules<K>) -> Vec<Arc<Stub<K>>> {
    let Some(selector) = rules.selector() else { return Vec::new() };
    let mut stubs = Vec::from_iter(cache.stubs.candidates(rules.owner(), selector).orphans);
    stubs.retain(|stub| !stub.metadata.is_terminating() && stub.undecodable.is_none());
    stubs
}

/// The lookups that are correct on a cache of children, which may lack other objects. Get it from
/// [`Children::index`](crate::runtime::Children::index).
pub struct ChildIndex<'a, K>(pub(super) &'a Cache<K>);

impl<'a, K: Resource> ChildIndex<'a, K> {
    /// The objects that `owner` controls. The owner must be of the wiring's kind, since the
    /// children of other kinds are not kept.
    pub fn owned_by(&self, owner: &Owner) -> Objects<K> {
        self.0.index.owned_by(owner)
    }

    /// As [`Index::wait_until_ready`].
    ///
    /// # Errors
    /// If the watch has stopped, or its first list keeps failing.
    pub async fn wait_until_ready(&self) -> Result<(), NotReady> {
        self.0.index.wait_until_ready().await
    }

    /// The number of objects that are kept whole, and the state of each feed.
    pub fn health(&self) -> Health {
        self.0.index.health()
    }

    /// The index of all objects of the kind, if its watch [keeps all](crate::runtime::Watch).
    pub fn complete(&self) -> Option<&'a Index<K>> {
        self.0.complete_index()
    }
}

impl<K> fmt::Debug for ChildIndex<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.index.fmt(f)
    }
}
