//! Which objects a watch covers, whatever their kind.

use std::collections::BTreeSet;

use kube_client::Client;
use kube_core::ObjectMeta;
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
    /// `None` for all.
    pub namespaces: Option<BTreeSet<String>>,
    /// The node that the field selector names, if this crate has set that.
    node: Option<String>,
    pub config: watcher::Config,
    /// Whether the server may lack the kind.
    pub is_optional: bool,
    /// A wrong setting, which keeps it from watching.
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

    /// Only the objects whose `field` is the name of `node`.
    pub fn on_node(self, field: &'static str, node: &str) -> Self {
        let mut fields = field_is(field, node);
        if let Some(others) = self.config.field_selector.as_deref().filter(|it| !it.is_empty()) {
            fields = format!("{others},{fields}");
        }
        let config = self.config.clone().fields(&fields);
        Self { node: Some(node.to_owned()), config, ..self }
    }

    /// With its other settings, for another kind.
    pub fn without_selectors(mut self) -> Self {
        self.config.label_selector = None;
        self.config.field_selector = None;
        self
    }

    /// What it covers, which may be nothing.
    pub fn scopes(&self) -> Vec<Scope<'_>> {
        match &self.namespaces {
            None => vec![Scope::All],
            Some(namespaces) => {
                namespaces.iter().map(|namespace| Scope::Namespace(namespace)).collect()
            }
        }
    }

    /// One for each feed. A watch of nothing still has one, which fails its [`check`](Self::check) and
    /// so says why the cache is empty.
    pub fn feed_scopes(&self) -> Vec<Scope<'_>> {
        let scopes = self.scopes();
        if scopes.is_empty() { vec![Scope::All] } else { scopes }
    }

    /// The error says why no request is to be sent for `scope`.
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

    /// Whether a selector may hide objects in the namespaces that it covers.
    pub fn is_selective(&self) -> bool {
        [&self.config.label_selector, &self.config.field_selector]
            .into_iter()
            .flatten()
            .any(|it| !it.is_empty())
    }

    /// As far as can be told: only the server can apply a field selector.
    pub fn would_see(&self, object: &ObjectMeta) -> bool {
        let labels = self.config.label_selector.as_deref().unwrap_or_default();
        let namespace = object.namespace().unwrap_or_default();
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(namespace))
            && labels
                .parse::<Selector>()
                .is_ok_and(|selector| selector.passes(object.labels.as_ref()))
    }
}
