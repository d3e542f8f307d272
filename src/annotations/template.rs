//! Finds the pod template in a built-in workload, so that an edit can change its annotations.

use std::any::Any;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::ReplicationController,
};
use kube_core::{DynamicObject, Resource};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// An object that has a pod template, as JSON.
pub(super) struct Workload {
    pub json: Value,
    /// A JSON pointer to the template.
    pub template: &'static str,
    /// Replaces the object with a changed `json`.
    pub write: fn(&mut dyn Any, Value),
}

impl Workload {
    pub fn of(object: &dyn Any) -> Option<Self> {
        let types = [
            Self::of_type::<Deployment>,
            Self::of_type::<StatefulSet>,
            Self::of_type::<DaemonSet>,
            Self::of_type::<ReplicaSet>,
            Self::of_type::<ReplicationController>,
            Self::of_type::<Job>,
            Self::of_type::<CronJob>,
            Self::of_type::<DynamicObject>,
        ];
        types.iter().find_map(|of_type| of_type(object))
    }

    /// Returns `object` as a workload, if its type is `K` and it has a pod template.
    fn of_type<K: Serialize + DeserializeOwned + 'static>(object: &dyn Any) -> Option<Self> {
        let json = serde_json::to_value(object.downcast_ref::<K>()?).ok()?;
        let template = match (json["apiVersion"].as_str()?, json["kind"].as_str()?) {
            ("apps/v1", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("v1", "ReplicationController")
            | ("batch/v1", "Job") => "/spec/template",
            ("batch/v1", "CronJob") => "/spec/jobTemplate/spec/template",
            _ => return None,
        };
        let write = |object: &mut dyn Any, json| {
            let changed = serde_json::from_value(json).expect("only annotations have changed");
            *object.downcast_mut::<K>().expect("it is the object that was read") = changed;
        };
        json.pointer(template)?.is_object().then_some(Self { json, template, write })
    }
}

/// Whether `object` is a Pod, by its static type or by the `kind` of a `DynamicObject`.
pub(super) fn is_pod<K: Resource + 'static>(object: &K) -> bool {
    if let Some(dyntype) = (&() as &dyn Any).downcast_ref::<K::DynamicType>() {
        return K::api_version(dyntype) == "v1" && K::kind(dyntype) == "Pod";
    }
    let types = (object as &dyn Any)
        .downcast_ref::<DynamicObject>()
        .and_then(|object| object.types.as_ref());
    types.is_some_and(|types| types.api_version == "v1" && types.kind == "Pod")
}
