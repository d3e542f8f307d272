//! Correct controllers, for which the check of losses must raise no alarm.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::controller::Action,
};
use podindex::{
    claim::Rules,
    runtime::{Children, Error, Watch, Wiring, simulation::Simulation},
};
use serde_json::{Value, json};

use crate::support::*;

async fn reconcile(
    owner: Arc<ConfigMap>,
    services: Arc<Children<ConfigMap, Service>>,
) -> Result<Action, Error> {
    let text = owner.data.as_ref().unwrap()["services"].as_str();
    let wanted: Vec<Service> = serde_json::from_str(text).unwrap();
    if let Some(mine) = services.sync(&owner).await? {
        mine.apply_all(&wanted).await?;
    }
    Ok(Action::await_change())
}

fn with_ports(ports: Value) -> Value {
    json!([{"metadata": {"name": "s"}, "spec": {"ports": ports}}])
}

/// An admin makes `edit` to the Service, and then the owner asks for `next`.
fn run(edit: Value, next: Value) {
    let controller = |client: Client| async move {
        let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(client.clone()));
        let services = wiring.claims(Watch::new(client), |it| Ok(Rules::named(it, &())?));
        wiring.run(reconcile, Arc::new(services)).await
    };
    let simulation = Simulation::new(controller).scenario(move |cluster, _| {
        let (edit, next) = (edit.clone(), next.clone());
        async move {
            let data = |services: &Value| json!({"services": services.to_string()});
            let first = data(&with_ports(json!([{"name": "http", "port": 80}])));
            let owner = json!({"metadata": {"namespace": "a", "name": "o"}, "data": first});
            cluster.add(parse::<ConfigMap>(owner))?;
            let services = Api::<Service>::namespaced(cluster.client(), "a");
            while services.get_opt("s").await?.is_none() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            let admin = PatchParams::apply("admin");
            services.patch("s", &admin, &Patch::Merge(&edit)).await?;
            let owners = Api::<ConfigMap>::namespaced(cluster.client(), "a");
            owners.patch("o", &admin, &Patch::Merge(json!({"data": data(&next)}))).await?;
            Ok(())
        }
    });
    if let Err(found) = simulation.run(0..5) {
        panic!("seed {}: {}", found.seed, found.reason);
    }
}

#[test]
fn a_harmless_edit_is_no_loss() {
    run(json!({"metadata": {"labels": {"a": "b"}}}), json!([]));
}

#[test]
fn undoing_a_renumbered_port_is_no_loss() {
    let edit = json!({"spec": {"ports": [{"name": "http", "port": 81}]}});
    run(edit, with_ports(json!([{"name": "http", "port": 80}])));
}

#[test]
fn pruning_after_managed_fields_were_cleared_is_no_loss() {
    run(json!({"metadata": {"managedFields": [{}]}}), json!([]));
}

#[test]
fn forcing_a_field_of_a_port_without_a_protocol_is_no_loss() {
    let ports = |target| json!([{"name": "http", "port": 80}, {"name": "b", "port": 81, "targetPort": target}]);
    run(json!({"spec": {"ports": ports(1)}}), with_ports(ports(2)));
}
