use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use podindex::{
    Scope,
    related::Kind,
    restarts::{Planner, Policy, Reason},
};
use serde_json::json;

use super::{Answer, name, table};
use crate::{assume, common::policy::notes, dump::Dump};

pub fn restarts(dump: &Dump, policy: &Policy, now: Timestamp) -> Result<Answer> {
    let pods = dump.pods()?.list(Scope::All);
    let mut related = dump.related(policy.needs())?;
    let mut notes = notes(policy);
    for kind in policy.needs().into_iter().filter(|&kind| !dump.has(kind)) {
        if kind == Kind::Node && !reads_more_than_readiness(policy) {
            related = assume::nodes_are_ready(related, &pods);
            notes.push(
                "the dump has no nodes, so two or more are assumed, all of them ready".to_owned(),
            );
        } else {
            notes.push(format!("the policy reads {kind} objects, and the dump has none"));
        }
    }
    let report = Planner::with_policy(policy).plan_with(&related, &pods, now)?.preview();
    let refusal = Reason::UnusablePriorityClass;
    ensure!(report.spared.iter().all(|it| it.reason != refusal), "{refusal}");

    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    let mut table = table(["POD", "NODE", "RESTARTS", "VERDICT"]);
    for evicted in &report.evicted {
        let pod = &evicted.pod;
        by_node.entry(node(pod)).or_default().push(name(pod));
        table.add_row([&name(pod), node(pod), &evicted.restarts.to_string(), "evict"]);
    }
    for spared in &report.spared {
        let (pod, verdict) = (&spared.pod, format!("spare: {}", spared.reason));
        table.add_row([&name(pod), node(pod), &spared.restarts.to_string(), &verdict]);
    }

    Ok(Answer { notes, ..Answer::new(json!(by_node), [table]) })
}

fn node(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or("-")
}

/// Of nodes. Only `nodeFit` needs whole pods.
fn reads_more_than_readiness(policy: &Policy) -> bool {
    policy.needs().contains(&Kind::Pod) || json!(policy)["nodeSelector"].is_string()
}
