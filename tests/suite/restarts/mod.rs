//! Eviction plans for pods that restart too often.

mod placement;
mod policy;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;
use podindex::{
    pod::{Containers, PodView},
    restarts::{
        EvictorArgs, Limits, Outcome, Planner, Policy, Protection, Reason, Report, RestartArgs,
    },
};
use proptest::{collection::vec, option, prelude::*};
use serde_json::{Value, json};

use crate::support::*;

const NOW: Timestamp = Timestamp::constant(7200, 0);

fn status(name: &str, restarts: i32) -> Value {
    json!({"name": name, "restartCount": restarts})
}

fn crashing(restarts: i32) -> Value {
    json!({"restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}}})
}

fn with(base: impl serde::Serialize, overlay: Value) -> Pod {
    let mut json = json!(base);
    podindex::json_patch::merge(&mut json, &overlay);
    parse(json)
}

/// A pod that the default evictor has no reason to protect.
fn restarting(path: &str, node: &str, restarts: i32) -> Pod {
    let pod = on_node(pod(path), node).with_reference(reference("apps/v1", "ReplicaSet", "s", "u"));
    with(
        pod,
        json!({"status": {"phase": "Running", "containerStatuses": [status("app", restarts)]}}),
    )
}

fn policy(plugin: Value, evictor: Value) -> Policy {
    Policy::new(&parse(plugin), &parse(evictor), Limits::default()).unwrap()
}

fn preview(planner: Planner<'_, Pod>, pods: impl IntoIterator<Item = Pod>) -> Report<Pod> {
    planner
        .plan_with(&ready_nodes(), &pods.into_iter().map(Arc::new).collect::<Vec<_>>(), NOW)
        .unwrap()
        .preview()
}

/// `None` if the pod is under the threshold, or else why it is spared, if it is.
fn verdict(policy: &Policy, overlay: Value) -> Option<Option<Reason>> {
    let report = preview(Planner::with_policy(policy), [with(restarting("a/p", "n", 5), overlay)]);
    let evicted = report.evicted.first().map(|_| None);
    evicted.or(report.spared.first().map(|spared| Some(spared.reason)))
}

fn evicted(report: &Report<Pod>) -> Vec<String> {
    report.evicted.iter().map(|it| it.pod.name_any()).collect()
}

#[test]
fn totals_follow_the_descheduler_or_kubectl() {
    let done = json!({"restartCount": 4, "name": "init", "state": {"terminated": {"exitCode": 0}}});
    let pod = |sidecar_started: bool, initialized: &str| {
        parse::<Pod>(json!({
            "spec": {"initContainers": [{"name": "init"}, {"name": "side", "restartPolicy": "Always"}]},
            "status": {
                "conditions": [{"type": "Initialized", "status": initialized}],
                "initContainerStatuses": [done, {"name": "side", "restartCount": 2, "started": sidecar_started}],
                "containerStatuses": [status("app", 3)],
                "ephemeralContainerStatuses": [status("debug", 1)],
            },
        }))
    };
    let running = pod(true, "True");
    assert_eq!(running.restarts(Containers::App), 3);
    assert_eq!(running.restarts(Containers::AppAndInit), 9);
    assert_eq!(running.kubectl_restarts(), 5);
    assert_eq!(pod(false, "False").kubectl_restarts(), 6);
    assert_eq!(pod(false, "True").kubectl_restarts(), 5);
    assert_eq!(Pod::default().kubectl_restarts(), 0);
}

#[test]
fn totals_do_not_overflow() {
    let statuses = [i32::MAX, i32::MAX, i32::MAX, -1].map(|restarts| status("c", restarts));
    let pod: Pod = parse(json!({"status": {"containerStatuses": statuses}}));
    assert_eq!(pod.restarts(Containers::App), 3 * u64::from(i32::MAX.unsigned_abs()));
}

#[test]
fn the_plugins_arguments_pick_pods() {
    let app = |statuses: Value| json!({"status": {"containerStatuses": statuses}});
    let init = json!({"status": {"containerStatuses": [], "initContainerStatuses": [crashing(5)]}});
    let looping = json!({"states": ["CrashLoopBackOff"]});
    let cases = [
        (json!({}), json!({}), Some(None)),
        (json!({}), app(json!([status("a", 4)])), None),
        (json!({}), app(json!([status("a", 3), status("b", 3)])), Some(None)),
        (json!({}), json!({"spec": {"nodeName": null}}), Some(Some(Reason::Unscheduled))),
        (json!({}), json!({"metadata": {"uid": null}}), Some(Some(Reason::NoUid))),
        (looping.clone(), app(json!([status("a", 20)])), Some(Some(Reason::State))),
        (looping.clone(), app(json!([crashing(5)])), Some(None)),
        (json!({"states": ["Running"]}), app(json!([crashing(5)])), Some(None)),
        (looping, init.clone(), None),
        (
            json!({"states": ["CrashLoopBackOff"], "includingInitContainers": true}),
            init,
            Some(None),
        ),
        (json!({"namespaces": {"include": ["b"]}}), json!({}), Some(Some(Reason::Namespace))),
        (
            json!({"labelSelector": {"matchLabels": {"a": "b"}}}),
            json!({}),
            Some(Some(Reason::Labels)),
        ),
    ];
    for (mut plugin, pod, expected) in cases {
        plugin["podRestartThreshold"] = json!(5);
        assert_eq!(
            verdict(&policy(plugin.clone(), json!({})), pod.clone()),
            expected,
            "{plugin} {pod}"
        );
    }
}

#[test]
fn the_evictor_protects_pods_unless_they_are_annotated_for_eviction() {
    use Protection::*;
    let annotated = |key: &str, value| json!({"metadata": {"annotations": {key: value}}});
    let spec = |spec: Value| json!({"spec": spec});
    let started = |time| json!({"status": {"startTime": time}});
    let off = |it| json!({"podProtections": {"defaultDisabled": [it]}});
    let on = |it| json!({"podProtections": {"extraEnabled": [it]}});
    let reluctant = annotated("descheduler.alpha.kubernetes.io/prefer-no-eviction", "");
    let failed_bare = json!({"metadata": {"ownerReferences": null}, "status": {"phase": "Failed"}});
    let daemon = json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}});
    let in_memory = spec(json!({"volumes": [{"emptyDir": {"medium": "Memory"}}]}));
    let with_claim = spec(json!({"volumes": [{"persistentVolumeClaim": {}}]}));
    let (none, hour) = (json!({}), json!({"minPodAge": "1h30m"}));
    let mut unguarded = off(SystemCriticalPods);
    unguarded["priorityThreshold"] = json!({"value": 10});
    let cases = [
        (&none, annotated("kubernetes.io/config.mirror", ""), Some(Reason::Mirror)),
        (&none, annotated("kubernetes.io/config.source", "file"), Some(Reason::Static)),
        (&none, annotated("kubernetes.io/config.source", "api"), None),
        (
            &none,
            json!({"metadata": {"deletionTimestamp": NOW.to_string()}}),
            Some(Reason::Terminating),
        ),
        (&off(FailedBarePods), json!({"metadata": {"ownerReferences": null}}), Some(Reason::Bare)),
        (&none, failed_bare.clone(), Some(Reason::Protected(FailedBarePods))),
        (&off(FailedBarePods), failed_bare, None),
        (&none, daemon.clone(), Some(Reason::Protected(DaemonSetPods))),
        (&json!({"evictDaemonSetPods": true}), daemon, None),
        (&none, in_memory, Some(Reason::Protected(PodsWithLocalStorage))),
        (&none, with_claim.clone(), None),
        (&on(PodsWithPvc), with_claim, Some(Reason::Protected(PodsWithPvc))),
        (
            &on(PodsWithResourceClaims),
            spec(json!({"resourceClaims": [{}]})),
            Some(Reason::Protected(PodsWithResourceClaims)),
        ),
        (
            &none,
            spec(json!({"priority": 2_000_000_000})),
            Some(Reason::Protected(SystemCriticalPods)),
        ),
        (
            &json!({"priorityThreshold": {"value": 10}}),
            spec(json!({"priority": 10})),
            Some(Reason::Priority),
        ),
        (&json!({"priorityThreshold": {"value": 0}}), json!({}), None),
        (&unguarded, spec(json!({"priority": 10})), None),
        (&none, reluctant.clone(), None),
        (&json!({"noEvictionPolicy": "Mandatory"}), reluctant, Some(Reason::PrefersNoEviction)),
        (&json!({"labelSelector": {"matchLabels": {"a": "b"}}}), json!({}), Some(Reason::Labels)),
        (&json!({"minReplicas": 2}), json!({}), Some(Reason::TooFewReplicas)),
        (&hour, json!({}), Some(Reason::TooYoung)),
        (&hour, started("1970-01-01T00:30:01Z"), Some(Reason::TooYoung)),
        (&hour, started("1970-01-01T00:30:00Z"), None),
    ];
    for (evictor, mut pod, expected) in cases {
        let policy = policy(json!({"podRestartThreshold": 5}), evictor.clone());
        assert_eq!(verdict(&policy, pod.clone()), Some(expected), "{evictor} {pod}");
        pod["metadata"]["annotations"]["descheduler.alpha.kubernetes.io/evict"] = json!("false");
        assert_eq!(verdict(&policy, pod), Some(None));
    }
}

#[test]
fn replicas_are_counted_on_every_node_and_over_any_reference() {
    let policy = policy(json!({"podRestartThreshold": 5}), json!({"minReplicas": 2}));
    let plain = json!({"metadata": {"ownerReferences": [{"uid": "u"}]}});
    let pods = [restarting("a/p", "n1", 5), with(restarting("b/q", "n2", 9), plain)];
    let report = preview(Planner::with_policy(&policy).on_nodes(["n1"]), pods);
    assert_eq!((evicted(&report), report.spared.len()), (vec!["p".to_owned()], 0));
}

#[test]
fn the_callers_filter_has_the_last_word() {
    let policy = policy(json!({"podRestartThreshold": 5}), json!({}));
    let pod =
        restarting("a/p", "n", 5).with_annotation("descheduler.alpha.kubernetes.io/evict", "");
    assert_eq!(
        preview(Planner::with_policy(&policy).filter(|_| false), [pod]).spared[0].reason,
        Reason::Filtered
    );
}

#[test]
fn any_profile_may_evict_a_pod_but_only_once() {
    let profile = |args: Value| {
        json!({
            "plugins": {"deschedule": {"enabled": ["RemovePodsHavingTooManyRestarts"]}},
            "pluginConfig": [{"name": "RemovePodsHavingTooManyRestarts", "args": args}],
        })
    };
    let policy = parse(
        json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [
            profile(json!({"podRestartThreshold": 1, "namespaces": {"include": ["a"]}})),
            profile(json!({"podRestartThreshold": 5})),
        ]}),
    );
    let pods = [("a/p", 6), ("b/q", 7), ("b/r", 2)]
        .map(|(path, restarts)| restarting(path, "n", restarts));
    let report = preview(Planner::with_policy(&policy), pods);
    assert_eq!(evicted(&report), ["q", "p"]);
    assert_eq!(report.spared[0].reason, Reason::Namespace);
}

fn limited(total: Option<u64>, per_node: Option<u64>, per_namespace: Option<u64>) -> Policy {
    let mut limits = Limits::default();
    (limits.total, limits.per_node, limits.per_namespace) = (total, per_node, per_namespace);
    Policy::new(&RestartArgs::new(1), &EvictorArgs::default(), limits).unwrap()
}

#[test]
fn the_worst_of_the_whole_cluster_go_first_and_a_failure_frees_its_slot() {
    let pods = [("b/x", "n1", 5), ("a/z", "n2", 5), ("a/y", "n1", 5), ("c/worst", "n3", 9)];
    let pods = pods.map(|(path, node, restarts)| Arc::new(restarting(path, node, restarts)));
    let mut plan = Planner::with_policy(&limited(Some(2), None, None))
        .plan_with(&ready_nodes(), &pods, NOW)
        .unwrap();
    assert_eq!(evicted(&plan.preview()), ["worst", "y"]);

    plan.next_eviction().unwrap().report(Outcome::Failed);
    plan.next_eviction().unwrap().report(Outcome::Evicted);
    drop(plan.next_eviction());
    assert!(plan.next_eviction().is_none());
    assert_eq!(evicted(plan.report()), ["y", "z"]);
    assert_eq!(
        (plan.report().failed.len(), plan.report().spared[0].reason),
        (1, Reason::TotalLimit)
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn limits_are_never_exceeded_and_spare_a_pod_only_when_reached(
        pods in vec((0..3, 0..3, 1..9), 0..20),
        limits in [option::of(0..8_u64), option::of(0..4_u64), option::of(0..4_u64)],
        succeeds in vec(any::<bool>(), 20),
    ) {
        let pods: Vec<_> = pods.into_iter().enumerate().map(|(n, (namespace, node, restarts))| {
            Arc::new(restarting(&format!("ns{namespace}/p{n}"), &format!("n{node}"), restarts))
        }).collect();
        let keys = |pod: &Pod| [None, pod.spec.clone().unwrap().node_name, pod.namespace()];
        let mut plan = Planner::with_policy(&limited(limits[0], limits[1], limits[2])).plan_with(&ready_nodes(), &pods, NOW).unwrap();

        let (mut used, mut succeeds) = (BTreeMap::<_, u64>::new(), succeeds.into_iter());
        while let Some(eviction) = plan.next_eviction() {
            if succeeds.next().unwrap() {
                for (key, limit) in keys(eviction.pod()).into_iter().zip(limits) {
                    let used = used.entry(key).or_default();
                    *used += 1;
                    prop_assert!(limit.is_none_or(|limit| *used <= limit));
                }
                eviction.report(Outcome::Evicted);
            } else {
                eviction.report(Outcome::Failed);
            }
        }

        let report = plan.report();
        prop_assert_eq!(report.evicted.len() + report.failed.len() + report.spared.len(), pods.len());
        prop_assert!(report.evicted.is_sorted_by(|one, next| one.restarts >= next.restarts));
        for spared in &report.spared {
            let reasons = [Reason::TotalLimit, Reason::NodeLimit, Reason::NamespaceLimit];
            let which = reasons.iter().position(|reason| *reason == spared.reason).unwrap();
            let used = used.get(&keys(&spared.pod)[which]).copied().unwrap_or(0);
            prop_assert_eq!(limits[which], Some(used));
        }
    }
}
