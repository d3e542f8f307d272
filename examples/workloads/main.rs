//! Prints each pod's workload as pods appear, and again if it changes.
//!
//! ```sh
//! cargo run --features runtime --example workloads
//! ```
//!
//! RBAC rules:
//!
//! ```yaml
//! - {apiGroups: [""], resources: [pods, replicationcontrollers], verbs: [list, watch]}
//! - {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
//! - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
//! ```

mod watch;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    watch::run(kube::Client::try_default().await?, |pod, workload| match workload {
        Some(workload) => println!("{pod}\t{}/{}", workload.kind(), workload.name()),
        None => println!("{pod}\t-"),
    })
    .await;
    Ok(())
}
