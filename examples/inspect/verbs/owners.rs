use anyhow::{Context, Result, anyhow};
use kube::core::{ApiResource, DynamicObject};
use podindex::{
    Owner, OwnerGraph, Scope,
    owners::{End, MAX_DEPTH, Workload},
};
use serde_json::json;

use super::{Answer, by_name, cell, table};
use crate::dump::Dump;

pub fn owners(dump: &Dump) -> Result<Answer> {
    let graph = OwnerGraph::default();
    // No reference can mean an object that has no UID.
    for item in dump.items.iter().filter(|item| item.object.metadata.uid.is_some()) {
        let resource = ApiResource::from_gvk(&item.kind);
        let mut writer = graph.writer::<DynamicObject>(Scope::All, resource)?;
        writer.apply(&item.object).with_context(|| item.place.clone())?;
    }

    let (mut json, mut failures) = (json!({}), Vec::new());
    let mut table = table(["POD", "WORKLOAD", "CONTROLLERS", "ENDS"]);
    for (name, pod) in by_name(&dump.pods()?.list(Scope::All)) {
        let chain = graph.chain(pod);
        let end = match chain.end() {
            End::Root => "at a root",
            End::Unseen => "at an owner not in the file",
            End::Loop => "in a loop",
            _ => {
                failures.push(anyhow!("{name} has more than {MAX_DEPTH} owners above it"));
                continue;
            }
        };
        let workload = match chain.workload() {
            Workload::Found(owner) => short(owner),
            Workload::Pending(_) => "(unknown)".to_owned(),
            Workload::None => "-".to_owned(),
        };
        let owners: Vec<_> = chain.owners().iter().map(short).collect();
        table.add_row([&name, &workload, &cell(&owners, " > "), end]);
        json[name] = json!(owners);
    }
    Ok(Answer { failures, ..Answer::new(json, [table]) })
}

fn short(owner: &Owner) -> String {
    format!("{}/{}", owner.kind(), owner.name())
}
