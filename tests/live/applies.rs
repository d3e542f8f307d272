//! Applies that only a real server refuses or misreads.

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Secret, Service},
    node::v1::RuntimeClass,
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
    core::NamespaceResourceScope,
};
use podindex::runtime::{Error, Watchable};
use serde_json::{Value, json};

use crate::{cluster::*, operator::Operator, support::*};

/// A new operator applies `wish`, so that nothing is skipped or cached.
async fn apply<K>(cluster: &Cluster, wish: &Value) -> Result<Value, Error>
where
    K: Object<Scope = NamespaceResourceScope> + Watchable,
{
    let operator = start::<K>(cluster).await;
    let applied = operator.sync().await.apply(&parse::<K>(wish.clone())).await?;
    Ok(json!(applied.as_deref()))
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
    let wish =
        json!({"metadata": {"name": "s"}, "spec": {"ports": [{"name": "http", "port": 80}]}});
    apply::<Service>(&cluster, &wish).await.unwrap();
    let ports = json!([{"name": "http", "port": 81}, {"name": "theirs", "port": 9}]);
    merge(&cluster.api::<Service>(), "s", json!({"spec": {"ports": ports}})).await;
    let ports = &apply::<Service>(&cluster, &wish).await.unwrap()["spec"]["ports"];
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

    let balanced = json!({"metadata": {"name": "l"}, "spec": {"type": "LoadBalancer", "ports": [{"name": "dns", "port": 53}]}});
    apply::<Service>(
        &cluster,
        &json!({"metadata": {"name": "l"}, "spec": {"ports": balanced["spec"]["ports"]}}),
    )
    .await
    .unwrap();
    let edit = json!({"type": "LoadBalancer", "loadBalancerClass": "theirs", "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}]});
    merge(&cluster.api::<Service>(), "l", json!({"spec": edit})).await;
    let spec = &apply::<Service>(&cluster, &balanced).await.unwrap()["spec"];
    assert_eq!(
        json!([spec["loadBalancerClass"], spec["ports"][0]["protocol"]]),
        json!(["theirs", "TCP"])
    );

    let unnamed = json!({"metadata": {"name": "t"}, "spec": {"ports": [{"port": 80}]}});
    apply::<Service>(&cluster, &unnamed).await.unwrap();
    merge(&cluster.api::<Service>(), "t", json!({"spec": {"ports": [{"port": 81}]}})).await;
    let service = apply::<Service>(&cluster, &unnamed).await.unwrap();
    assert_eq!(service["spec"]["ports"][0]["port"], 80);
    assert_eq!(managers(&parse::<Service>(service)), ["test"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_union_takes_the_member_that_is_applied() {
    let cluster = Cluster::new("unions").await;
    let mut wish = deployment("d", "d", 0);
    wish["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "A", "value": "1"}]);
    apply::<Deployment>(&cluster, &wish).await.unwrap();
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

    wish["spec"]["strategy"] = json!({"type": "Recreate"});
    assert_eq!(
        apply::<Deployment>(&cluster, &wish).await.unwrap()["spec"]["strategy"],
        wish["spec"]["strategy"]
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
    let containers = &apply::<Deployment>(&cluster, &wish).await.unwrap()["spec"]["template"]["spec"]
        ["containers"];
    assert_eq!(containers[1]["env"], json!([{"name": "A", "value": "1"}, {"name": "B"}]));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn what_is_left_of_a_dropped_probe_goes_but_no_sidecar_does() {
    let cluster = Cluster::new("probe").await;
    let with = |fields: Value| {
        let mut wish = deployment("d", "d", 0);
        json_patch::merge(&mut wish["spec"]["template"]["spec"]["containers"][0], &fields);
        wish
    };
    apply::<Deployment>(&cluster, &with(json!({"livenessProbe": {"tcpSocket": {"port": 1}}})))
        .await
        .unwrap();
    let ports = json!([{"containerPort": 1, "hostPort": 80}]);
    let containers = json!([{"name": "sidecar", "image": "s", "ports": ports}, {"name": "app", "livenessProbe": {"timeoutSeconds": 9}}]);
    let edit =
        Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
    cluster.api::<Deployment>().patch("d", &Default::default(), &edit).await.unwrap();

    let repaired = apply::<Deployment>(&cluster, &with(json!({}))).await.unwrap();
    assert!(!repaired["spec"].to_string().contains("livenessProbe"));
    let clash = apply::<Deployment>(&cluster, &with(json!({"ports": ports}))).await.unwrap_err();
    assert!(matches!(clash, Error::Failed(_)), "{clash}");
    assert_eq!(
        json!(cluster.api::<Deployment>().get("d").await.unwrap())["spec"],
        repaired["spec"]
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_repair_takes_the_least_from_others_and_a_clash_is_no_reason_to_recreate() {
    let cluster = Cluster::new("clashes").await;
    let wish = |volumes: Value, memory: &str| {
        let mut wish = deployment("d", "d", 0);
        wish["spec"]["template"]["spec"]["volumes"] = volumes;
        wish["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": {"memory": memory}});
        wish
    };
    apply::<Deployment>(&cluster, &wish(json!([{"name": "old"}]), "1Gi")).await.unwrap();
    let mounts =
        json!([{"name": "old", "mountPath": "/old"}, {"name": "certs", "mountPath": "/certs"}]);
    let containers = json!([{"name": "app", "resources": {"limits": {"memory": "1Gi"}}}, {"name": "sidecar", "image": "s", "volumeMounts": mounts}]);
    let edit = json!({"spec": {"template": {"spec": {"volumes": [{"name": "certs"}], "containers": containers}}}});
    cluster
        .api::<Deployment>()
        .patch("d", &Default::default(), &Patch::Strategic(edit))
        .await
        .unwrap();

    let repaired = apply::<Deployment>(&cluster, &wish(json!(null), "1Gi")).await.unwrap();
    let containers = &repaired["spec"]["template"]["spec"]["containers"];
    assert_eq!(
        json!([containers[0]["resources"]["limits"], containers[1]["volumeMounts"]]),
        json!([{"memory": "1Gi"}, [mounts[1]]])
    );

    let operator = start::<Deployment>(&cluster).await;
    let error = operator
        .sync()
        .await
        .apply_or_recreate(&parse::<Deployment>(wish(json!(null), "2Gi")))
        .await
        .unwrap_err();
    assert!(matches!(error, Error::Failed(_)), "{error}");
    assert_eq!(
        json!(cluster.api::<Deployment>().get("d").await.unwrap())["spec"],
        repaired["spec"]
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_union_right_under_the_spec_is_repaired_and_an_immutable_wish_stores_nothing() {
    use k8s_openapi::api::{apps::v1::StatefulSet, policy::v1::PodDisruptionBudget};
    let cluster = Cluster::new("spec").await;
    let wish = json!({"metadata": {"name": "b"}, "spec": {"minAvailable": 1}});
    apply::<PodDisruptionBudget>(&cluster, &wish).await.unwrap();
    let edit = json!({"spec": {"minAvailable": null, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}});
    merge(&cluster.api::<PodDisruptionBudget>(), "b", edit).await;
    assert_eq!(
        apply::<PodDisruptionBudget>(&cluster, &wish).await.unwrap()["spec"],
        json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"})
    );

    let wish =
        json!({"metadata": {"name": "s"}, "spec": {"type": "ClusterIP", "ports": [{"port": 80}]}});
    apply::<Service>(&cluster, &wish).await.unwrap();
    merge(
        &cluster.api::<Service>(),
        "s",
        json!({"spec": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/8"]}}),
    )
    .await;
    assert_eq!(apply::<Service>(&cluster, &wish).await.unwrap()["spec"]["type"], "ClusterIP");

    let mut wish = deployment("s", "s", 0);
    let first = apply::<StatefulSet>(&cluster, &wish).await.unwrap();
    json_patch::merge(
        &mut wish,
        &json!({"spec": {"serviceName": "new", "updateStrategy": {"type": "OnDelete"}}}),
    );
    assert!(matches!(apply::<StatefulSet>(&cluster, &wish).await, Err(Error::Immutable { .. })));
    assert_eq!(json!(cluster.api::<StatefulSet>().get("s").await.unwrap().spec), first["spec"]);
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
    let wish = json!({"metadata": {"name": "p"}, "spec": spec});
    let first = apply::<Pod>(&cluster, &wish).await.unwrap();
    assert_eq!(first["spec"]["nodeSelector"], json!({"a": "1", "b": "2"}));

    let pods = start::<Pod>(&cluster).await;
    let mut wish = parse::<Pod>(wish).with_label("new", "label");
    let kept = pods.sync().await.apply_or_recreate(&wish).await.unwrap().unwrap();
    assert_eq!(
        (json!(kept.uid()), kept.labels()),
        (first["metadata"]["uid"].clone(), wish.labels())
    );

    wish.metadata.name = Some("created".to_owned());
    let created = pods.sync().await.create(&wish).await.unwrap();
    assert_eq!(
        pods.sync().await.apply_or_recreate(&wish).await.unwrap().unwrap().uid(),
        created.uid()
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn any_text_is_stored_as_given_and_a_malformed_wish_is_a_lasting_error() {
    let cluster = Cluster::new("text").await;
    let text: String =
        ('\0'..'\u{100}').chain(['\u{2028}', '\u{2029}', '\u{feff}', '\u{ffff}', '😀']).collect();
    let wish = json!({"metadata": {"name": "m"}, "data": {"a": text, "b": "a\u{85}b", "c": "yes"}});
    assert_eq!(apply::<ConfigMap>(&cluster, &wish).await.unwrap()["data"], wish["data"]);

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
    let wish = json!({"metadata": {"name": "s"}, "stringData": {"kept": "1"}});
    let mut earlier = apply::<Secret>(&cluster, &wish).await.unwrap();
    json_patch::merge(
        &mut earlier,
        &json!({"metadata": {"managedFields": null}, "data": null, "stringData": {"kept": "1", "revoked": "1"}}),
    );
    cluster
        .api::<Secret>()
        .patch("s", &PatchParams::apply("test"), &Patch::Apply(earlier))
        .await
        .unwrap();
    assert_eq!(apply::<Secret>(&cluster, &wish).await.unwrap()["data"], json!({"kept": "MQ=="}));
}
