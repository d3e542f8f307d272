//! Patches that reach the server twice, or after the object has changed.

use std::sync::Arc;

use axum::http::{Method, Request, StatusCode};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, Client, api::Patch, client::Body};
use parking_lot::Mutex;
use podindex::{
    loan::Terms,
    runtime::{FakeCluster, Watch, Wiring},
};
use serde_json::{Value, json};

use super::lender::*;

#[derive(Clone, Copy)]
enum Race {
    /// The same patch has been stored already.
    Repeated,
    /// Someone has scaled the Deployment to this many replicas.
    ScaledTo(i32),
}

/// Lets `race` happen just before the first patch that is no dry run, and notes the replies to those.
fn racing(cluster: &FakeCluster, race: Race, replies: &Arc<Mutex<Vec<StatusCode>>>) -> Client {
    let (client, replies) = (cluster.client(), Arc::clone(replies));
    let answer = move |request: Request<Body>| {
        let (client, replies) = (client.clone(), Arc::clone(&replies));
        async move {
            let is_dry = request.uri().query().is_some_and(|it| it.contains("dryRun"));
            if is_dry || request.method() != Method::PATCH {
                return client.send(request).await;
            }
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            let request = || Request::from_parts(head.clone(), body.to_vec().into());
            let is_first = replies.lock().is_empty();
            match race {
                Race::Repeated if is_first => {
                    assert_eq!(client.send(request()).await?.status(), StatusCode::OK);
                }
                Race::ScaledTo(replicas) if is_first => {
                    let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
                    let deployments = Api::<Deployment>::namespaced(client.clone(), "a");
                    deployments.patch("web", &Default::default(), &patch).await?;
                }
                _ => {}
            }
            let reply = client.send(request()).await?;
            replies.lock().push(reply.status());
            Ok(reply)
        }
    };
    Client::new(tower::service_fn(answer), "a")
}

/// What is left of a Deployment with 3 replicas after a loan that began with `race`.
async fn returned_after(race: Race) -> Value {
    let (cluster, replies) = (FakeCluster::strict(), Arc::default());
    cluster.add(deployment(3)).unwrap();
    let holder = cluster.add(window()).unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
    let objects = Watch::<Deployment>::new(racing(&cluster, race, &replies));
    let loans = wiring.loans(objects, FINALIZER, |holder| {
        Ok(Terms::match_everything(holder, &())?.set(["spec", "replicas"], 0)?)
    });
    cluster.start(wiring);
    let stored = || cluster.list::<Deployment>().unwrap().remove(0);

    assert_eq!(loans.sync(&holder).await.unwrap().unwrap().held.len(), 1);
    assert!(replies.lock()[0].is_client_error());
    assert_eq!(stored().spec, deployment(0).spec);

    let holders = Api::<ConfigMap>::namespaced(cluster.client(), "a");
    holders.delete("window", &Default::default()).await.unwrap();
    loans.sync(&holders.get("window").await.unwrap()).await.unwrap();
    content(stored())
}

#[tokio::test]
async fn a_repeated_patch_cannot_overwrite_the_saved_original() {
    assert_eq!(returned_after(Race::Repeated).await, content(deployment(3)));
}

#[tokio::test]
async fn a_change_just_before_the_patch_becomes_the_original() {
    assert_eq!(returned_after(Race::ScaledTo(5)).await, content(deployment(5)));
}
