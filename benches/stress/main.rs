//! What the targets leave out: readers and a writer together, growth, and awkward shapes.
//!
//! After `--`, name any of `readers`, `tenfold`, `contention` and `shapes` to run only those.

#[path = "../common/mod.rs"]
mod common;
mod growth;
mod node_fit;
mod readers;

use std::{
    hint::black_box,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use allocation_counter::measure;
use common::{
    contest::{Contest, median, on_fresh, on_random, time, timed},
    is_smoke_test,
    port::OrphanKey,
    reads::{Reads, scan},
    scaled,
    workload::*,
    writes::status_updates,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::{reflector, watcher::Event},
};
use podindex::{Scope, Selector};

fn main() {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_wanted = |name: &str| named.is_empty() || named.iter().any(|it| it == name);
    if is_wanted("readers") {
        readers::two_against_one();
    }
    if is_wanted("tenfold") {
        growth::at_ten_times_the_size();
        node_fit::repelling_siblings();
        growth();
    }
    if is_wanted("contention") {
        contention();
    }
    if is_wanted("shapes") {
        awkward_shapes();
        many_feeds();
    }
}

/// One thread asks for candidates without pause while another applies status updates.
fn contention() {
    println!(
        "\nOne reader and one writer\n{:<10} {:>12} {:>12} {:>12}",
        "", "write p99", "writes/s", "reads/s"
    );
    let workload = Workload::new(Shape::standard(Orphans::Spread));
    let (pods, clients) = (workload.pods(), workload.clients());
    let ((index, mut writer), port) =
        (load_index(&pods), load_port(&pods, OrphanKey::PerNamespace));
    let (store, mut store_writer) = reflector::store();
    relist_store(&mut store_writer, pods.iter().map(|pod| Pod::clone(pod)));

    let race = |name,
                read: &dyn Fn(&Client),
                write: &mut (dyn FnMut(Arc<Pod>) -> Duration + Send)| {
        let length = Duration::from_millis(if is_smoke_test() { 10 } else { 4000 });
        let (start, mut random, mut reads) = (Instant::now(), fastrand::Rng::with_seed(5), 0_u32);
        let mut writes: Vec<Duration> = thread::scope(|scope| {
            let writing = scope.spawn(|| {
                let (mut input, mut writes) = (status_updates(&workload, 0), Vec::new());
                while writes.is_empty() || start.elapsed() < length {
                    writes.push(write(input()));
                }
                writes
            });
            while !writing.is_finished() {
                read(&clients[random.usize(..clients.len())]);
                reads += 1;
            }
            writing.join().unwrap()
        });
        writes.sort();
        let p99 = time(writes[writes.len() * 99 / 100].as_secs_f64());
        let [writes, reads] =
            [writes.len() as f64, reads.into()].map(|it| it / start.elapsed().as_secs_f64());
        println!("{name:<10} {p99:>12} {writes:>12.0} {reads:>12.0}");
    };
    race(
        "podindex",
        &|it| drop(black_box(index.candidates(&it.owner, &it.selector))),
        &mut |pod| timed(|| writer.apply(pod)).1,
    );
    race("port", &|it| drop(black_box(port.candidates(&it.owner, &it.selector))), &mut |pod| {
        timed(|| port.update(pod)).1
    });
    race("Store", &|it| drop(black_box(scan(&store, it))), &mut |pod| {
        let event = Event::Apply(Arc::unwrap_or_clone(pod));
        timed(|| store_writer.apply_watcher_event(&event)).1
    });
}

fn bytes_a_pod(pods: &[Arc<Pod>]) -> i64 {
    let mut kept = None;
    measure(|| kept = Some(load_index(pods))).bytes_current / pods.len() as i64
}

fn bare(owned: usize, orphans: usize, layout: Orphans) -> Shape {
    let namespaces = ((owned + orphans) / 300).max(1);
    Shape { owned, orphans, namespaces, layout, body: Body::Bare }
}

/// Both sides' time a pod to load `pods`.
fn load_times(pods: &[Arc<Pod>]) -> [String; 2] {
    common::writes::load(pods).run().map(|seconds| time(seconds / pods.len() as f64))
}

fn growth() {
    println!("\nGrowth, with the port in brackets");
    for size in [15_000, 150_000, 1_500_000].map(scaled) {
        let reads = Reads::new(&Workload::new(bare(size / 3 * 2, size / 3, Orphans::Spread)));
        let baseline = ("port", reads.candidates_in(&reads.port));
        let [ours, port] = Contest::new("", "", reads.our_candidates(), baseline).run().map(time);
        let ([load, port_load], bytes) = (load_times(&reads.pods), bytes_a_pod(&reads.pods));
        println!(
            "{size:>9} pods: candidates {ours} ({port}), load {load} a pod ({port_load}), {bytes} B a pod"
        );
    }
}

fn awkward_shapes() {
    println!("\nAwkward shapes, with the port in brackets");
    let workload = Workload::new(bare(scaled(100_000), scaled(50_000), Orphans::Crowded));
    let owned = workload.shape.owned;
    let label = |pod: &mut Pod, value: String| {
        pod.metadata.labels = Some([("id".to_owned(), value)].into())
    };

    let awkward = |name, selector: &str, reshape: &dyn Fn(usize, &mut Pod)| {
        let build = |number| {
            let mut pod = workload.pod(number, 1);
            reshape(number, &mut pod);
            Arc::new(pod)
        };
        let pods: Vec<_> = workload.order.iter().copied().map(build).collect();
        let ((index, mut writer), port) =
            (load_index(&pods), load_port(&pods, OrphanKey::PerNamespace));
        let (clients, selector): (_, Selector) = (workload.clients(), selector.parse().unwrap());
        let found = index.candidates(&clients[0].owner, &selector).iter().count();
        assert_eq!(found, port.candidates(&clients[0].owner, &selector).len());

        let ours = on_random(&clients, |it| index.candidates(&it.owner, &selector));
        let theirs = on_random(&clients, |it| port.candidates(&it.owner, &selector));
        let [read, port_read] = Contest::new("", "", ours, ("", theirs)).run().map(time);
        let input = || {
            let mut random = fastrand::Rng::with_seed(6);
            move || build(random.usize(..owned * 3 / 2))
        };
        let ours = on_fresh(32, input(), |pod| writer.apply(pod));
        let theirs = on_fresh(32, input(), |pod| port.update(pod));
        let [write, port_write] = Contest::new("", "", ours, ("", theirs)).run().map(time);
        let ([load, port_load], bytes) = (load_times(&pods), bytes_a_pod(&pods));
        println!(
            "{name}: {found} candidates in {read} ({port_read}), update {write} ({port_write}), \
             load {load} a pod ({port_load}), {bytes} B a pod"
        );
    };
    awkward("Every orphan alike", "id=same", &|_, pod| label(pod, "same".to_owned()));
    awkward("A unique label on each", &format!("id={owned}"), &|n, pod| label(pod, n.to_string()));
    awkward("Only negative terms", "tier!=web,!canary", &|_, _| {});
    awkward("100,000 owners of one pod", "app=service-4", &|number, pod| {
        // Each app's first pod keeps its owner, so that lookups find one.
        if workload.shape.app_of(number) == workload.shape.app_of(number.saturating_sub(1)) {
            let owners = pod.metadata.owner_references.iter_mut().flatten();
            owners.for_each(|owner| owner.uid = uid(5, number));
        }
    });
}

/// A thread a namespace, all listing at once, beside one writer listing everything.
fn many_feeds() {
    let workload = Workload::new(bare(scaled(100_000), scaled(50_000), Orphans::Spread));
    let (pods, mut lists) = (workload.pods(), std::collections::BTreeMap::<_, Vec<_>>::new());
    pods.iter()
        .for_each(|pod| lists.entry(pod.namespace().unwrap()).or_default().push(Arc::clone(pod)));
    let start_all = || {
        let index = empty_index();
        let writers: Vec<_> =
            lists.keys().map(|it| index.writer(Scope::Namespace(it)).unwrap()).collect();
        thread::scope(|scope| {
            for (mut writer, list) in writers.into_iter().zip(lists.values()) {
                scope.spawn(move || relist(&mut writer, list.iter().cloned()));
            }
        });
        assert!(index.is_ready() && index.len() == pods.len());
        index
    };
    let rounds = (0..5)
        .map(|_| (timed(start_all).1.as_secs_f64(), timed(|| load_index(&pods)).1.as_secs_f64()));
    let [many, one] = <[_; 2]>::from(rounds.unzip()).map(median).map(time);
    println!("\n{} namespace feeds at once: ready in {many}; one feed for all: {one}", lists.len());
}
