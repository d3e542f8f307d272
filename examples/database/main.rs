//! An operator for a replicated database: named pods with a volume each, a Service, a ConfigMap and a
//! disruption budget. It rolls one pod at a time, and several replicas of it can run.
//!
//! ```sh
//! cargo run --features runtime --example database -- --crd | kubectl apply --server-side -f -
//! cargo run --features runtime --example database
//! ```
//!
//! RBAC rules:
//!
//! ```yaml
//! - {apiGroups: [example.com], resources: [databases], verbs: [get, list, watch, patch]}
//! - {apiGroups: [example.com], resources: [databases/status], verbs: [patch]}
//! - {apiGroups: [example.com], resources: [databases/finalizers], verbs: [update]}
//! - {apiGroups: [""], resources: [configmaps, persistentvolumeclaims, pods, services], verbs: [list, watch, create, patch, delete]}
//! - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch, create, patch, delete]}
//! - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
//! - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
//! ```

mod controller;

use clap::Parser;
use kube::{Client, CustomResourceExt};

#[derive(Parser)]
struct Cli {
    /// Print the CustomResourceDefinition and exit
    #[arg(long)]
    crd: bool,
    /// Watch only this namespace; may be repeated
    #[arg(long)]
    namespace: Vec<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    if cli.crd {
        println!("{}", serde_json::to_string_pretty(&controller::Database::crd())?);
        return Ok(());
    }
    tracing_subscriber::fmt::init();
    let (mut wiring, context) = controller::wire(Client::try_default().await?, &cli.namespace);
    wiring.elect("database-operator");
    wiring.shutdown_on_signal().run(controller::reconcile, context).await;
    Ok(())
}
