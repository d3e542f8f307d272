use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Json, extract::Request, middleware::map_request, routing::post};
use axum_server::{Handle, tls_rustls::RustlsConfig};
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Pod},
};
use kube::{
    ResourceExt,
    api::PostParams,
    core::admission::{AdmissionResponse, AdmissionReview},
};
use podindex::annotations::{Edit, OnConflict, SAFE_TO_EVICT_LOCAL_VOLUMES, blocking_volumes};
use serde_json::{Value, json};

use crate::{cluster::*, support::*, webhook_example};

/// A later webhook that changes pods named `again`, which makes the API server reinvoke ours.
async fn meddle(Json(review): Json<AdmissionReview<Pod>>) -> Json<Value> {
    let request = review.request.unwrap();
    let entries = (request.name == "again").then_some(("meddled", "yes"));
    let patch =
        Edit::merge(entries, OnConflict::Refuse).unwrap().patch(request.object.as_ref().unwrap());
    let mut review =
        json!(AdmissionResponse::from(&request).with_patch(patch.unwrap()).unwrap().into_review());
    (review["apiVersion"], review["kind"]) =
        (json!("admission.k8s.io/v1"), json!("AdmissionReview"));
    Json(review)
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_api_server_accepts_the_webhooks_patches() {
    let cluster = Cluster::new("webhook").await;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let count = map_request(move |request: Request| {
        counter.fetch_add(1, Ordering::Relaxed);
        async { request }
    });
    let router = webhook_example::router().layer(count).route("/meddle", post(meddle));

    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) =
        (identity.cert.pem().into_bytes(), identity.signing_key.serialize_pem());
    let tls = RustlsConfig::from_pem(certificate.clone(), key.into_bytes()).await.unwrap();
    let handle = Handle::new();
    let server = axum_server::bind_rustls(std::net::SocketAddr::from(([127, 0, 0, 1], 0)), tls)
        .handle(handle.clone());

    beside(server.serve(router.into_make_service()), async {
        let address = handle.listening().await.unwrap();
        let webhooks = ["mutate", "meddle"].map(|path| json!({
            "name": format!("{path}.example.com"),
            "clientConfig": {"url": format!("https://{address}/{path}"), "caBundle": ByteString(certificate.clone())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "reinvocationPolicy": "IfNeeded",
        }));
        let configuration = json!({"metadata": {"name": cluster.namespace}, "webhooks": webhooks});
        create::<MutatingWebhookConfiguration>(&cluster.all(), configuration).await;
        let probe = parse(json!({"metadata": {"name": "probe"}, "spec": pod_spec()}));
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        eventually(async || !cluster.api::<Pod>().create(&dry_run, &probe).await.unwrap().annotations().is_empty()).await;

        let cache = json!([{"name": "cache", "emptyDir": {}}]);
        let listed = json!({"name": "listed", "annotations": {SAFE_TO_EVICT_LOCAL_VOLUMES: "cache"}});
        let cases = [
            (json!({"generateName": "plain-"}), Value::Null, "injected-scratch", 1),
            (listed, cache, "cache,injected-scratch", 1),
            (json!({"name": "again"}), Value::Null, "injected-scratch", 2),
        ];
        for (metadata, volumes, safe, invocations) in cases {
            let mut spec = pod_spec();
            spec["volumes"] = volumes;
            calls.store(0, Ordering::Relaxed);
            let pod: Pod = cluster.create(json!({"metadata": metadata, "spec": spec})).await;

            assert_eq!(pod.annotations()[SAFE_TO_EVICT_LOCAL_VOLUMES], safe);
            assert_eq!(blocking_volumes(&pod), NONE);
            assert_eq!(pod.spec.unwrap().volumes.unwrap().len(), safe.split(',').count());
            assert_eq!(calls.load(Ordering::Relaxed), invocations);
        }
    })
    .await;
}
