//! Parsing, matching and converting label selectors.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;
use podindex::{
    Selector,
    selector::{Error, MAX_TERMS},
};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn each_spelling_has_its_meaning() {
    let meanings = [
        (" \t\r\n", ""),
        ("! k", "!k"),
        ("k == v", "k=v"),
        ("k notin (v)", "k!=v"),
        ("k in(b,a,b)", "k in (a,b)"),
        ("k in ()", "k="),
        ("k in (,)", "k="),
        ("k notin ()", "k!="),
        ("k in (a,)", "k in (,a)"),
        ("k in (a,,b)", "k in (,a,b)"),
        ("k in (a,,)", "k in (,a)"),
        ("k in (,,)", "k="),
        ("k in (a,,,)", "k in (,a)"),
        ("k=,j", "j,k="),
        ("k>007", "k>7"),
        ("in in (in)", "in=in"),
        ("notin", "notin"),
        ("tier notin (cache), app = web", "app=web,tier!=cache"),
    ];
    for (text, meaning) in meanings {
        assert_eq!(selector(text).to_string(), meaning, "{text:?}");
    }
}

#[test]
fn what_the_api_server_refuses_is_refused() {
    let (long_name, long_prefix) = ("k".repeat(64), format!("{}/k", "p".repeat(254)));
    let refused = [
        "k=1,",
        "app=web,",
        ",k",
        "k,,k",
        "!k=1",
        "k=a b",
        "k=\"1\"",
        "k=-a",
        "k IN (1)",
        "k in 1",
        "k in (1 5)",
        "k>=1",
        "k>a",
        "k>-1",
        "k>",
        "a/b/c",
        "/k",
        "p/",
        "P/k",
        "p./k",
        "k>9223372036854775808",
        &long_name,
        &long_prefix,
    ];
    for text in refused {
        assert!(text.parse::<Selector>().is_err(), "{text:?}");
    }
    assert!(format!("{}/k", "p".repeat(253)).parse::<Selector>().is_ok());
}

#[test]
fn a_syntax_error_says_where_and_what() {
    assert_eq!(
        "app in (a b)".parse::<Selector>().unwrap_err().to_string(),
        r#"expected ',' or ')' at byte 10 of the selector, found "b""#
    );
}

#[test]
fn comparisons_need_a_numeric_label() {
    let matches = |value| selector("k>1,k<5").matches(&pod("a/p").with_label("k", value));
    assert_eq!(
        ["1", "2", "04", "5", "x", ""].map(matches),
        [false, true, true, false, false, false]
    );
    assert!(!selector("k<5").matches(&pod("a/p")));
}

#[test]
fn a_label_selector_is_validated_term_by_term() {
    let convert = |operator: &str, values: Value| {
        let term = json!({"key": "k", "operator": operator, "values": values});
        let both = json!({"matchLabels": {"a": "b"}, "matchExpressions": [term]});
        Selector::try_from(&parse::<LabelSelector>(both))
    };
    assert_eq!(convert("NotIn", json!(["x"])), Ok(selector("a=b,k!=x")));
    assert_eq!(convert("DoesNotExist", json!([])), Ok(selector("a=b,!k")));
    assert_eq!(convert("NotIn", json!([])), Err(Error::MissingValues("k".into())));
    assert_eq!(convert("Exists", json!(["x"])), Err(Error::UnexpectedValues("k".into())));
    assert_eq!(convert("Gt", json!(["1"])), Err(Error::UnknownOperator("Gt".into())));
    assert_eq!(convert("In", json!(["x,y"])), Err(Error::InvalidValue("x,y".into())));
}

#[test]
fn kubes_selector_converts_without_losing_a_term() {
    let equals = |value: &str| Expression::Equal("k".into(), value.into());
    let contradiction = kube::core::Selector::from_iter([equals("1"), equals("5")]);
    assert_eq!(Selector::try_from(&contradiction), Ok(selector("k=1,k=5")));
    assert!(Selector::try_from(&kube::core::Selector::from(equals("a b"))).is_err());
}

#[test]
fn serde_writes_text_and_reads_both_forms() {
    assert_eq!(json!(selector("b>1,a=x")), json!("a=x,b>1"));
    assert_eq!(parse::<Selector>(json!("a=x,b>1")), selector("a=x,b>1"));
    assert_eq!(parse::<Selector>(json!({"matchLabels": {"a": "x"}})), selector("a=x"));

    let misspelt = serde_json::from_value::<Selector>(json!({"matchLabel": {"a": "x"}}));
    assert!(misspelt.unwrap_err().to_string().contains("matchLabel"));
}

#[test]
fn the_size_limit_is_exact() {
    let with_values = |count| format!("k in ({})", vec!["v"; count].join(",")).parse::<Selector>();
    assert!(with_values(MAX_TERMS - 1).is_ok());
    assert_eq!(with_values(MAX_TERMS), Err(Error::TooLarge));
    assert_eq!(vec!["k"; MAX_TERMS + 1].join(",").parse::<Selector>(), Err(Error::TooLarge));
}

#[test]
fn no_labels_make_no_selector() {
    let none: [(&str, &str); 0] = [];
    assert_eq!(Selector::from_labels(none), Err(podindex::selector::Error::NoLabels));
}

#[test]
fn a_services_label_map_is_a_selector_and_matches_bare_maps() {
    let map = |value: &str| BTreeMap::from([("app".to_owned(), value.to_owned())]);
    let web = Selector::from_labels(map("web")).unwrap();
    assert_eq!(web, selector("app=web"));
    assert!(web.matches_labels(&map("web")) && !web.matches_labels(&map("db")));
    assert!(Selector::from_labels([("app", "web,tier=db")]).is_err());
}
