//! The index against a scanned list.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::ResourceExt;
use podindex::{
    Index, Owner, Scope,
    index::{Change, Changes, CustomIndex, Objects, Writer, pod_node},
    pod::PodView,
};
use proptest::{collection::vec, option, prelude::*, sample::select};

use crate::support::*;

const NAMESPACES: [&str; 2] = ["a", "b"];
/// As the API server writes one, another spelling of it, and another UID.
const UIDS: [&str; 3] = [
    "0b9f6c1e-8a4d-4f0e-9c3b-5d2a7e1f4c68",
    "0B9F6C1E-8A4D-4F0E-9C3B-5D2A7E1F4C68",
    "1b9f6c1e-8a4d-4f0e-9c3b-5d2a7e1f4c68",
];
const NODES: [&str; 2] = ["n1", "n2"];
const SELECTORS: [&str; 9] =
    ["", "app=0", "app in (1,2)", "app=3,tier=0", "app!=0", "!tier", "tier", "app>2", "app=9"];

/// References that differ in one field each.
fn references() -> Vec<OwnerReference> {
    vec![
        reference("apps/v1", "ReplicaSet", "web", "u1"),
        reference("other/v1", "ReplicaSet", "web", "u1"),
        reference("apps/v1", "DaemonSet", "web", "u1"),
        reference("apps/v1", "ReplicaSet", "db", "u1"),
        reference("apps/v1", "ReplicaSet", "web", "a"),
        OwnerReference { controller: None, ..reference("apps/v1", "ReplicaSet", "web", "u1") },
    ]
}

prop_compose! {
    fn any_pod()(
        namespace in select(&["a/", "a/", "a/", "b/", ""][..]),
        name in 0..24,
        uid in select(&UIDS[..]),
        labels in (option::of(0..5u8), option::of(0..2u8)),
        owners in prop_oneof![Just(vec![]), vec(select(references()), 0..3)],
        node in option::of(select(&NODES[..])),
    ) -> Pod {
        let mut pod = pod(&format!("{namespace}p{name}")).with_uid(uid);
        // As on a server, the version follows the content.
        pod.metadata.resource_version = Some(format!("{labels:?} {owners:?} {node:?}"));
        pod.metadata.owner_references = Some(owners);
        for (key, value) in [("app", labels.0), ("tier", labels.1)] {
            pod.labels_mut().extend(value.map(|value| (key.to_owned(), value.to_string())));
        }
        node.into_iter().fold(pod, on_node)
    }
}

#[derive(Clone, Debug)]
enum Write {
    Apply(Arc<Pod>),
    Delete(Arc<Pod>),
}

#[derive(Clone, Debug)]
enum Step {
    Write(Write),
    /// These, and again the stored pods whose position in the model is a bit of the mask.
    Relist(Vec<Pod>, u64),
    AbandonedRelist(Vec<Pod>),
}

fn any_step() -> impl Strategy<Value = Step> {
    let pod = || any_pod().prop_map(Arc::new);
    let write = prop_oneof![2 => pod().prop_map(Write::Apply), 1 => pod().prop_map(Write::Delete)];
    prop_oneof![
        30 => write.prop_map(Step::Write),
        2 => (vec(any_pod(), 0..40), any::<u64>()).prop_map(|(new, kept)| Step::Relist(new, kept)),
        1 => vec(any_pod(), 0..5).prop_map(Step::AbandonedRelist),
    ]
}

#[derive(Default)]
struct Model(Vec<Arc<Pod>>);

fn place(pod: &Pod) -> (Option<String>, String) {
    (pod.namespace(), pod.name_any())
}

fn within(scope: Scope<'_>, pod: &Pod) -> bool {
    scope == Scope::All || pod.namespace().as_deref().map(Scope::Namespace) == Some(scope)
}

fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

impl Model {
    fn write(&mut self, write: &Write) {
        match write {
            Write::Apply(new) => {
                self.0.retain(|pod| place(pod) != place(new));
                self.0.push(Arc::clone(new));
            }
            Write::Delete(old) => {
                self.0.retain(|pod| (place(pod), pod.uid()) != (place(old), old.uid()));
            }
        }
    }

    /// Replays reported changes, each of which must start from the state before it.
    fn replay(&mut self, changes: &Changes<Pod>) {
        for change in changes {
            let either = change.before().or(change.after()).unwrap();
            let stored = self.0.iter().position(|pod| place(pod) == place(either));
            let stored = stored.map(|position| self.0.swap_remove(position));
            assert_eq!(stored.as_ref().map(Arc::as_ptr), change.before().map(Arc::as_ptr));
            if let Change::Updated { old, new } = change {
                assert_eq!(old.uid(), new.uid());
            }
            self.0.extend(change.after().cloned());
        }
    }

    #[track_caller]
    fn check(&self, found: Objects<Pod>, wanted: impl Fn(&Pod) -> bool) {
        let addresses = |pods: Vec<&Arc<Pod>>| {
            let mut addresses: Vec<_> = pods.into_iter().map(Arc::as_ptr).collect();
            addresses.sort();
            addresses
        };
        let expected = addresses(self.0.iter().filter(|pod| wanted(pod)).collect());
        assert_eq!(found.len(), expected.len());
        assert_eq!(addresses(found.iter().collect()), expected);
    }

    fn check_every_lookup(&self, index: &Index<Pod>, by_node: &CustomIndex<Pod, str>) {
        assert_eq!(index.len(), self.0.len());
        let by_place: BTreeMap<_, _> = self.0.iter().map(|pod| (place(pod), pod)).collect();
        for namespace in [Some("a"), Some("b"), None] {
            for name in (0..24).map(|number| format!("p{number}")) {
                let expected = by_place.get(&(namespace.map(str::to_owned), name.clone()));
                let found = index.get(namespace, &name);
                assert_eq!(found.as_ref().map(Arc::as_ptr), expected.map(|pod| Arc::as_ptr(pod)));
            }

            let scope = namespace.map_or(Scope::All, Scope::Namespace);
            let is_orphan = |pod: &Pod| within(scope, pod) && controller(pod).is_none();
            self.check(index.list(scope), |pod| within(scope, pod));
            self.check(index.orphans(scope), is_orphan);
            for (text, reference) in SELECTORS.iter().zip(references().iter().cycle()) {
                let (selector, owner) =
                    (selector(text), Owner::from_reference(namespace, reference));
                let identity =
                    |it: &OwnerReference| [&it.kind, &it.name, &it.uid].map(String::clone);
                let is_owned = |pod: &Pod| {
                    within(scope, pod) && controller(pod).map(identity) == Some(identity(reference))
                };
                let candidates = index.candidates(&owner, &selector);
                self.check(index.owned_by(&owner), is_owned);
                self.check(candidates.owned, is_owned);
                self.check(candidates.orphans, |pod| is_orphan(pod) && selector.matches(pod));
                self.check(index.select(scope, &selector), |pod| {
                    within(scope, pod) && selector.matches(pod)
                });
            }
        }
        for uid in ["u1", "a", "b"] {
            let has_uid = |pod: &Pod| controller(pod).is_some_and(|owner| owner.uid == uid);
            self.check(index.by_controller_uid(uid), has_uid);
        }
        for uid in UIDS {
            let expected =
                self.0.iter().any(|pod| pod.uid().unwrap() == uid).then(|| uid.to_owned());
            assert_eq!(index.by_uid(uid).and_then(|pod| pod.uid()), expected);
        }
        for node in NODES {
            self.check(by_node.get(node), |pod| pod.node_name() == Some(node));
        }
        let nodes = self.0.iter().filter_map(|pod| pod.node_name()).map(str::to_owned);
        assert_eq!(by_node.keys(), nodes.collect());
    }
}

/// Runs the part of `step` that lies in `scope` on both sides.
fn run(step: &Step, scope: Scope<'_>, writer: &mut Writer<Pod>, model: &mut Model) -> Changes<Pod> {
    match step {
        Step::Write(Write::Apply(pod) | Write::Delete(pod)) if !within(scope, pod) => {
            Changes::default()
        }
        Step::Write(write) => {
            model.write(write);
            match write {
                Write::Apply(pod) => writer.apply(Arc::clone(pod)).unwrap(),
                Write::Delete(pod) => writer.delete(pod).unwrap(),
            }
        }
        Step::Relist(new, kept) => {
            let (mut relist, before) = (writer.relist(), model.0.clone());
            model.0.retain(|pod| !within(scope, pod));
            let kept = before.iter().zip((0..64).cycle()).filter(|(_, bit)| kept >> bit & 1 == 1);
            for pod in kept.map(|(pod, _)| &**pod).chain(new).filter(|pod| within(scope, pod)) {
                let copy = Arc::new(pod.clone());
                relist.apply(Arc::clone(&copy)).unwrap();
                // An unchanged pod keeps its first copy, and so is no change.
                let stored = before.iter().find(|it| it.metadata == pod.metadata).cloned();
                model.write(&Write::Apply(stored.unwrap_or(copy)));
            }
            relist.commit()
        }
        Step::AbandonedRelist(pods) => {
            let mut relist = writer.relist();
            for pod in pods {
                assert_eq!(relist.apply(pod.clone()).is_ok(), within(scope, pod));
            }
            Changes::default()
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn every_lookup_and_change_agrees_with_a_scanned_list(
        scopes in select(vec![vec![Scope::All], NAMESPACES.map(Scope::Namespace).to_vec()]),
        steps in vec(any_step(), 1..100),
        indexes_labels: bool,
    ) {
        let mut builder = Index::builder();
        let by_node = builder.add_index(pod_node);
        if indexes_labels {
            builder.index_labels();
        }
        let index = builder.build();
        let mut writers: Vec<_> = scopes.iter().map(|&it| index.writer(it).unwrap()).collect();
        let (mut model, mut replayed) = (Model::default(), Model::default());

        for step in &steps {
            let (earlier, earlier_model) = (index.list(Scope::All), Model(model.0.clone()));
            for (&scope, writer) in scopes.iter().zip(&mut writers) {
                replayed.replay(&run(step, scope, writer, &mut model));
            }
            model.check_every_lookup(&index, &by_node);
            replayed.check(index.list(Scope::All), |_| true);
            earlier_model.check(earlier, |_| true);
        }
    }
}
