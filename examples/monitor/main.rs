//! Keeps an index of pods and a graph of their owners, and serves their health as `/metrics` and
//! `/readyz`.
//!
//! ```sh
//! cargo run --features runtime --example monitor
//! ```
//!
//! Then open <http://127.0.0.1:9464/metrics>. RBAC rules:
//!
//! ```yaml
//! - {apiGroups: [""], resources: [pods, replicationcontrollers], verbs: [list, watch]}
//! - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
//! - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
//! ```

mod routes;

use std::net::SocketAddr;

use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use podindex::runtime::{GraphWatch, Watch};

#[derive(Parser)]
struct Cli {
    #[arg(long, default_value = "127.0.0.1:9464")]
    listen: SocketAddr,
    /// Watch only these namespaces
    #[arg(short, long)]
    namespace: Vec<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    tracing_subscriber::fmt::init();
    let client = kube::Client::try_default().await?;
    let mut pods = Watch::<Pod>::new(client.clone());
    let mut graph = GraphWatch::new(client);
    if !cli.namespace.is_empty() {
        pods = pods.namespaces(&cli.namespace);
        graph = graph.namespaces(&cli.namespace);
    }
    let (pods, graph) = (pods.spawn(), graph.spawn());

    // A controller would pass `move || monitor.snapshots()`, with the monitor of its `Wiring`.
    let router = routes::router(move || {
        vec![("pods".to_owned(), pods.health()), ("owners".to_owned(), graph.health())]
    });
    Ok(axum::serve(tokio::net::TcpListener::bind(cli.listen).await?, router).await?)
}
