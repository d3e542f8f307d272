//! Writes. Each side has pods of its own, gets the same series of new ones, and frees those that
//! it displaces.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use podindex::Scope;

use super::{
    contest::{Contest, Side, on_fresh},
    port::OrphanKey,
    workload::*,
};

/// As a watch delivers them: the new pod was decoded a moment ago, and the stored one is cold.
pub const BATCH: u64 = 32;

pub fn status_updates(workload: &Workload, from: usize) -> impl FnMut() -> Arc<Pod> {
    let mut random = fastrand::Rng::with_seed(3);
    move || Arc::new(workload.pod(random.usize(from..workload.shape.len()), 2))
}

/// Releases a random pod if it has an owner, and adopts it otherwise. Both change its labels' place
/// in our index, which a move between owners would not.
fn owner_changes(workload: &Workload) -> impl FnMut() -> Arc<Pod> {
    let (shape, mut random) = (workload.shape, fastrand::Rng::with_seed(4));
    let mut is_owned = Vec::from_iter((0..shape.len()).map(|number| number < shape.owned));
    move || {
        let number = random.usize(..shape.len());
        is_owned[number] ^= true;
        let owner = shape.replica_set(shape.app_of(number)).controller_owner_ref(&());
        let mut pod = workload.pod(number, 2);
        pod.metadata.owner_references = is_owned[number].then(|| Vec::from_iter(owner));
        Arc::new(pod)
    }
}

/// Gives a random owned pod to a random other owner of its namespace.
fn moves(workload: &Workload) -> impl FnMut() -> Arc<Pod> {
    let (shape, mut random) = (workload.shape, fastrand::Rng::with_seed(5));
    let per_namespace = shape.ordinary_apps().count() / shape.namespaces;
    move || {
        let number = random.usize(shape.large()..shape.owned);
        let app = shape.app_of(number);
        let other = (app + shape.namespaces * random.usize(1..per_namespace))
            % (shape.namespaces * per_namespace);
        let mut pod = workload.pod(number, 2);
        let owner = shape.replica_set(other).controller_owner_ref(&());
        pod.metadata.owner_references = Some(Vec::from_iter(owner));
        Arc::new(pod)
    }
}

fn ours<'a>(workload: &Workload, input: impl FnMut() -> Arc<Pod> + 'a) -> Side<'a> {
    let (_, mut writer) = load_index(&workload.pods());
    on_fresh(BATCH, input, move |pod| drop(writer.apply(pod).unwrap()))
}

fn port<'a>(workload: &Workload, input: impl FnMut() -> Arc<Pod> + 'a) -> (&'static str, Side<'a>) {
    let port = load_port(&workload.pods(), OrphanKey::PerNamespace);
    ("port", on_fresh(BATCH, input, move |pod| drop(port.update(pod))))
}

pub fn status_update(workload: &Workload) -> Contest<'_> {
    let input = || status_updates(workload, 0);
    Contest::new("update", "Status update", ours(workload, input()), port(workload, input()))
}

pub fn owner_change(workload: &Workload) -> Contest<'_> {
    let input = || owner_changes(workload);
    Contest::new("owner-change", "Owner change", ours(workload, input()), port(workload, input()))
}

pub fn move_between_owners(workload: &Workload) -> Contest<'_> {
    let input = || moves(workload);
    Contest::new("move", "Move between owners", ours(workload, input()), port(workload, input()))
}

/// On the crowded workload. The time includes taking and dropping the reader's result.
pub fn held_update(workload: &Workload) -> Contest<'_> {
    let orphans = || status_updates(workload, workload.shape.owned);
    let ((index, mut writer), crowded) = (load_index(&workload.pods()), namespace(0));
    let held = on_fresh(BATCH, orphans(), move |pod| {
        let latest = index.orphans(Scope::Namespace(&crowded));
        assert_eq!(latest.len(), workload.shape.orphans);
        drop(writer.apply(pod).unwrap());
    });
    Contest::new(
        "held-update",
        "Update in a held bucket of 50,000",
        held,
        ("plain update", ours(workload, orphans())),
    )
}

pub fn load(pods: &[Arc<Pod>]) -> Contest<'_> {
    let ours = on_fresh(1, || (), |()| load_index(pods));
    let port = on_fresh(1, || (), |()| load_port(pods, OrphanKey::PerNamespace));
    Contest::new("load", "Load 150,000", ours, ("port", port))
}
