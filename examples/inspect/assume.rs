//! Stand-ins for the objects that a dump of only pods lacks.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::{Node, Pod, ReplicationController},
};
use kube::{Resource, ResourceExt};
use podindex::{Related, index::Objects, pod::PodView};

/// Adds each controller that `pods` name.
pub fn controllers_exist(related: Related, pods: &Objects<Pod>) -> Related {
    related
        .with(controllers::<ReplicaSet>(pods))
        .with(controllers::<ReplicationController>(pods))
        .with(controllers::<StatefulSet>(pods))
        .with(controllers::<DaemonSet>(pods))
        .with(controllers::<Job>(pods))
}

/// Adds each node that `pods` name, and one more, since the descheduler runs only with two.
pub fn nodes_are_ready(related: Related, pods: &Objects<Pod>) -> Related {
    let names = pods.iter().filter_map(|pod| pod.node_name()).chain(["(another)"]);
    related.with(names.map(|name| named::<Node>(None, name)))
}

fn controllers<K: Resource<DynamicType = ()> + Default>(pods: &Objects<Pod>) -> Vec<K> {
    let mut found = Vec::new();
    for pod in pods {
        for owner in pod.owner_references().iter().filter(|owner| owner.kind == K::kind(&())) {
            found.push(named(pod.namespace(), &owner.name));
        }
    }
    found
}

fn named<K: Resource + Default>(namespace: Option<String>, name: &str) -> K {
    let mut object = K::default();
    object.meta_mut().namespace = namespace;
    object.meta_mut().name = Some(name.to_owned());
    object
}
