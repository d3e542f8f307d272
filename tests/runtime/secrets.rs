//! No Secret's data reaches an error, a log line, a health report, `Debug` output, a record or a copy.

use std::{fmt::Write, sync::Arc};

use axum::http::{Request, Response};
use futures::StreamExt;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch},
    client::Body,
    runtime::{reflector::ObjectRef, watcher},
};
use parking_lot::Mutex;
use podindex::{
    Index, Scope,
    claim::Rules,
    loan::Terms,
    runtime::{Watch, Wiring, feed_index},
};
use serde_json::{Value, json};

use crate::{
    harness::{fixture::*, log::Log, server::*},
    support::*,
};

const PLAIN: &str = "hunter2-marker";
const BASE64: &str = "aHVudGVyMi1tYXJrZXI=";

/// Every kind of refusal, with the data wherever it can be.
fn refusals() -> Vec<(u16, String)> {
    let data = format!("{PLAIN} {BASE64}");
    let starts = [
        "",
        "admission webhook \"w\" denied the request: ",
        "secrets \"s\" is forbidden: ",
        "secrets \"s\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: ",
        "Internal error occurred: failed calling webhook \"w\": ",
        "failed to create typed patch object: ",
    ];
    let mut refusals =
        vec![(502, data.clone()), (200, json!({"metadata": data, "items": data}).to_string())];
    refusals.push((200, json!({"metadata": {"name": "s"}, "data": data}).to_string()));
    for code in [400, 403, 404, 409, 422, 429, 500] {
        for start in starts {
            let details = json!({"name": data, "kind": data, "causes": [{"reason": data, "message": data, "field": data}]});
            let status = json!({"code": code, "message": format!("{start}{data}"), "reason": data, "details": details});
            refusals.push((code, status.to_string()));
        }
    }
    refusals
}

type Refusal = Arc<Mutex<Option<(u16, String)>>>;

fn refusing(server: &Server, refusal: &Refusal) -> Client {
    let (server, refusal) = (server.clone(), Arc::clone(refusal));
    let service = tower::service_fn(move |request: Request<Body>| {
        let (server, refusal) = (server.clone(), refusal.lock().clone());
        async move {
            match refusal.filter(|_| request.uri().path().contains("/secrets")) {
                Some((code, body)) => {
                    Ok(Response::builder().status(code).body(body.into()).unwrap())
                }
                None => server.answer(request).await,
            }
        }
    });
    Client::new(service, "a")
}

fn secret(name: &str) -> Secret {
    let metadata = json!({"namespace": "a", "name": name, "labels": {"role": name}, "annotations": {"manifest": BASE64, "json": r#"{"p":"\u0068unter2"}"#}});
    parse(json!({"metadata": metadata, "data": {"p": BASE64}}))
}

/// All that the calls which take a Secret return, as text.
async fn everything_said(refusal: (u16, String)) -> String {
    let mut fixture = Fixture::new();
    let switch = Refusal::default();
    let client = refusing(&fixture.server, &switch);
    let watch = || Watch::<Secret>::new(client.clone());
    let child = fixture.server.cluster.add(secret("child").controlled_by(&fixture.pool)).unwrap();
    let lent = fixture.server.cluster.add(secret("lent")).unwrap();
    let children = fixture
        .wiring()
        .claims(watch(), |it| Ok(Rules::named(it, &())?.adopting(selector("role=orphan"))?));
    let references = fixture
        .wiring()
        .references(watch().config(watcher::Config::default().labels("no")), |_| {
            [ObjectRef::new("lent")]
        });
    let loans = fixture.wiring().loans(watch(), "example.com/loan", |it| {
        Ok(Terms::new(it, &(), selector("role=lent"))?.set(["metadata", "labels", "a"], "b")?)
    });
    let of_secrets = Wiring::new("test", watch());
    let owners = of_secrets.owners();
    let _running = (of_secrets.start(), fixture.start().await);
    let mine = fixture.sync(&children).await;
    fixture.server.cluster.add(secret("orphan")).unwrap();
    pass(1).await;

    *switch.lock() = Some(refusal);
    let mut said = String::new();
    let mut say = |outcome: Result<(), podindex::runtime::Error>| {
        if let Err(error) = outcome {
            writeln!(said, "{error} {error:?}").unwrap();
        }
    };
    let patch = Patch::Merge(json!({"stringData": {"p": PLAIN}}));
    say(mine.create(&secret("new")).await.map(drop));
    say(mine.apply(&secret("new")).await.map(drop));
    say(mine.apply_or_recreate(&secret("child")).await.map(drop));
    say(mine.create_if_missing(&secret("other")).await.map(drop));
    say(mine.create(&parse::<DynamicObject>(json!({"data": PLAIN}))).await.map(drop));
    say(mine.patch(&child, &patch).await.map(drop));
    say(mine.delete_if_unchanged(&child).await.map(drop));
    say(children.let_go(&fixture.pool).await);
    say(children.sync(&fixture.pool).await.map(drop));
    say(references.read(&fixture.pool).await.map(drop));
    say(loans.sync(&fixture.pool).await.map(drop));
    say(loans.accept(&lent).await);
    say(owners.patch(&lent, &patch).await.map(drop));
    say(owners.ensure_finalizer(&lent, "example.com/f").await.map(drop));

    let (watched, fed) = (watch().spawn(), Index::<Secret>::new());
    let events = watcher(Api::<Secret>::all(client.clone()), Default::default());
    let errors = Vec::from_iter(
        feed_index(fed.writer(Scope::All).unwrap(), events).take(1).collect::<Vec<_>>().await,
    );
    let dynamic =
        Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<Secret>(&()));
    let dynamic =
        feed_index(Index::new().writer(Scope::All).unwrap(), watcher(dynamic, Default::default()));
    let errors = (errors, dynamic.take(1).collect::<Vec<_>>().await);
    pass(5).await;
    let index = Index::from_objects(fixture.server.cluster.list::<Secret>().unwrap()).unwrap();
    said += &format!("{:?}", children.index());
    let plan = index.claim(&Rules::new(&fixture.pool, &(), selector("role=orphan")).unwrap());
    said += &format!("{:?} {:?}", plan.release, plan.adopt);
    said + &format!(
        "{:?} {:?} {errors:?} {mine:?} {loans:?} {references:?} {index:?} {:?} {plan:?}",
        watched.health(),
        fed.health(),
        index.list(Scope::All)
    )
}

#[tokio::test(start_paused = true)]
async fn no_error_repeats_the_servers_message_about_a_secret() {
    let log = Log::capture();
    for refusal in refusals() {
        let said = everything_said(refusal.clone()).await + &log.take();
        assert!(
            said.contains("cannot create a/new") || refusal.0 == 200 || refusal.0 == 409,
            "{refusal:?}"
        );
        let leak = said.lines().find(|line| line.contains(PLAIN) || line.contains(BASE64));
        assert_eq!(leak, None, "{refusal:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_loan_saves_neither_what_a_webhook_does_to_the_data_nor_any_annotation() {
    for (map, key, is_lent) in
        [("labels", "a", true), ("annotations", "manifest", false), ("annotations", "new", false)]
    {
        let mut fixture = Fixture::new();
        fixture.server.cluster.add(secret("lent")).unwrap();
        *fixture.server.admission.lock() = |_, body| {
            if let Value::Array(operations) = body
                && operations.iter().any(|it| it["path"].as_str().unwrap().contains("loan"))
            {
                operations.push(json!({"op": "add", "path": "/data/p", "value": "cm90YXRlZA=="}));
            }
            None
        };
        let watch = fixture.watch::<Secret>();
        let loans = fixture.wiring().loans(watch, "example.com/loan", move |it| {
            Ok(Terms::match_everything(it, &())?.set(["metadata", map, key], "b")?)
        });
        let _running = fixture.start().await;
        assert_eq!(loans.sync(&fixture.pool).await.is_ok(), is_lent);
        let copies =
            json!(fixture.server.cluster.list::<ControllerRevision>().unwrap()).to_string();
        assert!(
            copies.contains("podindex-loan") == is_lent
                && !copies.contains(BASE64)
                && !copies.contains("cm90")
        );
    }
}

#[test]
fn a_refusal_of_the_callers_own_request_is_repeated_only_if_it_names_another_kind() {
    for (kind, is_repeated) in [("secrets", false), ("Secret", false), ("", false), ("pods", true)]
    {
        let status = parse(json!({"code": 422, "message": PLAIN, "details": {"kind": kind}}));
        let error = podindex::runtime::Error::from(kube::Error::Api(status));
        assert_eq!(format!("{error} {error:?}").contains(PLAIN), is_repeated, "{kind}");
    }
}
