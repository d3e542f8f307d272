//! Finds an owner's pods and the orphans that it could adopt, in three kinds of index:
//!
//! | Side | Files orphans |
//! |---|---|
//! | `flat` | under one key for the whole cluster |
//! | `per-namespace` | under a key for each namespace, as client-go's controllers do |
//! | `podindex` | by namespace and by label |
//!
//! ```sh
//! cargo bench
//! cargo bench -- orphans/flat/50000
//! ```

mod common;

use std::{cell::LazyCell, sync::Arc, time::Duration};

use common::{
    contest::on_random,
    port::OrphanKey,
    reads::{is_candidate, read_names, sorted_uids},
    scaled,
    workload::{Body, Client, Orphans, Shape, Workload, load_index, load_port},
};
use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use k8s_openapi::api::core::v1::Pod;

/// The pods and owners that all sides share at one size.
struct Cluster {
    pods: Vec<Arc<Pod>>,
    clients: Vec<Client>,
}

impl Cluster {
    fn new(shape: Shape) -> Self {
        let workload = Workload::new(Shape { body: Body::Bare, ..shape });
        Self { pods: workload.pods(), clients: workload.clients() }
    }

    /// Panics unless `find` gives what a scan gives, so that no side can win by being wrong.
    fn check(&self, find: impl Fn(&Client) -> Vec<Arc<Pod>>) {
        for client in self.clients.iter().step_by(self.clients.len().div_ceil(3)) {
            let scanned = self.pods.iter().filter(|pod| is_candidate(pod, client));
            assert_eq!(sorted_uids(&find(client)), sorted_uids(scanned));
        }
    }
}

/// Times each side at each of `sizes`. Fixtures are lazy, so a filter builds only those it runs.
fn sweep(criterion: &mut Criterion, name: &str, sizes: &[usize], shape: impl Fn(usize) -> Shape) {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for &size in sizes {
        let cluster = LazyCell::new(|| Cluster::new(shape(size)));

        for (side, key) in [("flat", OrphanKey::Flat), ("per-namespace", OrphanKey::PerNamespace)] {
            let mut lookups = None;
            group.bench_function(BenchmarkId::new(side, size), |bencher| {
                bencher.iter_custom(lookups.get_or_insert_with(|| {
                    let port = load_port(&cluster.pods, key);
                    let find =
                        move |client: &Client| port.candidates(&client.owner, &client.selector);
                    cluster.check(&find);
                    on_random(&cluster.clients, move |client| read_names(&find(client)))
                }));
            });
        }

        let mut lookups = None;
        group.bench_function(BenchmarkId::new("podindex", size), |bencher| {
            bencher.iter_custom(lookups.get_or_insert_with(|| {
                let (index, _) = load_index(&cluster.pods);
                let find = move |client: &Client| index.candidates(&client.owner, &client.selector);
                cluster.check(|client| find(client).iter().cloned().collect());
                on_random(&cluster.clients, move |client| read_names(find(client).iter()))
            }));
        });
    }
}

/// Beside 100,000 owned pods in 500 namespaces.
fn as_orphans_grow(criterion: &mut Criterion) {
    let sizes = [0, 100, 1000, 10_000, 50_000, 100_000];
    let standard = Shape::standard(Orphans::Spread);
    sweep(criterion, "orphans", &sizes, |orphans| Shape { orphans: scaled(orphans), ..standard });
}

/// With 50,000 orphans. In one namespace, a key for each namespace is as slow as a flat one.
fn as_namespaces_grow(criterion: &mut Criterion) {
    let sizes = [1, 10, 100, 1000];
    let standard = Shape::standard(Orphans::Spread);
    sweep(criterion, "namespaces", &sizes, |namespaces| Shape { namespaces, ..standard });
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2));
    targets = as_orphans_grow, as_namespaces_grow
}
criterion_main!(benches);
