//! What the index's writes allocate, and what it gives back.

use std::sync::Arc;

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use podindex::{Index, Scope, index::pod_node};

use crate::support::*;

#[test]
fn a_status_update_does_not_allocate() {
    let mut builder = Index::<Pod>::builder();
    builder.add_index(pod_node);
    let mut writer = builder.build().writer(Scope::All).unwrap();
    let orphan = (0..12).fold(pod("a/orphan"), |pod, n| pod.with_label(&format!("k{n}"), "v"));
    let owned = pod("a/owned").controlled_by(&object::<ReplicaSet>("a/web"));
    let with_uuid = pod("a/real").with_uid("0b9f6c1e-8a4d-4f0e-9c3b-5d2a7e1f4c68");
    let pods = [orphan, owned, with_uuid].map(|pod| on_node(pod, "n"));

    let mut allocations = |version| {
        let pods = pods.clone().map(|pod| Arc::new(pod.with_version(version)));
        let apply_all = || pods.into_iter().for_each(|pod| drop(writer.apply(pod).unwrap()));
        allocation_counter::measure(apply_all).count_total
    };
    assert!(allocations(1) > 0);
    assert_eq!(allocations(2), 0);
}

#[test]
fn a_burst_leaves_at_most_three_times_a_fresh_table() {
    let child = |owner: usize, number: usize| {
        let set = object::<ReplicaSet>(&format!("a/{owner}"));
        Arc::new(pod(&format!("a/{owner}-{number}")).controlled_by(&set))
    };
    let bytes_after = |burst: usize| {
        let mut writer = Index::<Pod>::new().writer(Scope::All).unwrap();
        let survivors: Vec<_> = (0..300).map(|owner| child(owner, 0)).collect();
        let kept = allocation_counter::measure(|| {
            for (owner, survivor) in survivors.iter().enumerate() {
                let others: Vec<_> = (1..burst).map(|number| child(owner, number)).collect();
                for pod in others.iter().chain([survivor]) {
                    writer.apply(Arc::clone(pod)).unwrap();
                }
                others.iter().for_each(|pod| drop(writer.delete(pod).unwrap()));
            }
        });
        kept.bytes_current
    };
    let (fresh, after_burst) = (bytes_after(1), bytes_after(300));
    assert!(after_burst <= 3 * fresh, "{after_burst} against {fresh}");
}
