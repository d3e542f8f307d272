//! Measures every target and says whether it is met. It exits 0 either way.
//!
//! Allocations are counted here, which adds a few nanoseconds to each on both sides. The `compare`
//! benchmark times the same operations on the plain system allocator.

mod common;

use std::{
    hint::black_box,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use allocation_counter::measure;
use common::{
    contest::{Contest, median, time},
    owners::{graph_of_replica_sets, replica_sets},
    port::OrphanKey,
    workload::*,
    writes::status_updates,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::reflector::{self, ObjectRef},
};

#[derive(Clone, Copy)]
enum Target {
    /// The baseline's figure over ours is at least this.
    Gain(f64),
    /// Our figure over the baseline's is at most this.
    Cost(f64),
}

fn target(number: u8) -> Target {
    match number {
        1 | 13 => Target::Gain(100.0),
        2 => Target::Gain(10.0),
        3 => Target::Gain(6.0),
        4 | 6 | 7 => Target::Gain(3000.0),
        5 => Target::Gain(15.0),
        8 => Target::Gain(1.5),
        9 | 11 => Target::Gain(1.0),
        10 => Target::Cost(20.0),
        12 | 15 => Target::Cost(1.0),
        14 => Target::Cost(1.1),
        16 => Target::Cost(5.0),
        17 => Target::Cost(2.0),
        _ => unreachable!("there are 17 targets"),
    }
}

struct Row {
    number: u8,
    measure: String,
    baseline: &'static str,
    figures: [f64; 2],
    unit: fn(f64) -> String,
    /// For a target that asks for no allocation too.
    allocations: u64,
}

impl Row {
    fn new(
        number: u8,
        measure: &str,
        baseline: &'static str,
        figures: [f64; 2],
        unit: fn(f64) -> String,
    ) -> Self {
        Self { number, measure: measure.to_owned(), baseline, figures, unit, allocations: 0 }
    }

    fn print(&self) {
        let Self { number, measure, figures: [ours, theirs], unit, .. } = self;
        let (ratio, bound, is_met) = match target(*number) {
            Target::Gain(least) => (theirs / ours, format!("≥ {least}×"), theirs / ours >= least),
            Target::Cost(most) => (ours / theirs, format!("≤ {most}×"), ours / theirs <= most),
        };
        let verdict = if is_met && self.allocations == 0 { "met" } else { "MISSED" };
        let (ours, theirs) = (unit(*ours), format!("{} {}", self.baseline, unit(*theirs)));
        println!(
            "{number:>2}  {measure:<40} {ours:>10} {theirs:>25} {ratio:>10.2}× {bound:>9}  {verdict}"
        );
    }
}

fn bytes(count: f64) -> String {
    if count < 1e6 { format!("{count:.0} B") } else { format!("{:.0} MB", count / 1e6) }
}

/// The value, and the bytes that it keeps allocated.
fn weighed<T>(build: impl FnOnce() -> T) -> (T, f64) {
    let mut value = None;
    let kept = measure(|| value = Some(build())).bytes_current;
    (value.unwrap(), kept as f64)
}

/// The longest that one `read` takes on another thread while `write` runs.
fn longest_read<T>(read: impl Fn() -> T, write: impl FnOnce() + Send) -> f64 {
    thread::scope(|scope| {
        let (writing, mut longest) = (scope.spawn(write), Duration::from_nanos(1));
        while !writing.is_finished() {
            let start = Instant::now();
            black_box(read());
            longest = longest.max(start.elapsed());
        }
        longest.as_secs_f64()
    })
}

fn untimed_rows() -> (Vec<Row>, u64) {
    let workload = Workload::new(Shape::standard(Orphans::Spread));
    let (pods, pod_bytes) = weighed(|| workload.pods());
    let ((index, mut writer), index_bytes) = weighed(|| load_index(&pods));
    let (_, port_bytes) = weighed(|| load_port(&pods, OrphanKey::PerNamespace));
    let count = pods.len() as f64;
    let probe = Pod::clone(&pods[0]);
    drop(pods);

    let steady = pod_bytes + index_bytes;
    let peak = steady + measure(|| relist(&mut writer, workload.relisted(0))).bytes_max as f64;

    let (store, mut store_writer) = reflector::store();
    relist_store(&mut store_writer, workload.relisted(0));
    let (key, namespace, name) = (ObjectRef::from_obj(&probe), probe.namespace(), probe.name_any());
    let (ours, theirs) = (1..=5)
        .map(|round| {
            let read = || index.get(namespace.as_deref(), &name).unwrap();
            let ours = longest_read(read, || relist(&mut writer, workload.relisted(round)));
            let write = || relist_store(&mut store_writer, workload.relisted(round));
            (ours, longest_read(|| store.get(&key).unwrap(), write))
        })
        .unzip();

    let updates: Vec<Arc<Pod>> =
        std::iter::repeat_with(status_updates(&workload, 0)).take(1000).collect();
    let allocations =
        measure(|| updates.into_iter().for_each(|pod| drop(writer.apply(pod)))).count_total;

    let owner_bytes = weighed(|| graph_of_replica_sets(&workload.shape)).1 / replica_sets() as f64;
    let size = format!("Index bytes a pod (port {:.0})", port_bytes / count);
    let rows = vec![
        Row::new(12, &size, "limit", [index_bytes / count, 170.0], bytes),
        Row::new(13, "Longest reader stall in a relist", "Store", [ours, theirs].map(median), time),
        Row::new(14, "Peak memory in a relist", "steady state", [peak, steady], bytes),
        Row::new(15, "Graph bytes an owner", "limit", [owner_bytes, 400.0], bytes),
    ];
    (rows, allocations)
}

fn main() {
    let mut rows = Vec::new();
    common::each_contest(|mut contest| {
        let (figures, Contest { number, measure, baseline_name, .. }) = (contest.run(), contest);
        let [ours, theirs] = figures.map(time);
        eprintln!("{measure}: {ours}, {baseline_name} {theirs}");
        rows.extend(number.map(|number| Row::new(number, measure, baseline_name, figures, time)));
    });
    eprintln!("measuring memory and stalls");
    let (untimed, allocations) = untimed_rows();
    rows.extend(untimed);
    rows.sort_by_key(|row| row.number);
    for mut row in rows {
        if row.number == 8 {
            row.measure += &format!(" ({allocations} allocations)");
            row.allocations = allocations;
        }
        row.print();
    }
}
