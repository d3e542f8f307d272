//! The objects in a dump, however they are wrapped.

use std::path::Path;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::{Namespace, Node, PersistentVolumeClaim, Pod, ReplicationController},
    policy::v1::PodDisruptionBudget,
    scheduling::v1::PriorityClass,
};
use kube::{
    Resource,
    core::{DynamicObject, GroupVersionKind, ObjectMeta, TypeMeta},
};
use podindex::{Index, Related, Scope, related::Kind};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::common::input;

/// The group and the name of each kind that a verb reads.
const READ: [(&str, &str); 11] = [
    ("", "Pod"),
    ("", "Node"),
    ("", "Namespace"),
    ("", "PersistentVolumeClaim"),
    ("", "ReplicationController"),
    ("apps", "DaemonSet"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("batch", "Job"),
    ("policy", "PodDisruptionBudget"),
    ("scheduling.k8s.io", "PriorityClass"),
];

pub struct Dump {
    pub items: Vec<Item>,
}

pub struct Item {
    /// Where it stands in the file, for messages.
    pub place: String,
    pub kind: GroupVersionKind,
    pub object: DynamicObject,
}

/// An object, or a list of them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a Kubernetes object or list")]
struct Document {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Option<ObjectMeta>,
    spec: Option<Value>,
    status: Option<Value>,
    /// A PriorityClass has this in place of a spec.
    value: Option<Value>,
    items: Option<Vec<Document>>,
}

impl Dump {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&path.display().to_string(), &input::text(path)?)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let documents = if text.trim_start().starts_with('[') {
            input::documents::<Vec<_>>(text).map(|arrays| arrays.into_iter().flatten().collect())
        } else {
            input::documents(text)
        };
        let documents: Vec<Document> = documents.context(name.to_owned())?;
        let mut dump = Self { items: Vec::new() };
        for (document, number) in documents.into_iter().zip(1..) {
            dump.add(document, format!("{name}: document {number}"), None)?;
        }
        Ok(dump)
    }

    /// The items of a raw `PodList` have no type of their own, and take the `implied` one.
    fn add(&mut self, document: Document, place: String, implied: Option<&TypeMeta>) -> Result<()> {
        // Support archives save pods without their type, and only a pod has `spec.containers`.
        let is_pod = document.spec.as_ref().is_some_and(|spec| spec["containers"].is_array());
        let pod = (is_pod && document.kind.is_none()).then(TypeMeta::resource::<Pod>);
        let implied = implied.or(pod.as_ref());
        let api_version = document.api_version.or(implied.map(|it| it.api_version.clone()));
        let kind = document.kind.or(implied.map(|it| it.kind.clone()));
        let (Some(api_version), Some(kind)) = (api_version, kind) else {
            bail!("{place}: the object has no apiVersion or no kind; add both");
        };
        let metadata = document.metadata.unwrap_or_default();
        let is_list = metadata.name.is_none() || document.items.is_some();
        if let Some(item_kind) = kind.strip_suffix("List").filter(|_| is_list) {
            let implied = TypeMeta { api_version, kind: item_kind.to_owned() };
            let implied = (!item_kind.is_empty()).then_some(&implied);
            let mut items = document.items.into_iter().flatten().enumerate();
            return items
                .try_for_each(|(n, it)| self.add(it, format!("{place}, items[{n}]"), implied));
        }
        let Some(name) = metadata.name.as_ref().filter(|name| !name.is_empty()) else {
            bail!("{place}: the {kind} has no metadata.name");
        };
        let place = format!("{place} ({kind} {name})");
        let types = TypeMeta { api_version, kind };
        let kind = GroupVersionKind::try_from(&types).context(place.clone())?;
        let data =
            json!({"spec": document.spec, "status": document.status, "value": document.value});
        let object = DynamicObject { types: Some(types), metadata, data };
        self.items.push(Item { place, kind, object });
        Ok(())
    }

    pub fn all<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Result<Vec<K>> {
        let is_wanted =
            |Item { kind, .. }: &&Item| kind.group == K::group(&()) && kind.kind == K::kind(&());
        let parse = |item: &Item| {
            serde_path_to_error::deserialize(json!(item.object)).with_context(|| item.place.clone())
        };
        self.items.iter().filter(is_wanted).map(parse).collect()
    }

    /// A note for each item that looks like one of the kinds that are read, but is not.
    pub fn left_out(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for Item { place, kind, object } in &self.items {
            let is_pod = object.data["spec"]["containers"].is_array();
            let spelt = if is_pod { "pod".to_owned() } else { kind.kind.trim().to_lowercase() };
            let is_meant = |name: &str| {
                matches!(spelt.strip_prefix(&name.to_lowercase()), Some("" | "s" | "es"))
            };
            let meant = READ.iter().find(|(_, name)| is_meant(name));
            // A group with a dot in it is a custom one, which may have any kind.
            if let Some(&(group, name)) = meant
                && (group, name) != (&*kind.group, &*kind.kind)
                && (group == kind.group || !kind.group.contains('.'))
            {
                let (found, its_group) = (&kind.kind, &kind.group);
                notes.push(format!("{place} is left out: kind {found:?} of group {its_group:?} is not {name:?} of {group:?}"));
            } else if spelt.is_empty() {
                notes.push(format!("{place} is left out: its kind is empty"));
            }
        }
        notes
    }

    /// Whether the dump has any object of `kind`, and not only of a custom kind of that name.
    pub fn has(&self, kind: Kind) -> bool {
        let name = kind.to_string();
        self.items.iter().any(|it| it.kind.kind == name && READ.contains(&(&it.kind.group, &name)))
    }

    pub fn related(&self, kinds: impl IntoIterator<Item = Kind>) -> Result<Related> {
        kinds.into_iter().try_fold(Related::new(), |related, kind| {
            Ok(match kind {
                Kind::Node => related.with(self.all::<Node>()?),
                Kind::Namespace => related.with(self.all::<Namespace>()?),
                Kind::PodDisruptionBudget => related.with(self.all::<PodDisruptionBudget>()?),
                Kind::PersistentVolumeClaim => related.with(self.all::<PersistentVolumeClaim>()?),
                Kind::PriorityClass => related.with(self.all::<PriorityClass>()?),
                Kind::ReplicaSet => related.with(self.all::<ReplicaSet>()?),
                Kind::ReplicationController => related.with(self.all::<ReplicationController>()?),
                Kind::StatefulSet => related.with(self.all::<StatefulSet>()?),
                Kind::DaemonSet => related.with(self.all::<DaemonSet>()?),
                Kind::Job => related.with(self.all::<Job>()?),
                _ => related,
            })
        })
    }

    pub fn pods(&self) -> Result<Index<Pod>> {
        let index = Index::new();
        let mut writer = index.writer(Scope::All)?;
        for pod in self.all::<Pod>()? {
            writer.apply(pod)?;
        }
        Ok(index)
    }
}
