//! What an agent's pods are told of other kinds: their Services, and their namespaces' and nodes' labels.

use std::sync::Arc;

use ahash::AHashMap;
use compact_str::CompactString;
use kube_core::ObjectMeta;

use crate::{
    object::{ObjectName, Scope},
    runtime::agent::info::{
        KeyValues,
        shared::{Node, SharedFields},
    },
    selector::SelectorIndex,
};

pub(crate) type Services = SelectorIndex<ObjectName>;

#[derive(Default)]
pub(crate) struct Surroundings {
    /// By the namespace of their watch, once that has listed. `None` is the watch of all.
    services: AHashMap<Option<CompactString>, Services>,
    pub namespaces: AHashMap<String, KeyValues>,
    pub nodes: AHashMap<String, Arc<Node>>,
}

impl Surroundings {
    pub fn services_mut(&mut self, watched: Scope<'_>) -> &mut Services {
        self.services.entry(watched.namespace().map(Into::into)).or_default()
    }

    pub fn describe(&self, shared: &mut SharedFields) {
        if let Some(labels) = self.namespaces.get(&*shared.namespace) {
            shared.namespace_labels = Some(labels.clone());
        }
        shared.services = self.services_of(shared);
    }

    fn services_of(&self, shared: &SharedFields) -> Option<Box<[CompactString]>> {
        let of_namespace = || self.services.get(&Some(shared.namespace.clone()));
        let services = self.services.get(&None).or_else(of_namespace)?;
        let labels = shared.all_labels.as_ref()?.iter();
        let pod = ObjectMeta {
            namespace: Some(shared.namespace.to_string()),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()),
            ..ObjectMeta::default()
        };
        let mut names = Vec::from_iter(services.matching_metadata(&pod).map(|it| it.name().into()));
        names.sort_unstable();
        Some(names.into())
    }
}
