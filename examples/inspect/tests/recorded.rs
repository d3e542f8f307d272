//! Answers recorded from Kubernetes and its tools; see `tests/cases/README.md`.

use std::fs;

use serde_json::{Map, Value};

use super::{answer, output};

pub fn path(topic: &str, file: &str) -> String {
    format!("{}/tests/cases/{topic}/{file}", env!("CARGO_MANIFEST_DIR"))
}

fn expected(topic: &str) -> Map<String, Value> {
    let cases: Map<_, _> =
        serde_json::from_slice(&fs::read(path(topic, "expected.json")).unwrap()).unwrap();
    assert!(!cases.is_empty());
    cases
}

#[test]
fn selectors_match_what_the_api_server_matched() {
    let cluster = path("select", "cluster.json");
    for (text, pods) in expected("select") {
        let found = answer(&["select", &cluster, &format!("--selector={text}")]);
        assert_eq!(found.unwrap_or(Value::Null), pods, "{text:?}");
    }
}

#[test]
fn claims_and_owners_are_those_of_the_controller_manager() {
    for topic in ["claims", "owners"] {
        let found = answer(&[topic, &path(topic, "cluster.json")]).unwrap();
        assert_eq!(found, Value::Object(expected(topic)), "{topic}");
    }
}

#[test]
fn evictions_are_those_of_the_descheduler() {
    for topic in ["restarts", "placement"] {
        let cluster = path(topic, "cluster.json");
        for (policy, evicted) in expected(topic) {
            let found = answer(&["restarts", &cluster, "--policy", &path(topic, &policy)]);
            assert_eq!(found.unwrap_or(Value::Null), evicted, "{policy}");
        }
    }
}

#[test]
fn drain_verdicts_are_those_of_the_autoscaler() {
    let cluster = path("drain", "cluster.json");
    for (flags, verdicts) in expected("drain") {
        let args: Vec<_> = ["drain", &cluster].into_iter().chain(flags.split(' ')).collect();
        assert_eq!(answer(&args).unwrap(), verdicts, "{flags}");
    }
}

#[test]
fn tables_say_why() {
    let table = |topic, flags: &[&str]| {
        output(&[&[topic, &path(topic, "cluster.json")], flags].concat()).unwrap()
    };
    assert!(table("claims", &[]).contains("claims-0/w-19: its labels do not match the selector"));
    assert!(table("owners", &[]).contains("at a root"));
    let policy = path("restarts", "node-limit.yaml");
    assert!(table("restarts", &["--policy", &policy]).contains("PerNode reached"));
}
