//! Seeded sequences of requests for one object.

use std::collections::BTreeSet;

use fastrand::Rng;
use futures::FutureExt;

use super::*;

/// Each member is there or not. In a patch, it may also be `null`.
fn some_of(random: &mut Rng, keys: &[&str], nulls: &[Value]) -> Value {
    let mut members = serde_json::Map::new();
    for &key in keys {
        let values = [&[json!("1"), json!("2")], nulls].concat();
        if random.bool() {
            members.insert(key.to_owned(), random.choice(values).unwrap());
        }
    }
    Value::Object(members)
}

fn fields(random: &mut Rng, kind: Kind, nulls: &[Value]) -> Value {
    let mut fields = json!({"metadata": {}});
    let mut put = |path: &[&str], value: Value| {
        if value != json!({}) {
            *path.iter().fold(&mut fields, |parent, key| &mut parent[key]) = value;
        }
    };
    put(&["metadata", "labels"], some_of(random, &["x", "y"], nulls));
    if random.u8(..4) == 0 {
        put(
            &["metadata", "finalizers"],
            json!([random.choice(["example.com/f", "example.com/g"])]),
        );
    } else if !nulls.is_empty() && random.u8(..3) == 0 {
        put(&["metadata", "finalizers"], Value::Null);
    }
    if kind == MAP {
        put(&["data"], some_of(random, &["a", "b"], nulls));
        return fields;
    }
    put(&["spec"], some_of(random, &["a", "b"], nulls));
    put(&["spec", "list"], json!(vec!["item"; random.usize(1..3)]));
    put(&["spec", "map"], some_of(random, &["k"], &[]));
    put(&["status", "a"], json!(random.u8(..2).to_string()));
    fields
}

async fn one_request(both: &mut Both, random: &mut Rng, kind: Kind, name: &str) -> u16 {
    let manager =
        ["one", "two", "one&force=true", "two&force=true", "one&dryRun=All"][random.usize(..5)];
    let whole = fields(random, kind, &[]);
    let mut patch = fields(random, kind, &[Value::Null]);
    let version =
        json!(if random.u8(..3) == 0 { "1".to_owned() } else { format!("<version of {name}>") });
    match random.u8(..12) {
        0 => both.create(kind, name, whole).await,
        1..=4 => both.apply(kind, name, manager, whole).await,
        5 => both.merge(kind, name, patch).await,
        6 => {
            patch["metadata"]["resourceVersion"] = version;
            both.merge(kind, name, patch).await
        }
        7 => {
            let mut object = kind.object(name, whole);
            object["metadata"]["resourceVersion"] = version;
            both.send("PUT", kind, &format!("/{name}?fieldManager=replacer"), JSON, object).await
        }
        8 => {
            let operations = json!([
                {"op": "test", "path": "/metadata/labels/x", "value": "1"},
                {"op": "add", "path": "/metadata/annotations", "value": {"tested": ""}},
            ]);
            both.send(
                "PATCH",
                kind,
                &format!("/{name}?fieldManager=editor"),
                JSON_PATCH,
                operations,
            )
            .await
        }
        9 if kind == WIDGET => {
            let patch = json!({"spec": patch["spec"], "status": patch["status"]});
            both.merge(kind, &format!("{name}/status"), patch).await
        }
        9 | 10 => {
            both.delete(kind, name, json!({"preconditions": {"resourceVersion": version}})).await
        }
        _ => both.delete(kind, name, json!({"dryRun": ["All"]})).await,
    }
}

async fn status_codes_of_sequence(seed: u64) -> Vec<u16> {
    let mut both = Both::new().await;
    let mut random = Rng::with_seed(seed);
    let kind = if seed.is_multiple_of(2) { MAP } else { WIDGET };
    let mut codes = Vec::new();
    for _ in 0..30 {
        codes.push(one_request(&mut both, &mut random, kind, "it").await);
        both.send("GET", kind, "/it", JSON, Value::Null).await;
    }
    codes
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_fake_and_a_server_agree_on_random_requests() {
    let mut sequences = Vec::new();
    for seed in 0..40 {
        // Caught, so that one run shows every sequence that differs.
        let sequence = status_codes_of_sequence(seed);
        sequences.push(std::panic::AssertUnwindSafe(sequence).catch_unwind().await);
    }
    let codes: BTreeSet<u16> = sequences.into_iter().flat_map(Result::unwrap).collect();
    assert_eq!(Vec::from_iter(codes), [200, 201, 404, 409, 422]);
}
