//! The settings of a watch that do not depend on its kind: client, namespaces and selectors.

use std::{any::TypeId, collections::BTreeSet};

use kube_client::Client;
use kube_core::{ClusterResourceScope, NamespaceResourceScope, ObjectMeta, Resource};
use kube_runtime::watcher;

use crate::{
    object::{
        MetaExt, Scope,
        syntax::{is_dns_label, is_subdomain},
    },
    runtime::protocol::field_is,
    selector::Selector,
};

#[derive(Clone)]
pub(crate) struct Source {
    pub client: Client,
    /// The namespaces to watch. `None` means all.
    pub namespaces: Option<BTreeSet<String>>,
    /// The node that `on_node` has put into the field selector.
    node: Option<String>,
    pub config: watcher::Config,
    /// Whether the server may lack the kind.
    pub is_optional: bool,
    /// A misuse of the builder, which aborts the watch with this message.
    pub mistake: Option<&'static str>,
}

impl Source {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            namespaces: None,
            node: None,
            config: watcher::Config::default(),
            is_optional: false,
            mistake: None,
        }
    }

    pub fn add_namespaces(&mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) {
        self.namespaces.get_or_insert_default().extend(namespaces.into_iter().map(Into::into));
    }

    /// Adds the field selector `field=node`.
    pub fn on_node(self, field: &'static str, node: &str) -> Self {
        let mut fields = field_is(field, node);
        if let Some(others) =
            self.config.field_selector.as_deref().filter(|selector| !selector.is_empty())
        {
            fields = format!("{others},{fields}");
        }
        let config = self.config.clone().fields(&fields);
        Self { node: Some(node.to_owned()), config, ..self }
    }

    /// Drops the selectors, so that the other settings can be used for another kind.
    pub fn without_selectors(mut self) -> Self {
        self.config.label_selector = None;
        self.config.field_selector = None;
        self
    }

    /// The scopes that the watch covers. There are none for an empty list of namespaces.
    pub fn scopes(&self) -> Vec<Scope<'_>> {
        match &self.namespaces {
            None => vec![Scope::All],
            Some(namespaces) => {
                namespaces.iter().map(|namespace| Scope::Namespace(namespace)).collect()
            }
        }
    }

    /// The scope of each task to start. A watch of no namespaces still gets one, which fails its
    /// [`check`](Self::check) and so reports why the cache is empty.
    pub fn feed_scopes(&self) -> Vec<Scope<'_>> {
        let scopes = self.scopes();
        if scopes.is_empty() { vec![Scope::All] } else { scopes }
    }

    /// Validates the settings for `scope`. The error says why no request should be sent.
    pub fn check(&self, scope: Scope<'_>) -> Result<(), String> {
        match (scope, &self.node) {
            (Scope::All, _) if self.namespaces.is_some() => {
                Err("it was given an empty list of namespaces".to_owned())
            }
            (Scope::Namespace(name), _) if !is_dns_label(name) => {
                Err(format!("{name:?} is not the name of a namespace"))
            }
            (_, Some(name)) if !is_subdomain(name) => {
                Err(format!("{name:?} is not the name of a node"))
            }
            _ => self.mistake.map_or(Ok(()), |mistake| Err(mistake.to_owned())),
        }
    }

    /// Whether a label or field selector may hide objects in the watched namespaces.
    pub fn is_selective(&self) -> bool {
        [&self.config.label_selector, &self.config.field_selector]
            .into_iter()
            .flatten()
            .any(|selector| !selector.is_empty())
    }

    /// Whether the watch would deliver `object`, ignoring field selectors, which need the server.
    pub fn would_see(&self, object: &ObjectMeta) -> bool {
        let labels = self.config.label_selector.as_deref().unwrap_or_default();
        let namespace = object.namespace().unwrap_or_default();
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(namespace))
            && labels
                .parse::<Selector>()
                .is_ok_and(|selector| selector.passes(object.labels.as_ref()))
    }
}

/// Whether `K` is known to be cluster-scoped. A `DynamicObject` is neither this nor namespaced.
pub(crate) fn is_cluster_scoped<K: Resource + 'static>() -> bool {
    TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>()
}

pub(crate) fn is_namespaced<K: Resource + 'static>() -> bool {
    TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>()
}
