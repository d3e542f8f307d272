//! Drain verdicts, by the cluster autoscaler's rules.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, ReplicaSet, StatefulSet},
        batch::v1::Job,
        core::v1::{Node, Pod, ReplicationController},
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use podindex::{
    Related, SlimPod,
    drain::{Error, Judge, Obstacle, Options},
    related::{Kind, MissingKind},
};
use serde_json::json;

use crate::support::*;

const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

fn now() -> Timestamp {
    "2026-01-01T12:00:00Z".parse().unwrap()
}

/// Each namespace has the controllers `web` and `agent`, and a budget for pods labelled `tight`.
fn related(allowed: i32) -> Related {
    let add = |related: Related, namespace: &str| {
        let mut web = object::<ReplicaSet>(&format!("{namespace}/web")).with_uid("web");
        web.spec = parse(json!({"replicas": 2, "selector": {}}));
        let budget: PodDisruptionBudget = parse(json!({
            "metadata": {"namespace": namespace, "name": "tight"},
            "spec": {"selector": {"matchLabels": {"tight": ""}}},
            "status": {"disruptionsAllowed": allowed},
        }));
        related
            .with([web.with_reference(reference("apps/v1", "Deployment", "site", "site"))])
            .with([object::<DaemonSet>(&format!("{namespace}/agent"))])
            .with([budget])
    };
    let related = ["a", "kube-system"].into_iter().fold(Related::new(), add);
    related
        .with::<Node>([])
        .with::<Job>([])
        .with::<StatefulSet>([])
        .with::<ReplicationController>([])
}

/// Two hours old.
fn bare(path: &str) -> Pod {
    let mut pod = on_node(pod(path), "n");
    pod.metadata.creation_timestamp = Some(parse(json!("2026-01-01T10:00:00Z")));
    pod
}

fn under(path: &str, api_version: &str, kind: &str, name: &str) -> Pod {
    bare(path).with_reference(reference(api_version, kind, name, name))
}

fn web(path: &str) -> Pod {
    under(path, "apps/v1", "ReplicaSet", "web")
}

fn tight(pod: Pod) -> Pod {
    pod.with_label("tight", "")
}

fn on_disk(mut pod: Pod) -> Pod {
    let volumes = json!([{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]);
    pod.spec.as_mut().unwrap().volumes = parse(volumes);
    pod
}

fn verdict(options: &Options, pod: &Pod) -> &'static str {
    let related = related(0);
    let judge = Judge::new(options, &related, now()).unwrap();
    assert_eq!(judge.pod(pod), judge.pod(&SlimPod::from(pod)));
    judge.pod(pod).name()
}

#[test]
fn the_rules_apply_in_the_autoscalers_order() {
    let agent = || under("a/p", "apps/v1", "DaemonSet", "agent");
    let stray = || under("a/p", "apps/v1", "ReplicaSet", "gone");
    let as_daemon =
        |pod: Pod| pod.with_annotation("cluster-autoscaler.kubernetes.io/daemonset-pod", "true");
    let exempt = podindex::annotations::SAFE_TO_EVICT_LOCAL_VOLUMES;
    let cases = [
        (tight(web("a/p")), "NotEnoughPdb"),
        (tight(web("a/p")).with_annotation(SAFE, "true"), "Move"),
        (stray().with_annotation(SAFE, "true"), "ControllerNotFound"),
        (on_disk(web("kube-system/p")).with_annotation(SAFE, "false"), "Move"),
        (tight(on_disk(web("kube-system/p"))), "LocalStorageRequested"),
        (bare("kube-system/p"), "NotReplicated"),
        (tight(agent()).with_annotation(SAFE, "false"), "DaemonSet"),
        (agent().with_annotation(SAFE, "on-completion"), "DaemonSet"),
        (under("a/p", "apps/v1", "DaemonSet", "gone"), "ControllerNotFound"),
        (as_daemon(stray()), "DaemonSet"),
        (as_daemon(under("a/p", "v1", "ReplicationController", "gone")), "ControllerNotFound"),
        (under("a/p", "batch.example.com/v1", "Job", "j"), "ControllerNotFound"),
        (under("a/p", "apps.example.com/v1", "StatefulSet", "s"), "Move"),
        (bare("a/p").with_annotation(SAFE, "on-completion"), "Wait"),
        (on_disk(web("a/p")).with_annotation(exempt, "a, b"), "LocalStorageRequested"),
        (on_disk(web("a/p")).with_annotation(exempt, "a,b"), "Move"),
    ];
    for (number, (pod, expected)) in cases.iter().enumerate() {
        assert_eq!(verdict(&Options::default(), pod), *expected, "case {number}");
    }
}

#[test]
fn options_change_the_verdict() {
    let mut options = Options::default();
    options.skip_nodes_with_system_pods = false;
    assert_eq!(verdict(&options, &on_disk(web("kube-system/p"))), "LocalStorageRequested");
    for (minimum, expected) in [(2, "Move"), (3, "MinReplicasReached")] {
        options.min_replica_count = minimum;
        assert_eq!(verdict(&options, &web("a/p")), expected);
    }
}

#[test]
fn a_node_disregards_expendable_pods_and_is_risky_over_a_budget() {
    let (options, related) = (Options::default(), related(0));
    let judge = Judge::new(&options, &related, now()).unwrap();
    for (priority, is_blocked) in [(-11, false), (-10, true)] {
        let mut pinned = web("a/pinned").with_annotation(SAFE, "false");
        pinned.spec.as_mut().unwrap().priority = Some(priority);
        let pods = [pinned, tight(web("a/p")).with_annotation(SAFE, "true")].map(Arc::new);
        let node = &judge.nodes(&pods)["n"];
        assert_eq!((node.is_blocked(), node.is_risky), (is_blocked, true));
    }
}

#[test]
fn every_blocker_is_listed_with_its_workload_and_the_edits_unblock_the_node() {
    let (options, related) = (Options::default(), related(0));
    let judge = Judge::new(&options, &related, now()).unwrap();
    let pods = [on_disk(web("a/2")), web("a/3"), on_disk(bare("a/1"))].map(Arc::new);
    let blockers = &judge.nodes(&pods)["n"].blockers;

    let reasons: Vec<Vec<_>> =
        blockers.iter().map(|it| it.obstacles.iter().map(Obstacle::name).collect()).collect();
    assert_eq!(
        reasons,
        [&["NotReplicated", "LocalStorageRequested"][..], &["LocalStorageRequested"]]
    );
    let workloads: Vec<_> = blockers.iter().map(|it| Some(it.workload.as_ref()?.name())).collect();
    assert_eq!(workloads, [None, Some("site")]);
    for blocker in blockers {
        let mut pod = Pod::clone(blocker.pod);
        blocker.obstacles[0].edit().unwrap().apply(&mut pod).unwrap();
        assert_eq!(judge.pod(&pod).name(), "Move");
    }
}

#[test]
fn nodes_taken_in_turn_spend_the_budgets_unless_they_are_blocked() {
    let (options, related) = (Options::default(), related(1));
    let judge = Judge::new(&options, &related, now()).unwrap();
    let covered = |node| on_node(tight(web(&format!("a/{node}"))), node);
    let pods = [covered("x"), on_node(bare("a/p"), "x"), covered("y"), covered("z")].map(Arc::new);
    let in_turn = judge.nodes_in_turn(["x", "y", "z"], &pods);
    assert_eq!(in_turn.iter().map(|it| it.is_blocked()).collect::<Vec<_>>(), [true, false, true]);
    assert!(!judge.nodes(&pods)["z"].is_blocked());
}

#[test]
fn warnings_stand_beside_the_verdict() {
    let warnings = |related: &Related, pod: Pod| {
        let (options, pods) = (Options::default(), [Arc::new(pod)]);
        let verdict =
            Judge::new(&options, related, now()).unwrap().nodes(&pods).remove("n").unwrap();
        (
            verdict.is_blocked(),
            Vec::from_iter(verdict.warnings.iter().map(ToString::to_string)).join("; "),
        )
    };
    let in_phase = |phase| Pod {
        status: parse(json!({"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]})),
        ..tight(web("a/p"))
    };
    assert_eq!(warnings(&related(1), in_phase("Running")), (false, String::new()));
    assert_eq!(warnings(&related(0), in_phase("Running")), (true, String::new()));
    let overlooked = warnings(&related(0), in_phase("Running").with_annotation(SAFE, "true"));
    assert_eq!(
        overlooked,
        (false, "evicting a/p will fail, since tight allows no disruption".into())
    );

    let second = json!({"metadata": {"namespace": "a", "name": "all"}, "spec": {"selector": {}}, "status": {"disruptionsAllowed": 1}});
    let twice = related(1).with([parse::<PodDisruptionBudget>(second)]);
    let expected = "evicting a/p will fail, since it has the budgets all, tight";
    assert_eq!(warnings(&twice, in_phase("Running")), (false, expected.into()));
    assert_eq!(warnings(&twice, in_phase("Pending")), (false, String::new()));

    for (value, is_kept) in [("true", true), ("false", false)] {
        let node = object::<Node>("n")
            .with_annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled", value);
        let (is_blocked, text) = warnings(&related(1).with([node]), web("a/p"));
        assert_eq!((is_blocked, text.contains("scale-down is disabled")), (false, is_kept));
    }
}

#[test]
fn there_is_no_verdict_until_each_kind_has_been_given() {
    let missing = |related: &Related| match Judge::new(&Options::default(), related, now()) {
        Err(Error::Missing(MissingKind(kind))) => Some(kind),
        other => other.map(|_| None).unwrap(),
    };
    let mut related = Related::new().with::<Node>([]);
    assert_eq!(missing(&related), Some(Kind::PodDisruptionBudget));
    related = related.with::<PodDisruptionBudget>([]);
    assert_eq!(missing(&related), Some(Kind::ReplicaSet));
    related = related.with::<ReplicaSet>([]).with::<ReplicationController>([]);
    related = related.with::<StatefulSet>([]).with::<DaemonSet>([]);
    assert_eq!(missing(&related), Some(Kind::Job));
    assert_eq!(missing(&related.with::<Job>([])), None);
}
