//! From files to documents.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

/// The text of a file, or of standard input for `-`.
pub fn text(path: &Path) -> Result<String> {
    let bytes = if path == Path::new("-") {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        fs::read(path)
    };
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    // This follows a byte-order mark, so it also reads the UTF-16 that Windows PowerShell writes.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The documents in `text`, which is JSON or YAML.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    // YAML is not quite a superset: it refuses some characters that kubectl leaves raw in JSON.
    let first_object = text.trim_start_matches(|it: char| it == '[' || it.is_whitespace());
    let is_json = first_object.strip_prefix('{').is_some_and(|it| it.trim_start().starts_with('"'));
    let documents: Result<Vec<T>> = if is_json {
        serde_json::Deserializer::from_str(text).into_iter().map(|it| Ok(it?)).collect()
    } else {
        // The default budget is sized for settings, not for clusters.
        let budget = serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
        };
        let options = serde_saphyr::options! { budget: budget, with_snippet: false };
        serde_saphyr::from_multiple_with_options(text, options).map_err(Into::into)
    };
    let documents = documents.map_err(|error| match pasting_fault(text) {
        _ if error.to_string().contains("use Option<String>") => {
            let error = error.to_string();
            let place = error.find(" at line").map_or("", |start| &error[start..]);
            anyhow!("a key has no value{place}; for an empty label or annotation, write \"\"")
        }
        Some(fault) => anyhow!("{error} ({fault})"),
        None => error,
    })?;
    ensure!(!documents.is_empty(), "the file is empty");
    Ok(documents)
}

/// Causes that a parser's message does not name, and that are hard to see in an editor.
fn pasting_fault(text: &str) -> Option<String> {
    if let Some(position) = text.lines().position(|line| line.starts_with("==== START logs")) {
        return Some(format!(
            "note that line {} starts a pod's log, as in the output of `kubectl cluster-info dump`; \
             save that of `kubectl get pods,nodes,replicasets --all-namespaces -o json` instead",
            position + 1
        ));
    }
    let mut has_version = false;
    text.lines().zip(1..).find_map(|(line, number)| {
        has_version &= !line.starts_with("---");
        let fault = if line.starts_with("apiVersion:") && std::mem::replace(&mut has_version, true)
        {
            "starts another document, and the --- before it is missing"
        } else if number == 1
            && line.split_whitespace().any(|it| ["kubectl", "oc", "$"].contains(&it))
        {
            "is a typed command, and no part of its output"
        } else if line.starts_with("```") {
            "is a Markdown fence"
        } else if line.trim_start().starts_with("//") {
            "is a // comment, which neither JSON nor YAML has"
        } else if line.contains('\u{a0}') {
            "has a non-breaking space"
        } else {
            return None;
        };
        Some(format!("note that line {number} {fault}"))
    })
}
