use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    Api, Client, CustomResource, Resource, ResourceExt,
    core::NamespaceResourceScope,
    runtime::{
        WatchStreamExt, applier,
        controller::{Action, trigger_self},
        finalizer::{Event, finalizer},
        reflector, watcher,
    },
};
use podindex::{
    Index, Owner, Scope, Selector,
    loan::{self, Terms},
    runtime::{self, FeedError},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "MaintenanceWindow", namespaced)]
pub struct MaintenanceWindowSpec {
    pub selector: LabelSelector,
}

const FINALIZER: &str = "example.com/give-back";

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Error(anyhow::Error);

struct Context {
    client: Client,
    deployments: Index<Deployment>,
}

pub async fn run(client: Client, scope: Scope<'_>) -> Result<()> {
    let (deployments, (store, store_writer)) = (Index::new(), reflector::store());

    let windows = watcher(api(&client, scope), Default::default()).default_backoff();
    let changed = trigger_self(windows.reflect(store_writer).applied_objects(), ());
    let events = watcher(api(&client, scope), Default::default()).default_backoff();
    let changes = runtime::feed_index(deployments.writer(scope)?, events);
    let selector_of = |window: &MaintenanceWindow| Selector::try_from(&window.spec.selector).ok();
    let woken = runtime::wake_holders(changes, store.clone(), (), selector_of);

    let context = Arc::new(Context { client, deployments });
    let reconciles = applier(
        |window, context| reconcile(window, context).boxed(),
        |_, _, _| Action::requeue(Duration::from_secs(5)),
        Arc::clone(&context),
        store,
        stream::select(changed.map_err(FeedError::from), woken.map_ok(Into::into)),
        Default::default(),
    )
    .for_each(async |result| {
        drop(result.map_err(|it| tracing::warn!("{:#}", anyhow::anyhow!(it))))
    });

    let sweeps = async {
        loop {
            let swept = give_back_stranded(&context, scope).await;
            let swept = swept.inspect_err(|error| tracing::warn!("{error:#}"));
            tokio::time::sleep(Duration::from_secs(if swept.is_ok() { 60 } else { 5 })).await;
        }
    };
    tokio::select! { () = reconciles => Ok(()), never = sweeps => never }
}

async fn reconcile(
    window: Arc<MaintenanceWindow>,
    context: Arc<Context>,
) -> Result<Action, kube::runtime::finalizer::Error<Error>> {
    let windows = Api::namespaced(context.client.clone(), &window.namespace().unwrap_or_default());
    finalizer(&windows, FINALIZER, window, |event| async {
        match event {
            Event::Apply(window) => hold(&window, &context).await,
            Event::Cleanup(window) => give_back(&window, &context.client).await,
        }
        .map_err(Error)
    })
    .await
}

async fn hold(window: &MaintenanceWindow, context: &Context) -> Result<Action> {
    context.deployments.wait_until_ready().await?;
    let selector = Selector::try_from(&window.spec.selector)?;
    let terms = Terms::new(window, &(), selector)?.set(["spec", "replicas"], 0)?;
    let scope = terms.holder().scope();
    let plan = terms.plan(&context.deployments.list(scope));
    for taken in &plan.taken {
        tracing::info!("{} is held by {}", taken.object.name_any(), taken.holder);
    }
    runtime::loan(&api(&context.client, scope), plan).await?;
    Ok(Action::requeue(Duration::from_secs(300)))
}

async fn give_back(window: &MaintenanceWindow, client: &Client) -> Result<Action> {
    // A selector that has been edited into nonsense must not keep the window from closing.
    let selector = Selector::try_from(&window.spec.selector).ok().filter(|it| !it.is_everything());
    let terms = Terms::new(window, &(), selector)?;
    // The finalizer goes after this, so do not trust a cache that may lack the latest loan.
    let deployments: Api<Deployment> = api(client, terms.holder().scope());
    let fresh: Vec<_> =
        deployments.list(&Default::default()).await?.into_iter().map(Arc::new).collect();
    runtime::loan(&deployments, terms.plan(&fresh)).await?;
    Ok(Action::await_change())
}

/// For windows whose finalizer was removed by hand.
async fn give_back_stranded(context: &Context, scope: Scope<'_>) -> Result<()> {
    context.deployments.wait_until_ready().await?;
    // In this order, the holder of every loan seen here is older than the list of windows.
    let deployments = context.deployments.list(scope);
    let windows: Api<MaintenanceWindow> = api(&context.client, scope);
    let windows = windows.list_metadata(&Default::default()).await?;
    let has_vanished = |holder: &Owner| {
        (holder.group(), holder.kind())
            == (&MaintenanceWindow::group(&()), &MaintenanceWindow::kind(&()))
            && windows.iter().all(|window| window.metadata.uid.as_deref() != Some(holder.uid()))
    };
    let plan = loan::stranded(&deployments, has_vanished);
    Ok(runtime::loan(&api(&context.client, scope), plan).await?)
}

fn api<K>(client: &Client, scope: Scope<'_>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    match scope {
        Scope::All => Api::all(client.clone()),
        Scope::Namespace(namespace) => Api::namespaced(client.clone(), namespace),
    }
}
