use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::runtime::{
    applier,
    controller::{Action, Config},
};
use podindex::runtime::{Error, Loans, Watch, Wiring};
use podindex::{Selector, loan::Terms};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, kube::CustomResource, Deserialize, schemars::JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "MaintenanceWindow", namespaced)]
pub struct MaintenanceWindowSpec {
    pub selector: LabelSelector,
}

pub async fn run(windows: Watch<MaintenanceWindow>, deployments: Watch<Deployment>) {
    let mut wiring = Wiring::new("maintenance-controller", windows);
    let loans = wiring.loans(deployments, "example.com/give-back", |window| {
        let selector = Selector::try_from(&window.spec.selector)?;
        Ok(Terms::new(window, &(), selector)?.set(["spec", "replicas"], 0)?)
    });
    let (store, triggers) = wiring.start();
    let reconciler = |window, loans| reconcile(window, loans).boxed();
    let retry = |_, _: &Error, _| Action::requeue(Duration::from_secs(5));
    applier(reconciler, retry, Arc::new(loans), store, triggers, Config::default().concurrency(64))
        .for_each(async |result| {
            if let Err(error) = result {
                tracing::warn!("{error}");
            }
        })
        .await;
}

async fn reconcile(
    window: Arc<MaintenanceWindow>,
    loans: Arc<Loans<MaintenanceWindow, Deployment>>,
) -> Result<Action, Error> {
    for (deployment, holder) in loans.sync(&window).await?.unwrap_or_default().taken {
        tracing::info!("{deployment} is held by {holder}");
    }
    Ok(Action::await_change())
}
