//! Answers questions about a saved `kubectl get -o json` or `-o yaml`, with no cluster.
//!
//! ```sh
//! cargo run --example inspect
//! cargo run --example inspect -- drain examples/inspect/cluster.yaml
//! kubectl get all -A -o json | cargo run --example inspect -- owners -
//! ```

mod assume;
#[path = "../common/mod.rs"]
mod common;
mod dump;
#[cfg(test)]
mod tests;
mod verbs;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use k8s_openapi::jiff::Timestamp;
use podindex::Selector;

use self::{common::policy, dump::Dump, verbs::Answer};

/// Shows each controller's pods and each namespace's orphans, or answers one of the verbs.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    /// A kubectl dump, or - for standard input [default: a small bundled one]
    file: Option<PathBuf>,
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// The pods that match a label selector
    Select {
        #[command(flatten)]
        common: Common,
        /// A selector in kubectl's syntax
        #[arg(short = 'l', long)]
        selector: Selector,
    },
    /// What each ReplicaSet, DaemonSet, StatefulSet and Job would adopt and release
    Claims(Common),
    /// Each pod's chain of controllers, and its workload
    Owners(Common),
    /// The pods that a descheduler policy would evict for restarting, and those it spares
    Restarts {
        #[command(flatten)]
        common: Common,
        /// A DeschedulerPolicy, or the ConfigMap that holds one
        #[arg(long)]
        policy: PathBuf,
        /// The time to measure minPodAge up to, such as 2026-01-31T12:00:00Z [default: now]
        #[arg(long)]
        now: Option<Timestamp>,
    },
    /// Whether the cluster autoscaler could drain each node, and what blocks those that it could not
    Drain {
        #[command(flatten)]
        common: Common,
        #[command(flatten, next_help_heading = "The autoscaler's flags")]
        flags: verbs::DrainFlags,
        /// The time to measure pods' ages up to, such as 2026-01-31T12:00:00Z [default: now]
        #[arg(long, help_heading = None)]
        now: Option<Timestamp>,
    },
    /// The local volumes that keep each pod's node from being scaled down
    Volumes {
        #[command(flatten)]
        common: Common,
        /// Show the patch that marks this volume safe to evict
        #[arg(long, value_name = "NAME")]
        mark: Vec<String>,
    },
}

#[derive(Args)]
struct Common {
    /// A kubectl dump, or - for standard input
    file: PathBuf,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

/// The text for standard output, and the answer that it came from.
fn run(cli: &Cli) -> Result<(String, Answer)> {
    let Some(verb) = &cli.verb else {
        let dump = match &cli.file {
            Some(file) => Dump::read(file)?,
            None => Dump::parse("the bundled dump", include_str!("cluster.yaml"))?,
        };
        let mut answer = verbs::overview(&dump)?;
        answer.notes.extend(dump.left_out());
        return Ok((answer.tables(), answer));
    };
    let (Verb::Select { common, .. }
    | Verb::Claims(common)
    | Verb::Owners(common)
    | Verb::Restarts { common, .. }
    | Verb::Drain { common, .. }
    | Verb::Volumes { common, .. }) = verb;
    let dump = Dump::read(&common.file)?;
    let mut answer = match verb {
        Verb::Select { selector, .. } => verbs::select(&dump, selector),
        Verb::Claims(_) => verbs::claims(&dump),
        Verb::Owners(_) => verbs::owners(&dump),
        Verb::Restarts { policy, now, .. } => {
            verbs::restarts(&dump, &policy::read(policy)?, now.unwrap_or_else(Timestamp::now))
        }
        Verb::Drain { flags, now, .. } => {
            verbs::drain(&dump, flags, now.unwrap_or_else(Timestamp::now))
        }
        Verb::Volumes { mark, .. } => verbs::volumes(&dump, mark),
    }?;
    answer.notes.extend(dump.left_out());
    Ok((if common.json { format!("{:#}", answer.json) } else { answer.tables() }, answer))
}

fn print(cli: &Cli) -> Result<Vec<anyhow::Error>> {
    let (text, answer) = run(cli)?;
    answer.notes.iter().for_each(|note| eprintln!("note: {note}"));
    match writeln!(io::stdout(), "{text}") {
        // A pipe into `head` closes early, which is no failure.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(answer.failures),
    }
}

fn main() -> ExitCode {
    let failures = print(&Cli::parse()).unwrap_or_else(|error| vec![error]);
    failures.iter().for_each(|error| eprintln!("error: {error:#}"));
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
