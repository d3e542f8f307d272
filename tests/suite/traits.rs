//! The standard traits of the public types.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        apps::v1::ReplicaSet,
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::runtime::{reflector, watcher};
use podindex::{Index, ObjectName, Scope, Selector, owners};
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

#[test]
fn owners_names_and_health_serialize_in_camel_case() {
    let (set, node) = (object::<ReplicaSet>("a/web"), object::<Node>("one"));
    assert_eq!(
        json!([owner(&set), owner(&node)]),
        json!([
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "namespace": "a", "name": "web", "uid": "uid-a/web"},
            {"apiVersion": "v1", "kind": "Node", "namespace": null, "name": "one", "uid": "uid-one"},
        ])
    );
    let name = json!({"namespace": "a", "name": "web"});
    assert_eq!(json!(ObjectName::of(&set)), name);
    assert_eq!(parse::<ObjectName>(name), ObjectName::of(&set));

    let feed = json!({
        "kind": null, "namespace": null, "state": {"name": "ended"}, "errors": 0, "undecodable": 0,
        "resourceVersion": null,
    });
    assert_eq!(
        json!(Index::from_objects([set]).unwrap().health()),
        json!({"ready": true, "objects": 1, "deleted": 0, "changes": 1, "relists": 1, "feeds": [feed]})
    );
}

#[test]
fn candidates_and_chains_iterate_by_reference_and_by_value() {
    let set = object::<ReplicaSet>("a/web");
    let child = pod("a/child").controlled_by(&set);
    let pods =
        Index::from_objects([child.clone(), pod("a/orphan").with_label("app", "web")]).unwrap();
    let candidates = pods.candidates(&owner(&set), &selector("app=web"));
    assert_eq!(names::<Pod>(&candidates), ["a/child", "a/orphan"]);
    assert_eq!(names::<Pod>(candidates), ["a/child", "a/orphan"]);

    let chain = owners::chain(&child, |_| None::<owners::Record>);
    assert_eq!(Vec::from_iter(&chain), [&owner(&set)]);
    assert_eq!(Vec::from_iter(chain), [owner(&set)]);
}

#[test]
fn an_index_shares_the_objects_of_a_store() {
    let (store, mut writer) = reflector::store();
    writer.apply_watcher_event(&watcher::Event::Apply(pod("a/p")));
    let pods = Index::from_arcs(store.state()).unwrap();
    assert!(pods.is_ready());
    assert!(Arc::ptr_eq(pods.list(Scope::All).iter().next().unwrap(), &store.state()[0]));
}

#[test]
fn a_selector_becomes_a_label_selector_unless_it_compares_numbers() {
    assert_eq!(
        json!(LabelSelector::try_from(&selector("app=web,!old")).unwrap()),
        json!({"matchLabels": {"app": "web"}, "matchExpressions": [{"key": "old", "operator": "DoesNotExist"}]})
    );
    let impossible = selector("app=web,app=db");
    assert_eq!(Selector::try_from(&LabelSelector::try_from(&impossible).unwrap()), Ok(impossible));
    let refused = LabelSelector::try_from(&selector("app=web,size>3")).unwrap_err();
    assert_eq!(refused, podindex::selector::Error::Comparison("size".into()));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_label_selector_keeps_every_term(
        terms in prop::collection::vec(r"[ab](!?=[xy]?| (not)?in \([xy],[yz]\))?|![ab]", 0..5),
    ) {
        let ours = selector(&terms.join(","));
        prop_assert_eq!(Selector::try_from(&LabelSelector::try_from(&ours).unwrap()).unwrap(), ours);
    }
}
