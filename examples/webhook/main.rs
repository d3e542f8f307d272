//! A mutating webhook that gives each new pod a scratch `emptyDir`, and marks it safe to evict so
//! that it does not keep the cluster autoscaler from removing the node.
//!
//! ```sh
//! openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -out tls.crt -keyout tls.key
//! cargo run --example webhook -- --cert tls.crt --key tls.key
//! ```
//!
//! In a pod, add `--listen 0.0.0.0:8443`. It never calls the API server, so it needs no RBAC rules.
//! Register it in a `MutatingWebhookConfiguration`:
//!
//! ```yaml
//! - name: scratch.example.com
//!   clientConfig: {service: {namespace: …, name: …, port: 8443, path: /mutate}, caBundle: …}
//!   rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
//!   namespaceSelector: {matchLabels: {scratch: enabled}}
//!   admissionReviewVersions: [v1]
//!   sideEffects: None
//!   reinvocationPolicy: IfNeeded
//! ```

mod mutate;

use std::{net::SocketAddr, path::PathBuf};

use axum_server::tls_rustls::RustlsConfig;
use clap::Parser;

#[derive(Parser)]
struct Cli {
    /// The serving certificate, as PEM
    #[arg(long)]
    cert: PathBuf,
    /// Its private key, as PEM
    #[arg(long)]
    key: PathBuf,
    #[arg(long, default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    let tls = RustlsConfig::from_pem_file(cli.cert, cli.key).await?;
    Ok(axum_server::bind_rustls(cli.listen, tls)
        .serve(mutate::router().into_make_service())
        .await?)
}
