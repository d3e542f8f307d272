//! The selector index against a scan.

use std::collections::BTreeMap;

use kube::ResourceExt;
use podindex::{Scope, SelectorIndex};
use proptest::{collection::vec, option, prelude::*, sample::select};

use crate::support::*;

const SELECTORS: [&str; 10] = [
    "",
    "app=0",
    "app in (0,1)",
    "app=1,tier=0",
    "app!=0",
    "!tier",
    "tier",
    "app>0",
    "app=9",
    "app,!tier",
];
const SCOPES: [Scope<'_>; 3] = [Scope::All, Scope::Namespace("a"), Scope::Namespace("b")];

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_selector_index_agrees_with_a_scan(
        steps in vec((0..40, option::of((select(&SCOPES[..]), select(&SELECTORS[..])))), 1..150),
    ) {
        let (mut index, mut model) = (SelectorIndex::new(), BTreeMap::new());
        let pods = ["a/p", "b/p", "p"].map(pod).map(|bare| {
            let labelled = bare.clone().with_label("app", "1");
            [bare.clone().with_label("app", "0"), bare, labelled.clone().with_label("tier", "0"), labelled]
        });
        for (key, entry) in steps {
            let (displaced, expected) = match entry.map(|(scope, text)| (scope, selector(text))) {
                Some(it) => (index.insert(key, it.0, it.1.clone()), model.insert(key, it)),
                None => (index.remove(&key), model.remove(&key)),
            };
            assert_eq!(displaced, expected.map(|(_, selector)| selector));
            for pod in pods.iter().flatten() {
                let namespace = pod.namespace();
                let scopes = [Some(Scope::All), namespace.as_deref().map(Scope::Namespace)];
                let matching = model.iter().filter(|(_, (scope, selector))| {
                    scopes.contains(&Some(*scope)) && selector.matches(pod)
                });
                let mut found = index.matching(pod);
                found.sort();
                assert_eq!(found, matching.map(|(key, _)| key).collect::<Vec<_>>());
            }
        }
    }
}
