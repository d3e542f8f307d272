//! The table of protobuf fields against k8s-openapi's schemas.

use std::collections::BTreeSet;

use kube::{
    Resource,
    core::{ApiResource, DynamicObject},
};
use podindex::{Packed, Scope, runtime::Watch};
use schemars::JsonSchema;

use super::{protobuf::*, *};
use crate::encoding::*;

/// Kubernetes 1.37 added these after the commit that the table was made from. A watch that meets one
/// goes over to JSON.
const NEWER_THAN_TABLE: [&str; 3] =
    [".runningInUserNamespace", ".derivedAttributes", ".compatibilityGroups"];

macro_rules! samples {
    ($($group:ident::$version:ident: $($kind:ident)*;)*) => {
        [$($(sample::<k8s_openapi::api::$group::$version::$kind>(),)*)*]
    };
}

/// One object of each kind that can be listed.
fn samples() -> Vec<(ApiResource, Value)> {
    let in_every_release = samples! {
        admissionregistration::v1: MutatingWebhookConfiguration ValidatingAdmissionPolicy
            ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration;
        admissionregistration::v1alpha1: MutatingAdmissionPolicy MutatingAdmissionPolicyBinding;
        apiserverinternal::v1alpha1: StorageVersion;
        apps::v1: ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
        autoscaling::v1: HorizontalPodAutoscaler;
        autoscaling::v2: HorizontalPodAutoscaler;
        batch::v1: CronJob Job;
        certificates::v1: CertificateSigningRequest;
        certificates::v1beta1: ClusterTrustBundle;
        coordination::v1: Lease;
        coordination::v1alpha2: LeaseCandidate;
        coordination::v1beta1: LeaseCandidate;
        core::v1: ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node
            PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController
            ResourceQuota Secret Service ServiceAccount;
        discovery::v1: EndpointSlice;
        events::v1: Event;
        flowcontrol::v1: FlowSchema PriorityLevelConfiguration;
        networking::v1: IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR;
        node::v1: RuntimeClass;
        policy::v1: PodDisruptionBudget;
        rbac::v1: ClusterRole ClusterRoleBinding Role RoleBinding;
        resource::v1alpha3: DeviceTaintRule;
        resource::v1beta1: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
        resource::v1beta2: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
        scheduling::v1: PriorityClass;
        storage::v1: CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment;
    };
    #[cfg_attr(kube_3, expect(unused_mut))]
    let mut all = Vec::from(in_every_release);
    #[cfg(not(kube_3))]
    k8s_openapi::k8s_if_1_37! {
        all.extend(samples! {
            admissionregistration::v1: MutatingAdmissionPolicy MutatingAdmissionPolicyBinding;
            admissionregistration::v1beta1: MutatingAdmissionPolicy MutatingAdmissionPolicyBinding;
            certificates::v1: ClusterTrustBundle PodCertificateRequest;
            certificates::v1beta1: PodCertificateRequest;
            lifecycle::v1alpha1: Eviction EvictionRequest;
            resource::v1: DeviceClass DeviceTaintRule ResourceClaim ResourceClaimTemplate
                ResourceSlice;
            resource::v1alpha3: ResourcePoolStatusRequest;
            resource::v1beta2: DeviceTaintRule;
            scheduling::v1alpha3: CompositePodGroup PodGroup Workload;
            scheduling::v1beta1: PodGroup Workload;
            storage::v1: VolumeAttributesClass;
            storagemigration::v1: StorageVersionMigration;
            storagemigration::v1beta1: StorageVersionMigration;
        });
    }
    all
}

/// An object that has every property of its schema.
fn sample<K: Resource<DynamicType = ()> + JsonSchema>() -> (ApiResource, Value) {
    let schema = schemars::schema_for!(K).to_value();
    (ApiResource::erase::<K>(&()), fill(&schema, &schema["$defs"], &[], &mut 0))
}

/// Each string and number differs from all others, so that two fields cannot be confused. The schema
/// lies `within` these definitions.
fn fill(schema: &Value, definitions: &Value, within: &[&str], counter: &mut u64) -> Value {
    *counter += 1;
    let number = *counter;
    let reference = schema["$ref"].as_str().unwrap_or_default().trim_start_matches("#/$defs/");
    let is_recursive = within.iter().filter(|outer| **outer == reference).count() > 1;
    let within = [within, &[reference]].concat();
    let mut fill = |schema| fill(schema, definitions, &within, counter);
    match (reference.rsplit('.').next().unwrap(), schema["type"].as_str()) {
        ("Time", _) => json!("2026-01-05T08:00:09Z"),
        ("MicroTime", _) => json!("2026-01-05T08:00:09.012340Z"),
        ("Quantity", _) => json!("1500m"),
        ("IntOrString", _) if number.is_multiple_of(2) => json!(-80),
        ("IntOrString", _) => json!("http"),
        ("FieldsV1" | "RawExtension", _) => json!({"any": [0.5, null]}),
        (_, None) if is_recursive => json!({}),
        (_, None) => fill(&definitions[reference]),
        (_, Some("boolean")) => json!(true),
        (_, Some("integer")) => json!(number),
        (_, Some("string")) if schema["format"] == "byte" => json!("/wA="),
        (_, Some("string")) => json!(format!("é{number}")),
        (_, Some("array")) => json!([fill(&schema["items"]), fill(&schema["items"])]),
        _ if schema["additionalProperties"].is_object() => {
            json!({"": fill(&schema["additionalProperties"]), "key": fill(&schema["additionalProperties"])})
        }
        _ => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            let mut object = json!({});
            for (name, property) in properties {
                object[name] = fill(property);
            }
            // A message holds no type, so the table gives that of a kind.
            if object["metadata"].is_object() && object["kind"].is_string() {
                let members = object.as_object_mut().unwrap();
                members.retain(|name, _| name != "apiVersion" && name != "kind");
            }
            object
        }
    }
}

/// The paths in `sent` at which `read` has something else.
fn differences(path: &str, sent: &Value, read: &Value) -> Vec<String> {
    match sent {
        Value::Object(members) if read.is_object() => members
            .iter()
            .flat_map(|(name, member)| differences(&format!("{path}.{name}"), member, &read[name]))
            .collect(),
        Value::Array(items) if read.as_array().is_some_and(|read| read.len() == items.len()) => {
            items
                .iter()
                .enumerate()
                .flat_map(|(at, item)| differences(path, item, &read[at]))
                .collect()
        }
        _ if sent == read => Vec::new(),
        _ => vec![path.to_owned()],
    }
}

#[tokio::test(start_paused = true)]
async fn every_property_of_every_kind_is_read_from_protobuf() {
    let mut unread = BTreeSet::new();
    for (resource, mut object) in samples() {
        let ApiResource { api_version, kind, .. } = resource.clone();
        let message = &format!("{api_version}.{kind}");
        object["metadata"]["namespace"] = json!("a");
        let page = page_of((&api_version, &kind), &[encode(message, &object)]);
        let (client, _) = serve(move |_| as_list(&page, 1000), |_| quiet());
        let watch = Watch::<Packed<DynamicObject>>::new_with(client, resource);
        let objects = watch.keep_managed_fields().spawn();
        pass(1).await;
        let listed = objects.list(Scope::All);
        let read = listed.iter().next().unwrap_or_else(|| panic!("{kind}: {:?}", feed(&objects)));
        unread.extend(differences(message, &object, &json!(read.unpack().unwrap())));
    }
    unread.retain(|path| !NEWER_THAN_TABLE.iter().any(|name| path.ends_with(name)));
    assert_eq!(unread, BTreeSet::new());
}
