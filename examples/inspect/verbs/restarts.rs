use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use podindex::{
    Scope,
    related::Kind,
    restarts::{Planner, Policy, Reason},
};
use serde_json::json;

use super::{Answer, name, table};
use crate::{common::policy::notes, dump::Dump};

pub fn restarts(dump: &Dump, policy: &Policy, now: Timestamp) -> Result<Answer> {
    let kinds = policy.needs().into_iter().chain([Kind::Node]);
    let related = dump.related(kinds.filter(|&kind| dump.has(kind)))?;
    let pods = dump.pods()?.list(Scope::All);
    let report = Planner::with_policy(policy).plan_with(&related, &pods, now).preview();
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

    let mut answer = Answer::new(json!(by_node), [table]);
    answer.notes = notes(policy);
    let missing = report.spared.iter().filter_map(|spared| match spared.reason {
        Reason::Missing(kind) => Some(kind),
        _ => None,
    });
    for kind in BTreeSet::from_iter(missing) {
        answer.notes.push(format!("the policy reads {kind} objects, and the dump has none"));
    }
    Ok(answer)
}

fn node(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or("-")
}
