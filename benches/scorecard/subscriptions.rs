//! What subscribers cost a writer, and how fast they hear of changes.

use std::{sync::Arc, time::Instant};

use futures::{FutureExt, Stream, StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, reflector::store_shared, watcher},
};
use podindex::{Index, Owner, Scope, index::Subset};

use crate::common::{
    contest::{Contest, Side, on_fresh},
    scaled,
    workload::*,
    writes::{BATCH, status_updates},
};

const FAN_OUT: usize = 100;

/// Takes all that is ready, and counts it.
fn drain(stream: &mut (impl Stream + Unpin)) -> usize {
    std::iter::from_fn(|| stream.next().now_or_never().flatten()).count()
}

/// Half of the subscribers follow a pod, and half an owner. Each has been polled, and so has to be woken.
pub fn subscribed_update(workload: &Workload) -> Contest<'_> {
    let side = |subscribers: usize| -> Side<'_> {
        let (index, mut writer) = load_index(&workload.pods());
        let mut random = fastrand::Rng::with_seed(6);
        let subscribe = |number| {
            let pod = workload.pod(random.usize(workload.shape.large()..workload.shape.owned), 1);
            index.subscribe(match number % 2 {
                0 => Subset::named(pod.namespace().as_deref(), &pod.name_any()),
                _ => Subset::owned_by(Owner::controller_of(&pod).unwrap()),
            })
        };
        let mut subscriptions = Vec::from_iter((0..subscribers).map(subscribe));
        let mut updates = status_updates(workload, 0);
        let mut written = 0;
        let input = move || {
            if written % 1024 == 0 {
                subscriptions.iter_mut().for_each(|subscription| _ = drain(subscription));
            }
            written += 1;
            updates()
        };
        // Both sides keep what they displace, since otherwise only the side without subscribers would free it.
        on_fresh(BATCH, input, move |pod| writer.apply(pod).unwrap())
    };
    let measure = "Update with 10,000 subscribers";
    Contest::new("subscribed", measure, side(scaled(10_000)), ("none", side(0)))
}

/// The time to write one change and have all subscribers take it. No two changes of a batch are to one pod, so
/// none is merged, and the pods have no body, so that kube's copy of each costs little.
pub fn fan_out() -> Contest<'static> {
    fn batch() -> impl Iterator<Item = Pod> {
        (0..BATCH).map(|number| {
            let mut pod = Pod::default();
            pod.metadata.namespace = Some(namespace(0));
            pod.metadata.name = Some(format!("checkout-7c9d8f6b54-{number:05}"));
            pod
        })
    }
    fn side(mut deliver: impl FnMut() -> usize + 'static) -> Side<'static> {
        Box::new(move |count| {
            let (start, batches) = (Instant::now(), count.div_ceil(BATCH));
            for _ in 0..batches {
                assert_eq!(deliver(), FAN_OUT * BATCH as usize);
            }
            start.elapsed().mul_f64(count as f64 / (batches * BATCH) as f64)
        })
    }

    let index = Index::<Pod>::new();
    let mut writer = index.writer(Scope::All).unwrap();
    let mut subscriptions = [(); FAN_OUT].map(|()| index.subscribe(Subset::all(Scope::All)));
    let ours = side(move || {
        batch().for_each(|pod| drop(writer.apply(Arc::new(pod)).unwrap()));
        subscriptions.iter_mut().map(drain).sum()
    });

    let (_, mut store) = store_shared::<Pod>(BATCH as usize);
    store.apply_watcher_event(&watcher::Event::InitDone);
    let mut handles = [(); FAN_OUT].map(|()| Box::pin(store.subscribe().unwrap()));
    let (events, watched) = mpsc::unbounded();
    let mut reflector = Box::pin(watched.reflect_shared(store));
    let kubes = side(move || {
        batch().for_each(|pod| events.unbounded_send(Ok(watcher::Event::Apply(pod))).unwrap());
        drain(&mut reflector);
        handles.iter_mut().map(drain).sum()
    });
    Contest::new("fan-out", "A change to 100 subscribers", ours, ("kube", kubes))
}
