//! Objects with seeded random fields read the same from protobuf as from JSON.
//!
//! The server refuses most random objects. So each is a small change to the last one that it took.

use axum::http::{Method, Request, header::CONTENT_TYPE};
use fastrand::Rng;
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, Deployment, StatefulSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::CronJob,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Event, Node, PersistentVolumeClaim, Pod, Secret, Service},
    discovery::v1::EndpointSlice,
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
    runtime::watcher::Config,
};
use podindex::{
    Packed,
    runtime::{Watch, Watchable},
};
use serde_json::{Value, json};

use crate::{encoding::*, harness::cluster::*, support::parse, watch::formats::protobuf_only};

const CHANGES: usize = 120;

/// Changes one place in `value`, which has this type of the table.
fn change(random: &mut Rng, r#type: &str, value: &mut Value) {
    if let Some(item_type) = r#type.strip_prefix("[]") {
        let mut items = value.as_array().cloned().unwrap_or_default();
        if items.is_empty() || random.u8(..4) == 0 {
            items.push(Value::Null);
        }
        change(random, item_type, items.last_mut().unwrap());
        *value = json!(items);
    } else if let Some(value_type) = r#type.strip_prefix("{}") {
        match random.choice([None, Some("a"), Some("cpu")]).unwrap() {
            Some(key) => change(random, value_type, &mut value[key]),
            None => *value = json!({}),
        }
    } else if let Some(fields) = MESSAGES.get(r#type) {
        if value.is_null() {
            *value = json!({});
        }
        // Going on where there is something already leads deeper.
        let is_set = |field: &&Field| value[field.name].is_object() || value[field.name].is_array();
        let set = Vec::from_iter(fields.iter().filter(is_set));
        let deeper = random.choice(set).filter(|_| random.bool());
        match deeper.or(random.choice(fields)) {
            Some(field) if field.name == "-" => change(random, field.r#type, value),
            Some(field) => change(random, field.r#type, &mut value[field.name]),
            None => {}
        }
    } else {
        let values = match r#type {
            "bool" => json!([false, true]),
            "int" => json!([0, 0, 1, -1]),
            "string" => json!(["", "a", "a", "é<\u{2028}>", format!("a{NOT_UTF8}b")]),
            "bytes" => json!(["", "/wA="]),
            "time" => {
                json!(["1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z", "2026-01-05T08:00:09Z"])
            }
            "microtime" => json!(["1970-01-01T00:00:00Z", "2026-01-05T08:00:09.000120Z"]),
            "quantity" => json!(["0", "1500m", "1e3", "1.5Gi"]),
            "intorstring" => json!([0, 80, "", "50%", "http"]),
            "json" => json!([{}, {"b": [0.5, null, "<"], "a": 1}]),
            other => panic!("no values for {other}"),
        };
        *value = random.choice(values.as_array().unwrap()).unwrap().clone();
    }
}

/// Sends protobuf, since only that can hold text that is not UTF-8. `None` if it is refused.
async fn write<K: Object>(
    cluster: &Cluster,
    method: Method,
    path: &str,
    object: &Value,
) -> Option<Value> {
    let (api_version, kind) = (K::api_version(&()), K::kind(&()));
    let payload = encode(&format!("{api_version}.{kind}"), object);
    let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, PROTOBUF);
    let request = request.body(enveloped(&api_version, &kind, &payload)).unwrap();
    match cluster.client.request(request).await {
        Ok(stored) => Some(stored),
        Err(kube::Error::Api(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

/// Creates variations of `object`.
async fn create_many<K: Object>(cluster: &Cluster, path: &str, mut object: Value) {
    let message = &format!("{}.{}", K::api_version(&()), K::kind(&()));
    let mut random = Rng::with_seed(7);
    for number in 0..CHANGES {
        let mut changed = object.clone();
        change(&mut random, message, &mut changed);
        let name = format!("{}-{number}", cluster.namespace);
        let identity = json!({"name": name, "labels": {"test": cluster.namespace}, "finalizers": null, "uid": null});
        json_patch::merge(&mut changed, &json!({"metadata": identity}));
        if write::<K>(cluster, Method::POST, path, &changed).await.is_none() {
            continue;
        }
        let status = format!("{path}/{name}/status");
        if changed["status"].is_null()
            || write::<K>(cluster, Method::PUT, &status, &changed).await.is_some()
        {
            object = changed;
        }
    }
}

/// Kubernetes takes `null` for absent, and its releases differ in which they write.
fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(|member| *member = without_nulls(member.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_nulls(item.take())),
        _ => {}
    }
    value
}

async fn compare<K>(cluster: &Cluster, object: Value)
where
    K: Object + Watchable + PartialEq,
{
    let kind = K::kind(&());
    let path = K::url_path(&(), Some(&*cluster.namespace).filter(|_| kind != "Node"));
    let labels = format!("test={}", cluster.namespace);
    let watch = async || {
        let (client, config) = (protobuf_only(&cluster.client), Config::default().labels(&labels));
        let whole = Watch::<K>::new(client.clone()).config(config.clone());
        let packed = Watch::<Packed<K>>::new(client).config(config.page_size(25));
        let (whole, packed) = (whole.keep_managed_fields().spawn(), packed.spawn());
        whole.wait_until_ready().await.unwrap();
        packed.wait_until_ready().await.unwrap();
        (whole, packed)
    };
    let from_events = watch().await;
    create_many::<K>(cluster, &path, object).await;
    let from_list = watch().await;

    let params = ListParams::default().labels(&labels);
    // Controllers may still be writing, so this goes on until it meets the same versions.
    eventually(async || {
        let request = kube::core::Request::new(&path).list(&params).unwrap();
        let mut list: Value = cluster.client.request(request).await.unwrap();
        let items = list["items"].as_array_mut().unwrap();
        assert!(items.len() > CHANGES / 4, "the server took only {} of kind {kind}", items.len());
        for json in items {
            let expected: K = parse(json.clone());
            (json["apiVersion"], json["kind"]) = (json!(K::api_version(&())), json!(kind));
            json["metadata"]["managedFields"].take();
            for (whole, packed) in [&from_events, &from_list] {
                let (namespace, name) = (expected.namespace(), expected.name_any());
                let whole = whole.get(namespace.as_deref(), &name);
                let Some((whole, packed)) = whole.zip(packed.get(namespace.as_deref(), &name))
                else {
                    return false;
                };
                if [whole.resource_version(), packed.resource_version()]
                    != [(); 2].map(|()| expected.resource_version())
                {
                    return false;
                }
                assert_eq!(*whole, expected);
                assert_eq!(without_nulls(json!(*packed)), without_nulls(json.clone()));
            }
        }
        true
    })
    .await;
    let made = Api::<K>::all(cluster.client.clone());
    if kind == "Node" {
        made.delete_collection(&DeleteParams::default(), &params).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn random_pods_and_workloads_read_the_same_in_both_formats() {
    let cluster = Cluster::new("random").await;
    compare::<Pod>(&cluster, json!({"spec": pod_spec(), "status": {}})).await;
    let mut paused = deployment("", "a", 0);
    paused["spec"]["selector"] = json!({"matchLabels": {"deployment": ""}});
    paused["spec"]["paused"] = json!(true);
    compare::<Deployment>(&cluster, paused).await;
    let mut set = stateful_set("set", "1Gi");
    set["spec"]["replicas"] = json!(0);
    compare::<StatefulSet>(&cluster, set).await;
    let mut job = json!({"spec": {"template": {"spec": pod_spec()}}});
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    compare::<CronJob>(&cluster, json!({"spec": {"schedule": "0 0 29 2 *", "jobTemplate": job}}))
        .await;
    compare::<ControllerRevision>(&cluster, json!({"data": {}})).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn random_objects_of_other_common_kinds_read_the_same_in_both_formats() {
    let cluster = Cluster::new("random").await;
    compare::<ConfigMap>(&cluster, json!({})).await;
    compare::<Secret>(&cluster, json!({})).await;
    compare::<Lease>(&cluster, json!({})).await;
    compare::<Event>(&cluster, json!({"involvedObject": {"namespace": cluster.namespace}})).await;
    // The taint keeps other tests' DaemonSets away.
    let taint = json!({"key": "test", "effect": "NoExecute"});
    compare::<Node>(
        &cluster,
        json!({"spec": {"taints": [taint, {"key": "a", "effect": "NoSchedule"}]}, "status": {}}),
    )
    .await;
    compare::<Service>(&cluster, json!({"spec": {"clusterIP": "None", "ports": [{"port": 80}]}}))
        .await;
    compare::<PersistentVolumeClaim>(&cluster, json!({"spec": claim_spec("1Gi")})).await;
    let endpoints = json!([{"addresses": ["10.0.0.1"]}]);
    compare::<EndpointSlice>(&cluster, json!({"addressType": "IPv4", "endpoints": endpoints}))
        .await;
    compare::<NetworkPolicy>(&cluster, json!({"spec": {}})).await;
    compare::<PodDisruptionBudget>(&cluster, json!({"spec": {}})).await;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"});
    compare::<HorizontalPodAutoscaler>(
        &cluster,
        json!({"spec": {"scaleTargetRef": target, "maxReplicas": 1}}),
    )
    .await;
}
