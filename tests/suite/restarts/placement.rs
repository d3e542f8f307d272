//! The descheduler's settings that read objects other than pods.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        core::v1::{Namespace, Node, PersistentVolumeClaim, Pod},
        policy::v1::PodDisruptionBudget,
        scheduling::v1::PriorityClass,
    },
    jiff::Timestamp,
};
use podindex::{
    Related, SlimPod,
    json_patch::merge,
    related::{Kind, MissingKind},
    restarts::{Misfits, PlanError, Planner, Policy, Protection, Reason},
};
use serde_json::{Value, json};

use crate::support::*;

/// A restarting pod on node `a`, beside the nodes `b` and `c`.
#[derive(Clone)]
struct Case {
    policy: Value,
    pod: Value,
    others: Vec<Value>,
    nodes: [Value; 3],
    related: Related,
}

impl Case {
    fn under(evictor: Value) -> Self {
        let plugin = "RemovePodsHavingTooManyRestarts";
        let policy = json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [{
            "name": "p",
            "plugins": {"deschedule": {"enabled": [plugin]}},
            "pluginConfig": [
                {"name": plugin, "args": {"podRestartThreshold": 1}},
                {"name": "DefaultEvictor", "args": evictor},
            ],
        }]});
        let pod = json!({
            "metadata": pod("n/p").with_reference(reference("apps/v1", "ReplicaSet", "r", "r")).metadata,
            "spec": {"nodeName": "a", "containers": []},
            "status": {"containerStatuses": [{"restartCount": 9}]},
        });
        let nodes = ["a", "b", "c"].map(|name| json!({
            "metadata": {"name": name, "labels": {"host": name}},
            "status": {"allocatable": {"cpu": "1", "pods": "9"}, "conditions": [{"type": "Ready", "status": "True"}]},
        }));
        Self { policy, pod, others: Vec::new(), nodes, related: Related::new() }
    }

    /// Under `nodeFit`, with `b` as the only place to go.
    fn moving_to(target: Value) -> Self {
        let cordoned = json!({"spec": {"unschedulable": true}});
        Self::under(json!({"nodeFit": true})).node(1, target).node(2, cordoned)
    }

    fn pod(mut self, change: Value) -> Self {
        merge(&mut self.pod, &change);
        self
    }

    fn annotated(self) -> Self {
        self.pod(
            json!({"metadata": {"annotations": {"descheduler.alpha.kubernetes.io/evict": ""}}}),
        )
    }

    fn node(mut self, number: usize, change: Value) -> Self {
        merge(&mut self.nodes[number], &change);
        self
    }

    fn resident(mut self, node: &str, change: Value) -> Self {
        let metadata = json!({"namespace": "n", "name": "other", "labels": {"app": "x"}});
        let mut pod = json!({"metadata": metadata, "spec": {"nodeName": node, "containers": []}});
        merge(&mut pod, &change);
        self.others.push(pod);
        self
    }

    fn with(self, related: Related) -> Self {
        Self { related, ..self }
    }

    /// Why the pod is spared, which must be the same for a slim one.
    fn spared(&self) -> Option<Reason> {
        let policy: Policy = parse(self.policy.clone());
        let pods = || self.others.iter().chain([&self.pod]).cloned();
        let whole: Vec<Arc<Pod>> = pods().map(parse).map(Arc::new).collect();
        let slim: Vec<Arc<SlimPod>> = pods().map(parse).map(Arc::new).collect();
        let related = self.related.clone().with(self.nodes.clone().map(parse::<Node>));
        let report = Planner::with_policy(&policy)
            .plan_with(&related, &whole, Timestamp::MAX)
            .unwrap()
            .preview();
        let related = related.with(whole.last());
        let same = Planner::with_policy(&policy)
            .plan_with(&related, &slim, Timestamp::MAX)
            .unwrap()
            .preview();
        assert_eq!(report.spared.len() + report.evicted.len(), 1);
        let reason = report.spared.first().map(|it| it.reason);
        assert_eq!(same.spared.first().map(|it| it.reason), reason);
        reason
    }

    fn misfits(&self) -> Option<Misfits> {
        self.spared().map(|reason| match reason {
            Reason::FitsNowhere(misfits) => misfits,
            other => panic!("{other}"),
        })
    }
}

fn cpu(amount: &str) -> Value {
    json!({"name": "c", "resources": {"requests": {"cpu": amount}}})
}

#[test]
fn the_evict_annotation_overrides_protections_but_not_places() {
    let cordoned = Case::moving_to(json!({"spec": {"unschedulable": true}})).annotated();
    assert_eq!(cordoned.misfits().map(|it| (it.tried, it.cordoned, it.too_full)), Some((2, 2, 0)));

    let namespaces = Related::new().with([object::<Namespace>("n")]);
    let selective = Case::under(json!({"namespaceLabelSelector": {"matchLabels": {"a": "b"}}}));
    assert_eq!(selective.with(namespaces).annotated().spared(), Some(Reason::NamespaceLabels));

    let class: PriorityClass = parse(json!({"metadata": {"name": "low"}, "value": 5}));
    let ranked = Case::under(json!({"priorityThreshold": {"name": "low"}}))
        .with(Related::new().with([class]))
        .pod(json!({"spec": {"priority": 5}}));
    assert_eq!(ranked.spared(), Some(Reason::Priority));
    for protected in [ranked, budgeted(Value::Null), claiming(&[json!("a")])] {
        assert!(protected.spared().is_some());
        assert_eq!(protected.annotated().spared(), None);
    }
}

#[test]
fn the_policys_selector_chooses_sources_and_the_evictors_chooses_targets() {
    let only_c = json!({"spec": {"nodeSelector": {"host": "c"}}});
    let mut case = Case::under(json!({"nodeFit": true})).pod(only_c);
    for (selector, reason) in [
        ("host in (a,b)", None),
        ("host=a", Some(Reason::TooFewNodes)),
        ("host in (b,c)", Some(Reason::NodeLabels)),
    ] {
        case.policy["nodeSelector"] = json!(selector);
        assert_eq!(case.spared(), reason, "{selector}");
    }
    assert_eq!(Case::under(json!({"nodeSelector": "host=c"})).spared(), None);
}

#[test]
fn a_target_needs_no_ready_condition_but_does_need_a_free_place() {
    assert_eq!(Case::moving_to(json!({"status": {"conditions": null}})).misfits(), None);
    let small = Case::moving_to(json!({"status": {"allocatable": {"pods": "1"}}}));
    let terminating = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    assert_eq!(small.clone().resident("b", terminating).misfits().unwrap().too_full, 1);
    assert_eq!(small.resident("b", json!({"status": {"phase": "Succeeded"}})).misfits(), None);
}

#[test]
fn requests_are_added_up_exactly() {
    for (resident, fits) in [("500m", true), ("0.501", false)] {
        let case = Case::moving_to(json!({}))
            .pod(json!({"spec": {"containers": [cpu("500m")]}}))
            .resident("b", json!({"spec": {"containers": [cpu(resident)]}}));
        assert_eq!(case.misfits().is_none(), fits, "{resident}");
    }
    let mut sidecar = cpu("1");
    (sidecar["name"], sidecar["restartPolicy"]) = (json!("s"), json!("Always"));
    let spec = json!({"spec": {"initContainers": [sidecar, cpu("2")], "containers": [cpu("1")]}});
    for (allocatable, fits) in [("3", true), ("2999m", false)] {
        let case = Case::moving_to(json!({"status": {"allocatable": {"cpu": allocatable}}}));
        assert_eq!(case.pod(spec.clone()).misfits().is_none(), fits, "{allocatable}");
    }
}

#[test]
fn anti_affinity_sees_only_the_targets_own_residents() {
    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "x"}}});
    let avoiding = json!({"spec": {"affinity": {"podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [term],
    }}}});
    let zoned = json!({"metadata": {"labels": {"zone": "z"}}});
    let case = |target| Case::moving_to(target).node(2, zoned.clone()).pod(avoiding.clone());
    assert_eq!(case(zoned.clone()).resident("b", json!({})).misfits().unwrap().anti_affinity, 1);
    assert_eq!(case(zoned.clone()).resident("c", json!({})).misfits(), None);
    assert_eq!(case(json!({})).resident("b", json!({})).misfits(), None);
}

fn budgeted(selector: Value) -> Case {
    let budget =
        json!({"metadata": {"namespace": "n", "name": "b"}, "spec": {"selector": selector}});
    Case::under(json!({"ignorePodsWithoutPDB": true}))
        .with(Related::new().with([parse::<PodDisruptionBudget>(budget)]))
}

#[test]
fn an_empty_budget_selector_covers_everything_and_an_absent_one_nothing() {
    assert_eq!(budgeted(json!({})).spared(), None);
    assert!(matches!(budgeted(Value::Null).spared(), Some(Reason::Protected(_))));
}

/// With class `a` protected, and a claim of each of `classes`.
fn claiming(classes: &[Value]) -> Case {
    let config = json!({"PodsWithPVC": {"protectedStorageClasses": [{"name": "a"}]}});
    let (mut claims, mut volumes) = (Vec::<PersistentVolumeClaim>::new(), Vec::new());
    for (name, class) in ["one", "two"].into_iter().zip(classes) {
        let metadata = json!({"namespace": "n", "name": name});
        claims.push(parse(json!({"metadata": metadata, "spec": {"storageClassName": class}})));
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }
    Case::under(json!({"podProtections": {"extraEnabled": ["PodsWithPVC"], "config": config}}))
        .pod(json!({"spec": {"volumes": volumes}}))
        .with(Related::new().with(claims))
}

#[test]
fn only_claims_that_are_known_to_be_of_other_classes_lose_their_protection() {
    let protected = Some(Reason::Protected(Protection::PodsWithPvc));
    assert_eq!(claiming(&[json!("b")]).spared(), None);
    for classes in [&[json!("b"), json!("a")][..], &[Value::Null], &[json!("")]] {
        assert_eq!(claiming(classes).spared(), protected, "{classes:?}");
    }
    let none = Related::new().with(Vec::<PersistentVolumeClaim>::new());
    assert_eq!(claiming(&[json!("b")]).with(none).spared(), protected);
}

#[test]
fn an_unknown_namespace_matches_no_selector() {
    let selector =
        json!({"matchLabels": {}, "matchExpressions": [{"key": "x", "operator": "DoesNotExist"}]});
    let case = Case::under(json!({"namespaceLabelSelector": selector}));
    let among = |name| case.clone().with(Related::new().with([object::<Namespace>(name)])).spared();
    assert_eq!([among("n"), among("other")], [None, Some(Reason::NamespaceLabels)]);
}

#[test]
fn there_is_no_plan_without_a_kind_that_the_policy_reads() {
    let cases = [
        (Case::under(json!({})), Kind::Node),
        (budgeted(json!({})), Kind::PodDisruptionBudget),
        (claiming(&[json!("b")]), Kind::PersistentVolumeClaim),
        (
            Case::under(json!({"priorityThreshold": {"name": "low"}}))
                .pod(json!({"spec": {"priority": 0}})),
            Kind::PriorityClass,
        ),
        (
            Case::under(json!({"namespaceLabelSelector": {"matchLabels": {"a": "b"}}})),
            Kind::Namespace,
        ),
    ];
    for (case, kind) in cases {
        let pods = [Arc::new(parse::<Pod>(case.pod))];
        let related = if kind == Kind::Node { Related::new() } else { ready_nodes() };
        let policy = parse::<Policy>(case.policy);
        let planned = Planner::with_policy(&policy).plan_with(&related, &pods, Timestamp::MAX);
        assert_eq!(planned.unwrap_err(), PlanError::Missing(MissingKind(kind)));
        assert!(policy.needs().contains(&kind));
    }
}

#[test]
fn siblings_that_share_a_pass_each_get_the_answer_that_they_would_get_alone() {
    let mut seen = [0, 0];
    for seed in 0..200 {
        let (mut random, case) =
            (fastrand::Rng::with_seed(seed), Case::under(json!({"nodeFit": true})));
        let sibling = |(namespace, name): (&str, u8)| {
            let term =
                json!({"topologyKey": "host", "namespaces": ["n", "m"], "labelSelector": {}});
            let avoiding = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
            let change = json!({
                "metadata": {"namespace": namespace, "name": name.to_string(), "uid": format!("{namespace}{name}")},
                "spec": {
                    "nodeName": (["a", "b", "c"][random.usize(..3)]),
                    "affinity": {"podAntiAffinity": (random.u8(..4) > 0).then_some(avoiding)},
                    "containers": [cpu(["1m", "1m", "999"][random.usize(..3)])],
                },
            });
            Arc::new(parse::<Pod>(case.clone().pod(change).pod))
        };
        let pods = [("n", 0), ("n", 1), ("m", 0), ("m", 1)].map(sibling);
        let (policy, related) =
            (parse::<Policy>(case.policy), Related::new().with(case.nodes.map(parse::<Node>)));
        let reason = |pods: &[Arc<Pod>], uid: &Option<String>| {
            let spared = Planner::with_policy(&policy)
                .plan_with(&related, pods, Timestamp::MAX)
                .unwrap()
                .preview()
                .spared;
            spared.iter().find(|it| it.pod.metadata.uid == *uid).map(|it| it.reason)
        };
        for pod in &pods {
            let quiet = |it: &Arc<Pod>| {
                if it == pod {
                    Arc::clone(it)
                } else {
                    Arc::new(Pod { status: None, ..Pod::clone(it) })
                }
            };
            let together = reason(&pods, &pod.metadata.uid);
            assert_eq!(together, reason(&pods.each_ref().map(quiet), &pod.metadata.uid), "{seed}");

            let node_of = |pod: &Pod| pod.spec.as_ref().unwrap().node_name.clone();
            let is_averse = json!(pod.spec)["affinity"]["podAntiAffinity"].is_object();
            let repelling =
                pods.iter().filter(|it| is_averse && it.metadata.name != pod.metadata.name);
            let mut avoided =
                std::collections::BTreeSet::from_iter(repelling.map(|it| node_of(it)));
            avoided.remove(&node_of(pod));
            match together {
                Some(Reason::FitsNowhere(it)) => {
                    assert_eq!((it.tried, it.anti_affinity as usize), (2, avoided.len()))
                }
                other => assert!(other.is_none() && avoided.len() < 2, "{seed}"),
            }
            seen[usize::from(together.is_some())] += 1;
        }
    }
    assert!(seen.iter().all(|&count| count > 100), "{seen:?}");
}

#[test]
fn node_fit_over_slim_pods_names_the_whole_ones_that_it_needs() {
    let case = Case::moving_to(json!({}));
    let policy = parse::<Policy>(case.policy);
    assert!(policy.needs().contains(&Kind::Pod));
    let slim = [Arc::new(parse::<SlimPod>(case.pod.clone()))];
    let plan =
        |related: &Related| Planner::with_policy(&policy).plan_with(related, &slim, Timestamp::MAX);

    let nodes = Related::new().with(case.nodes.map(parse::<Node>));
    let error = plan(&nodes).unwrap_err();
    assert_eq!(error, PlanError::WholePods(vec![podindex::ObjectName::of(&*slim[0])]));
    assert!(error.to_string().contains("n/p"), "{error}");
    assert_eq!(plan(&nodes.clone().with::<Pod>([])).unwrap_err(), error);

    let report = plan(&nodes.clone().with([parse::<Pod>(case.pod)])).unwrap().preview();
    assert_eq!(report.evicted.len(), 1);
    let report = plan(&nodes.with([pod("n/p").with_uid("successor")])).unwrap().preview();
    assert_eq!(report.spared[0].reason, Reason::NoWholePod);
}

#[test]
fn nothing_is_evicted_under_a_policy_with_a_problem() {
    let with = |pointer: &str, field: &str, value: Value| {
        let mut case = Case::under(json!({}));
        case.policy.pointer_mut(pointer).unwrap()[field] = value;
        case.spared()
    };
    assert_eq!(with("", "maxNoOfPodsToEvictPerNode", json!(1)), None);
    assert_eq!(with("", "evictionFailureEventNotification", json!(true)), None);
    for (pointer, field, value) in [
        ("", "maxNoOfPodsToEvictPerNod", json!(1)),
        ("", "maxnoofpodstoevictpernode", json!(1)),
        ("/profiles/0", "maxNoOfPodsToEvictPerNode", json!(1)),
        ("/profiles/0/pluginConfig/1", "arg", json!({"minReplicas": 2})),
        ("/profiles/0/plugins", "balance", json!({"enabled": ["PodLifeTime"]})),
    ] {
        assert_eq!(with(pointer, field, value), Some(Reason::PolicyProblem), "{field}");
    }
}
