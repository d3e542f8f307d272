use anyhow::Result;
use kube::ResourceExt;
use podindex::{Scope, Selector};
use serde_json::json;

use super::{Answer, by_name, cell, names, table};
use crate::dump::Dump;

pub fn select(dump: &Dump, selector: &Selector) -> Result<Answer> {
    let found = dump.pods()?.select(Scope::All, selector);
    let mut table = table(["POD", "LABELS"]);
    for (name, pod) in by_name(&found) {
        let labels: Vec<_> = pod.labels().iter().map(|(key, it)| format!("{key}={it}")).collect();
        table.add_row([name, cell(&labels, ",")]);
    }
    Ok(Answer::new(json!(names(&found)), [table]))
}
