//! Admission webhooks that a test serves on loopback.

use std::net::SocketAddr;

use axum::Router;
use axum_server::{Handle, tls_rustls::RustlsConfig};
use k8s_openapi::{ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration};
use serde_json::json;

use super::cluster::*;

/// Serves until the test's runtime ends.
pub struct Webhooks {
    address: SocketAddr,
    certificate: Vec<u8>,
}

impl Webhooks {
    pub async fn serve(router: Router) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (certificate, key) =
            (identity.cert.pem().into_bytes(), identity.signing_key.serialize_pem());
        let tls = RustlsConfig::from_pem(certificate.clone(), key.into_bytes()).await.unwrap();
        let handle = Handle::new();
        let server = axum_server::bind_rustls(SocketAddr::from(([127, 0, 0, 1], 0)), tls);
        tokio::spawn(server.handle(handle.clone()).serve(router.into_make_service()));
        Self { address: handle.listening().await.unwrap(), certificate }
    }

    /// For the test's namespace only. It takes the API server a moment to notice.
    pub async fn register(&self, cluster: &Cluster, paths: &[&str], verb: &str, resource: &str) {
        let webhook = |path| {
            json!({
                "name": format!("{path}.example.com"),
                "clientConfig": {
                    "url": format!("https://{}/{path}", self.address),
                    "caBundle": ByteString(self.certificate.clone()),
                },
                "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": [verb], "resources": [resource]}],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "reinvocationPolicy": "IfNeeded",
            })
        };
        let webhooks: Vec<_> = paths.iter().map(webhook).collect();
        let configuration = json!({"metadata": {"name": cluster.namespace}, "webhooks": webhooks});
        create::<MutatingWebhookConfiguration>(&cluster.all(), configuration).await;
    }
}
