//! Writers, relists, and subscribers that join, lag and leave, each on a thread of its own.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use fastrand::Rng;
use futures::executor::block_on_stream;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use podindex::{
    Index, ObjectName, Scope,
    index::{Event, Objects, Subset, Writer},
};

use crate::support::*;

const WRITES: u64 = 1500;

fn node(number: u8) -> Node {
    object(&format!("n{number}"))
}

fn random_pod(namespace: &str, version: u64, random: &mut Rng) -> Pod {
    let pod = pod(&format!("{namespace}/p{}", random.u8(..12))).with_version(version);
    let uid = format!("{}-{}", pod.uid().unwrap(), random.u8(..8) / 7);
    let pod = pod.with_uid(&uid).with_label("app", random.choice(["web", "db"]).unwrap());
    if random.bool() { pod.controlled_by(&node(random.u8(..2))) } else { pod }
}

fn write(mut writer: Writer<Pod>, namespace: &str, random: &mut Rng) {
    for version in 1..=WRITES {
        match random.u8(..20) {
            _ if version % 100 == 50 => {
                let mut list = writer.relist();
                (0..8).for_each(|_| list.apply(random_pod(namespace, version, random)).unwrap());
                list.commit();
            }
            0..4 => drop(writer.delete(&random_pod(namespace, version, random)).unwrap()),
            4 => thread::sleep(Duration::from_micros(200)),
            _ => drop(writer.apply(random_pod(namespace, version, random)).unwrap()),
        }
    }
}

type Lookup = fn(&Index<Pod>) -> Vec<Arc<Pod>>;

fn all(objects: Objects<Pod>) -> Vec<Arc<Pod>> {
    objects.into_iter().collect()
}

/// Each subset, with the lookup that it stands for.
fn subsets() -> [(Subset, Lookup); 6] {
    [
        (Subset::all(Scope::All), |index| all(index.list(Scope::All))),
        (Subset::all(Scope::Namespace("a")), |index| all(index.list(Scope::Namespace("a")))),
        (Subset::named(Some("b"), "p3"), |index| Vec::from_iter(index.get(Some("b"), "p3"))),
        (Subset::owned_by(owner(&node(0))), |index| all(index.owned_by(&owner(&node(0))))),
        (Subset::selected(Scope::All, selector("app=db")), |index| {
            all(index.select(Scope::All, &selector("app=db")))
        }),
        (Subset::candidates(owner(&node(1)), selector("app=web")), |index| {
            index.candidates(&owner(&node(1)), &selector("app=web")).iter().cloned().collect()
        }),
    ]
}

/// Returns whether it stayed until the writers had stopped.
fn follow(index: &Index<Pod>, (subset, lookup): (Subset, Lookup), random: &mut Rng) -> bool {
    let (lags, mut events_left) = (random.bool(), random.usize(1..400));
    let mut replay = BTreeMap::<ObjectName, Arc<Pod>>::new();
    let mut markers = 0;
    for event in block_on_stream(index.subscribe(subset)) {
        match event {
            Event::Changed(change) => {
                let name = ObjectName::of(&**change.before().or(change.after()).unwrap());
                let heard = match change.after() {
                    Some(after) => replay.insert(name, Arc::clone(after)),
                    None => replay.remove(&name),
                };
                assert_eq!(heard.as_ref().map(Arc::as_ptr), change.before().map(Arc::as_ptr));
            }
            Event::Ready => markers += 1,
            _ => break,
        }
        if lags {
            thread::sleep(Duration::from_micros(random.u64(..300)));
        }
        events_left -= 1;
        if events_left == 0 {
            return false;
        }
    }
    let expected =
        BTreeMap::from_iter(lookup(index).into_iter().map(|it| (ObjectName::of(&*it), it)));
    assert_eq!((replay, markers), (expected, 1));
    true
}

#[test]
fn each_subscribers_replay_ends_as_the_index_does() {
    let left_early = AtomicUsize::new(0);
    for seed in 0..8 {
        let index = Index::<Pod>::new();
        let writers = ["a", "b"].map(|it| (index.writer(Scope::Namespace(it)).unwrap(), it));
        let mut seeds = Rng::with_seed(seed);
        thread::scope(|threads| {
            for subset in subsets() {
                let (index, left_early, mut random) = (&index, &left_early, seeds.fork());
                threads.spawn(move || {
                    while !follow(index, subset.clone(), &mut random) {
                        left_early.fetch_add(1, SeqCst);
                    }
                });
            }
            for (writer, namespace) in writers {
                let mut random = seeds.fork();
                threads.spawn(move || write(writer, namespace, &mut random));
            }
        });
    }
    assert!(left_early.into_inner() > 0);
}
