//! What a wiring keeps of a kind of children, and planning a claim from that.

use std::sync::Arc;

use kube_core::{ObjectMeta, Resource};

use super::parent::Parent;
use crate::{
    claim::{Plan, Rules, tie::Tie},
    object::MetaExt,
    runtime::{
        error::Error,
        protocol::decode::{Decoded, Watchable},
        requests::{concurrently::concurrently, endpoint::Endpoint, tracker::Effect},
        watch::{
            cache::{Cache, same_object},
            stubs::{Needs, Stub},
        },
        wiring::{kind::WatchedKind, role::Role},
    },
};

/// More orphans than this are read in one list.
const READS_BY_NAME: usize = 16;

/// The children of any owner of `owner_kind`, since that may be listed after them, and the orphans that an
/// owner selects. Other orphans are stubs.
pub(super) fn needs<K: 'static>(owner_kind: String, role: &Arc<Role<Rules<K>, Parent>>) -> Needs {
    // Weak, since the role's awaited writes hold the cache.
    let role = Arc::downgrade(role);
    let is_wanted = move |object: &ObjectMeta| match object.controller() {
        Some(controller) => controller.kind == owner_kind,
        None => {
            Tie::of(object).is_some_and(|tie| tie.kind == owner_kind)
                || role.upgrade().is_some_and(|role| role.selects(object))
        }
    };
    Needs {
        whole: Some(Arc::new(is_wanted)),
        stub: |object| object.controller().is_none().then(|| Stub::selectable(object)),
    }
}

pub(super) fn check_decodable<K: Resource>(
    cache: &Cache<K>,
    rules: &Rules<K>,
) -> Result<(), Error> {
    match cache.undecodable.list(rules.scope()).into_iter().find(|bad| rules.holds(&bad.metadata)) {
        Some(child) => Err(child.into()),
        None => Ok(()),
    }
}

/// It reads from the server the orphans that arrived before any owner selected them.
pub(super) async fn plan<K: Watchable>(
    children: &WatchedKind<K>,
    endpoint: &Endpoint,
    rules: &Rules<K>,
) -> Result<Plan<K>, Error> {
    let cache = &children.cache;
    let mut are_all_decodable = cache.undecodable.is_empty();
    let look = || cache.in_one_state(|| (cache.index.maybe_claimable(rules), unread(cache, rules)));
    let (mut whole, mut stubs) = look();
    if stubs.len() > READS_BY_NAME
        && let Some(selector) = rules.selector()
    {
        children.fill_matching(rules.owner(), selector).await?;
        are_all_decodable = cache.undecodable.is_empty();
        (whole, stubs) = look();
    }
    if are_all_decodable && stubs.is_empty() {
        return Ok(whole.plan(rules));
    }
    check_decodable(cache, rules)?;

    // The index has only an outdated version of an object that stopped decoding.
    let latest = |object: &Arc<K>| match same_object(&cache.undecodable, object.meta()) {
        Some(bad) => Decoded::Undecodable(bad),
        None => Decoded::Object(Arc::clone(object)),
    };
    let mut found = Vec::from_iter(whole.iter().map(latest));
    for read in concurrently(stubs.iter().map(|stub| children.read_whole(stub)).collect()).await {
        let Some(object) = read? else { continue };
        if rules.holds(object.meta()) {
            // The cache is behind, and a later sync must not count fewer.
            endpoint.note_stored(Effect::Changes, object.meta());
        }
        found.push(object);
    }

    let mut current = Vec::new();
    for object in found.into_iter().filter_map(Decoded::into_result) {
        match object {
            Ok(object) => current.push(object),
            Err(bad) if rules.holds(&bad.metadata) => return Err(bad.into()),
            Err(_) => {}
        }
    }
    Ok(rules.plan(&current))
}

/// The stubs that `rules` may adopt, and whose objects the index lacks.
fn unread<K: Resource>(cache: &Cache<K>, rules: &Rules<K>) -> Vec<Arc<Stub>> {
    let Some(selector) = rules.selector() else { return Vec::new() };
    let matching = cache.stubs.candidates(rules.owner(), selector).orphans;
    let is_unread = |stub: &&Arc<Stub>| {
        !stub.metadata.is_terminating() && same_object(&cache.index, &stub.metadata).is_none()
    };
    matching.iter().filter(is_unread).cloned().collect()
}
