//! Which objects a watch covers, whatever their kind.

use std::collections::BTreeSet;

use kube_client::Client;
use kube_core::Resource;
use kube_runtime::watcher;

use crate::{
    object::{MetaExt, Scope},
    selector::Selector,
};

#[derive(Clone)]
pub(crate) struct Source {
    pub client: Client,
    /// Empty for all.
    pub namespaces: BTreeSet<String>,
    pub config: watcher::Config,
}

impl Source {
    pub fn new(client: Client) -> Self {
        Self { client, namespaces: BTreeSet::new(), config: watcher::Config::default() }
    }

    pub fn keep_to(&mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) {
        self.namespaces.extend(namespaces.into_iter().map(Into::into));
    }

    pub fn scopes(&self) -> Vec<Scope<'_>> {
        if self.namespaces.is_empty() {
            return vec![Scope::All];
        }
        self.namespaces.iter().map(|namespace| Scope::Namespace(namespace)).collect()
    }

    /// The namespaces to list for all that is watched within `scope`. `None` stands for all.
    pub fn namespaces_within<'a>(&'a self, scope: Scope<'a>) -> Vec<Option<&'a str>> {
        match scope {
            Scope::All => self.scopes().into_iter().map(Scope::namespace).collect(),
            Scope::Namespace(namespace) => vec![Some(namespace)],
        }
    }

    /// As far as can be told: only the server can apply a field selector.
    pub fn would_see(&self, object: &impl Resource) -> bool {
        let labels = self.config.label_selector.as_deref().unwrap_or_default();
        let namespace = object.meta().namespace().unwrap_or_default();
        (self.namespaces.is_empty() || self.namespaces.contains(namespace))
            && labels.parse::<Selector>().is_ok_and(|selector| selector.matches(object))
    }
}
