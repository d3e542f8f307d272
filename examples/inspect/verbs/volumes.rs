use anyhow::Result;
use podindex::{Scope, annotations::Edit, pod::PodView};
use serde_json::json;

use super::{Answer, by_name, cell, table};
use crate::dump::Dump;

pub fn volumes(dump: &Dump, mark: &[String]) -> Result<Answer> {
    let edit = Edit::mark_volumes_safe(mark)?;
    let (mut json, mut failures) = (json!({}), Vec::new());
    let mut table = table(["POD", "BLOCKING", "PATCH"]);
    for (name, pod) in by_name(&dump.pods()?.list(Scope::All)) {
        let blocking = pod.blocking_volumes();
        match edit.patch(pod) {
            Ok(patch) => {
                let operations: Vec<_> = patch.iter().map(ToString::to_string).collect();
                table.add_row([&name, &cell(&blocking, ","), &cell(&operations, "\n")]);
                json[name] = json!({"blocking": blocking, "patch": patch});
            }
            Err(error) => failures.push(error.into()),
        }
    }
    Ok(Answer { failures, ..Answer::new(json, [table]) })
}
