//! Whatever a loan overrides, its return leaves the object as it was.

use podindex::loan::{ErrorKind, Terms};
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
};
use serde_json::{Value, json};

use super::lender::*;
use crate::support::*;

fn any_key() -> impl Strategy<Value = String> + Clone {
    select(vec!["a", "0", "x/~y"]).prop_map(str::to_owned)
}

fn any_value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        select(vec![Value::Null, json!(0), json!("text"), json!(false)]),
        prop::num::f64::NORMAL.prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            1 => vec(inner.clone(), 0..3).prop_map(Value::from),
            4 => btree_map(any_key(), inner, 0..3).prop_map(|map| json!(map)),
        ]
    })
}

/// Paths within the spec, each with its override.
type Fields = Vec<(Vec<String>, Value)>;

fn any_fields() -> impl Strategy<Value = Fields> {
    vec((vec(any_key(), 1..4), any_value()), 0..4)
}

/// Leaves out each field that overlaps an earlier one.
fn overriding(fields: Fields) -> impl Overrides {
    move |terms: Terms| {
        Ok(fields.iter().fold(terms, |terms, (path, value)| {
            let path = ["spec"].into_iter().chain(path.iter().map(String::as_str));
            terms.clone().set(path, value.clone()).unwrap_or(terms)
        }))
    }
}

async fn borrow_and_give_back(original: &Widget, series: Vec<Fields>) -> Value {
    let lender = Lender::of(original);
    // Every object accepts these first terms, so there is always a loan to give back.
    lender.borrow(scale_to(0)).await.unwrap();
    for fields in series {
        match lender.borrow(overriding(fields)).await {
            Ok(_) => assert_eq!(lender.sync("window").await.unwrap().changed_by_others, []),
            refused => assert!(matches!(refusal(refused), ErrorKind::NoSuchPlace(_))),
        }
    }
    lender.give_back().await.unwrap();
    lender.content().await
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn borrowing_under_any_series_of_terms_then_giving_back_is_the_identity(
        spec in btree_map(any_key(), any_value(), 0..3),
        series in vec(any_fields(), 1..4),
    ) {
        let original = widget(json!(spec));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let returned = runtime.block_on(borrow_and_give_back(&original, series));
        prop_assert_eq!(returned, content(original));
    }
}
