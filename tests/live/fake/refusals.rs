//! Validation, and the requests that are not for plain objects.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, CustomResourceExt, Discovery};

use super::*;
use crate::{
    harness::cluster::{eventually, pod_spec},
    support::parse,
};

const SECRET: Kind = Kind { api_version: "v1", name: "Secret" };
const SERVICE: Kind = Kind { api_version: "v1", name: "Service" };
const CLAIM: Kind = Kind { api_version: "v1", name: "PersistentVolumeClaim" };
const DEPLOYMENT: Kind = Kind { api_version: "apps/v1", name: "Deployment" };
const SET: Kind = Kind { api_version: "apps/v1", name: "StatefulSet" };
const JOB: Kind = Kind { api_version: "batch/v1", name: "Job" };
const BINDING: Kind = Kind { api_version: "rbac.authorization.k8s.io/v1", name: "RoleBinding" };

impl Both {
    /// For kinds that the real server fills with defaults. Returns the code and the reply's `fields`.
    async fn agree_on(
        &self,
        method: &str,
        kind: Kind,
        rest: &str,
        body: &Value,
        fields: &[&str],
    ) -> (u16, Value) {
        let mut answers = Vec::new();
        for side in [&self.real, &self.fake] {
            let (code, reply) = side
                .send(method, kind, rest, if method == "PATCH" { MERGE } else { JSON }, body)
                .await;
            answers.push((code, json!(Vec::from_iter(fields.iter().map(|field| &reply[field])))));
        }
        assert_eq!(
            answers[0], answers[1],
            "real, then fake, for {method} {}{rest} {body}",
            kind.name
        );
        answers.remove(0)
    }
}

fn valid(kind: Kind) -> Value {
    let labels = json!({"app": "a", "tier": "b"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec()});
    match kind {
        POD => json!({"spec": pod_spec()}),
        SERVICE => json!({"spec": {"clusterIP": "None"}}),
        CLAIM => {
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}})
        }
        DEPLOYMENT | SET => {
            json!({"spec": {"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": template}})
        }
        JOB => {
            let mut job = json!({"spec": {"parallelism": 0, "template": template}});
            job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
            job
        }
        BINDING => json!({"roleRef": {"kind": "Role", "name": "one"}}),
        MAP | SECRET => json!({"immutable": true}),
        _ => json!({"spec": {}}),
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_fake_and_a_server_refuse_the_same_names_and_labels() {
    let both = Both::new().await;
    let long = [63, 64, 253, 254].map(|length| "a".repeat(length));
    for kind in [MAP, POD, SERVICE, DEPLOYMENT, SET, JOB, BINDING, WIDGET] {
        for name in
            ["Not_A_Name", "a.b", "a:b", "a-", "a%"].into_iter().chain(long.iter().map(|it| &**it))
        {
            both.agree_on(
                "POST",
                kind,
                "?dryRun=All",
                &kind.object(name, valid(kind)),
                &["reason"],
            )
            .await;
        }
    }
    let mut labelled = DEPLOYMENT.object("d", valid(DEPLOYMENT));
    labelled["spec"]["template"]["metadata"]["labels"]["a b"] = json!("");
    assert_eq!(both.agree_on("POST", DEPLOYMENT, "", &labelled, &["reason"]).await.0, 422);
    both.agree_on("POST", MAP, "", &MAP.object("empty", json!({"data": {}})), &["data"]).await;
    for field in ["labels", "annotations"] {
        for pair in [
            json!({"a b": ""}),
            json!({"A.b/c": ""}),
            json!({"a.b/C": "D"}),
            json!({"a": "b c"}),
            json!({"a": long[1]}),
        ] {
            let map = MAP.object("m", json!({"metadata": {field: pair}}));
            both.agree_on("POST", MAP, "?dryRun=All", &map, &["reason"]).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_fake_and_a_server_refuse_the_same_changes() {
    let both = Both::new().await;
    let selector = json!({"spec": {"selector": {"matchLabels": {"tier": "b"}}}});
    for (kind, change) in [
        (DEPLOYMENT, selector.clone()),
        (SET, json!({"spec": {"serviceName": "other"}})),
        (JOB, json!({"spec": {"template": {"spec": {"hostname": "other"}}}})),
        (SERVICE, json!({"spec": {"clusterIP": "10.0.0.9", "ports": [{"port": 1}]}})),
        (CLAIM, json!({"spec": {"accessModes": ["ReadWriteMany"]}})),
        (POD, json!({"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}})),
        (BINDING, json!({"roleRef": {"name": "two"}})),
        (MAP, json!({"data": {"a": "1"}})),
        (SECRET, json!({"stringData": {"a": "1"}})),
    ] {
        assert_eq!(
            both.agree_on("POST", kind, "", &kind.object("it", valid(kind)), &[]).await.0,
            201
        );
        assert_eq!(both.agree_on("PATCH", kind, "/it", &change, &["reason"]).await.0, 422);
        let label = json!({"metadata": {"labels": {"a": "1"}}});
        assert_eq!(both.agree_on("PATCH", kind, "/it", &label, &[]).await.0, 200);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_fake_and_a_server_agree_on_string_data_and_scales() {
    let both = Both::new().await;
    let secret =
        SECRET.object("s", json!({"data": {"a": "MQ==", "b": "MQ=="}, "stringData": {"b": "2"}}));
    both.agree_on("POST", SECRET, "", &secret, &["data", "stringData"]).await;
    let stored = both
        .agree_on(
            "PATCH",
            SECRET,
            "/s",
            &json!({"stringData": {"c": "3"}}),
            &["data", "stringData"],
        )
        .await;
    assert_eq!(stored.1, json!([{"a": "MQ==", "b": "Mg==", "c": "Mw=="}, null]));

    let mut paused = DEPLOYMENT.object("d", valid(DEPLOYMENT));
    paused["spec"]["paused"] = json!(true);
    both.agree_on("POST", DEPLOYMENT, "", &paused, &[]).await;
    for (replicas, code) in [(2, 200), (-1, 422), (0, 200)] {
        let scale = json!({"spec": {"replicas": replicas}});
        assert_eq!(
            both.agree_on("PATCH", DEPLOYMENT, "/d/scale", &scale, &["kind", "spec"]).await.0,
            code
        );
        both.agree_on("GET", DEPLOYMENT, "/d/scale", &Value::Null, &["apiVersion", "spec"]).await;
    }
    let stale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "d", "resourceVersion": "1"}});
    assert_eq!(both.agree_on("PUT", DEPLOYMENT, "/d/scale", &stale, &[]).await.0, 409);
    assert_eq!(both.agree_on("GET", SECRET, "/s/scale", &Value::Null, &[]).await.0, 404);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_namespace_takes_its_contents_and_refuses_new_ones() {
    let mut both = Both::new().await;
    let name = both.real.namespace.clone();
    let sides = [&both.real, &both.fake].map(|side| Api::<Namespace>::all(side.client.clone()));
    sides[1]
        .create(&Default::default(), &parse(json!({"metadata": {"name": name}})))
        .await
        .unwrap();
    both.create(MAP, "plain", json!({})).await;
    both.create(MAP, "held", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    for namespaces in &sides {
        let going = namespaces.delete(&name, &Default::default()).await.unwrap().unwrap_left();
        assert_eq!(json!(going)["status"]["phase"], "Terminating");
    }
    assert_eq!(both.agree(MAP, "").await, ["held"]);
    assert_eq!(both.create(MAP, "late", json!({})).await, 403);
    both.merge(MAP, "held", json!({"metadata": {"finalizers": null}})).await;
    for namespaces in &sides {
        eventually(async || namespaces.get_opt(&name).await.unwrap().is_none()).await;
    }
    assert_eq!(both.create(MAP, "late", json!({})).await, 404);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn each_kind_that_the_fake_discovers_is_so_on_a_server_and_a_missing_one_is_not_found() {
    let (mut both, fake) = (Both::new().await, FakeCluster::strict());
    fake.add(Widget::crd()).unwrap();
    fake.uninstall("gadgets.example.com").unwrap();
    both.fake.client = fake.client();
    for path in ["/apis/example.com/v1/gadgets", "/apis/absent.example.com/v1"] {
        for side in [&both.real, &both.fake] {
            let request = Request::get(path).body(Vec::new().into()).unwrap();
            assert_eq!(side.client.send(request).await.unwrap().status(), 404);
        }
    }

    let discovered = Discovery::new(fake.client()).run().await.unwrap();
    let kinds = Vec::from_iter(discovered.groups().flat_map(|group| group.recommended_resources()));
    for (kind, capabilities) in &kinds {
        let gvk = kube::core::GroupVersionKind::gvk(&kind.group, &kind.version, &kind.kind);
        let (real, real_capabilities) =
            kube::discovery::pinned_kind(&both.real.client, &gvk).await.unwrap();
        assert_eq!((kind, &capabilities.scope), (&real, &real_capabilities.scope));
    }
    assert!(kinds.len() > 20 && kinds.iter().any(|(it, _)| it.kind == "Widget"));
}
