//! How a plan with `nodeFit` grows when no pod fits anywhere.

use std::{sync::Arc, time::Instant};

use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::ResourceExt;
use podindex::{
    Related,
    restarts::{EvictorArgs, Limits, Planner, Policy, Reason, RestartArgs},
};
use serde_json::{from_value, json};

use crate::common::{scaled, workload::node};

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
