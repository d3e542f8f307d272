//! Loans while others shift lists and move fields, and the controller changes its API version.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use axum::http::Request;
use futures::{FutureExt, StreamExt, TryStreamExt};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::ConfigMap};
use kube::{
    Api, Client, CustomResource,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    client::Body,
    runtime::{applier, controller::Action},
};
use podindex::{
    loan::Terms,
    runtime::{Error, FakeCluster, Loans, Watch, Wiring, simulation::Simulation},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Outcome, ensure, pause, shuffle::*, support::*};

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced, schema = "disabled")]
struct WidgetSpec {
    #[serde(flatten)]
    anything: Map<String, Value>,
}

/// Serves v2 as a conversion webhook would. There, `field` is called `renamed`.
fn with_v2(client: Client) -> Client {
    fn convert(json: &mut Value) {
        if json["kind"] == "Widget" {
            json["apiVersion"] = json!("example.com/v2");
            if let Some(field) = json["spec"].as_object_mut().unwrap().remove("field") {
                json["spec"]["renamed"] = field;
            }
        }
        json.get_mut("object").into_iter().for_each(convert);
        json.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(convert);
    }
    let service = tower::service_fn(move |request: Request<Body>| {
        let client = client.clone();
        async move {
            let (mut head, body) = request.into_parts();
            let is_v2 = head.uri.path().contains("/v2/");
            head.uri = head.uri.to_string().replace("/v2/", "/v1/").parse().unwrap();
            let body = String::from_utf8(body.collect_bytes().await?.into()).unwrap();
            let body = body.replace(r#""path":"/spec/renamed""#, r#""path":"/spec/field""#);
            let reply = client.send(Request::from_parts(head, body.into_bytes().into())).await?;
            let converted = move |chunk: axum::body::Bytes| {
                let mut json: Value = serde_json::from_slice(&chunk).unwrap();
                if is_v2 {
                    convert(&mut json);
                }
                format!("{json}\n")
            };
            let chunks = |body| axum::body::Body::new(body).into_data_stream().map_ok(converted);
            Ok::<_, kube::Error>(reply.map(|body| axum::body::Body::from_stream(chunks(body))))
        }
    });
    Client::new(service, "a")
}

async fn run(client: Client, is_v2: bool, errors: Arc<parking_lot::Mutex<String>>) {
    let (version, field) = if is_v2 { ("v2", "renamed") } else { ("v1", "field") };
    let widgets = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", version, "Widget"));
    let mut wiring = Wiring::<ConfigMap>::new("test", Watch::new(client.clone()));
    let loans = wiring.loans(
        Watch::new_with(with_v2(client), widgets),
        "example.com/loan",
        move |holder| Ok(overrides(Terms::match_everything(holder, &())?, field)?),
    );
    let (store, triggers) = wiring.start();
    let reconciler = |holder: Arc<ConfigMap>, loans: Arc<Loans<ConfigMap, DynamicObject>>| {
        async move { loans.sync(&holder).await.map(|_| Action::await_change()) }.boxed()
    };
    let retry = move |_, error: &Error, _| {
        *errors.lock() = error.to_string();
        Action::requeue(Duration::from_secs(10))
    };
    applier(reconciler, retry, Arc::new(loans), store, triggers, Default::default()).count().await;
}

/// The twin, and whether the edits were all harmless.
type Expected = Rc<RefCell<(Value, bool)>>;

async fn meddle(cluster: FakeCluster, seed: u64, expected: Expected) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let widgets = Api::<Widget>::namespaced(cluster.client(), "a");
    let (mut twin, is_harmless) = (spec(), random.bool());
    cluster.add::<Widget>(parse(
        json!({"metadata": {"namespace": "a", "name": "it"}, "spec": twin}),
    ))?;
    cluster.add(object::<ConfigMap>("a/holder"))?;
    for _ in 0..random.usize(1..8) {
        pause(&mut random).await;
        let edit = Edit::random(&mut random, is_harmless);
        let mut widget = json!(widgets.get("it").await?);
        edit.apply(&mut widget["spec"]);
        edit.apply(&mut twin);
        widgets.replace("it", &Default::default(), &parse(widget)).await?;
    }
    pause(&mut random).await;
    expected.replace((twin, is_harmless));
    Ok(Api::<ConfigMap>::namespaced(cluster.client(), "a")
        .delete("holder", &Default::default())
        .await
        .map(drop)?)
}

fn simulation() -> Simulation {
    let (expected, errors) = (Expected::default(), Arc::<parking_lot::Mutex<String>>::default());
    let (checked, last_error) = (Rc::clone(&expected), Arc::clone(&errors));
    let is_v2 = Rc::new(Cell::new(false));
    let reset = Rc::clone(&is_v2);
    Simulation::new(move |client| run(client, is_v2.replace(!is_v2.get()), Arc::clone(&errors)))
        .scenario(move |cluster, seed| {
            reset.set(false);
            meddle(cluster, seed, Rc::clone(&expected))
        })
        .eventually(move |cluster| {
            let (twin, is_harmless) = &*checked.borrow();
            let (spec, copies) =
                (json!(cluster.list::<Widget>()?[0].spec), cluster.list::<ControllerRevision>()?);
            if cluster.list::<ConfigMap>()?.is_empty() {
                return ensure(spec == *twin && copies.is_empty(), || {
                    format!("{spec} is not {twin}")
                });
            }
            let error = last_error.lock();
            let is_told = error.starts_with("a/it: cannot find")
                || error.starts_with("a/it: the ControllerRevision");
            ensure(!is_harmless && !copies.is_empty() && is_told, || {
                format!("the holder hangs: {error}")
            })
        })
}

#[test]
fn an_object_ends_as_its_twin_or_keeps_its_copy_and_is_named_in_an_error() {
    simulation().run(0..100).unwrap();
}

#[test]
#[ignore = "a soak"]
fn soak() {
    crate::soak("moves", simulation());
}
