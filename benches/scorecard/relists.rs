//! The index's own memory, and what a relist costs its readers.

use std::{
    hint::black_box,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use allocation_counter::measure;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::reflector::{self, ObjectRef},
};

use crate::{
    common::{
        contest::{median, time, timed},
        workload::*,
    },
    owners::{graph_of_replica_sets, replica_sets},
    rows::{Row, bytes},
};

/// The value, and the bytes that it keeps allocated.
fn weighed<T>(build: impl FnOnce() -> T) -> (T, f64) {
    let mut value = None;
    let kept = measure(|| value = Some(build())).bytes_current;
    (value.unwrap(), kept as f64)
}

/// The longest that one `read` takes on another thread while `write` runs.
fn longest_read<T>(read: impl Fn() -> T + Sync, write: impl FnOnce()) -> f64 {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let reading = scope.spawn(|| {
            let mut longest = Duration::from_nanos(1);
            while !is_done.load(Relaxed) {
                longest = longest.max(timed(|| black_box(read())).1);
            }
            longest
        });
        // On this thread, whose allocator arena has the room that earlier rows freed.
        write();
        is_done.store(true, Relaxed);
        reading.join().unwrap().as_secs_f64()
    })
}

pub fn rows() -> Vec<Row> {
    let workload = Workload::new(Shape::standard(Orphans::Spread));
    let (pods, pod_bytes) = weighed(|| workload.pods());
    let ((index, mut writer), index_bytes) = weighed(|| load_index(&pods));
    let (count, probe) = (pods.len() as f64, Pod::clone(&pods[0]));
    drop(pods);

    let steady = pod_bytes + index_bytes;
    let peak = steady + measure(|| relist(&mut writer, workload.relisted(0))).bytes_max as f64;
    let (key, namespace, name) = (ObjectRef::from_obj(&probe), probe.namespace(), probe.name_any());
    let read = || index.get(namespace.as_deref(), &name).unwrap();
    let ours = (1..=3).map(|n| longest_read(read, || relist(&mut writer, workload.relisted(n))));
    let ours = median(ours.collect());
    // A `Store` holds two copies of the cluster in a relist, so ours makes room first.
    drop((index, writer));

    let (store, mut writer) = reflector::store();
    relist_store(&mut writer, workload.relisted(0));
    let read = || store.get(&key).unwrap();
    let theirs =
        (1..=3).map(|n| longest_read(read, || relist_store(&mut writer, workload.relisted(n))));
    let theirs = median(theirs.collect());
    drop((store, writer));

    let owner_bytes = weighed(|| graph_of_replica_sets(&workload.shape)).1 / replica_sets() as f64;
    vec![
        Row::new("index-bytes", "Index bytes a pod", "limit", [index_bytes / count, 170.0], bytes),
        Row::new("relist-stall", "Longest reader stall in a relist", "Store", [ours, theirs], time),
        Row::new("relist-peak", "Peak memory in a relist", "steady state", [peak, steady], bytes),
        Row::new("graph-bytes", "Graph bytes an owner", "limit", [owner_bytes, 400.0], bytes),
    ]
}
