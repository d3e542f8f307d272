use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
};

use super::*;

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

fn any_terms() -> impl Strategy<Value = Terms> {
    vec((vec(any_key(), 1..4), any_value()), 0..4).prop_map(|fields| {
        fields.into_iter().fold(terms_of(&window()), |terms, (path, value)| {
            let path = ["spec".to_owned()].into_iter().chain(path);
            terms.clone().set(path, value).unwrap_or(terms)
        })
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn borrowing_under_any_series_of_terms_then_giving_back_is_the_identity(
        spec in btree_map(any_key(), any_value(), 0..3),
        series in vec(any_terms(), 1..4),
    ) {
        let original: DynamicObject = parse(json!({"metadata": deployment(0).metadata, "spec": spec}));
        // Every object accepts these first terms, so there is always a loan to give back.
        let mut object = stepped(&scale_to(0), &original);
        for terms in series {
            let first = plan(&terms, &object);
            if let Some(error) = first.errors.first() {
                prop_assert!(matches!(error.kind, ErrorKind::NoSuchPlace(_)), "{error}");
            } else if let Some(step) = first.borrow.first() {
                object = patched(&object, &step.patch).unwrap();
                prop_assert!(plan(&terms, &object).keep[0].changed_by_others.is_empty());
            }
        }
        prop_assert_eq!(stepped(&closing(), &object), original);
    }
}
