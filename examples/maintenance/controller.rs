use std::sync::Arc;

use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::runtime::controller::Action;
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
        Ok(Terms::new(window, &(), selector)?.ignore_controlled().set(["spec", "replicas"], 0)?)
    });
    wiring.run(reconcile, Arc::new(loans)).await;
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
