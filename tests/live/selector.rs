//! Selectors match what the API server matches.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use podindex::{Scope, Selector};
use serde_json::json;

use crate::{harness::cluster::*, support::*};

/// Valid selectors with a few tokens inserted, dropped or swapped.
fn near_valid(random: &mut fastrand::Rng) -> String {
    const STARTS: [&str; 6] =
        ["k in ( a , 1 )", "k notin ( , , , )", "! k , in", "k != a , in = 1", "k > 0", "in == in"];
    const TOKENS: [&str; 16] =
        ["k", "in", "notin", "a", "1", "01", "-1", ",", ",", "(", ")", "=", "!", "!=", "<", "\t"];
    let mut tokens: Vec<_> = random.choice(STARTS).unwrap().split(' ').collect();
    for _ in 0..random.usize(..3) {
        let position = random.usize(..tokens.len());
        tokens.splice(
            position..position + random.usize(..2),
            random.choice(TOKENS).filter(|_| random.u8(..4) > 0),
        );
    }
    tokens.into_iter().flat_map(|token| [token, random.choice([" ", " ", ""]).unwrap()]).collect()
}

/// Older servers refuse a set that ends in an even number of commas. One more changes no meaning.
fn before_1_35(text: &str) -> String {
    let add_comma = |part: &str| {
        let Some(set) = part.strip_suffix(')') else { return part.to_owned() };
        let commas =
            set.chars().rev().filter(|it| !it.is_whitespace()).take_while(|&it| it == ',').count();
        if commas > 0 && commas % 2 == 0 { format!("{set},)") } else { part.to_owned() }
    };
    text.split_inclusive(')').map(add_comma).collect()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn selector_text_means_what_it_means_to_the_api_server() {
    let cluster = Cluster::new("selectors").await;
    let labels =
        [json!({}), json!({"k": ""}), json!({"k": "a", "in": "in"}), json!({"k": "1", "in": "1"})];
    for labels in labels {
        cluster.create_pod(json!({"generateName": "p-", "labels": labels})).await;
    }
    let (index, pods) = (cluster.snapshot::<Pod>().await, cluster.api::<Pod>());
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..1500 {
        let text = near_valid(&mut random);
        let theirs =
            match pods.list_metadata(&ListParams::default().labels(&before_1_35(&text))).await {
                Err(kube::Error::Api(status)) if status.code == 400 => None,
                list => Some(names(list.unwrap().into_iter().map(Arc::new))),
            };
        let ours = text.parse::<Selector>().ok().map(|it| names(index.select(Scope::All, &it)));
        assert_eq!(ours, theirs, "{text:?}");
    }
}
