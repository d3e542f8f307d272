//! Keeps each `PodPool` at its number of pods: adopts, releases, creates and deletes them.
//!
//! ```sh
//! cargo run --features runtime --example replicas -- --crd | kubectl apply --server-side -f -
//! cargo run --features runtime --example replicas
//! ```
//!
//! RBAC rules:
//!
//! ```yaml
//! - {apiGroups: [example.com], resources: [podpools], verbs: [get, list, watch]}
//! - {apiGroups: [example.com], resources: [podpools/finalizers], verbs: [update]}
//! - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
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
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if Cli::parse().crd {
        println!("{}", serde_json::to_string_pretty(&controller::PodPool::crd())?);
        return Ok(());
    }
    tracing_subscriber::fmt::init();
    let client = Client::try_default().await?;
    controller::run(Watch::new(client.clone()), Watch::new(client)).await;
    Ok(())
}
