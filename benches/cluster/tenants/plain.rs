//! The twin of `examples/tenant/controller.rs` on plain kube, with the same manifests.
//!
//! It watches only labelled children, most of them as metadata, and predicates drop the events that do not
//! matter. It lists to prune, as most operators do. It does less than the example: it looks for the optional
//! kind only at its start, retries at a fixed pace, takes any object of the right name or label for its own,
//! and misses a Job or a Deployment that is deleted by hand, since the predicates drop that too.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::core::PartialObjectMeta as Meta;
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{Controller, WatchStreamExt, predicates, reflector, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::tenant_support::manifests::{LABEL, PodMonitor, Tenant, available, has_succeeded};

trait Child: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize> Child for K {}

struct Context {
    client: Client,
    has_monitors: bool,
}

pub async fn run(client: Client) -> kube::Result<()> {
    let has_monitors =
        match Api::<PodMonitor>::all(client.clone()).list(&ListParams::default().limit(1)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => false,
            listed => listed.map(|_| true)?,
        };
    let (store, writer) = reflector::store();
    let tenants = watcher(Api::<Tenant>::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .reflect(writer)
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    let ours = watcher::Config::default().labels(LABEL);
    let jobs = watcher(Api::<Job>::all(client.clone()), ours.clone()).default_backoff();
    let apps = watcher(Api::<Deployment>::all(client.clone()), ours.clone()).default_backoff();
    let job_state = |job: &Job| Some(u64::from(has_succeeded(job)));
    let app_state =
        |app: &Deployment| Some((app.meta().generation? as u64) << 32 | available(app) as u64);
    let mut controller = Controller::for_stream(tenants, store)
        .with_config(Config::default().concurrency(64))
        .watches(Api::<Meta<Namespace>>::all(client.clone()), ours.clone(), owner)
        .watches(Api::<Meta<ConfigMap>>::all(client.clone()), ours.clone(), owner)
        .watches_stream(
            jobs.touched_objects().predicate_filter(job_state, Default::default()),
            owner,
        )
        .watches_stream(
            apps.touched_objects().predicate_filter(app_state, Default::default()),
            owner,
        );
    if has_monitors {
        controller = controller.watches(Api::<Meta<PodMonitor>>::all(client.clone()), ours, owner);
    }
    let retry = |_, _: &kube::Error, _| Action::requeue(Duration::from_secs(5));
    controller.run(reconcile, retry, Arc::new(Context { client, has_monitors })).count().await;
    Ok(())
}

/// `owns` would queue a cluster-scoped owner once more under its child's namespace.
fn owner(child: impl Resource) -> Option<ObjectRef<Tenant>> {
    child.labels().get(LABEL).map(|name| ObjectRef::new(name))
}

async fn reconcile(tenant: Arc<Tenant>, context: Arc<Context>) -> kube::Result<Action> {
    let (client, home) = (&context.client, tenant.home_name());
    let bad = kube::Error::SerdeError;
    if tenant.meta().deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    apply(&Api::all(client.clone()), &tenant, tenant.home().map_err(bad)?).await?;
    apply_all(&Api::namespaced(client.clone(), &home), &tenant, tenant.config_maps().map_err(bad)?)
        .await?;
    if context.has_monitors {
        apply(&Api::namespaced(client.clone(), &home), &tenant, tenant.monitor().map_err(bad)?)
            .await?;
    }

    let mut status = tenant.status.clone().unwrap_or_default();
    let (apps, wanted) =
        (Api::namespaced(client.clone(), &home), tenant.deployment().map_err(bad)?);
    let app = match apply(&apps, &tenant, wanted.clone()).await {
        Err(kube::Error::Api(refusal)) if refusal.message.contains("field is immutable") => {
            apps.delete(&wanted.name_any(), &DeleteParams::background()).await?;
            apply(&apps, &tenant, wanted).await?
        }
        applied => applied?,
    };
    status.available = available(&app);
    let jobs = Api::namespaced(client.clone(), &home);
    if status.set_up_for != tenant.metadata.generation
        && apply_all(&jobs, &tenant, vec![tenant.job().map_err(bad)?])
            .await?
            .iter()
            .any(has_succeeded)
    {
        status.set_up_for = tenant.metadata.generation;
    }
    if tenant.status.as_ref() != Some(&status) {
        let patch = Patch::Merge(json!({"status": status}));
        Api::<Tenant>::all(client.clone())
            .patch_status(&tenant.name_any(), &Default::default(), &patch)
            .await?;
    }
    Ok(Action::await_change())
}

async fn apply<K: Child>(api: &Api<K>, tenant: &Tenant, mut child: K) -> kube::Result<K> {
    child.owner_references_mut().extend(tenant.controller_owner_ref(&()));
    let params = PatchParams::apply("tenant-operator").force();
    api.patch(&child.name_any(), &params, &Patch::Apply(&child)).await
}

async fn apply_all<K: Child>(
    api: &Api<K>,
    tenant: &Tenant,
    wanted: Vec<K>,
) -> kube::Result<Vec<K>> {
    let mut applied = Vec::new();
    for child in wanted {
        applied.push(apply(api, tenant, child).await?);
    }
    let ours = ListParams::default().labels(&format!("{LABEL}={}", tenant.name_any()));
    for child in api.list_metadata(&ours).await? {
        if applied.iter().all(|it| it.uid() != child.uid()) {
            api.delete(&child.name_any(), &DeleteParams::background()).await?;
        }
    }
    Ok(applied)
}
