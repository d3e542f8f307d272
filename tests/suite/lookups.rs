//! Selectors from bare maps.

use std::collections::BTreeMap;

use podindex::Selector;

use crate::support::*;

#[test]
fn a_services_label_map_is_a_selector_and_matches_bare_maps() {
    let map = |value: &str| BTreeMap::from([("app".to_owned(), value.to_owned())]);
    let web = Selector::from_labels(map("web")).unwrap();
    assert_eq!(web, selector("app=web"));
    assert!(web.matches_labels(&map("web")) && !web.matches_labels(&map("db")));
    assert!(Selector::from_labels([("app", "web,tier=db")]).is_err());
}
