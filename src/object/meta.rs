//! How this crate reads object metadata.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{ObjectMeta, Resource};

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Borrowing accessors that treat an empty string as absent, as the API server does.
pub(crate) trait MetaExt {
    fn name(&self) -> Option<&str>;
    fn namespace(&self) -> Option<&str>;
    fn uid(&self) -> Option<&str>;
    fn resource_version(&self) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn owners(&self) -> &[OwnerReference];
    fn is_terminating(&self) -> bool;

    /// The first owner reference with `controller: true`.
    #[inline]
    fn controller(&self) -> Option<&OwnerReference> {
        self.owners().iter().find(|owner| owner.controller == Some(true))
    }
}

impl MetaExt for ObjectMeta {
    #[inline]
    fn name(&self) -> Option<&str> {
        non_empty(self.name.as_deref())
    }

    #[inline]
    fn namespace(&self) -> Option<&str> {
        non_empty(self.namespace.as_deref())
    }

    #[inline]
    fn uid(&self) -> Option<&str> {
        non_empty(self.uid.as_deref())
    }

    #[inline]
    fn resource_version(&self) -> Option<&str> {
        non_empty(self.resource_version.as_deref())
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    #[inline]
    fn owners(&self) -> &[OwnerReference] {
        self.owner_references.as_deref().unwrap_or_default()
    }

    fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

#[inline]
pub(crate) fn non_empty(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

/// An object's namespace and name, as errors and reports give them. Displays as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    namespace: Option<String>,
    name: String,
}

impl ObjectName {
    /// The name of `object`. One that has none yet goes by its `generateName`.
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

/// k8s-openapi makes some fields optional for some Kubernetes versions and required for others.
pub(crate) fn optional<'a, T>(field: impl Into<Option<&'a T>>) -> Option<&'a T> {
    field.into()
}
