use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job};
use kube::{Client, Resource, api::Patch, runtime::controller::Action};
use podindex::claim::Rules;
use podindex::runtime::{Children, Error, Owners, SyncAll, Watch, Wiring};
use serde_json::json;

use super::manifests::{PodMonitor, Tenant, available, has_succeeded};

pub struct Context {
    tenants: Owners<Tenant>,
    homes: Children<Tenant, Namespace>,
    configs: Children<Tenant, ConfigMap>,
    jobs: Children<Tenant, Job>,
    apps: Children<Tenant, Deployment>,
    monitors: Children<Tenant, PodMonitor>,
}

pub fn wire(client: Client) -> (Wiring<Tenant>, Arc<Context>) {
    let mut wiring = Wiring::new("tenant-operator", Watch::new(client));
    let context = Context {
        tenants: wiring.owners(),
        homes: wiring.claims(wiring.watch(), rules),
        configs: wiring.claims(wiring.watch(), rules),
        jobs: wiring.claims(wiring.watch(), rules),
        apps: wiring.claims(wiring.watch(), rules),
        monitors: wiring.claims(wiring.watch().optional(), rules),
    };
    (wiring, Arc::new(context))
}

fn rules<K: Resource>(tenant: &Tenant) -> Result<Rules<K>, Error> {
    Ok(Rules::named(tenant, &())?)
}

pub async fn reconcile(tenant: Arc<Tenant>, context: Arc<Context>) -> anyhow::Result<Action> {
    let Context { tenants, homes, configs, jobs, apps, monitors } = &*context;
    let synced = (homes, configs, jobs, apps, monitors).sync(&tenant).await?;
    let Some((homes, configs, jobs, apps, monitors)) = synced else {
        return Ok(Action::await_change());
    };
    if homes.apply(&tenant.home()?).await?.is_none() {
        return Ok(Action::await_change());
    }
    configs.apply_all(&tenant.config_maps()?).await?;

    let mut status = tenant.status.clone().unwrap_or_default();
    let app = apps.apply_or_recreate(&tenant.deployment()?).await?;
    status.available = app.map_or(0, |app| available(&app));
    // The status remembers the success, so a Job that is cleaned up does not run again.
    if status.set_up_for != tenant.metadata.generation
        && jobs.apply_all(&[tenant.job()?]).await?.iter().any(|job| has_succeeded(job))
    {
        status.set_up_for = tenant.metadata.generation;
    }
    if tenant.status.as_ref() != Some(&status) {
        tenants.patch_status(&tenant, &Patch::Merge(json!({"status": status}))).await?;
    }
    // Last, since the server refuses it while its definition is being deleted.
    if monitors.is_installed() {
        monitors.apply(&tenant.monitor()?).await?;
    }
    Ok(Action::await_change())
}
