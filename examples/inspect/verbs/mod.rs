//! One question each, answered through the library.

mod claims;
mod drain;
mod overview;
mod owners;
mod restarts;
mod select;
mod volumes;

use std::sync::Arc;

use comfy_table::{Table, presets};
use k8s_openapi::api::core::v1::Pod;
use podindex::ObjectName;
use serde_json::Value;

pub use self::{
    claims::claims,
    drain::{Flags as DrainFlags, drain},
    overview::overview,
    owners::owners,
    restarts::restarts,
    select::select,
    volumes::volumes,
};

#[derive(Default)]
pub struct Answer {
    pub json: Value,
    tables: Vec<Table>,
    pub notes: Vec<String>,
    /// Objects that have no answer. They do not keep the others from getting theirs.
    pub failures: Vec<anyhow::Error>,
}

impl Answer {
    fn new(json: Value, tables: impl Into<Vec<Table>>) -> Self {
        Self { json, tables: tables.into(), ..Self::default() }
    }

    pub fn tables(&self) -> String {
        self.tables.iter().map(Table::trim_fmt).collect::<Vec<_>>().join("\n\n")
    }
}

fn table<const N: usize>(header: [&str; N]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table
}

fn name(pod: &Pod) -> String {
    ObjectName::of(pod).to_string()
}

/// The pods with their `namespace/name`, sorted by it.
fn by_name<'a>(pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> Vec<(String, &'a Pod)> {
    let mut named: Vec<_> = pods.into_iter().map(|pod| (name(pod), &**pod)).collect();
    named.sort_by(|(one, _), (other, _)| one.cmp(other));
    named
}

fn names<'a>(pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> Vec<String> {
    by_name(pods).into_iter().map(|(name, _)| name).collect()
}

fn cell(items: &[impl std::borrow::Borrow<str>], separator: &str) -> String {
    if items.is_empty() { "-".to_owned() } else { items.join(separator) }
}
