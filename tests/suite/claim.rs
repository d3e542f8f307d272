//! The rules for adoption and release, and their patches.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, ReplicaSet, StatefulSet},
        batch::v1::Job,
        core::v1::{ConfigMap, Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Resource, ResourceExt};
use podindex::{
    OwnerError, Scope, Selector,
    claim::{Plan, ReleaseReason, Rules, StaleOwner},
    json_patch::Patch,
};
use proptest::{collection::vec, prelude::*, sample::select};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::*;

fn workload<O: DeserializeOwned>(selector: Value) -> O {
    let metadata = json!({"namespace": "a", "name": "ss", "uid": "owner"});
    parse(json!({"metadata": metadata, "spec": {"selector": selector}}))
}

fn web<O: DeserializeOwned>() -> O {
    workload(json!({"matchLabels": {"app": "web"}}))
}

fn matching(path: &str) -> Pod {
    pod(path).with_label("app", "web")
}

fn in_phase(mut pod: Pod, phase: &str) -> Pod {
    pod.status.get_or_insert_default().phase = Some(phase.into());
    pod
}

fn plan_one(rules: &Rules<Pod>, pod: Pod) -> Plan<Pod> {
    index_of([pod]).0.claim(rules)
}

fn outcome(rules: &Rules<Pod>, pod: Pod) -> &'static str {
    match summary(&plan_one(rules, pod)).map(|names| names.len()) {
        [1, 0, 0] => "keep",
        [0, 1, 0] => "adopt",
        [0, 0, 1] => "release",
        [0, 0, 0] => "ignore",
        counts => panic!("{counts:?}"),
    }
}

fn summary(plan: &Plan<Pod>) -> [Vec<String>; 3] {
    let released = plan.release.iter().map(|release| &release.object);
    [names(&plan.keep), names(plan.adopt.objects()), names(released)]
}

fn adoption(rules: &Rules<Pod>, pod: &Pod) -> Patch {
    plan_one(rules, pod.clone()).adopt.skip_owner_check().remove(0).patch
}

#[test]
fn each_row_of_the_claim_table_gives_its_decision() {
    let set: DaemonSet = web();
    let live = Rules::of_workload(&set).unwrap();
    let dying = Rules::of_workload(&set.clone().terminating()).unwrap();
    let rival = set.clone().with_uid("rival");
    let rows = [
        (matching("a/p").controlled_by(&rival), ["ignore", "ignore", "ignore"]),
        (pod("a/p").controlled_by(&rival), ["ignore", "ignore", "ignore"]),
        (matching("a/p").controlled_by(&set), ["keep", "keep", "keep"]),
        (pod("a/p").controlled_by(&set), ["release", "ignore", "release"]),
        (pod("a/p"), ["ignore", "ignore", "ignore"]),
        (matching("a/p"), ["adopt", "ignore", "ignore"]),
        (matching("b/p"), ["ignore", "ignore", "ignore"]),
    ];
    for (row, (pod, expected)) in rows.into_iter().enumerate() {
        let cases = [(&live, pod.clone()), (&dying, pod.clone()), (&live, pod.terminating())];
        assert_eq!(cases.map(|(rules, pod)| outcome(rules, pod)), expected, "row {row}");
    }
}

#[test]
fn a_replica_set_sees_only_active_pods() {
    let set: ReplicaSet = web();
    let rules = Rules::of_workload(&set).unwrap();
    for pod in
        [matching("a/p"), matching("a/p").controlled_by(&set), pod("a/p").controlled_by(&set)]
    {
        assert_ne!(outcome(&rules, in_phase(pod.clone(), "Running")), "ignore");
        assert_eq!(outcome(&rules, in_phase(pod.clone(), "Failed")), "ignore");
        assert_eq!(outcome(&rules, in_phase(pod.clone(), "Succeeded")), "ignore");
        assert_eq!(outcome(&rules, pod.terminating()), "ignore");
    }
}

#[test]
fn a_stateful_set_takes_only_its_members_and_says_why_it_releases() {
    let set: StatefulSet = web();
    let rules = Rules::of_workload(&set).unwrap();
    for name in ["ss-0", "ss-007", "ss-99999999999"] {
        assert_eq!(outcome(&rules, matching(&format!("a/{name}"))), "adopt");
    }
    for name in ["ss-x", "ssx-1", "ss-", "ss-1-1", "ss-+1", "ss"] {
        assert_eq!(outcome(&rules, matching(&format!("a/{name}"))), "ignore");
    }
    let reason = |pod: Pod| plan_one(&rules, pod.controlled_by(&set)).release[0].reason;
    assert_eq!(reason(matching("a/ss-x")), ReleaseReason::FilterMismatch);
    assert_eq!(reason(pod("a/ss-0")), ReleaseReason::SelectorMismatch);
}

#[test]
fn a_job_adds_and_removes_its_finalizer_and_leaves_the_rest() {
    let rules = Rules::of_workload(&web::<Job>()).unwrap();
    let bystander = OwnerReference { controller: None, ..reference("v1", "K", "y", "y") };
    let mut orphan = in_phase(matching("a/p"), "Succeeded").with_reference(bystander);
    orphan.finalizers_mut().push("example.com/other".into());

    let mut adopted = patched(&orphan, &adoption(&rules, &orphan)).unwrap();
    assert_eq!(adopted.finalizers(), ["example.com/other", "batch.kubernetes.io/job-tracking"]);
    let ours = reference("batch/v1", "Job", "ss", "owner");
    assert_eq!(
        adopted.owner_references()[1],
        OwnerReference { block_owner_deletion: Some(true), ..ours }
    );

    adopted.labels_mut().clear();
    let released = patched(&adopted, &plan_one(&rules, adopted.clone()).release[0].patch).unwrap();
    assert_eq!(released.with_label("app", "web"), orphan);
}

#[test]
fn an_existing_plain_reference_becomes_the_controller() {
    let set: DaemonSet = web();
    let plain =
        OwnerReference { controller: None, ..reference("apps/v1", "DaemonSet", "ss", "owner") };
    let orphan = matching("a/p").with_reference(plain);
    let adopted = patched(&orphan, &adoption(&Rules::of_workload(&set).unwrap(), &orphan)).unwrap();
    assert!(owner(&set).controls(&adopted) && adopted.owner_references().len() == 1);
}

#[test]
fn a_patch_fails_on_a_successor_or_after_a_rivals_claim() {
    let rules = Rules::of_workload(&web::<DaemonSet>()).unwrap();
    let claimed = |pod: Pod| pod.controlled_by(&object::<ReplicaSet>("a/rival"));
    let patch = adoption(&rules, &matching("a/p"));
    assert_eq!(patched(&matching("a/p").with_uid("2").with_version(2), &patch), Err(422));
    assert_eq!(patched(&claimed(matching("a/p")).with_version(2), &patch), Err(422));
    assert_eq!(patched(&matching("a/p").with_version(2), &patch), Err(409));

    let mut unversioned = matching("a/p");
    unversioned.metadata.resource_version = None;
    let patch = adoption(&rules, &unversioned);
    assert!(patched(&unversioned, &patch).is_ok());
    assert_eq!(patched(&claimed(unversioned), &patch), Err(422));
}

#[test]
fn adoption_needs_the_fresh_owner_to_be_the_same_and_live() {
    let set: DaemonSet = web();
    let plan = plan_one(&Rules::of_workload(&set).unwrap(), matching("a/p"));
    let confirm = |fresh: DaemonSet| plan.adopt.confirm(&fresh).map(|adoptions| adoptions.len());
    assert_eq!(confirm(set.clone()), Ok(1));
    assert_eq!(confirm(set.clone().terminating()), Err(StaleOwner::Terminating(owner(&set))));
    assert_eq!(confirm(set.clone().with_uid("2")), Err(StaleOwner::Replaced(owner(&set))));
}

#[test]
fn an_empty_selector_needs_opting_in() {
    let parent = object::<ConfigMap>("a/parent");
    let refusal = Rules::<Pod>::new(&parent, &(), Selector::everything()).unwrap_err();
    assert_eq!(refusal, OwnerError::EmptySelector(owner(&parent)));
    let rules = |selector| Rules::<Pod>::of_workload(&workload::<ReplicaSet>(selector));
    assert!(matches!(rules(json!({})), Err(OwnerError::EmptySelector(_))));
    let invalid = json!({"matchLabels": {"a b": ""}});
    assert!(matches!(rules(invalid), Err(OwnerError::InvalidSelector(..))));

    assert_eq!(outcome(&Rules::match_everything(&parent, &()).unwrap(), pod("a/p")), "adopt");
}

#[test]
fn letting_go_releases_the_picked_children_and_then_frees_the_finalizer() {
    let set = web::<ReplicaSet>().terminating();
    let rules = Rules::of_workload(&set).unwrap();
    let children = [matching("a/p"), in_phase(matching("a/failed"), "Failed"), matching("a/left")];
    let (index, mut writer) = index_of(children.map(|pod| pod.controlled_by(&set)));
    let plan = || rules.let_go(index.list(Scope::All).iter().filter(|it| it.name_any() != "left"));

    assert!(!plan().may_remove_finalizer());
    for release in plan().release {
        writer.apply(patched(&*release.object, &release.patch).unwrap()).unwrap();
    }
    assert!(plan().may_remove_finalizer());
    let claim = index.claim(&rules);
    assert!(claim.adopt.objects().is_empty() && claim.release.is_empty());
    assert_eq!(names(index.orphans(Scope::All)), ["a/failed", "a/p"]);
}

fn any_pods() -> impl Strategy<Value = Vec<Pod>> {
    let references = vec![
        reference("apps/v1", "ReplicaSet", "ss", "owner"),
        reference("batch/v1", "Job", "ss", "owner"),
        reference("apps/v1", "StatefulSet", "ss", "owner"),
        reference("v1", "Node", "n", "uid-n"),
        OwnerReference { controller: Some(false), ..reference("v1", "K", "y", "y") },
    ];
    let one = (
        select(vec!["a/ss-", "a/x", "b/ss-"]),
        select(vec!["web", "db", "cache"]),
        select(vec!["Running", "Failed"]),
        vec(select(references), 0..2),
        prop::bool::weighted(0.2),
    );
    vec(one, 0..30).prop_map(|pods| {
        let build = |(n, (prefix, app, phase, owners, dying)): (usize, (&str, _, _, Vec<_>, _))| {
            let pod = in_phase(pod(&format!("{prefix}{n}")).with_label("app", app), phase);
            let pod = owners.into_iter().fold(pod, Build::with_reference);
            if dying { pod.terminating() } else { pod }
        };
        pods.into_iter().enumerate().map(build).collect()
    })
}

fn all_rules() -> [Rules<Pod>; 7] {
    [
        Rules::of_workload(&web::<ReplicaSet>()),
        Rules::of_workload(&web::<ReplicaSet>().terminating()),
        Rules::of_workload(&web::<StatefulSet>()),
        Rules::of_workload(&web::<Job>()),
        Rules::new(&object::<Node>("n"), &(), selector("app!=db")),
        Rules::tied(&web::<ReplicaSet>(), &()).unwrap().adopting(selector("app=db")),
        Rules::tied_anywhere(&web::<Job>(), &()),
    ]
    .map(Result::unwrap)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_plan_through_the_index_equals_one_over_a_plain_list(pods in any_pods()) {
        let list: Vec<_> = pods.iter().cloned().map(Arc::new).collect();
        let (index, _) = index_of(pods);
        for rules in all_rules() {
            prop_assert_eq!(summary(&index.claim(&rules)), summary(&rules.plan(&list)));
        }
    }

    #[test]
    fn after_a_plans_patches_there_is_nothing_to_do(pods in any_pods()) {
        for rules in all_rules() {
            let (index, mut writer) = index_of(pods.clone());
            let plan = index.claim(&rules);
            let claimed = names(plan.keep.iter().chain(plan.adopt.objects()));
            let adoptions = plan.adopt.skip_owner_check().into_iter().map(|it| (it.object, it.patch));
            for (pod, patch) in adoptions.chain(plan.release.into_iter().map(|it| (it.object, it.patch))) {
                writer.apply(patched(&*pod, &patch).unwrap()).unwrap();
            }
            prop_assert_eq!(summary(&index.claim(&rules)), [claimed, vec![], vec![]]);
            prop_assert_eq!(summary(&index.claim(&rules)), summary(&rules.plan(&index.list(Scope::All))));
        }
    }
}

#[test]
fn a_tied_child_that_has_lost_its_label_is_adopted_only_by_rules_that_would_keep_it() {
    let rules = || Rules::<Pod>::tied(&web::<ReplicaSet>(), &()).unwrap();
    let orphan = Arc::new(pod("a/p").with_label("app", "db"));
    let plan = rules().adopting(selector("app=db")).unwrap().plan([&orphan]);
    let mut child = patched(&*orphan, &plan.adopt.skip_owner_check()[0].patch).unwrap();
    child.metadata.labels = None;
    let child = Arc::new(child);

    for passes in [true, false] {
        let plan = rules().require(move |_| passes).plan([&child]);
        assert_eq!(plan.adopt.objects().len(), usize::from(passes));
    }
}

#[test]
fn a_job_that_is_finished_or_managed_elsewhere_claims_nothing() {
    let condition =
        |kind, status| json!({"status": {"conditions": [{"type": kind, "status": status}]}});
    let managed_by = |name| json!({"spec": {"managedBy": name}});
    let cases = [
        (condition("Complete", "True"), false),
        (condition("Failed", "True"), false),
        (managed_by("kueue.x-k8s.io/multikueue"), false),
        (condition("Failed", "False"), true),
        (condition("FailureTarget", "True"), true),
        (condition("Suspended", "True"), true),
        (managed_by("kubernetes.io/job-controller"), true),
    ];
    for (change, claims) in cases {
        let mut job: Value = web();
        podindex::json_patch::merge(&mut job, &change);
        let job: Job = parse(job);
        let outcomes = [matching("a/p"), pod("a/p").controlled_by(&job)]
            .map(|pod| outcome(&Rules::of_workload(&job).unwrap(), pod));
        assert_eq!(outcomes, if claims { ["adopt", "release"] } else { ["ignore"; 2] }, "{change}");
    }
}

#[test]
fn an_owner_adopts_neither_itself_nor_its_own_owners() {
    let (above, other) = (matching("a/above"), matching("a/other"));
    let owner = matching("a/self").with_reference(above.owner_ref(&()).unwrap());
    let rules = Rules::new(&owner, &(), selector("app=web")).unwrap();
    assert_eq!(
        [owner, above, other].map(|pod| outcome(&rules, pod)),
        ["ignore", "ignore", "adopt"]
    );
}
