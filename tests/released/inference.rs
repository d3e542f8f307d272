//! Calls that would break if a function became generic, or a type lost a default or a bound.

use std::sync::Arc;

use k8s_openapi::{
    api::{apps::v1::ReplicaSet, core::v1::Pod},
    jiff::Timestamp,
};
use podindex::{
    Index, Retention, annotations,
    claim::Rules,
    index::node_name,
    restarts::{self, Candidate, Containers, Outcome, Plan, Planner, Policy, Report, Spared},
};

fn through_pointers(pod: &Arc<Pod>, set: &Arc<ReplicaSet>) {
    let _ = restarts::total(pod, Containers::App) + restarts::kubectl_total(pod);
    let _ = annotations::blocking_volumes(pod);
    node_name(pod, &mut |_| {});
    let _ = Rules::replica_set(set).map(|rules| rules.ignore(|pod| pod.spec.is_none()));
}

fn with_no_type_named(policy: &Policy) {
    let mut builder = Index::builder();
    builder.add_index(node_name);
    let planner = Planner::new(policy).filter(|pod| pod.spec.is_some());
    let _ = planner.plan([], Timestamp::UNIX_EPOCH).preview().evicted.len();
    let _ = (Report::default().spared.len(), Retention::default());
}

fn shared<T: Send + Sync + std::fmt::Debug>() {}

fn with_the_same_traits() {
    shared::<(Planner<'_>, Plan, Report, Candidate, Spared, Outcome, Policy, Index<Pod>)>();
}
