//! `nodeFit` and drain verdicts over 150,000 pods, 5,000 nodes and 3,000 budgets.

use std::{slice, sync::Arc, time::Instant};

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
use kube::ResourceExt;
use podindex::{
    Index, Related, Scope, SlimPod,
    drain::{Judge, Options},
    pod::{Containers, PodView},
    restarts::{EvictorArgs, Limits, Planner, Policy, Reason, RestartArgs},
};
use serde_json::{from_value, json};

use super::{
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
    let bare = ("bare pass", on_random(index, super::reads::bare_pass));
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

/// One restarting pod on each node, all of which repel each other and so fit nowhere else.
pub fn repelling_siblings() {
    let mut evictor = EvictorArgs::default();
    evictor.node_fit = true;
    let policy = Policy::new(&RestartArgs::new(1), &evictor, Limits::default()).unwrap();
    let sibling = |node: &Node| -> Arc<Pod> {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}});
        let avoiding = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r"});
        let name = node.name_any();
        let pod = json!({
            "metadata": {"namespace": "a", "name": name, "uid": name, "ownerReferences": [owner]},
            "spec": {"nodeName": name, "containers": [], "affinity": {"podAntiAffinity": avoiding}},
            "status": {"containerStatuses": [{"restartCount": 9}]},
        });
        Arc::new(from_value(pod).unwrap())
    };
    let [few, many] = [500, 5000].map(|count| {
        let nodes: Vec<Node> = (0..scaled(count)).map(node).collect();
        let (related, pods) =
            (Related::new().with(&nodes), Vec::from_iter(nodes.iter().map(sibling)));
        let plan = |_| {
            let start = Instant::now();
            let report = Planner::with_policy(&policy)
                .plan_with(&related, &pods, Timestamp::UNIX_EPOCH)
                .unwrap()
                .preview();
            let fit_nowhere =
                report.spared.iter().filter(|it| matches!(it.reason, Reason::FitsNowhere(_)));
            assert_eq!(fit_nowhere.count(), pods.len());
            start.elapsed()
        };
        (0..7).map(plan).min().unwrap()
    });
    let growth = many.div_duration_f64(few);
    println!(
        "\nnodeFit for 5,000 siblings that repel each other: {many:.1?}, {growth:.0}× that for 500"
    );
}

fn node(number: usize) -> Node {
    let name = format!("node-{number:05}");
    from_value(json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"allocatable": {"cpu": "16000m", "memory": "65536Mi", "pods": "110"}},
    }))
    .unwrap()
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
