//! Criterion's view of every timed target, and of lookups as orphans and namespaces grow.

mod common;

use std::time::Duration;

use common::{
    reads::Reads,
    scaled,
    workload::{Body, Orphans, Shape, Workload},
};
use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};

fn targets(criterion: &mut Criterion) {
    common::each_contest(
        |_| true,
        |mut contest| {
            let mut group = criterion.benchmark_group(contest.name);
            group.sampling_mode(SamplingMode::Flat);
            group.bench_function("podindex", |bencher| bencher.iter_custom(&mut contest.ours));
            group.bench_function(contest.baseline_name, |it| it.iter_custom(&mut contest.baseline));
        },
    );
}

fn sweep(criterion: &mut Criterion, name: &str, values: &[usize], shape: impl Fn(usize) -> Shape) {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for &value in values {
        let reads = Reads::new(&Workload::new(Shape { body: Body::Bare, ..shape(value) }));
        let sides = [
            ("podindex", reads.our_candidates()),
            ("port", reads.candidates_in(&reads.port)),
            ("flat", reads.candidates_in(&reads.flat)),
        ];
        for (side, mut run) in sides {
            group.bench_function(BenchmarkId::new(side, value), |it| it.iter_custom(&mut run));
        }
    }
}

fn growth(criterion: &mut Criterion) {
    let standard = Shape::standard(Orphans::Spread);
    sweep(criterion, "orphans", &[0, 100, 1000, 10_000, 100_000], |orphans| Shape {
        orphans: scaled(orphans),
        ..standard
    });
    sweep(criterion, "namespaces", &[1, 10, 100, 1000], |namespaces| Shape {
        namespaces,
        ..standard
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = targets, growth
}
criterion_main!(benches);
