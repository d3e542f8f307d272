//! Mixed writes and relists under concurrent readers. For the long run:
//!
//! ```sh
//! cargo test --release --test soak -- --ignored --nocapture
//! ```

mod support;

use std::{
    alloc::System,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread,
};

use fastrand::Rng;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::{ResourceExt, core::PartialObjectMeta};
use parking_lot::Mutex;
use podindex::{
    Index, Owner, Scope,
    index::{CustomIndex, Writer},
};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use support::*;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

type Object = PartialObjectMeta<Pod>;
type Model = BTreeMap<String, Arc<Object>>;

const NAMESPACES: [&str; 2] = ["a", "b"];
const NAMES: usize = 3000;
const APPS: usize = 40;

fn bytes_in_use() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

fn set(namespace: &str, app: usize) -> ReplicaSet {
    object(&format!("{namespace}/{app}"))
}

fn any_object(namespace: &str, random: &mut Rng) -> Arc<Object> {
    let (name, app) = (random.usize(..NAMES), random.usize(..APPS));
    let pod = pod(&format!("{namespace}/{name}"))
        .with_uid(&format!("{name:08x}-0000-4000-8000-{:012x}", random.u8(..2)))
        .with_version(random.u64(..))
        .with_label("app", &app.to_string())
        .with_label("unique", &random.u64(..).to_string());
    let pod = if random.bool() { pod.controlled_by(&set(namespace, app)) } else { pod };
    Arc::new(Object { metadata: pod.metadata, types: None, _phantom: Default::default() })
}

/// Makes about `writes` writes, and returns what the namespace should then hold.
fn churn(writer: &mut Writer<Object>, namespace: &str, writes: usize) -> Model {
    let (mut random, mut model) = (Rng::with_seed(namespace.as_bytes()[0].into()), Model::new());
    for step in 1..=writes {
        let object = any_object(namespace, &mut random);
        if step % 2500 == 0 {
            // Lists of every size, so that the table grows, shrinks, and is edited on a copy.
            let kept = random.f64().powi(2);
            model.retain(|_, _| random.f64() < kept);
            for _ in 0..random.usize(..NAMES) * random.usize(..2) {
                let new = any_object(namespace, &mut random);
                model.insert(new.name_any(), new);
            }
            let mut relist = writer.relist();
            model.values().for_each(|object| relist.apply(Object::clone(object)).unwrap());
            relist.commit();
        } else if random.bool() {
            writer.delete(&object).unwrap();
            if model.get(&object.name_any()).is_some_and(|stored| stored.uid() == object.uid()) {
                model.remove(&object.name_any());
            }
        } else {
            writer.apply(Arc::clone(&object)).unwrap();
            model.insert(object.name_any(), object);
        }
    }
    model
}

/// An app's objects through two routes, having checked that each belongs and none shows twice.
fn read(
    index: &Index<Object>,
    by_app: &CustomIndex<Object, str>,
    owner: &Owner,
) -> [Vec<String>; 2] {
    let app = selector(&format!("app={}", owner.name()));
    let (candidates, keyed) = (index.candidates(owner, &app), by_app.get(owner.name()));
    assert!(candidates.owned.iter().all(|object| owner.controls(&**object)));
    assert!(candidates.orphans.iter().all(|object| object.owner_references().is_empty()));
    let keyed = keyed.iter().filter(|object| object.namespace().as_deref() == owner.namespace());
    [names(candidates.iter()), names(keyed)].map(|names| {
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
        names
    })
}

fn soak(writes: usize) {
    // The allocator's count is shared by the whole process.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();

    let mut builder = Index::<Object>::builder();
    let by_app = builder.add_index::<str>(|object, emit| emit(&object.labels()["app"]));
    let index = builder.build();
    let mut writers = NAMESPACES.map(|it| (it, index.writer(Scope::Namespace(it)).unwrap()));
    let owners = NAMESPACES.iter().flat_map(|it| (0..APPS).map(|app| owner(&set(it, app))));
    let (owners, at_start) = (Vec::from_iter(owners), bytes_in_use());

    let models = thread::scope(|scope| {
        let writing = writers.each_mut().map(|(namespace, writer)| {
            scope.spawn(|| churn(writer, namespace, writes / NAMESPACES.len()))
        });
        let (mut held, mut owners) = (index.list(Scope::All), owners.iter().cycle());
        while !writing.iter().all(|thread| thread.is_finished()) {
            read(&index, &by_app, owners.next().unwrap());
            assert_eq!(held.iter().count(), held.len());
            held = index.list(Scope::All);
        }
        writing.map(|thread| thread.join().unwrap())
    });

    let expected = || models.iter().flat_map(Model::values);
    assert_eq!(index.len(), expected().count());
    for object in expected() {
        let stored = index.get(object.namespace().as_deref(), &object.name_any()).unwrap();
        assert_eq!(stored.metadata, object.metadata);
    }
    for owner in &owners {
        let is_in_app = |object: &&Arc<Object>| {
            object.namespace().as_deref() == owner.namespace()
                && object.labels()["app"] == owner.name()
        };
        let in_app = names(expected().filter(is_in_app));
        assert_eq!(read(&index, &by_app, owner), [in_app.clone(), in_app]);
    }

    for ((namespace, writer), model) in writers.iter_mut().zip(models) {
        drop(model);
        // Refill first, so that there is a full-sized table to shrink.
        let mut random = Rng::with_seed(0);
        (0..2 * NAMES).for_each(|_| drop(writer.apply(any_object(namespace, &mut random))));
    }
    let at_peak = bytes_in_use() - at_start;
    for (namespace, writer) in &mut writers {
        index.list(Scope::Namespace(namespace)).iter().for_each(|it| drop(writer.delete(it)));
    }
    let left = bytes_in_use().saturating_sub(at_start);
    println!("{writes} writes: {at_peak} bytes when full, {left} when emptied");
    assert!(index.is_empty() && left < 128 * 1024, "{left} bytes are left of {at_peak}");
}

#[test]
fn a_short_soak_ends_equal_to_the_model_and_gives_its_memory_back() {
    soak(20_000);
}

#[test]
#[ignore = "slow without --release"]
fn a_long_soak_ends_equal_to_the_model_and_gives_its_memory_back() {
    soak(2_000_000);
}
