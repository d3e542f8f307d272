//! Applies that only a real server refuses or misreads.

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service},
    node::v1::RuntimeClass,
    policy::v1::PodDisruptionBudget,
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
    core::NamespaceResourceScope,
};
use podindex::runtime::{Error, NotRecreated, Watchable};
use serde_json::{Value, json};

use crate::{
    harness::{cluster::*, operator::Operator},
    support::*,
};

/// A new operator applies `desired`, so that nothing is skipped or cached.
async fn apply<K>(cluster: &Cluster, desired: &Value) -> Result<Value, Error>
where
    K: Object<Scope = NamespaceResourceScope> + Watchable,
{
    let operator = start::<K>(cluster).await;
    let applied = operator.sync().await.apply(&parse::<K>(desired.clone())).await?;
    Ok(json!(applied.as_deref()))
}

/// The fields of others, with their managers, that keep `desired` from being applied. No field may change.
async fn clash<K>(cluster: &Cluster, desired: &Value) -> Vec<String>
where
    K: Object<Scope = NamespaceResourceScope> + Watchable,
{
    let name = desired["metadata"]["name"].as_str().unwrap();
    let spec = async || json!(cluster.api::<K>().get(name).await.unwrap())["spec"].take();
    let (before, operator) = (spec().await, start::<K>(cluster).await);
    let outcome = operator.sync().await.apply_or_recreate(&parse::<K>(desired.clone())).await;
    assert_eq!(spec().await, before);
    let Err(Error::Clash { fields, .. }) = outcome else { panic!("{outcome:?}") };
    fields.into_iter().map(|(field, manager)| format!("{field} of {manager}")).collect()
}

async fn start<K: Object<Scope = NamespaceResourceScope> + Watchable>(
    cluster: &Cluster,
) -> Operator<K> {
    Operator::start(cluster, &cluster.client, cluster.watch(&cluster.client)).await
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_renumbered_port_comes_back_and_the_ports_of_others_stay() {
    let cluster = Cluster::new("ports").await;
    let desired =
        json!({"metadata": {"name": "s"}, "spec": {"ports": [{"name": "http", "port": 80}]}});
    apply::<Service>(&cluster, &desired).await.unwrap();
    let ports = json!([{"name": "http", "port": 81}, {"name": "theirs", "port": 9}]);
    merge(&cluster.api::<Service>(), "s", json!({"spec": {"ports": ports}})).await;
    let ports = &apply::<Service>(&cluster, &desired).await.unwrap()["spec"]["ports"];
    assert_eq!(json!([ports[0]["port"], ports[1]["port"], ports[2]]), json!([9, 80, null]));

    let fixed = json!({"metadata": {"name": "n"}, "spec": {"type": "NodePort", "ports": [{"name": "h", "port": 80, "nodePort": 30082}]}});
    apply::<Service>(&cluster, &fixed).await.unwrap();
    merge(
        &cluster.api::<Service>(),
        "n",
        json!({"spec": {"ports": [{"name": "h", "port": 81, "nodePort": 30082}]}}),
    )
    .await;
    assert_eq!(apply::<Service>(&cluster, &fixed).await.unwrap()["spec"]["ports"][0]["port"], 80);

    let unnamed = json!({"metadata": {"name": "t"}, "spec": {"ports": [{"port": 80}]}});
    apply::<Service>(&cluster, &unnamed).await.unwrap();
    merge(&cluster.api::<Service>(), "t", json!({"spec": {"ports": [{"port": 81}]}})).await;
    let service = apply::<Service>(&cluster, &unnamed).await.unwrap();
    assert_eq!(service["spec"]["ports"][0]["port"], 80);
    assert_eq!(managers(&parse::<Service>(service)), ["test"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_port_of_another_manager_is_kept_though_it_has_the_name_of_a_new_one() {
    let cluster = Cluster::new("mesh").await;
    let service = |name: &str, ports| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": ports}});
    let (http, theirs) = (json!({"name": "http", "port": 80}), json!({"name": "admin", "port": 9}));
    for (name, patch) in [
        ("applied", Patch::Apply(service("applied", json!([theirs])))),
        ("updated", Patch::Strategic(service("updated", json!([theirs])))),
    ] {
        apply::<Service>(&cluster, &service(name, json!([http]))).await.unwrap();
        cluster.api::<Service>().patch(name, &PatchParams::apply("mesh"), &patch).await.unwrap();
        let desired = service(name, json!([http, {"name": "admin", "port": 81}]));
        // A refused apply must not count as the last one, or the next would take the port for a renumbered one.
        for _ in 0..2 {
            assert_eq!(clash::<Service>(&cluster, &desired).await, ["spec.ports.name of mesh"]);
        }
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_default_that_the_server_names_goes_but_no_field_of_another_manager_does() {
    let cluster = Cluster::new("unions").await;
    let mut desired = deployment("d", "d", 0);
    desired["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "A", "value": "1"}]);
    apply::<Deployment>(&cluster, &desired).await.unwrap();
    // As if a webhook had added it, so that nobody owns it.
    let injected = json!({"name": "injected", "image": "i"});
    let operations = parse(
        json!([{"op": "add", "path": "/spec/template/spec/containers/-", "value": injected}]),
    );
    let mut edited = cluster
        .api::<Deployment>()
        .patch("d", &Default::default(), &Patch::<()>::Json(operations))
        .await
        .unwrap();
    edited.managed_fields_mut().retain(|entry| entry.manager.as_deref() == Some("test"));
    merge(
        &cluster.api::<Deployment>(),
        "d",
        json!({"metadata": {"managedFields": edited.managed_fields()}}),
    )
    .await;

    desired["spec"]["strategy"] = json!({"type": "Recreate"});
    assert_eq!(
        apply::<Deployment>(&cluster, &desired).await.unwrap()["spec"]["strategy"],
        desired["spec"]["strategy"]
    );

    assert_eq!(
        json!(cluster.api::<Deployment>().get("d").await.unwrap())["spec"]["template"]["spec"]["containers"]
            [1]["name"],
        "injected"
    );

    let env = json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "B"}]);
    let containers =
        json!([{"name": "sidecar", "image": "s"}, {"name": "app", "image": "app", "env": env}]);
    merge(
        &cluster.api::<Deployment>(),
        "d",
        json!({"spec": {"template": {"spec": {"containers": containers}}}}),
    )
    .await;
    let fields = clash::<Deployment>(&cluster, &desired).await;
    assert!(fields[0].starts_with("spec.template.spec.containers.env.valueFrom"), "{fields:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_setting_of_another_manager_stays_and_the_apply_is_refused() {
    let cluster = Cluster::new("clashes").await;
    let mut desired = deployment("d", "d", 0);
    apply::<Deployment>(&cluster, &desired).await.unwrap();
    let container = json!({"name": "app", "securityContext": {"allowPrivilegeEscalation": false}});
    let edit =
        Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
    cluster.api::<Deployment>().patch("d", &PatchParams::apply("policy"), &edit).await.unwrap();
    desired["spec"]["template"]["spec"]["containers"][0]["securityContext"] =
        json!({"privileged": true});
    let field = "spec.template.spec.containers.securityContext.allowPrivilegeEscalation of policy";
    assert!(clash::<Deployment>(&cluster, &desired).await.contains(&field.to_owned()));

    let desired = json!({"metadata": {"name": "b"}, "spec": {"minAvailable": 1}});
    apply::<PodDisruptionBudget>(&cluster, &desired).await.unwrap();
    let edit = json!({"spec": {"minAvailable": null, "maxUnavailable": 1}});
    merge(&cluster.api::<PodDisruptionBudget>(), "b", edit).await;
    assert_eq!(
        clash::<PodDisruptionBudget>(&cluster, &desired).await,
        ["spec.maxUnavailable of unknown"]
    );
}

#[derive(
    Clone, Debug, kube::CustomResource, serde::Deserialize, serde::Serialize, kube::KubeSchema,
)]
#[kube(group = "example.com", version = "v1", kind = "Pinnable", namespaced)]
#[x_kube(validation = "!has(self.pinned) || self.version == oldSelf.version")]
struct PinnableSpec {
    version: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pinned: Option<bool>,
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_field_that_forbids_an_upgrade_is_neither_removed_nor_recreated_away() {
    let cluster = Cluster::new("pinned").await;
    cluster.install::<Pinnable>().await;
    let desired = |version| json!({"metadata": {"name": "p"}, "spec": {"version": version}});
    apply::<Pinnable>(&cluster, &desired(1)).await.unwrap();
    merge(&cluster.api::<Pinnable>(), "p", json!({"spec": {"pinned": true}})).await;
    assert_eq!(clash::<Pinnable>(&cluster, &desired(2)).await, ["spec.pinned of unknown"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_refused_apply_stores_nothing() {
    let cluster = Cluster::new("refused").await;
    let secret = |data, finalizers| json!({"metadata": {"name": "s", "finalizers": finalizers}, "stringData": {"a": data}});
    let first = apply::<Secret>(&cluster, &secret("1", json!(null))).await.unwrap();
    apply::<Secret>(&cluster, &secret("2", json!(["not a name"]))).await.unwrap_err();
    assert_eq!(json!(cluster.api::<Secret>().get("s").await.unwrap()), first);

    let mut desired = deployment("s", "s", 0);
    let first = apply::<StatefulSet>(&cluster, &desired).await.unwrap();
    let change = json!({"spec": {"serviceName": "new", "updateStrategy": {"type": "OnDelete"}}});
    json_patch::merge(&mut desired, &change);
    let outcome = apply::<StatefulSet>(&cluster, &desired).await;
    assert!(matches!(outcome, Err(Error::Immutable { .. })), "{outcome:?}");
    assert_eq!(json!(cluster.api::<StatefulSet>().get("s").await.unwrap().spec), first["spec"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_claim_is_never_recreated() {
    let cluster = Cluster::new("claim").await;
    let claim = |size| json!({"metadata": {"name": "c"}, "spec": claim_spec(size)});
    let first = apply::<PersistentVolumeClaim>(&cluster, &claim("2Gi")).await.unwrap();
    let operator = start::<PersistentVolumeClaim>(&cluster).await;
    let smaller: PersistentVolumeClaim = parse(claim("1Gi"));
    let outcome = operator.sync().await.apply_or_recreate(&smaller).await;
    let is_kept = matches!(outcome, Err(Error::Immutable { reason: NotRecreated::HoldsData, .. }));
    assert!(is_kept, "{outcome:?}");
    assert_eq!(json!(cluster.list::<PersistentVolumeClaim>().await[0].spec), first["spec"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_recreated_stateful_set_keeps_its_pods_and_claims() {
    let cluster = Cluster::new("set").await;
    let sets = start::<StatefulSet>(&cluster).await;
    let apply = async |size| {
        let set: StatefulSet = parse(stateful_set("s", size));
        sets.sync().await.apply_or_recreate(&set).await.unwrap()
    };
    let first = apply("1Gi").await.unwrap();
    eventually(async || cluster.list::<Pod>().await.len() == 1).await;
    let pod = cluster.list::<Pod>().await.remove(0);
    let claim = cluster.list::<PersistentVolumeClaim>().await.remove(0);

    eventually(async || apply("2Gi").await.is_some()).await;
    let second = apply("2Gi").await.unwrap();
    assert_ne!(first.uid(), second.uid());
    eventually(async || owner(&*second).controls(&cluster.list::<Pod>().await[0])).await;
    let kept = cluster.list::<PersistentVolumeClaim>().await.remove(0);
    assert_eq!(cluster.list::<Pod>().await[0].uid(), pod.uid());
    assert_eq!((kept.uid(), kept.metadata.deletion_timestamp), (claim.uid(), None));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_child_gets_its_first_record_without_a_new_generation_of_pods() {
    let cluster = Cluster::new("record").await;
    let desired = deployment("d", "d", 0);
    let operator = start::<Deployment>(&cluster).await;
    let before = operator.sync().await.create(&parse::<Deployment>(desired.clone())).await.unwrap();
    let after = apply::<Deployment>(&cluster, &desired).await.unwrap();
    assert!(after["metadata"]["annotations"]["podindex/applied"].is_string());
    assert_eq!(after["spec"], json!(before.spec));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_immutable_child_is_deleted_only_on_request_and_for_a_valid_successor() {
    let cluster = Cluster::new("immutable").await;
    let job = |image: &str| -> Job {
        let spec = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": image}]});
        parse(
            json!({"metadata": {"name": "j"}, "spec": {"suspend": true, "template": {"spec": spec}}}),
        )
    };
    let jobs = start::<Job>(&cluster).await;
    let first = jobs.sync().await.apply(&job("1")).await.unwrap().unwrap();
    let error = jobs.sync().await.apply(&job("2")).await.unwrap_err();
    assert!(
        matches!(error, Error::Immutable { .. }) && error.to_string().contains("apply_or_recreate"),
        "{error}"
    );
    let error = jobs.sync().await.apply_or_recreate(&job("")).await.unwrap_err();
    assert!(matches!(error, Error::Failed(_)) && !error.is_transient(), "{error}");
    assert_eq!(
        jobs.sync().await.create_if_missing(&job("2")).await.unwrap().unwrap().uid(),
        first.uid()
    );

    eventually(async || jobs.sync().await.apply_or_recreate(&job("2")).await.unwrap().is_some())
        .await;
    let second = cluster.api::<Job>().get("j").await.unwrap();
    assert!(
        second.uid() != first.uid()
            && json!(second.spec)["template"]["spec"]["containers"][0]["image"] == "2"
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_pod_that_admission_has_added_to_survives_a_restart() {
    let cluster = Cluster::new("class").await;
    let class = json!({"metadata": {"name": cluster.namespace}, "handler": "h", "scheduling": {"nodeSelector": {"b": "2"}}});
    create::<RuntimeClass>(&cluster.all(), class).await;
    let mut spec = pod_spec();
    spec["runtimeClassName"] = json!(cluster.namespace);
    spec["nodeSelector"] = json!({"a": "1"});
    let desired = json!({"metadata": {"name": "p"}, "spec": spec});
    let first = apply::<Pod>(&cluster, &desired).await.unwrap();
    assert_eq!(first["spec"]["nodeSelector"], json!({"a": "1", "b": "2"}));

    let pods = start::<Pod>(&cluster).await;
    let mut desired = parse::<Pod>(desired).with_label("new", "label");
    let kept = pods.sync().await.apply_or_recreate(&desired).await.unwrap().unwrap();
    assert_eq!(
        (json!(kept.uid()), kept.labels()),
        (first["metadata"]["uid"].clone(), desired.labels())
    );

    desired.metadata.name = Some("created".to_owned());
    let created = pods.sync().await.create(&desired).await.unwrap();
    assert_eq!(
        pods.sync().await.apply_or_recreate(&desired).await.unwrap().unwrap().uid(),
        created.uid()
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn any_text_is_stored_as_given_and_a_malformed_desired_object_is_a_permanent_error() {
    let cluster = Cluster::new("text").await;
    let text: String =
        ('\0'..'\u{100}').chain(['\u{2028}', '\u{2029}', '\u{feff}', '\u{ffff}', '😀']).collect();
    let desired =
        json!({"metadata": {"name": "m"}, "data": {"a": text, "b": "a\u{85}b", "c": "yes"}});
    assert_eq!(apply::<ConfigMap>(&cluster, &desired).await.unwrap()["data"], desired["data"]);

    let mut spec = pod_spec();
    spec["containers"][0]["env"] = json!([{"name": "A"}, {"name": "A"}]);
    let error = apply::<Pod>(&cluster, &json!({"metadata": {"name": "p"}, "spec": spec}))
        .await
        .unwrap_err();
    assert!(!error.is_transient() && error.to_string().contains("duplicate"), "{error}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_key_that_was_once_applied_as_string_data_can_be_revoked() {
    let cluster = Cluster::new("revoke").await;
    let desired = json!({"metadata": {"name": "s"}, "stringData": {"kept": "1"}});
    let mut earlier = apply::<Secret>(&cluster, &desired).await.unwrap();
    json_patch::merge(
        &mut earlier,
        &json!({"metadata": {"managedFields": null}, "data": null, "stringData": {"kept": "1", "revoked": "1"}}),
    );
    cluster
        .api::<Secret>()
        .patch("s", &PatchParams::apply("test"), &Patch::Apply(earlier))
        .await
        .unwrap();
    assert_eq!(apply::<Secret>(&cluster, &desired).await.unwrap()["data"], json!({"kept": "MQ=="}));
}
