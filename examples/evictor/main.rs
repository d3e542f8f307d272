//! Runs one cycle of a descheduler policy's `RemovePodsHavingTooManyRestarts`, as a CronJob would.
//! It only prints, unless it is given `--evict`.
//!
//! ```sh
//! cargo run --features runtime --example evictor -- examples/evictor/policy.yaml
//! cargo run --features runtime --example evictor -- examples/evictor/policy.yaml --evict
//! ```
//!
//! RBAC rules:
//!
//! ```yaml
//! - {apiGroups: [""], resources: [nodes], verbs: [list]}
//! - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
//! - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
//! ```

mod cycle;

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::Parser;
use kube::{Client, Config};
use podindex::{ObjectName, restarts::Policy};

use self::cycle::Mode;

#[derive(Parser)]
struct Cli {
    /// A DeschedulerPolicy file
    policy: PathBuf,
    /// Really evict
    #[arg(long)]
    evict: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    tracing_subscriber::fmt::init();
    let path = || cli.policy.display().to_string();
    let bytes = fs::read(&cli.policy).with_context(path)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let policy: Policy = serde_saphyr::from_str(&text).with_context(path)?;
    anyhow::ensure!(policy.is_enabled(), "no profile enables RemovePodsHavingTooManyRestarts");
    for unused in [policy.passed_over(), policy.ignored_fields()].concat() {
        tracing::warn!("{unused} has no effect here");
    }

    // With retries on, kube would ask again for minutes each time a disruption budget says no.
    let mut config = Config::infer().await?;
    config.default_retry = false;
    let (mode, verb) =
        if cli.evict { (Mode::Evict, "evicted") } else { (Mode::Print, "would evict") };
    let (report, result) = cycle::run(Client::try_from(config)?, &policy, mode).await?;

    for (verb, pods) in [(verb, &report.evicted), ("could not evict", &report.failed)] {
        pods.iter().for_each(|it| {
            println!("{verb} {}: {} restarts", ObjectName::of(&*it.pod), it.restarts)
        });
    }
    for spared in &report.spared {
        println!("spared {}: {}", ObjectName::of(&*spared.pod), spared.reason);
    }
    Ok(result?)
}
