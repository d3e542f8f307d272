use std::collections::BTreeMap;

use anyhow::Result;
use kube::ResourceExt;
use podindex::{Owner, Scope};
use serde_json::Value;

use super::{Answer, by_name, cell, claims::workloads, names, table};
use crate::dump::Dump;

pub fn overview(dump: &Dump) -> Result<Answer> {
    let (pods, (workloads, refused)) = (dump.pods()?, workloads(dump)?);

    let named = pods.list(Scope::All).into_iter().filter_map(|pod| Owner::controller_of(&*pod));
    let dumped = workloads.values().map(|rules| rules.owner().clone());
    let controllers: BTreeMap<_, _> =
        named.chain(dumped).map(|it| ((it.to_string(), it.uid().to_owned()), it)).collect();

    let mut owned = table(["CONTROLLER", "PODS", "ADOPTABLE ORPHANS"]);
    for owner in controllers.into_values() {
        let rules = workloads.get(&owner.to_string()).filter(|rules| *rules.owner() == owner);
        let adoptable = rules.map(|rules| cell(&names(pods.claim(rules).adopt.objects()), "\n"));
        let pods = cell(&names(&pods.owned_by(&owner)), "\n");
        owned.add_row([owner.to_string(), pods, adoptable.unwrap_or("(no selector known)".into())]);
    }

    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for (_, pod) in by_name(&pods.orphans(Scope::All)) {
        by_namespace.entry(pod.namespace().unwrap_or_default()).or_default().push(pod.name_any());
    }
    let mut orphans = table(["NAMESPACE", "ORPHANS"]);
    orphans.add_rows(by_namespace.into_iter().map(|(namespace, it)| [namespace, cell(&it, "\n")]));

    let notes = refused.iter().map(ToString::to_string).collect();
    Ok(Answer { notes, ..Answer::new(Value::Null, [owned, orphans]) })
}
