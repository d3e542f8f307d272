//! [`ObjectName`], which identifies one object, and [`Scope`], which is one namespace or all.

use std::fmt;

use kube_core::{ObjectMeta, Resource};
use serde::{Deserialize, Serialize};

use super::meta::MetaExt;

/// An object's namespace and name, as errors and reports give them. Displays as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    namespace: Option<String>,
    name: String,
}

impl ObjectName {
    /// Returns the name of `object`, or its `generateName` if it has no name yet.
    pub fn of(object: &impl Resource) -> Self {
        Self::of_metadata(object.meta())
    }

    pub(crate) fn of_metadata(meta: &ObjectMeta) -> Self {
        Self {
            namespace: meta.namespace().map(str::to_owned),
            name: meta.name().or(meta.generate_name.as_deref()).unwrap_or_default().to_owned(),
        }
    }

    pub(crate) fn new(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(str::to_owned), name: name.to_owned() }
    }

    /// The namespace, or `None` for a cluster-scoped object.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The name within the namespace.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The part of a cluster that a lookup reads or a writer maintains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope<'a> {
    /// Every namespace, and the objects that have none.
    All,
    /// One namespace.
    Namespace(&'a str),
}

impl<'a> Scope<'a> {
    /// Returns the scope of `namespace`, or [`Scope::All`] for `None`.
    #[inline]
    pub(crate) fn of(namespace: Option<&'a str>) -> Self {
        namespace.map_or(Self::All, Self::Namespace)
    }

    #[inline]
    pub(crate) fn namespace(self) -> Option<&'a str> {
        match self {
            Self::All => None,
            Self::Namespace(namespace) => Some(namespace),
        }
    }

    /// Whether an object in `namespace` lies within this scope.
    #[inline]
    pub(crate) fn covers(self, namespace: Option<&str>) -> bool {
        self == Self::All || self.namespace() == namespace
    }
}

impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all namespaces"),
            Self::Namespace(namespace) => write!(f, "namespace {namespace:?}"),
        }
    }
}
