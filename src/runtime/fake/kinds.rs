//! What the API server does differently from kind to kind.

use serde_json::Value;

/// The objects that one URL serves, in all namespaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Collection {
    pub group: String,
    pub version: String,
    pub plural: String,
}

impl Collection {
    pub fn is_pods(&self) -> bool {
        self.group.is_empty() && self.plural == "pods"
    }

    pub fn is_namespaces(&self) -> bool {
        self.group.is_empty() && self.plural == "namespaces"
    }

    pub fn is_definitions(&self) -> bool {
        self.group == "apiextensions.k8s.io" && self.plural == "customresourcedefinitions"
    }

    /// As its CustomResourceDefinition would be named.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    pub fn is_leases(&self) -> bool {
        self.group == "coordination.k8s.io" && self.plural == "leases"
    }

    pub fn is_custom(&self) -> bool {
        self.group.contains('.') && !self.group.ends_with(".k8s.io")
    }

    pub fn has_generation(&self, object: &Value) -> bool {
        match self.group.as_str() {
            "" => matches!(self.plural.as_str(), "pods" | "replicationcontrollers"),
            _ if self.is_leases() => false,
            _ => self.is_custom() || object.get("spec").is_some(),
        }
    }

    /// These keep the default that they had before there was a garbage collector.
    pub fn orphans_by_default(&self) -> bool {
        matches!((&*self.group, &*self.plural), ("batch", "jobs") | ("", "replicationcontrollers"))
    }

    pub fn can_select_by(&self, field: &str) -> bool {
        let of_pods = ["spec.nodeName", "spec.schedulerName", "status.phase", "status.podIP"];
        matches!(field, "metadata.name" | "metadata.namespace")
            || (self.is_pods() && of_pods.contains(&field))
            || (self.plural == "secrets" && field == "type")
    }
}
