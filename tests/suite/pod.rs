//! Every rule gives the same answer on a `SlimPod` as on the whole pod.

use std::{fs, sync::Arc};

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, ReplicaSet, StatefulSet},
        batch::v1::Job,
        core::v1::{Namespace, Node, PersistentVolumeClaim, Pod, ReplicationController},
        policy::v1::PodDisruptionBudget,
        scheduling::v1::PriorityClass,
    },
    jiff::Timestamp,
};
use kube::ResourceExt;
use podindex::{
    Index, ObjectName, Related, Scope, SlimPod,
    annotations::Edit,
    claim::{Rules, Workload},
    drain::{Judge, Options},
    index::pod_node,
    pod::{Containers, PodView},
    restarts::{Planner, Policy},
};
use proptest::{collection::vec, prelude::*, sample::select};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::*;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases");
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

struct Recorded(Vec<Value>);

impl Recorded {
    fn read(file: &str) -> Self {
        let list: Value =
            serde_json::from_slice(&fs::read(format!("{CASES}/{file}")).unwrap()).unwrap();
        Self(parse(list["items"].clone()))
    }

    /// From text, as from a server. The items of a `PodList` have no kind.
    fn all<K: kube::Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Vec<K> {
        let is_wanted = |it: &&Value| it["kind"].as_str().unwrap_or("Pod") == K::kind(&());
        self.0
            .iter()
            .filter(is_wanted)
            .map(|it| serde_json::from_str(&it.to_string()).unwrap())
            .collect()
    }

    fn related(&self) -> Related {
        Related::new()
            .with(self.all::<Namespace>())
            .with(self.all::<PodDisruptionBudget>())
            .with(self.all::<PersistentVolumeClaim>())
            .with(self.all::<PriorityClass>())
            .with(self.all::<ReplicaSet>())
            .with(self.all::<DaemonSet>())
            .with(self.all::<StatefulSet>())
            .with(self.all::<Job>())
            .with(self.all::<ReplicationController>())
            .with(self.all::<Node>())
            .with(self.all::<Pod>())
    }

    /// All that the rules say about the pods, as text.
    fn answers<P: PodView + DeserializeOwned>(&self, policies: &[Policy]) -> Vec<String> {
        let mut builder = Index::builder();
        let by_node = builder.add_index(pod_node);
        let index = builder.build_from(self.all::<P>()).unwrap();
        let pods: Vec<Arc<P>> = self.all().into_iter().map(Arc::new).collect();
        let (now, options): (Timestamp, _) =
            ("2026-01-05T12:00:00Z".parse().unwrap(), Options::default());
        let related = self.related();
        let judge = Judge::new(&options, &related, now).unwrap();

        let mut answers: Vec<_> = pods.iter().map(|pod| fields(&**pod)).collect();
        answers.extend(pods.iter().map(|pod| format!("{:?}", judge.pod(&**pod))));
        answers.push(format!("{:?}", judge.nodes(&pods)));
        let nodes = pods.iter().filter_map(|pod| pod.node_name());
        answers.extend(nodes.map(|node| names(by_node.get(node)).join(" ")));
        answers.extend(claims(&index, self.all::<ReplicaSet>()));
        answers.extend(claims(&index, self.all::<DaemonSet>()));
        answers.extend(claims(&index, self.all::<StatefulSet>()));
        answers.extend(claims(&index, self.all::<Job>()));
        for policy in policies {
            let it =
                Planner::with_policy(policy).plan_with(&related, &pods, now).unwrap().preview();
            answers.push(format!("{:?} {:?}", it.evicted, it.spared));
        }
        answers
    }

    fn assert_alike(&self, policies: &[Policy]) {
        let whole = self.all::<Pod>();
        assert!(!whole.is_empty());
        for (decoded, whole) in self.all::<SlimPod>().iter().zip(whole) {
            assert_eq!(*decoded, SlimPod::from(whole));
        }
        let (slim, whole) = (self.answers::<SlimPod>(policies), self.answers::<Pod>(policies));
        assert_eq!(slim.len(), whole.len());
        slim.iter().zip(&whole).for_each(|(slim, whole)| assert_eq!(slim, whole));
    }
}

fn fields(pod: &impl PodView) -> String {
    let containers: Vec<_> = pod.init_containers().chain(pod.containers()).collect();
    let place =
        (pod.node_name(), pod.host_ip(), pod.ips().collect::<Vec<_>>(), pod.uses_host_network());
    let state = (pod.phase(), pod.is_ready(), pod.priority(), pod.start_time());
    let restarts = [Containers::App, Containers::AppAndInit].map(|it| pod.restarts(it));
    let rules = (restarts, pod.kubectl_restarts(), pod.blocking_volumes());
    format!(
        "{} {:?} {containers:?} {place:?} {state:?} {rules:?}",
        ObjectName::of(pod),
        pod.labels()
    )
}

fn claims<P: PodView>(index: &Index<P>, workloads: Vec<impl Workload>) -> Vec<String> {
    let claim = |rules: Rules<P>| {
        let (indexed, scanned) = (index.claim(&rules), rules.plan(&index.list(Scope::All)));
        let [indexed, scanned] = [indexed, scanned].map(|plan| {
            let released = names(plan.release.iter().map(|it| &it.object));
            format!("{:?} {:?} {released:?}", names(&plan.keep), names(plan.adopt.objects()))
        });
        assert_eq!(indexed, scanned);
        indexed
    };
    workloads.iter().filter_map(|it| Rules::of_workload(it).ok()).map(claim).collect()
}

fn policies() -> Vec<Policy> {
    let files = ["restarts", "placement"].map(|it| fs::read_dir(format!("{CASES}/{it}")).unwrap());
    let paths = files.into_iter().flatten().map(|entry| entry.unwrap().path());
    let texts = paths.filter(|it| it.extension().unwrap() == "yaml").map(fs::read_to_string);
    texts.map(|text| serde_saphyr::from_str(&text.unwrap()).unwrap()).collect()
}

#[test]
fn slim_and_whole_pods_agree_on_every_recorded_case() {
    let policies = policies();
    for topic in ["select", "claims", "owners", "restarts", "placement", "drain"] {
        Recorded::read(&format!("{topic}/cluster.json")).assert_alike(&policies);
    }
    Recorded::read("pods/served.json").assert_alike(&policies);
}

/// Changes to a pod that some rule notices, or that a decoder could get wrong.
fn changes() -> Vec<Value> {
    let status =
        |name, state| json!({"name": name, "restartCount": 70, "started": true, "state": state});
    let waiting = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let sidecar =
        json!({"name": "side", "restartPolicy": "Always", "resources": {"requests": {"cpu": "3"}}});
    vec![
        json!({"spec": null}),
        json!({"status": null}),
        json!({"metadata": {"ownerReferences": null}}),
        json!({"metadata": {"deletionTimestamp": "2026-01-05T11:59:00Z"}}),
        json!({"metadata": {"annotations": {LAST_APPLIED: "{\"a\": 1}", "é\"": "\n"}}}),
        json!({"spec": {"nodeName": ""}, "status": {"nominatedNodeName": "worker-1"}}),
        json!({"spec": {"hostNetwork": true, "priority": -20, "schedulerName": "other"}}),
        json!({"spec": {"restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 0}}),
        json!({"spec": {"resourceClaims": [{"name": "gpu"}], "overhead": {"cpu": "250m"}}}),
        json!({"spec": {"resources": {"requests": {"memory": "1.5Gi"}}}}),
        json!({"spec": {"initContainers": [sidecar, {"name": "setup"}]}}),
        json!({"spec": {"containers": [{"name": "a", "resources": {"requests": {"example.com/gpu": "1"}}}, {"name": "b"}]}}),
        json!({"spec": {"volumes": [{"name": "m", "emptyDir": {"medium": "Memory"}}]}}),
        json!({"spec": {"volumes": [{"name": "h", "hostPath": {"path": "/"}}, {"name": "c", "persistentVolumeClaim": {"claimName": "c"}}]}}),
        json!({"status": {"phase": "Failed", "podIP": "10.0.0.1", "hostIP": "10.1.0.1"}}),
        json!({"status": {"phase": "Succeeded", "podIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]}}),
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}, {"type": "Initialized", "status": "True"}]}}),
        json!({"status": {"containerStatuses": [status("b", waiting.clone())]}}),
        json!({"status": {"initContainerStatuses": [status("side", json!({"running": {}})), status("setup", waiting)]}}),
        json!({"status": {"initContainerStatuses": [status("setup", json!({"terminated": {"exitCode": 0}}))]}}),
    ]
}

#[test]
fn slim_and_whole_pods_agree_on_recorded_cases_with_random_changes() {
    let (policies, topics) = (policies(), ["placement", "claims"]);
    let recorded = topics.map(|topic| Recorded::read(&format!("{topic}/cluster.json")));
    proptest!(seeded(8), |(topic in 0..2_usize, changes in vec(vec(select(changes()), 0..4), 50))| {
        let mut objects = recorded[topic].0.clone();
        let pods = objects.iter_mut().filter(|it| it["kind"] == "Pod");
        for (pod, changes) in pods.zip(changes.iter().cycle()) {
            changes.iter().for_each(|change| podindex::json_patch::merge(pod, change));
        }
        Recorded(objects).assert_alike(&policies);
    });
}

#[test]
fn a_patch_from_a_slim_or_trimmed_pod_never_loses_what_was_left_out() {
    let mut stored = pod("a/p").with_annotation(LAST_APPLIED, "{}");
    stored.metadata.creation_timestamp = Some(parse(json!("2026-01-01T00:00:00Z")));
    let edit = Edit::add_items("k", ["v"]).unwrap();

    let result = patched(&stored, &edit.patch(&SlimPod::from(&stored)).unwrap()).unwrap();
    assert_eq!(result, stored.clone().with_annotation("k", "v"));

    let mut trimmed = stored.clone();
    trimmed.annotations_mut().clear();
    let kept = patched(&stored, &edit.patch(&trimmed).unwrap()).unwrap_or(stored.clone());
    assert_eq!(kept.annotations()[LAST_APPLIED], "{}");
    trimmed.metadata.annotations = None;
    assert_eq!(patched(&stored, &edit.patch(&trimmed).unwrap()), Err(422));
}

#[test]
fn no_patch_erases_a_trimmed_field_in_any_combination_of_trims() {
    let mut stored = pod("a/p").with_label("app", "").with_annotation("k", "theirs");
    stored = stored.with_annotation("other", "").with_reference(reference("v1", "K", "k", "k"));
    stored.metadata.owner_references.as_mut().unwrap()[0].controller = None;
    stored.metadata.finalizers = Some(vec!["example.com/theirs".to_owned()]);
    stored.metadata.creation_timestamp = Some(parse(json!("2026-01-01T00:00:00Z")));
    let rules =
        Rules::new(&pod("a/owner"), &(), selector("app")).unwrap().finalizer("example.com/ours");
    let adoption = |pod: &Pod| {
        rules.plan([&std::sync::Arc::new(pod.clone())]).adopt.skip_owner_check().remove(0).patch
    };

    for creation_timestamp in [stored.metadata.creation_timestamp.clone(), None] {
        let trimmed = |trim: fn(&mut kube::core::ObjectMeta)| {
            let mut pod = stored.clone();
            pod.metadata.creation_timestamp = creation_timestamp.clone();
            trim(&mut pod.metadata);
            pod
        };
        let without_key = trimmed(|it| drop(it.annotations.as_mut().unwrap().remove("k")));
        let patches = [
            adoption(&trimmed(|it| it.finalizers = None)),
            adoption(&trimmed(|it| it.owner_references = None)),
            Edit::add_items("k", ["ours"]).unwrap().patch(&without_key).unwrap(),
        ];
        assert_eq!(patches.map(|patch| patched(&stored, &patch)), [Err(422), Err(422), Err(422)]);
    }
}

#[test]
fn a_container_has_the_image_of_its_spec_and_the_end_of_its_last_run() {
    let killed =
        json!({"exitCode": 137, "reason": "OOMKilled", "finishedAt": "2026-01-05T08:00:00Z"});
    let status = json!({"name": "b", "image": "sha256:1f", "lastState": {"terminated": killed}});
    let pod = json!({
        "spec": {"containers": [{"name": "a", "image": "proxy:1"}, {"name": "b", "image": "web:2"}]},
        "status": {"containerStatuses": [status]},
    });
    let (whole, slim) = (parse::<Pod>(pod.clone()), parse::<SlimPod>(pod));
    assert_eq!(slim, SlimPod::from(&whole));
    for containers in [Vec::from_iter(whole.containers()), Vec::from_iter(slim.containers())] {
        assert_eq!(Vec::from_iter(containers.iter().map(|it| it.image())), ["web:2", "proxy:1"]);
        let last = containers[0].last_termination().unwrap();
        assert_eq!((last.exit_code, last.reason), (137, "OOMKilled"));
        assert_eq!(last.finished_at.unwrap().to_string(), "2026-01-05T08:00:00Z");
        assert_eq!(containers[1].last_termination(), None);
    }
}

#[test]
fn a_slim_pod_has_no_metadata_of_its_own_making() {
    let stored = pod("a/p").with_annotation(LAST_APPLIED, "{}");
    for slim in [SlimPod::from(&stored), parse(json!(stored))] {
        assert_eq!(kube::Resource::meta(&slim).self_link, None);
    }
}
