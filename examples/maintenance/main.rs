//! While a `MaintenanceWindow` exists, the Deployments that it selects are scaled to zero. Deleting
//! it, in any way, puts their replica counts back.
//!
//! ```sh
//! cargo run --features runtime --example maintenance -- --crd | kubectl apply -f -
//! cargo run --features runtime --example maintenance
//! ```
//!
//! RBAC rules:
//!
//! ```yaml
//! - {apiGroups: [example.com], resources: [maintenancewindows], verbs: [list, watch, patch]}
//! - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, patch]}
//! - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch, create, delete]}
//! ```

mod controller;

use clap::Parser;
use kube::{Client, CustomResourceExt};
use podindex::runtime::Watch;

#[derive(Parser)]
struct Cli {
    /// Print the CustomResourceDefinition and exit
    #[arg(long)]
    crd: bool,
    /// Watch only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    if cli.crd {
        println!("{}", serde_json::to_string_pretty(&controller::MaintenanceWindow::crd())?);
        return Ok(());
    }
    tracing_subscriber::fmt::init();
    let client = Client::try_default().await?;
    let mut windows = Watch::new(client.clone());
    let mut deployments = Watch::new(client);
    if let Some(namespace) = &cli.namespace {
        windows = windows.namespaces([namespace]);
        deployments = deployments.namespaces([namespace]);
    }
    controller::run(windows, deployments).await;
    Ok(())
}
