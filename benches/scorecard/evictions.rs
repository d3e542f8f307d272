//! `nodeFit` and drain verdicts over 150,000 pods, 5,000 nodes and 3,000 budgets.

use std::slice;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, StatefulSet},
    batch::v1::Job,
    core::v1::ReplicationController,
};
use k8s_openapi::{
    api::{
        core::v1::{Node, Pod},
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use podindex::{
    Index, Related, Scope, SlimPod,
    drain::{Judge, Options},
    pod::{Containers, PodView},
    restarts::{EvictorArgs, Limits, Planner, Policy, RestartArgs},
};
use serde_json::{from_value, json};

use crate::common::{
    contest::{Contest, on_random},
    scaled,
    workload::*,
};

pub fn each_contest(mut judge: impl FnMut(Contest<'_>)) {
    let shape = Shape { owned: scaled(150_000), orphans: 0, ..Shape::standard(Orphans::Spread) };
    let workload = Workload::new(shape);
    let pod = |&number: &usize| {
        let mut pod = workload.pod(number, 1);
        // A tenth of those over the threshold.
        if number.is_multiple_of(500) {
            let resources = &mut pod.spec.as_mut().unwrap().containers[0].resources;
            *resources = from_value(json!({"requests": {"cpu": "64000m"}})).unwrap();
        }
        pod
    };
    let index = Index::from_objects(workload.order.iter().map(pod)).unwrap();
    let nodes: Vec<Node> = (0..shape.len() / 30).map(node).collect();
    let (index, now) = (slice::from_ref(&index), Timestamp::UNIX_EPOCH);

    let mut evictor = EvictorArgs::default();
    evictor.node_fit = true;
    let policy =
        Policy::new(&RestartArgs::new(RESTART_THRESHOLD), &evictor, Limits::default()).unwrap();
    let plan = |index: &Index<Pod>| {
        let (related, pods) = (Related::new().with(&nodes), index.list(Scope::All));
        Planner::with_policy(&policy)
            .plan_with(&related, &pods, now)
            .unwrap()
            .preview()
            .evicted
            .len()
    };
    let expected = shape.len() / 50 - shape.len() / 500;
    let bare = ("bare pass", on_random(index, crate::common::reads::bare_pass));
    let ours = on_random(index, |index| assert_eq!(plan(index), expected));
    judge(Contest::new("node-fit", "Restart plan with nodeFit", ours, bare));

    let related = Related::new()
        .with(&nodes)
        .with((0..=shape.app_of(shape.owned - 1)).map(|app| shape.replica_set(app)))
        .with((0..scaled(3000)).map(|app| budget(&shape, app)))
        .with::<DaemonSet>([])
        .with::<Job>([])
        .with::<ReplicationController>([])
        .with::<StatefulSet>([]);
    let options = Options::default();
    let slim =
        Index::from_objects(index[0].list(Scope::All).iter().map(|pod| SlimPod::from(&**pod)))
            .unwrap();
    let index = slice::from_ref(&slim);
    let drain = |index: &Index<SlimPod>| {
        let pods = index.list(Scope::All);
        let verdicts = Judge::new(&options, &related, now).unwrap().nodes(&pods);
        assert_eq!(
            verdicts.values().map(|it| it.to_move.len() + it.blockers.len()).sum::<usize>(),
            pods.len()
        );
    };
    let bare_pass = |index: &Index<SlimPod>| -> u64 {
        index.list(Scope::All).iter().map(|pod| pod.restarts(Containers::App)).sum()
    };
    let bare = ("bare pass", on_random(index, bare_pass));
    judge(Contest::new("drain", "Drain verdict of every node", on_random(index, drain), bare));
}

/// One in fifty allows no disruption.
fn budget(shape: &Shape, app: usize) -> PodDisruptionBudget {
    from_value(json!({
        "metadata": shape.replica_set(app).metadata,
        "spec": {"selector": {"matchLabels": {"app": format!("service-{app}")}}},
        "status": {"disruptionsAllowed": i32::from(app % 50 != 49)},
    }))
    .unwrap()
}
