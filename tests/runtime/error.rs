//! What a reconciler can read from an `Error`, and what `?` turns into one.

use std::error::Error as _;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Api;
use podindex::{
    Index, Owner, Scope,
    annotations::Edit,
    related::Kind,
    runtime::{Election, Error, Watch, read_related},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    harness::{fixture::*, server::*},
    support::*,
};

#[tokio::test(start_paused = true)]
async fn a_403_has_one_variant_a_status_and_a_source_whichever_call_met_it() {
    let mut fixture = Fixture::new();
    let maps = fixture.named(fixture.watch::<ConfigMap>());
    let _triggers = fixture.start().await;
    let mine = fixture.sync(&maps).await;
    *fixture.server.network.lock() = |_| Fate::Answered(403);

    let client = fixture.server.client();
    let errors = [
        mine.apply(&settings(json!({}))).await.unwrap_err(),
        mine.apply_all(&[settings(json!({}))]).await.unwrap_err(),
        read_related(&client, [Kind::Node]).await.unwrap_err(),
        Api::<Pod>::default_namespaced(client).get("p").await.unwrap_err().into(),
    ];
    let mut objects = Vec::new();
    for error in &errors {
        let Error::Failed(failed) = error else { panic!("{error:?}") };
        objects.push(failed.object().map(|object| object.name()));
        assert_eq!(error.status().unwrap().code, 403);
        let source = error.source().unwrap().downcast_ref();
        assert!(matches!(source, Some(kube::Error::Api(status)) if status.code == 403));
    }
    assert_eq!(objects, [Some("settings"), Some("settings"), None, None]);
    assert_eq!(errors[2].to_string(), "cannot list the objects of kind Node: injected");
}

#[tokio::test(start_paused = true)]
async fn a_write_after_the_lead_has_ended_is_not_a_failed_request() {
    let mut fixture = Fixture::new();
    let maps = fixture.named(fixture.watch::<ConfigMap>());
    let leadership = fixture.wiring().stand_by();
    let _triggers = fixture.start().await;
    leadership.lead_until(tokio::time::Instant::now() + std::time::Duration::from_secs(60));
    let mine = fixture.sync(&maps).await;
    leadership.stand_by();

    let error = mine.apply(&settings(json!({}))).await.unwrap_err();
    assert!(matches!(error, Error::NotLeading) && error.status().is_none(), "{error:?}");
    let error = mine
        .apply_all(&["x", "y"].map(|name| parse::<ConfigMap>(json!({"metadata": {"name": name}}))))
        .await
        .unwrap_err();
    assert!(matches!(error, Error::NotLeading), "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn the_question_mark_converts_the_crates_own_errors() {
    fn convert<T>(outcome: Result<T, impl Into<Error> + ToString>) -> Error {
        let original = outcome.err().unwrap();
        let (message, error) = (original.to_string(), original.into());
        assert_eq!(error.to_string(), message);
        error
    }
    assert!(matches!(convert(Owner::of(&Pod::default(), &())), Error::Owner(_)));
    let Error::Other(other) = convert(Edit::add_items("not a key", ["a"])) else { panic!() };
    assert!(other.is::<podindex::annotations::Error>());
    convert(Index::from_objects([Pod::default()]));
    let (index, _writer) = index_of::<Pod>([]);
    convert(index.writer(Scope::All));
    let second = std::time::Duration::from_secs(1);
    convert(Election::new("a").timings(second, second, second));

    let server = Server::new();
    for (network, is_transient) in
        [((|_| Fate::Answered(503)) as Network, true), (|_| Fate::Answered(403), false)]
    {
        *server.network.lock() = network;
        let pods = Watch::<Pod>::new(server.client()).spawn();
        let error = convert(pods.wait_until_ready().await);
        assert!(matches!(error, Error::NotReady(_)));
        assert_eq!(error.is_transient(), is_transient);

        let state = json!(pods.health())["feeds"][0]["state"].take();
        assert_eq!(
            (&state["name"], &state["isTransient"]),
            (&json!("failing"), &json!(is_transient))
        );
        state["since"].as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap();
    }
}

#[test]
fn an_error_of_serde_json_keeps_its_cause_and_loses_the_value() {
    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "it never decodes")]
    struct Login {
        port: u16,
        mode: Option<Mode>,
        never: Option<Never>,
    }
    #[derive(Debug, Deserialize)]
    enum Mode {
        Plain,
    }
    #[derive(Debug, Deserialize)]
    enum Never {}

    for (text, cause) in [
        (r#"{"port": "hunter2"}"#, "invalid type in JSON, expected u16"),
        (r#"{"port": "a, expected hunter2"}"#, "invalid type in JSON, expected u16"),
        (r#"{"mode": "hunter2"}"#, "unknown variant in JSON, expected `Plain`"),
        (r#"{"never": "a, expected hunter2"}"#, "invalid JSON value at column"),
        (r#"{"hunter2": 1}"#, "unknown field in JSON, expected one of `port`"),
        ("{}", "missing field `port`"),
        ("hunter2", "expected value at line 1"),
    ] {
        let error = Error::from(serde_json::from_str::<Login>(text).unwrap_err());
        assert!(error.to_string().starts_with(cause), "{error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    }
    let custom: serde_json::Error =
        serde::de::Error::custom("invalid value for it, expected no hunter2");
    assert!(!Error::from(custom).to_string().contains("hunter2"));
}
