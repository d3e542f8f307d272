//! What readers of the index see while it is written.

use std::{
    borrow::Cow,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::{
    Resource, ResourceExt,
    core::{DynamicResourceScope, ObjectMeta},
};
use podindex::{Index, Scope};

use crate::support::*;

/// Calls `read` on another thread for as long as `write` runs, and at least once.
fn read_during(write: impl FnOnce() + Send, read: impl Fn()) {
    thread::scope(|scope| {
        let writing = scope.spawn(write);
        read();
        while !writing.is_finished() {
            read();
        }
    });
}

#[test]
fn a_pod_being_adopted_is_a_candidate_exactly_once() {
    let set = object::<ReplicaSet>("a/web");
    let orphan = |n: usize| pod(&format!("a/{n}")).with_label("app", &(n % 4).to_string());
    let (index, mut writer) = index_of((0..16).map(orphan));
    let (set_owner, app) = (owner(&set), selector("app=0"));

    let write = || {
        for n in (0..16).step_by(4).cycle().take(10_000) {
            writer.apply(orphan(n).controlled_by(&set)).unwrap();
            writer.apply(orphan(n)).unwrap();
        }
    };
    read_during(write, || {
        let candidates = index.candidates(&set_owner, &app);
        assert_eq!(names(candidates.iter()), ["a/0", "a/12", "a/4", "a/8"]);
    });
}

#[test]
fn readers_see_relists_whole() {
    // The sizes lie on both sides of the switch from editing in place to editing a copy.
    for (scope, size) in
        [(Scope::All, 50), (Scope::Namespace("a"), 50), (Scope::Namespace("a"), 1100)]
    {
        let pods = |version| (0..size).map(move |n| pod(&format!("a/{n}")).with_version(version));
        let (index, _) = index_of(pods(0));
        let mut writer = index.writer(scope).unwrap();

        let write = || {
            for version in 1..20_000 / size {
                let mut relist = writer.relist();
                pods(version).for_each(|pod| relist.apply(pod).unwrap());
                relist.commit();
            }
        };
        read_during(write, || {
            let all = index.list(Scope::All);
            let mut versions: Vec<_> = all.iter().map(|pod| pod.resource_version()).collect();
            versions.dedup();
            assert_eq!((all.len() as u64, versions.len()), (size, 1));
        });
    }
}

#[test]
fn a_waiting_task_is_woken_by_the_first_list() {
    let index = Index::<Pod>::new();
    let mut writer = index.writer(Scope::All).unwrap();
    let waiting = thread::spawn(move || futures::executor::block_on(index.wait_until_ready()));
    thread::sleep(Duration::from_millis(20));
    writer.relist().commit();
    assert_eq!(waiting.join().unwrap(), Ok(()));
}

/// An object whose every method, and its destructor, needs another thread to read the index.
struct Probe(ObjectMeta);

static PROBED: OnceLock<Index<Probe>> = OnceLock::new();
static PROBES_FREED: AtomicUsize = AtomicUsize::new(0);

fn assert_readable() {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(PROBED.wait().len()));
    receiver.recv_timeout(Duration::from_secs(30)).expect("a reader is locked out");
}

impl Resource for Probe {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Probe".into()
    }
    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }
    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }
    fn plural(_: &()) -> Cow<'_, str> {
        "probes".into()
    }
    fn meta(&self) -> &ObjectMeta {
        assert_readable();
        &self.0
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        assert_readable();
        PROBES_FREED.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn readers_never_wait_for_a_callers_code_or_a_destructor() {
    let mut builder = Index::builder();
    builder.add_index::<str>(|_, _| assert_readable());
    let index = PROBED.get_or_init(|| builder.build());
    let probe = |version| Arc::new(Probe(pod("a/p").with_version(version).metadata));

    for scope in [Scope::All, Scope::Namespace("a")] {
        let mut writer = index.writer(scope).unwrap();
        writer.apply(probe(1)).unwrap();
        writer.apply(probe(2)).unwrap();
        let mut relist = writer.relist();
        relist.apply(probe(3)).unwrap();
        relist.commit();
        writer.delete(&probe(4)).unwrap();
    }
    assert_eq!(PROBES_FREED.load(Ordering::Relaxed), 8);
}
