//! API discovery in the fake cluster. The cluster also serves kinds that discovery does not list.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    store::Store,
    validation::{Answer, refusal},
};

/// Each API version, with its namespaced kinds and its cluster-scoped kinds.
const BUILT_IN: [(&str, &str, &str); 9] = [
    (
        "v1",
        "ConfigMap PersistentVolumeClaim Pod ReplicationController Secret Service ServiceAccount",
        "Namespace Node PersistentVolume",
    ),
    ("apiextensions.k8s.io/v1", "", "CustomResourceDefinition"),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", ""),
    ("autoscaling/v2", "HorizontalPodAutoscaler", ""),
    ("batch/v1", "CronJob Job", ""),
    ("coordination.k8s.io/v1", "Lease", ""),
    ("networking.k8s.io/v1", "Ingress NetworkPolicy", ""),
    ("policy/v1", "PodDisruptionBudget", ""),
    ("rbac.authorization.k8s.io/v1", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
];

const VERBS: [&str; 7] = ["create", "delete", "get", "list", "patch", "update", "watch"];

/// The reply to a discovery request, or `None` if `path` is not a discovery path.
pub(super) fn discover(store: &Store, path: &str) -> Option<Answer> {
    let segments = Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty()));
    let api_version = match segments[..] {
        ["api"] => {
            return Some(Ok(
                json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
            ));
        }
        ["apis"] => return Some(Ok(groups(&resources(store)))),
        ["api", version] => version.to_owned(),
        ["apis", group, version] => format!("{group}/{version}"),
        _ => return None,
    };
    let found =
        resources(store).remove(&api_version).ok_or_else(|| refusal(404, "NotFound", &api_version));
    Some(
        found.map(
            |resources| json!({"kind": "APIResourceList", "groupVersion": api_version, "resources": resources}),
        ),
    )
}

fn groups(resources: &BTreeMap<String, Vec<Value>>) -> Value {
    let parts = || resources.keys().filter_map(|api_version| api_version.split_once('/'));
    let group = |name: &str| {
        let versions = parts().filter(|(group, _)| *group == name);
        let versions = Vec::from_iter(versions.map(
            |(_, version)| json!({"groupVersion": format!("{name}/{version}"), "version": version}),
        ));
        json!({"name": name, "preferredVersion": versions[0], "versions": versions})
    };
    let names = BTreeSet::from_iter(parts().map(|(group, _)| group));
    json!({"kind": "APIGroupList", "groups": Vec::from_iter(names.into_iter().map(group))})
}

/// The `APIResource` of each built-in and installed kind, by API version.
fn resources(store: &Store) -> BTreeMap<String, Vec<Value>> {
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    let mut add = |api_version: String, kind: &str, plural: &str, is_namespaced: bool| {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        if !store.uninstalled.contains(&format!("{plural}.{group}")) {
            let resource = json!({"name": plural, "singularName": kind.to_lowercase(), "kind": kind, "namespaced": is_namespaced, "verbs": VERBS});
            resources.entry(api_version).or_default().push(resource);
        }
    };
    for (api_version, namespaced, others) in BUILT_IN {
        for (kinds, is_namespaced) in [(namespaced, true), (others, false)] {
            for kind in kinds.split_whitespace() {
                let gvk = kube_core::GroupVersionKind::gvk("", "", kind);
                add(
                    api_version.to_owned(),
                    kind,
                    &kube_core::ApiResource::from_gvk(&gvk).plural,
                    is_namespaced,
                );
            }
        }
    }
    for (_, definition) in store.objects.iter().filter(|(key, _)| key.collection.is_definitions()) {
        let text =
            |pointer: &str| definition.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let versions = definition["spec"]["versions"].as_array().into_iter().flatten();
        for version in versions
            .filter(|version| version["served"] == true)
            .filter_map(|version| version["name"].as_str())
        {
            let api_version = format!("{}/{version}", text("/spec/group"));
            add(
                api_version,
                text("/spec/names/kind"),
                text("/spec/names/plural"),
                text("/spec/scope") == "Namespaced",
            );
        }
    }
    resources
}
