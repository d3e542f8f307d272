use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::Pod,
};
use podindex::{OwnerError, claim::Rules};
use serde_json::json;

use super::{Answer, name, names, table};
use crate::dump::Dump;

/// By `Kind/namespace/name`.
type Workloads = BTreeMap<String, Rules<Pod>>;

/// The rules of each workload, and why any has none.
pub(super) fn workloads(dump: &Dump) -> Result<(Workloads, Vec<OwnerError>)> {
    let all = (dump.all::<ReplicaSet>()?.iter().map(Rules::of_workload))
        .chain(dump.all::<DaemonSet>()?.iter().map(Rules::of_workload))
        .chain(dump.all::<StatefulSet>()?.iter().map(Rules::of_workload))
        .chain(dump.all::<Job>()?.iter().map(Rules::of_workload))
        .collect::<Vec<_>>();
    let (mut valid, mut refused) = (BTreeMap::new(), Vec::new());
    for rules in all {
        match rules {
            Ok(rules) => drop(valid.insert(rules.owner().to_string(), rules)),
            Err(error) => refused.push(error),
        }
    }
    Ok((valid, refused))
}

pub fn claims(dump: &Dump) -> Result<Answer> {
    let (pods, (workloads, refused)) = (dump.pods()?, workloads(dump)?);
    let (mut json, mut table) = (json!({}), table(["WORKLOAD", "KEEPS", "CHANGES"]));
    for (workload, rules) in workloads {
        let mut plan = pods.claim(&rules);
        plan.release.sort_by_key(|release| name(&release.object));
        let adopt = names(plan.adopt.objects());
        let release = names(plan.release.iter().map(|release| &release.object));

        let adoptions = adopt.iter().map(|pod| format!("adopt {pod}"));
        let releases = plan.release.iter();
        let releases = releases.map(|it| format!("release {}: {}", name(&it.object), it.reason));
        let changes: Vec<_> = adoptions.chain(releases).collect();
        table.add_row([&workload, &plan.keep.len().to_string(), &super::cell(&changes, "\n")]);
        json[workload] = json!({"adopt": adopt, "release": release});
    }
    let failures = refused.into_iter().map(Into::into).collect();
    Ok(Answer { failures, ..Answer::new(json, [table]) })
}
