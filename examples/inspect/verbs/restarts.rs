use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use podindex::{
    Scope,
    restarts::{Planner, Policy},
};
use serde_json::json;

use super::{Answer, name, table};
use crate::dump::Dump;

pub fn restarts(dump: &Dump, policy: &Policy, now: Timestamp) -> Result<Answer> {
    let report = Planner::new(policy).plan(&dump.pods()?.list(Scope::All), now).preview();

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
    answer.notes.extend(policy.passed_over().iter().map(|it| format!("passing over plugin {it}")));
    answer.notes.extend(policy.ignored_fields().iter().map(|it| format!("ignoring field {it:?}")));
    if !policy.is_enabled() {
        answer.notes.push("no profile enables RemovePodsHavingTooManyRestarts".to_owned());
    }
    Ok(answer)
}

fn node(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or("-")
}
