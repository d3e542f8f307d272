mod files;
mod recorded;

use anyhow::Result;
use clap::Parser;
use serde_json::Value;

use crate::{Cli, run};

fn output(args: &[&str]) -> Result<String> {
    let (text, mut answer) = run(&Cli::try_parse_from([&["inspect"], args].concat())?)?;
    answer.failures.pop().map_or(Ok(text), Err)
}

fn answer(args: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&output(&[args, &["--json"]].concat())?)?)
}

#[test]
fn the_bundled_dump_shows_controllers_pods_and_orphans() {
    let text = output(&[]).unwrap();
    let line = |start: &str| text.lines().find(|line| line.starts_with(start)).unwrap();
    assert!(line("ReplicaSet/shop/web-").ends_with("shop/web-stray"), "{text}");
    assert!(line("Job/blog/import").contains("blog/import-"), "{text}");
    assert!(line("blog ").ends_with("migrate"), "{text}");
}

#[test]
fn the_bundled_dump_has_a_node_that_drains_and_one_that_does_not() {
    let dump = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/inspect/cluster.yaml");
    let text = output(&["drain", dump]).unwrap();
    let has_line = |parts: [&str; 2]| text.lines().any(|it| parts.iter().all(|p| it.contains(p)));
    assert!(
        has_line(["worker-1", "drains: 3 to move"]) && has_line(["worker-2", "blocked"]),
        "{text}"
    );
    assert!(has_line(["shop/debug", "no built-in controller"]), "{text}");
    assert!(has_line(["shop/debug", "add scratch to its annotation"]), "{text}");
}
