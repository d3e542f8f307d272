//! What a controller leaves to other managers, roles, owners and controllers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{ConfigMap, Pod, Secret, Service, ServiceAccount},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    runtime::controller::Action,
};
use podindex::{
    claim::Rules,
    runtime::{Children, Claimed, Error, Watch, Watchable, Wiring},
};
use serde_json::{Value, json};

use crate::{
    harness::{
        cluster::*,
        operator::{self, Operator},
    },
    support::*,
};

type Sa = ServiceAccount;

async fn parent(cluster: &Cluster) -> Sa {
    cluster.create(json!({"metadata": {"name": "parent"}})).await
}

async fn sync<'a, K: Watchable>(children: &'a Children<Sa, K>, parent: &Sa) -> Claimed<'a, K> {
    tokio::time::sleep(Duration::from_millis(500)).await;
    operator::sync(children, parent).await
}

fn map(name: &str) -> ConfigMap {
    parse(json!({"metadata": {"name": name, "labels": {"app": "x"}}}))
}

async fn define(cluster: &Cluster, kind: &str, versions: &[&str], spec: Value) -> Vec<ApiResource> {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let list = Vec::from_iter(versions.iter().map(
        |it| json!({"name": it, "served": true, "storage": *it == versions[0], "schema": schema}),
    ));
    let crd = json!({"metadata": {"name": format!("{plural}.example.com")}, "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": list}});
    create::<CustomResourceDefinition>(&cluster.all(), crd).await;
    let resource = |it: &&str| {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("example.com", it, kind), &plural)
    };
    let resources = Vec::from_iter(versions.iter().map(resource));
    let api = dynamic(cluster, &resources[0]);
    eventually(async || api.list(&Default::default()).await.is_ok()).await;
    resources
}

fn dynamic(cluster: &Cluster, resource: &ApiResource) -> Api<DynamicObject> {
    Api::namespaced_with(cluster.client.clone(), &cluster.namespace, resource)
}

fn pinnable(rule: Value) -> Value {
    json!({"type": "object", "properties": {"version": {"type": "integer"}, "pinned": {"type": "boolean"}}, "x-kubernetes-validations": [rule]})
}

fn at_version(version: u8) -> DynamicObject {
    parse(json!({"metadata": {"name": "p"}, "spec": {"version": version}}))
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_pin_survives_a_rule_that_reports_at_the_version() {
    let cluster = Cluster::new("pin").await;
    let rule = json!({"rule": "!has(oldSelf.pinned) || self.version == oldSelf.version", "fieldPath": ".version"});
    let kind = define(&cluster, "Oldpin", &["v1"], pinnable(rule)).await.remove(0);
    let watch = Watch::<DynamicObject>::new_with(cluster.client.clone(), kind.clone());
    let operator = Operator::start(&cluster, &cluster.client, watch).await;
    let first = operator.sync().await.apply(&at_version(1)).await.unwrap().unwrap();
    let api = dynamic(&cluster, &kind);
    let pin = Patch::Merge(json!({"spec": {"pinned": true}}));
    api.patch("p", &PatchParams::apply("admin"), &pin).await.unwrap();
    let outcome = operator.sync().await.apply_or_recreate(&at_version(2)).await.map(drop);
    let now = api.get("p").await.unwrap();
    assert_eq!(now.uid(), first.uid(), "{outcome:?} {}", now.data);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_pin_that_admission_has_set_is_no_default() {
    let cluster = Cluster::new("hook").await;
    let rule = json!({"rule": "!has(self.pinned) || self.version == oldSelf.version", "fieldPath": ".pinned"});
    let kind = define(&cluster, "Hookpin", &["v1"], pinnable(rule)).await.remove(0);
    let watch = Watch::<DynamicObject>::new_with(cluster.client.clone(), kind.clone());
    let operator = Operator::start(&cluster, &cluster.client, watch).await;
    operator.sync().await.apply(&at_version(1)).await.unwrap();
    let api = dynamic(&cluster, &kind);
    let pin = Patch::Merge(json!({"spec": {"pinned": true}}));
    let mut pinned = api.patch("p", &PatchParams::apply("admin"), &pin).await.unwrap();
    // As if a webhook had added it, so that nobody owns it.
    pinned.managed_fields_mut().retain(|entry| entry.manager.as_deref() == Some("test"));
    let disown = Patch::Merge(json!({"metadata": {"managedFields": pinned.managed_fields()}}));
    api.patch("p", &Default::default(), &disown).await.unwrap();
    let outcome = operator.sync().await.apply(&at_version(2)).await.map(drop);
    assert_eq!(api.get("p").await.unwrap().data["spec"]["pinned"], true, "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn controllers_at_two_versions_of_an_owner_do_not_conflict() {
    let cluster = Cluster::new("versions").await;
    let kinds = define(&cluster, "Twice", &["v1", "v1beta1"], json!({"type": "object"})).await;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Twice", "metadata": {"name": "o"}});
    dynamic(&cluster, &kinds[0]).create(&Default::default(), &parse(owner)).await.unwrap();
    let count = Arc::new(AtomicUsize::new(0));
    let controller = |kind: ApiResource| {
        let name = kind.version.clone();
        let owners = Watch::<DynamicObject>::new_with(cluster.client.clone(), kind.clone());
        let mut wiring = Wiring::new(&name, owners);
        let maps = wiring.claims(cluster.watch::<ConfigMap>(&cluster.client), move |it| {
            Ok(Rules::named(it, &kind)?)
        });
        type Context = (Children<DynamicObject, ConfigMap>, String, Arc<AtomicUsize>);
        async fn reconcile(owner: Arc<DynamicObject>, it: Arc<Context>) -> Result<Action, Error> {
            it.2.fetch_add(1, Relaxed);
            if let Some(mine) = it.0.sync(&owner).await? {
                mine.create_if_missing(&map(&it.1)).await?;
            }
            Ok(Action::await_change())
        }
        wiring.run(reconcile, Arc::new((maps, name, count.clone())))
    };
    let both = async { tokio::join!(controller(kinds[0].clone()), controller(kinds[1].clone())) };
    _ = tokio::time::timeout(Duration::from_secs(10), Box::pin(both)).await;
    let last = cluster.api::<ConfigMap>().get("v1").await.unwrap().resource_version();
    assert!(count.load(Relaxed) < 30, "{count:?} reconciles in 10 s, at version {last:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn tied_rules_leave_the_child_of_another_controller() {
    let cluster = Cluster::new("steal").await;
    let parent = parent(&cluster).await;
    let theirs =
        Operator::<ConfigMap>::start(&cluster, &cluster.client, cluster.watch(&cluster.client))
            .await;
    theirs.sync().await.apply(&map("theirs")).await.unwrap();
    let mut wiring = Wiring::new("other", cluster.watch::<Sa>(&cluster.client));
    let tied =
        wiring.claims(cluster.watch::<ConfigMap>(&cluster.client), |it| Ok(Rules::tied(it, &())?));
    let _running = wiring.start();
    sync(&tied, &parent).await;
    let outcome = sync(&theirs.children, &parent).await.apply(&map("theirs")).await.map(drop);
    let now = cluster.api::<ConfigMap>().get("theirs").await.unwrap();
    assert_eq!(now.owner_references().len(), 1, "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_finished_pod_with_our_finalizer_is_an_error_and_no_endless_wait() {
    let cluster = Cluster::new("finished").await;
    let parent = parent(&cluster).await;
    let mut wiring = Wiring::new("test", cluster.watch::<Sa>(&cluster.client));
    let pods = wiring.claims(cluster.watch::<Pod>(&cluster.client), |it| {
        Ok(Rules::named(it, &())?.ignore_inactive().finalizer("example.com/f"))
    });
    let _running = wiring.start();
    let pod: Pod = parse(json!({"metadata": {"name": "p"}, "spec": pod_spec()}));
    sync(&pods, &parent).await.create_if_missing(&pod).await.unwrap();
    let failed = Patch::Merge(json!({"status": {"phase": "Failed"}}));
    cluster.api::<Pod>().patch_status("p", &Default::default(), &failed).await.unwrap();
    let mut seen = Vec::new();
    for _ in 0..12 {
        let mine = sync(&pods, &parent).await;
        seen.push((mine.len(), mine.create_if_missing(&pod).await.map(|it| it.is_some())));
    }
    let since = cluster.api::<Pod>().get("p").await.unwrap().metadata.deletion_timestamp;
    assert!(
        seen.iter().any(|it| matches!(it, (0, Err(Error::Finalizing { .. })))),
        "{seen:?} {since:?}"
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn roles_of_one_name_refuse_to_prune_and_still_let_go() {
    let cluster = Cluster::new("same").await;
    let parent = parent(&cluster).await;
    let mut wiring = Wiring::new("test", cluster.watch::<Sa>(&cluster.client));
    let [one, two] = [(); 2].map(|()| {
        wiring.claims(cluster.watch::<ConfigMap>(&cluster.client), |it| {
            Ok(Rules::named(it, &())?.role("x"))
        })
    });
    let _running = wiring.start();
    sync(&one, &parent).await.apply_all(&[map("m")]).await.unwrap();
    let pruned = sync(&one, &parent).await.apply_all::<ConfigMap>(&[]).await;
    let released = (one.let_go(&parent).await, two.let_go(&parent).await);
    let left = cluster
        .api::<ConfigMap>()
        .get_opt("m")
        .await
        .unwrap()
        .map(|it| it.owner_references().len());
    assert!(pruned.is_err() && left == Some(0), "{pruned:?} {released:?}, references: {left:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_named_role_prunes_its_child_that_a_selector_also_matches() {
    let cluster = Cluster::new("overlap").await;
    let parent = parent(&cluster).await;
    let mut wiring = Wiring::new("test", cluster.watch::<Sa>(&cluster.client));
    let watch = || cluster.watch::<ConfigMap>(&cluster.client);
    let named = wiring.claims(watch(), |it| Ok(Rules::named(it, &())?.role("a")));
    let selected =
        wiring.claims(watch(), |it| Ok(Rules::new(it, &(), "app=x".parse().unwrap())?.role("b")));
    let _running = wiring.start();
    sync(&named, &parent).await.apply_all(&[map("m")]).await.unwrap();
    let pruned = sync(&named, &parent).await.apply_all::<ConfigMap>(&[]).await;
    let other = sync(&selected, &parent).await.apply_all::<ConfigMap>(&[]).await;
    let left = cluster.api::<ConfigMap>().get_opt("m").await.unwrap();
    assert!(left.is_none(), "{pruned:?} {other:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn trimmed_annotations_hide_neither_record_nor_tie() {
    let cluster = Cluster::new("trim").await;
    let parent = parent(&cluster).await;
    let mut wiring = Wiring::new("test", cluster.watch::<Sa>(&cluster.client));
    let maps =
        cluster.watch::<ConfigMap>(&cluster.client).trim(|it| it.metadata.annotations = None);
    let secrets =
        cluster.watch::<Secret>(&cluster.client).trim(|it| it.metadata.annotations = None);
    let maps = wiring.claims(maps, |it| Ok(Rules::named(it, &())?));
    let secrets = wiring.claims(secrets, |it| Ok(Rules::tied(it, &())?));
    let _running = wiring.start();
    sync(&maps, &parent).await.apply_all(&[map("m")]).await.unwrap();
    sync(&maps, &parent).await.apply_all::<ConfigMap>(&[]).await.unwrap();
    sync(&secrets, &parent)
        .await
        .apply(&parse::<Secret>(json!({"metadata": {"name": "s"}})))
        .await
        .unwrap();
    let is_pruned = cluster.api::<ConfigMap>().get_opt("m").await.unwrap().is_none();
    assert_eq!((is_pruned, sync(&secrets, &parent).await.len()), (true, 1));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_first_apply_keeps_finalizers_and_references_written_under_our_name() {
    let cluster = Cluster::new("own").await;
    let operator =
        Operator::<ConfigMap>::start(&cluster, &cluster.client, cluster.watch(&cluster.client))
            .await;
    let created = operator.sync().await.create(&map("m")).await.unwrap();
    let second: Sa = cluster.create(json!({"metadata": {"name": "second"}})).await;
    let reference = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "second", "uid": second.uid()});
    let metadata = json!({"finalizers": ["example.com/clean-up"], "ownerReferences": [created.owner_references()[0], reference]});
    let edit = Patch::Merge(json!({"metadata": metadata}));
    cluster.api::<ConfigMap>().patch("m", &PatchParams::apply("test"), &edit).await.unwrap();
    let now = operator.sync().await.apply(&map("m")).await.unwrap().unwrap();
    assert_eq!((now.finalizers().len(), now.owner_references().len()), (1, 2));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_stateful_set_that_someone_has_scaled_is_not_recreated() {
    let cluster = Cluster::new("scaled").await;
    let sets =
        Operator::<StatefulSet>::start(&cluster, &cluster.client, cluster.watch(&cluster.client))
            .await;
    let set = |size| {
        let mut set = stateful_set("s", size);
        set["spec"]["replicas"].take();
        parse::<StatefulSet>(set)
    };
    sets.sync().await.apply(&set("1Gi")).await.unwrap();
    let scale = Patch::Merge(json!({"spec": {"replicas": 3}}));
    cluster
        .api::<StatefulSet>()
        .patch_scale("s", &PatchParams::apply("hpa"), &scale)
        .await
        .unwrap();
    let error = sets.sync().await.apply_or_recreate(&set("2Gi")).await.unwrap_err();
    assert!(error.to_string().contains("without losing spec.replicas"), "{error}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_new_label_does_not_delete_a_pod_whose_gate_was_lifted() {
    let cluster = Cluster::new("gate").await;
    let pods =
        Operator::<Pod>::start(&cluster, &cluster.client, cluster.watch(&cluster.client)).await;
    let mut pod = json!({"metadata": {"name": "p"}, "spec": pod_spec()});
    pod["spec"]["schedulingGates"] = json!([{"name": "example.com/gate"}]);
    let pod: Pod = parse(pod);
    let first = pods.sync().await.apply(&pod).await.unwrap().unwrap();
    merge(&cluster.api::<Pod>(), "p", json!({"spec": {"schedulingGates": null}})).await;
    let outcome = pods.sync().await.apply_or_recreate(&pod.with_label("a", "b")).await.map(drop);
    assert_eq!(cluster.api::<Pod>().get("p").await.unwrap().uid(), first.uid(), "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_refused_apply_leaves_the_owners_of_fields() {
    let cluster = Cluster::new("taken").await;
    let services =
        Operator::<Service>::start(&cluster, &cluster.client, cluster.watch(&cluster.client)).await;
    let service = |name: &str, port: &str, number: u16, node: u16| -> Service {
        parse(
            json!({"metadata": {"name": name}, "spec": {"type": "NodePort", "ports": [{"name": port, "port": number, "nodePort": node}]}}),
        )
    };
    services.sync().await.apply(&service("s", "h", 80, 30091)).await.unwrap();
    let edit = Patch::Merge(json!({"spec": service("s", "h", 81, 30092).spec}));
    let api = cluster.api::<Service>();
    api.patch("s", &PatchParams::apply("admin"), &edit).await.unwrap();
    cluster.create::<Service>(json!(service("t", "h", 80, 30091))).await;
    let refused = services.sync().await.apply(&service("s", "h", 80, 30091)).await.map(drop);
    let owners = format!("{:?}", managers(&api.get("s").await.unwrap()));
    let next =
        services.sync().await.apply(&service("s", "other", 82, 30093)).await.unwrap().unwrap();
    let ports = json!(next.spec)["ports"].take();
    assert_eq!(ports.as_array().unwrap().len(), 2, "{refused:?}, then {owners}, then {ports}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_child_that_another_owner_also_cites_is_not_pruned() {
    let cluster = Cluster::new("shared").await;
    let parent = parent(&cluster).await;
    let second: Sa = cluster.create(json!({"metadata": {"name": "second"}})).await;
    let references = [&parent, &second].map(|it| json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": it.name_any(), "uid": it.uid()}));
    cluster.create::<ConfigMap>(json!({"metadata": {"name": "m", "ownerReferences": references}, "data": {"theirs": "1"}})).await;
    let maps =
        Operator::<ConfigMap>::start(&cluster, &cluster.client, cluster.watch(&cluster.client))
            .await;
    _ = maps.sync().await.apply_all(&[map("m")]).await;
    maps.sync().await.apply_all::<ConfigMap>(&[]).await.unwrap();
    assert!(cluster.api::<ConfigMap>().get_opt("m").await.unwrap().is_some());
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_role_does_not_count_what_another_has_created() {
    let cluster = Cluster::new("roles").await;
    let parent = parent(&cluster).await;
    let mut wiring = Wiring::new("test", cluster.watch::<Sa>(&cluster.client));
    let [primary, workers] = ["primary", "workers"].map(|role| {
        wiring.claims(cluster.watch::<Pod>(&cluster.client), move |it| {
            Ok(Rules::named(it, &())?.role(role))
        })
    });
    let _running = wiring.start();
    let pod: Pod = parse(json!({"metadata": {"name": "primary"}, "spec": pod_spec()}));
    sync(&primary, &parent).await.create_if_missing(&pod).await.unwrap();
    let template: Pod = parse(json!({"metadata": {}, "spec": pod_spec()}));
    let outcome = sync(&workers, &parent).await.scale_to(0, &template).await;
    assert!(cluster.api::<Pod>().get_opt("primary").await.unwrap().is_some(), "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_recreation_keeps_a_field_that_another_manager_shares() {
    let cluster = Cluster::new("coowned").await;
    let maps =
        Operator::<ConfigMap>::start(&cluster, &cluster.client, cluster.watch(&cluster.client))
            .await;
    let with = |data: Value| -> ConfigMap {
        parse(json!({"metadata": {"name": "m"}, "immutable": true, "data": data}))
    };
    maps.sync().await.apply(&with(json!({"a": "1", "b": "1"}))).await.unwrap();
    let theirs = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"b": "1"}});
    let api = cluster.api::<ConfigMap>();
    api.patch("m", &PatchParams::apply("admin"), &Patch::Apply(theirs)).await.unwrap();
    let outcome = maps.sync().await.apply_or_recreate(&with(json!({"a": "2"}))).await.map(drop);
    let data = api.get("m").await.unwrap().data.unwrap();
    assert!(data.contains_key("b"), "{outcome:?} {data:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_forbidden_apply_leaves_the_owners_of_fields() {
    use k8s_openapi::api::admissionregistration::v1::{
        ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
    };
    let cluster = Cluster::new("forbidden").await;
    let services =
        Operator::<Service>::start(&cluster, &cluster.client, cluster.watch(&cluster.client)).await;
    let service = |name: &str, port: &str, number: u16| -> Service {
        parse(
            json!({"metadata": {"name": name}, "spec": {"ports": [{"name": port, "port": number}]}}),
        )
    };
    services.sync().await.apply(&service("s", "h", 80)).await.unwrap();
    let api = cluster.api::<Service>();
    let edit = Patch::Merge(json!({"spec": service("s", "h", 81).spec}));
    api.patch("s", &PatchParams::apply("admin"), &edit).await.unwrap();

    let name = &cluster.namespace;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["services"]});
    let only_here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let policy = json!({"metadata": {"name": name}, "spec": {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_here},
        "validations": [{"expression": "object.spec.ports.all(p, p.port != 80)", "reason": "Forbidden"}],
    }});
    create::<ValidatingAdmissionPolicy>(&cluster.all(), policy).await;
    let binding = json!({"metadata": {"name": name}, "spec": {"policyName": name, "validationActions": ["Deny"]}});
    create::<ValidatingAdmissionPolicyBinding>(&cluster.all(), binding).await;
    let dry = kube::api::PostParams { dry_run: true, field_manager: None };
    eventually(async || api.create(&dry, &service("t", "h", 80)).await.is_err()).await;

    let refused = services.sync().await.apply(&service("s", "h", 80)).await.map(drop);
    let refused = refused.unwrap_err().to_string();
    let owners = format!("{:?}", managers(&api.get("s").await.unwrap()));
    let next = services.sync().await.apply(&service("s", "other", 82)).await.unwrap().unwrap();
    let ports = json!(next.spec)["ports"].take();
    assert_eq!(ports.as_array().unwrap().len(), 2, "{refused}, then {owners}, then {ports}");
}

/// A kind whose `version` is immutable, and whose `field` has this `default` and can be scaled.
async fn scalable(cluster: &Cluster, kind: &str, field: &str, default: u8) -> ApiResource {
    let version =
        json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]});
    let spec = json!({"type": "object", "properties": {"version": version, field: {"type": "integer", "default": default}}});
    let kind = define(cluster, kind, &["v1"], spec).await.remove(0);
    let scale = json!({"scale": {"specReplicasPath": format!(".spec.{field}"), "statusReplicasPath": ".status.replicas"}});
    let add = json!([{"op": "add", "path": "/spec/versions/0/subresources", "value": scale}]);
    let name = format!("{}.example.com", kind.plural);
    let definitions = cluster.all::<CustomResourceDefinition>();
    definitions.patch(&name, &Default::default(), &Patch::<()>::Json(parse(add))).await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    kind
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_custom_resource_that_was_scaled_keeps_its_size() {
    let cluster = Cluster::new("size").await;
    let kind = scalable(&cluster, "Sized", "instances", 1).await;
    let watch = Watch::<DynamicObject>::new_with(cluster.client.clone(), kind.clone());
    let operator = Operator::start(&cluster, &cluster.client, watch).await;
    operator.sync().await.apply(&at_version(1)).await.unwrap();
    let api = dynamic(&cluster, &kind);
    let scale = Patch::Merge(json!({"spec": {"replicas": 5}}));
    api.patch_scale("p", &PatchParams::apply("hpa"), &scale).await.unwrap();
    let outcome = operator.sync().await.apply_or_recreate(&at_version(2)).await.map(drop);
    assert_eq!(api.get("p").await.unwrap().data["spec"]["instances"], 5, "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_default_of_three_replicas_is_no_scaling() {
    let cluster = Cluster::new("three").await;
    let kind = scalable(&cluster, "Triple", "replicas", 3).await;
    let watch = Watch::<DynamicObject>::new_with(cluster.client.clone(), kind.clone());
    let operator = Operator::start(&cluster, &cluster.client, watch).await;
    operator.sync().await.apply(&at_version(1)).await.unwrap();
    let outcome = operator.sync().await.apply_or_recreate(&at_version(2)).await;
    outcome.map_err(|error| error.to_string()).unwrap();
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_job_stays_if_its_successor_is_invalid_under_its_name() {
    use k8s_openapi::api::batch::v1::Job;
    let cluster = Cluster::new("alias").await;
    let jobs =
        Operator::<Job>::start(&cluster, &cluster.client, cluster.watch(&cluster.client)).await;
    let name = "j".repeat(61);
    let job = |completions: u16, image: &str| -> Job {
        let pod =
            json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": image}]});
        parse(
            json!({"metadata": {"name": name}, "spec": {"suspend": true, "completionMode": "Indexed", "completions": completions, "template": {"spec": pod}}}),
        )
    };
    jobs.sync().await.apply(&job(5, "a")).await.unwrap();
    let outcome = jobs.sync().await.apply_or_recreate(&job(20, "b")).await.map(drop);
    let outcome = outcome.map_err(|error| error.to_string());
    assert!(cluster.api::<Job>().get_opt(&name).await.unwrap().is_some(), "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn references_leave_a_version_that_is_not_served() {
    let cluster = Cluster::new("dated").await;
    let mut stale = Vec::new();
    for (kind, old, new) in
        [("Dated", "v1api20200601", "v1api20230101"), ("Trial", "v2alpha1", "v1")]
    {
        let resource = define(&cluster, kind, &[new], json!({"type": "object"})).await.remove(0);
        let owner =
            json!({"apiVersion": resource.api_version, "kind": kind, "metadata": {"name": "o"}});
        let api = dynamic(&cluster, &resource);
        let owner = api.create(&Default::default(), &parse(owner)).await.unwrap();
        let reference = json!({"apiVersion": format!("example.com/{old}"), "kind": kind, "name": "o", "uid": owner.uid(), "controller": true});
        cluster
            .create::<ConfigMap>(json!({"metadata": {"name": old, "ownerReferences": [reference]}}))
            .await;
        let owners = Watch::<DynamicObject>::new_with(cluster.client.clone(), resource.clone());
        let mut wiring = Wiring::new("test", owners);
        let maps = wiring.claims(cluster.watch::<ConfigMap>(&cluster.client), move |it| {
            Ok(Rules::named(it, &resource)?)
        });
        let _running = wiring.start();
        eventually(async || matches!(maps.sync(&owner).await, Ok(Some(it)) if it.len() == 1)).await;
        let child = cluster.api::<ConfigMap>().get(old).await.unwrap();
        stale.extend(child.owner_references()[0].api_version.ends_with(old).then_some(old));
    }
    assert!(stale.is_empty(), "{stale:?}");
}
