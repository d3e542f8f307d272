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
