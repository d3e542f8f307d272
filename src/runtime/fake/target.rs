//! Parses a request's URL for the fake cluster, and says how the API server treats each kind.

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;
use serde_json::Value;

use super::validation::{Answer, bad_request, unsupported};
use crate::{object::ObjectName, selector::Selector};

/// Where one object is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub collection: Collection,
    pub namespace: Option<String>,
    pub name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.collection.plural,
            ObjectName::new(self.namespace.as_deref(), &self.name)
        )
    }
}

/// What a request addresses: a collection or one object, with the query's parameters and selectors.
#[derive(Clone, Default)]
pub(crate) struct Target {
    pub collection: Collection,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
    parameters: BTreeMap<String, String>,
    labels: Option<Selector>,
    fields: Vec<FieldTerm>,
}

#[derive(Clone)]
struct FieldTerm {
    pointer: String,
    value: String,
    is_negated: bool,
}

impl Target {
    pub fn parse(path: &str, query: &str) -> Answer<Self> {
        let decode = |segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy();
        let segments: Vec<_> = path.split('/').skip(1).map(decode).collect();
        let segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return Err(unsupported(path)),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status"] => (None, rest),
            ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
            _ => (None, rest),
        };
        if !(1..=3).contains(&rest.len()) {
            return Err(unsupported(path));
        }
        let collection =
            Collection { group: group.into(), version: version.into(), plural: rest[0].into() };
        let mut target = Self {
            collection,
            namespace: namespace.map(str::to_owned),
            name: rest.get(1).map(|&name| name.to_owned()),
            subresource: rest.get(2).map(|&name| name.to_owned()),
            parameters: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            ..Self::default()
        };
        let parameters = target.parameters.clone();
        let selector = |name| parameters.get(name).map(String::as_str);
        target.select(selector("labelSelector"), selector("fieldSelector"))?;
        Ok(target)
    }

    pub fn of(Key { collection, namespace, name }: Key) -> Self {
        Self { collection, namespace, name: Some(name), ..Self::default() }
    }

    pub fn select(&mut self, labels: Option<&str>, fields: Option<&str>) -> Answer<()> {
        self.labels = labels.map(str::parse).transpose().map_err(bad_request)?;
        for term in fields.unwrap_or_default().split(',').filter(|term| !term.is_empty()) {
            let (field, value) = term.split_once('=').ok_or_else(|| bad_request(term))?;
            let (field, is_negated) =
                field.strip_suffix('!').map_or((field, false), |field| (field, true));
            if !self.collection.can_select_by(field) || value.contains('\\') {
                return Err(unsupported(format_args!("the field selector {term}")));
            }
            let pointer = format!("/{}", field.replace('.', "/"));
            let value = value.strip_prefix('=').unwrap_or(value).to_owned();
            self.fields.push(FieldTerm { pointer, value, is_negated });
        }
        Ok(())
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is_dry_run(&self) -> bool {
        self.parameter("dryRun").is_some()
    }

    pub fn is_status(&self) -> bool {
        self.subresource.as_deref() == Some("status")
    }

    pub fn key(&self) -> Key {
        self.key_of(self.name.as_deref().unwrap_or_default())
    }

    pub fn key_of(&self, name: &str) -> Key {
        let collection = self.collection.clone();
        let namespace = self.namespace.clone();
        Key { collection, namespace, name: name.to_owned() }
    }

    pub fn selects(&self, key: &Key, object: &Value) -> bool {
        let holds = |term: &FieldTerm| {
            let value = object.pointer(&term.pointer).and_then(Value::as_str).unwrap_or_default();
            (value == term.value) != term.is_negated
        };
        self.collection == key.collection
            && (self.namespace.is_none() || self.namespace == key.namespace)
            && self.fields.iter().all(holds)
            && self.labels.as_ref().is_none_or(|selector| has_labels(object, selector))
    }
}

pub(super) fn has_labels(object: &Value, selector: &Selector) -> bool {
    let labels = BTreeMap::deserialize(&object["metadata"]["labels"]).ok();
    selector.passes(labels.as_ref())
}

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

    /// The name that this kind's CRD would have, such as `widgets.example.com`.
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

    /// Whether a delete without a propagation policy orphans the dependents. Jobs and
    /// ReplicationControllers keep that default from before Kubernetes had a garbage collector.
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
