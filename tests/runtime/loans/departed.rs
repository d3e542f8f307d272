//! Holders that the watch does not show.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, runtime::watcher::Config};
use podindex::{
    loan::Terms,
    runtime::{Watch, Wiring},
};

use crate::{harness::server::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_holder_without_loans_that_left_the_watch_before_a_restart_can_be_deleted() {
    let server = Server::new();
    let mut holder = object::<ConfigMap>("a/holder");
    holder.metadata.finalizers = Some(vec!["example.com/loan".to_owned()]);
    server.cluster.add(holder).unwrap();
    let mut wiring = Wiring::new(
        "test",
        Watch::<ConfigMap>::new(server.client()).config(Config::default().labels("ours")),
    );
    let _loans =
        wiring.loans(Watch::<Deployment>::new(server.client()), "example.com/loan", |it| {
            Ok(Terms::match_everything(it, &())?)
        });
    let _running = wiring.start();
    pass(10).await;
    Api::<ConfigMap>::namespaced(server.cluster.client(), "a")
        .delete("holder", &Default::default())
        .await
        .unwrap();
    pass(90).await;
    assert_eq!(server.cluster.list::<ConfigMap>().unwrap(), []);
}
