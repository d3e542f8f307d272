//! An operator for a cluster-scoped `Tenant`. Each gets a Namespace, a set of ConfigMaps, a Deployment, a
//! Job for each generation and, where the Prometheus operator is installed, a PodMonitor.
//!
//! ```sh
//! cargo run --features runtime --example tenant -- --crd | kubectl apply --server-side -f -
//! cargo run --features runtime --example tenant
//! ```
//!
//! RBAC rules:
//!
//! ```yaml
//! - {apiGroups: [example.com], resources: [tenants], verbs: [get, list, watch]}
//! - {apiGroups: [example.com], resources: [tenants/status], verbs: [patch]}
//! - {apiGroups: [example.com], resources: [tenants/finalizers], verbs: [update]}
//! - {apiGroups: [""], resources: [configmaps, namespaces], verbs: [list, watch, create, patch, delete]}
//! - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch, delete]}
//! - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, patch, delete]}
//! - {apiGroups: [monitoring.coreos.com], resources: [podmonitors], verbs: [list, watch, create, patch, delete]}
//! ```

mod controller;
mod manifests;

use clap::Parser;
use kube::{Client, CustomResourceExt};

#[derive(Parser)]
struct Cli {
    /// Print the CustomResourceDefinition and exit
    #[arg(long)]
    crd: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if Cli::parse().crd {
        println!("{}", serde_json::to_string_pretty(&manifests::Tenant::crd())?);
        return Ok(());
    }
    tracing_subscriber::fmt::init();
    let (wiring, context) = controller::wire(Client::try_default().await?);
    wiring.shutdown_on_signal().run(controller::reconcile, context).await;
    Ok(())
}
