use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::Args;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use podindex::{
    Owner, Scope,
    drain::{Judge, NodeVerdict, Options},
    related::Kind,
};
use serde_json::json;

use super::{Answer, name, table};
use crate::{assume, dump::Dump};

/// The cluster autoscaler's flags, spelt as it spells them and with its defaults.
#[derive(Args)]
pub struct Flags {
    /// A young kube-system pod with no budget blocks [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_nodes_with_system_pods: Option<bool>,
    /// Local volumes block [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_nodes_with_local_storage: Option<bool>,
    /// A pod blocks if its controller is of a custom kind, missing or too small [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_nodes_with_custom_controller_pods: Option<bool>,
    /// How long a kube-system pod is young [default: 1h]
    #[arg(long, value_name = "DURATION")]
    blocking_system_pod_distruption_timeout: Option<kube::core::Duration>,
    /// The fewest replicas that a ReplicaSet needs for its pods to move [default: 0]
    #[arg(long)]
    min_replica_count: Option<i32>,
    /// Pods of a lower priority are disregarded [default: -10]
    #[arg(long, allow_negative_numbers = true)]
    expendable_pods_priority_cutoff: Option<i32>,
    /// If any are named, the pods of other schedulers are disregarded
    #[arg(long, value_delimiter = ',')]
    allowed_scheduler_names: Vec<String>,
}

impl Flags {
    fn options(&self) -> Options {
        fn set<T>(option: &mut T, flag: Option<T>) {
            if let Some(flag) = flag {
                *option = flag;
            }
        }
        let mut it = Options::default();
        let custom_controllers = self.skip_nodes_with_custom_controller_pods;
        let timeout = self.blocking_system_pod_distruption_timeout;
        let timeout =
            timeout.map(|it| if it.is_negative() { Default::default() } else { it.into() });
        set(&mut it.skip_nodes_with_system_pods, self.skip_nodes_with_system_pods);
        set(&mut it.skip_nodes_with_local_storage, self.skip_nodes_with_local_storage);
        set(&mut it.skip_nodes_with_custom_controller_pods, custom_controllers);
        set(&mut it.blocking_system_pod_timeout, timeout);
        set(&mut it.min_replica_count, self.min_replica_count);
        set(&mut it.expendable_pods_priority_cutoff, self.expendable_pods_priority_cutoff);
        it.allowed_scheduler_names.clone_from(&self.allowed_scheduler_names);
        it
    }
}

pub fn drain(dump: &Dump, flags: &Flags, now: Timestamp) -> Result<Answer> {
    let options = flags.options();
    let pods = dump.pods()?.list(Scope::All);
    let mut related = dump.related(options.needs())?;
    let mut notes = Vec::new();
    if !dump.has(Kind::PodDisruptionBudget) {
        notes.push("the dump has no PodDisruptionBudget, so none is assumed to exist".to_owned());
    }
    if !dump.has(Kind::Node) {
        notes.push(
            "the dump has no nodes, so scale-down is assumed to be enabled for all".to_owned(),
        );
    }
    // A dump of the workloads lacks the kinds of which the cluster has none.
    let mut workloads = options.needs();
    workloads.retain(|kind| !matches!(kind, Kind::PodDisruptionBudget | Kind::Node));
    if !workloads.is_empty() && !workloads.iter().any(|&kind| dump.has(kind)) {
        related = assume::controllers_exist(related, &pods);
        notes.push(
            "the dump has no workloads, so each pod's controller is assumed to exist".to_owned(),
        );
    } else {
        let is_named = |kind: Kind| {
            pods.iter()
                .filter_map(|pod| Owner::controller_of(&**pod))
                .any(|it| it.kind() == kind.to_string())
        };
        for kind in workloads.into_iter().filter(|&kind| !dump.has(kind) && is_named(kind)) {
            notes.push(format!(
                "the dump has no {kind}, so each one that a pod names is assumed to be gone"
            ));
        }
    }
    let judge = Judge::new(&options, &related, now).context("no node would be removed")?;

    let mut table = table(["NODE", "VERDICT", "POD", "WORKLOAD", "WHY", "TO UNBLOCK"]);
    for (node, verdict) in judge.nodes(&pods) {
        let mut lead = [node, summary(&verdict)];
        for blocker in &verdict.blockers {
            let workload = blocker.workload.as_ref();
            let workload = workload.map_or("-".into(), |it| format!("{}/{}", it.kind(), it.name()));
            for obstacle in &blocker.obstacles {
                let cells = [
                    name(blocker.pod),
                    workload.clone(),
                    obstacle.to_string(),
                    blocker.remedy(obstacle),
                ];
                table.add_row(std::mem::take(&mut lead).into_iter().chain(cells));
            }
        }
        for warning in &verdict.warnings {
            let cells = ["-".into(), "-".into(), warning.to_string(), warning.remedy()];
            table.add_row(std::mem::take(&mut lead).into_iter().chain(cells));
        }
        if !verdict.is_blocked() && verdict.warnings.is_empty() {
            table.add_row(lead);
        }
    }

    let by_pod: BTreeMap<_, _> =
        pods.iter().map(|it| (name(it), judge.pod(&**it).name())).collect();
    Ok(Answer { notes, ..Answer::new(json!(by_pod), [table]) })
}

fn summary(verdict: &NodeVerdict<'_, Pod>) -> String {
    if verdict.is_blocked() {
        return "blocked".to_owned();
    }
    let of_pods = match (verdict.to_move.len(), verdict.waiting.len()) {
        (0, 0) => "empty".to_owned(),
        (moving, 0) if verdict.is_risky => format!("drains: {moving} to move, over a budget"),
        (moving, 0) => format!("drains: {moving} to move"),
        (moving, waiting) => format!("waits: {waiting} to complete, {moving} to move"),
    };
    if verdict.warnings.is_empty() { of_pods } else { format!("{of_pods}, but is kept") }
}
