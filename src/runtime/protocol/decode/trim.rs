//! Runs the closures given to `Watch::trim`, and restores the fields that this crate needs.

use std::{any::Any, sync::Arc};

use educe::Educe;
use k8s_openapi::api::core::v1::Pod;
use kube_core::{ObjectMeta, Resource};

/// The prefixes of the annotations that loans, scaling, evictions and drain verdicts read.
const READ_BY_RULES: [&str; 5] = [
    "podindex/",
    "controller.kubernetes.io/pod-deletion-cost",
    "descheduler.alpha.kubernetes.io/",
    "cluster-autoscaler.kubernetes.io/",
    "kubernetes.io/config.",
];

type Closure<K> = Arc<dyn Fn(&mut K) + Send + Sync>;

#[derive(Educe)]
#[educe(Clone, Default)]
pub(crate) struct Trim<K> {
    pub keeps_managed_fields: bool,
    pub closures: Vec<Closure<K>>,
}

impl<K: Resource + 'static> Trim<K> {
    pub fn apply(&self, mut object: K) -> K {
        // A custom `Deserialize` may have read `managedFields` although the decoder hides them.
        if !self.keeps_managed_fields {
            object.meta_mut().managed_fields = None;
        }
        if self.closures.is_empty() {
            return object;
        }

        let mut kept = protected(object.meta_mut());
        let placement = as_pod(&mut object).map(|pod| node_and_phase(pod));
        for closure in &self.closures {
            closure(&mut object);
        }
        if let Some((pod, (node, phase))) = as_pod(&mut object).zip(placement) {
            if node.is_some() {
                pod.spec.get_or_insert_default().node_name = node;
            }
            if phase.is_some() {
                pod.status.get_or_insert_default().phase = phase;
            }
        }
        let trimmed = object.meta_mut();
        let mut annotations = trimmed.annotations.take();
        for (key, value) in kept.annotations.take().into_iter().flatten() {
            annotations.get_or_insert_default().insert(key, value);
        }
        *trimmed =
            ObjectMeta { annotations, managed_fields: trimmed.managed_fields.take(), ..kept };
        object
    }
}

/// Copies the metadata that no closure may drop. Large fields are set aside to avoid cloning them.
fn protected(meta: &mut ObjectMeta) -> ObjectMeta {
    let managed_fields = meta.managed_fields.take();
    let annotations = meta.annotations.take();
    let mut copy = meta.clone();
    for (key, value) in annotations.iter().flatten() {
        if READ_BY_RULES.iter().any(|start| key.starts_with(start)) {
            copy.annotations.get_or_insert_default().insert(key.clone(), value.clone());
        }
    }
    meta.managed_fields = managed_fields;
    meta.annotations = annotations;
    copy
}

fn as_pod(object: &mut dyn Any) -> Option<&mut Pod> {
    object.downcast_mut()
}

/// The fields that trimming must keep, or a pod could pass for unfinished or unscheduled.
fn node_and_phase(pod: &Pod) -> (Option<String>, Option<String>) {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
    (node, pod.status.as_ref().and_then(|status| status.phase.clone()))
}
