//! A descheduler policy, bare or in the ConfigMap that a cluster keeps it in.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use podindex::restarts::Policy;
use serde_json::Value;

use super::input;

const KIND: &str = "DeschedulerPolicy";
const HELM_KEY: &str = "deschedulerPolicy";

pub fn read(path: &Path) -> Result<Policy> {
    parse(&input::text(path)?).with_context(|| path.display().to_string())
}

/// What the reader of a plan should know about the policy.
pub fn notes(policy: &Policy) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend(policy.passed_over().iter().map(|it| format!("passing over plugin {it}")));
    notes.extend(policy.ignored_fields().iter().map(|it| format!("ignoring field {it:?}")));
    let problems = policy.problems().iter();
    notes.extend(problems.map(|it| format!("nothing is evicted until this is fixed: {it}")));
    if !policy.is_enabled() {
        notes.push("no profile enables RemovePodsHavingTooManyRestarts".to_owned());
    }
    notes
}

fn parse(text: &str) -> Result<Policy> {
    let documents: Vec<Value> = input::documents(text)?;
    let found = find(text, &documents);
    ensure!(
        found.is_ok() || !documents.iter().any(has_helm_values),
        "these are Helm values, to which the chart adds defaults; for the policy itself, save the \
         output of `helm template` with them, or of `kubectl get configmap NAME -o yaml`"
    );
    found
}

/// Bare, under a key as in a HelmRelease, or as text as in an Application or a ConfigMap.
fn has_helm_values(document: &Value) -> bool {
    match document {
        Value::Object(members) => {
            members.contains_key(HELM_KEY) || members.values().any(has_helm_values)
        }
        Value::Array(items) => items.iter().any(has_helm_values),
        Value::String(text) => {
            text.lines().any(|line| line.trim().split(':').next() == Some(HELM_KEY))
        }
        _ => false,
    }
}

fn find(text: &str, documents: &[Value]) -> Result<Policy> {
    let objects = documents.iter().flat_map(|document| match &document["items"] {
        Value::Array(items) => items,
        _ => std::slice::from_ref(document),
    });
    let mut policies = Vec::new();
    for object in objects {
        if object["kind"] == "ConfigMap" {
            policies.extend(in_config_map(object)?);
        } else if documents.len() == 1 && *object == documents[0] {
            // From the text again, so that an error has its line.
            policies.extend(input::documents::<Policy>(text)?);
        } else if object["kind"] == KIND {
            policies.push(serde_path_to_error::deserialize(object)?);
        }
    }
    match <[Policy; 1]>::try_from(policies) {
        Ok([policy]) => Ok(policy),
        Err(found) => bail!("expected one {KIND}, bare or in a ConfigMap, found {}", found.len()),
    }
}

fn in_config_map(config_map: &Value) -> Result<Vec<Policy>> {
    let mut policies = Vec::new();
    for (key, value) in config_map["data"].as_object().into_iter().flatten() {
        if let Some(text) = value.as_str().filter(|text| text.contains(KIND)) {
            let found = input::documents::<Policy>(text);
            policies.extend(found.with_context(|| format!("the ConfigMap's entry {key:?}"))?);
        }
    }
    Ok(policies)
}
