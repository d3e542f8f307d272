//! Runs one cycle of a descheduler policy's `RemovePodsHavingTooManyRestarts`, as a CronJob would.
//! It only prints, unless it is given `--evict`.
//!
//! ```sh
//! cargo run --features runtime --example evictor -- examples/evictor/policy.yaml
//! cargo run --features runtime --example evictor -- examples/evictor/policy.yaml --evict
//! ```
//!
//! RBAC rules, of which the last three are only for policies that read those kinds:
//!
//! ```yaml
//! - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
//! - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
//! - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims], verbs: [list]}
//! - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
//! - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
//! ```

#[path = "../common/mod.rs"]
mod common;
mod cycle;

use std::path::PathBuf;

use clap::Parser;
use kube::Client;
use podindex::ObjectName;

use self::cycle::Mode;

#[derive(Parser)]
struct Cli {
    /// A DeschedulerPolicy, or the ConfigMap that holds one
    policy: PathBuf,
    /// Really evict
    #[arg(long)]
    evict: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    tracing_subscriber::fmt::init();
    let policy = common::policy::read(&cli.policy)?;
    common::policy::notes(&policy).iter().for_each(|note| tracing::warn!("{note}"));

    let (mode, verb) =
        if cli.evict { (Mode::Evict, "evicted") } else { (Mode::Print, "would evict") };
    let (report, result) = cycle::run(Client::try_default().await?, &policy, mode).await?;

    for it in report.evicted.iter().chain(&report.failed) {
        let pod = ObjectName::of(&*it.pod);
        match it.failure {
            None => println!("{verb} {pod}: {} restarts", it.restarts),
            Some(failure) => println!("failed {pod}: {failure}"),
        }
    }
    for spared in &report.spared {
        println!("spared {}: {}", ObjectName::of(&*spared.pod), spared.reason);
    }
    Ok(result?)
}
