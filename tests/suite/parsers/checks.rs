//! What must hold for any text that the crate's own parsers are given. The fuzzers and the ordinary
//! tests share these.

use kube_core::{DynamicObject, ResourceExt};
use podindex::{Selector, annotations::Edit};
use serde_json::json;

fn object(annotation: &str, text: &str) -> DynamicObject {
    let metadata = json!({
        "namespace": "a", "name": "o", "uid": "o", "resourceVersion": "1",
        "annotations": {annotation: text},
    });
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

/// A selector that is accepted reads back from its own text.
pub fn selector(text: &str) {
    if let Ok(selector) = text.parse::<Selector>() {
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }
}

/// A record is an error, has ended, or was written for this object by a holder that can reach it.
#[cfg(feature = "runtime")]
pub fn loan_record(text: &str) {
    use podindex::loan::{self, ErrorKind};

    let record: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    match loan::holder(&object(loan::RECORD_KEY, text)) {
        Ok(Some(holder)) => {
            assert_eq!([&record["version"], &record["objectUid"]], [&json!(1), &json!("o")]);
            assert!(matches!(holder.namespace(), None | Some("a")));
            assert!(![holder.kind(), holder.name(), holder.uid()].contains(&""));
        }
        // The object has no mark, without which a record of a later version has ended.
        Ok(None) => assert!(record["version"] == 2 || record["version"] == 3),
        Err(error) => assert!(matches!(
            error.kind,
            ErrorKind::DamagedRecord(_) | ErrorKind::UnknownVersion(_) | ErrorKind::CopiedRecord(_)
        )),
    }
}

/// The text is an item, a semicolon and a list. An edit settles that item and keeps the others.
pub fn annotation_list(text: &str) {
    let (item, list) = text.split_once(';').unwrap_or(("v", text));
    let (Ok(add), Ok(remove)) = (Edit::add_items("k", [item]), Edit::remove_items("k", [item]))
    else {
        return;
    };
    let items = |object: &DynamicObject| -> Vec<String> {
        let list = object.annotations().get("k").into_iter();
        list.flat_map(|list| list.split(',')).map(str::to_owned).collect()
    };
    let mut object = object("k", list);
    let mut others = items(&object);
    others.retain(|other| ![item, ""].contains(&other.trim()));

    for (edit, is_listed) in [(add, true), (remove, false)] {
        edit.apply(&mut object).unwrap();
        let after = items(&object);
        assert_eq!(after.iter().any(|it| it == item), is_listed);
        assert!(others.iter().all(|other| after.contains(other)));
        assert_eq!(edit.apply(&mut object), Ok(false));
    }
}
