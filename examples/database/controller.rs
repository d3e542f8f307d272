use std::{collections::BTreeMap, hash::Hasher, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::runtime::{controller::Action, reflector::ObjectRef};
use kube::{Client, Resource, ResourceExt, api::Patch};
use podindex::runtime::{Children, Claimed, Error, Owners, References, SyncAll, Watch, Wiring};
use podindex::{Selector, SlimPod, claim::Rules, pod::PodView};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const LABEL: &str = "example.com/database";
const REVISION: &str = "example.com/revision";
const KEEP_VOLUMES: &str = "example.com/keep-volumes";

#[derive(Clone, Debug, kube::CustomResource, Deserialize, schemars::JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Database", namespaced, status = "Status")]
pub struct DatabaseSpec {
    pub replicas: u8,
    pub image: String,
    pub config: BTreeMap<String, String>,
    /// The name of a Secret, whose keys become environment variables.
    pub secret: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, schemars::JsonSchema, Serialize)]
pub struct Status {
    /// The pods that are ready and up to date.
    pub ready: u8,
    pub problem: Option<String>,
}

pub struct Context {
    databases: Owners<Database>,
    secrets: References<Database, Secret>,
    pods: Children<Database, SlimPod>,
    volumes: Children<Database, PersistentVolumeClaim>,
    services: Children<Database, Service>,
    configs: Children<Database, ConfigMap>,
    budgets: Children<Database, PodDisruptionBudget>,
}

pub fn wire(client: Client, namespaces: &[String]) -> (Wiring<Database>, Arc<Context>) {
    let all = Watch::<Database>::new(client);
    let databases = if namespaces.is_empty() { all } else { all.namespaces(namespaces) };
    let mut wiring = Wiring::new("database-operator", databases);
    let context = Context {
        databases: wiring.owners(),
        secrets: wiring.references(wiring.watch(), |db| [ObjectRef::new(&db.spec.secret)]),
        pods: wiring.claims(wiring.watch(), pod_rules),
        volumes: wiring.claims(wiring.watch(), volume_rules),
        services: wiring.claims(wiring.watch(), rules),
        configs: wiring.claims(wiring.watch(), rules),
        budgets: wiring.claims(wiring.watch(), rules),
    };
    (wiring, Arc::new(context))
}

fn label(db: &Database) -> Result<Selector, Error> {
    Ok(Selector::from_labels([(LABEL, db.name_any())])?)
}

/// Others copy labels, as `kubectl expose` does, so an orphan also needs the right name.
fn rules<K: Resource>(db: &Database) -> Result<Rules<K>, Error> {
    let name = db.name_any();
    Ok(Rules::named(db, &())?.adopting(label(db)?)?.require(move |it: &K| it.name_any() == name))
}

fn pod_rules(db: &Database) -> Result<Rules<SlimPod>, Error> {
    let prefix = format!("{}-", db.name_any());
    let has_ordinal = move |pod: &SlimPod| {
        pod.name_any().strip_prefix(&prefix).is_some_and(|ordinal| ordinal.parse::<u8>().is_ok())
    };
    Ok(Rules::named(db, &())?.adopting(label(db)?)?.require(has_ordinal).ignore_inactive())
}

/// Volumes outlive their database.
fn volume_rules(db: &Database) -> Result<Rules<PersistentVolumeClaim>, Error> {
    Ok(Rules::tied(db, &())?.adopting(label(db)?)?)
}

pub async fn reconcile(db: Arc<Database>, context: Arc<Context>) -> Result<Action, Error> {
    if db.meta().deletion_timestamp.is_some() {
        // An older database has this finalizer, and may still control its volumes.
        if db.finalizers().iter().any(|name| name == KEEP_VOLUMES) {
            context.volumes.let_go(&db).await?;
            context.databases.remove_finalizer(&db, KEEP_VOLUMES).await?;
        }
        return Ok(Action::await_change());
    }
    let outcome = converge(&db, &context).await;
    let status = match &outcome {
        Ok(ready) => ready.map(|ready| Status { ready, problem: None }),
        Err(error) if error.is_transient() => None,
        Err(error) => Some(Status {
            problem: Some(error.to_string()),
            ..db.status.clone().unwrap_or_default()
        }),
    };
    if status.is_some() && status != db.status {
        context.databases.patch_status(&db, &Patch::Merge(json!({"status": status}))).await?;
    }
    outcome.map(|_| Action::await_change())
}

/// Returns how many pods are ready and up to date, unless the caches cannot be trusted yet.
async fn converge(db: &Database, context: &Context) -> Result<Option<u8>, Error> {
    let Context { pods, volumes, services, configs, budgets, secrets, .. } = context;
    let synced = (pods, volumes, services, configs, budgets).sync(db).await?;
    let Some((pods, volumes, services, configs, budgets)) = synced else { return Ok(None) };
    let Some(secret) = secrets.read(db).await?.pop() else {
        return Err(Error::other(format!("the Secret {} does not exist", db.spec.secret)));
    };
    services.apply(&service(db)?).await?;
    configs.apply(&config(db)?).await?;
    budgets.apply(&budget(db)?).await?;

    let revision = revision(db, &secret);
    let names: Vec<_> = (0..db.spec.replicas).map(|n| format!("{}-{n}", db.name_any())).collect();
    let mut ready = 0;
    let mut outdated = Vec::new();
    for name in &names {
        volumes.create_if_missing(&volume(db, name)?).await?;
        match pods.named(name) {
            // Little of a pod can be changed, so an outdated one has to be replaced.
            Some(old) if old.annotations().get(REVISION) != Some(&revision) => outdated.push(old),
            _ => {
                let current = pods.create_if_missing(&pod(db, name, &revision)?).await?;
                ready += u8::from(current.is_some_and(|pod| pod.is_ready()));
            }
        }
    }
    for surplus in pods.iter().filter(|pod| !names.contains(&pod.name_any())) {
        pods.delete(surplus).await?;
    }
    roll(&pods, &names, &outdated).await?;
    Ok(Some(ready))
}

/// Replaces one pod: one that is down anyway, or else the last, if all are up.
async fn roll(
    pods: &Claimed<'_, SlimPod>,
    names: &[String],
    outdated: &[&Arc<SlimPod>],
) -> Result<(), Error> {
    let all_are_up = names.iter().all(|name| pods.named(name).is_some_and(|pod| pod.is_ready()));
    if let Some(pod) = outdated.iter().rfind(|pod| all_are_up || !pod.is_ready()) {
        pods.delete_if_unchanged(pod).await?;
    }
    Ok(())
}

/// The Secret's UID is a salt, so that those who can read only pods cannot test a guess at its data.
fn revision(db: &Database, secret: &Secret) -> String {
    let inputs = json!([secret.uid(), secret.data, db.spec.image, db.spec.config]);
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(inputs.to_string().as_bytes());
    format!("{:016x}", hasher.finish())
}

fn pod(db: &Database, name: &str, revision: &str) -> Result<Pod, Error> {
    let container = json!({
        "name": "database",
        "image": db.spec.image,
        "envFrom": [{"secretRef": {"name": db.spec.secret}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "config", "mountPath": "/config"}],
    });
    let volumes = json!([
        {"name": "data", "persistentVolumeClaim": {"claimName": name}},
        {"name": "config", "configMap": {"name": db.name_any()}},
    ]);
    manifest(
        db,
        name,
        json!({
            "metadata": {"annotations": {REVISION: revision}},
            "spec": {"hostname": name, "subdomain": db.name_any(), "containers": [container], "volumes": volumes},
        }),
    )
}

fn volume(db: &Database, name: &str) -> Result<PersistentVolumeClaim, Error> {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    manifest(db, name, json!({"spec": spec}))
}

fn service(db: &Database) -> Result<Service, Error> {
    let spec =
        json!({"clusterIP": "None", "selector": {LABEL: db.name_any()}, "ports": [{"port": 5432}]});
    manifest(db, &db.name_any(), json!({"spec": spec}))
}

fn config(db: &Database) -> Result<ConfigMap, Error> {
    manifest(db, &db.name_any(), json!({"data": db.spec.config}))
}

fn budget(db: &Database) -> Result<PodDisruptionBudget, Error> {
    let selector = json!({"matchLabels": {LABEL: db.name_any()}});
    let spec = json!({"minAvailable": db.spec.replicas.saturating_sub(1), "selector": selector});
    manifest(db, &db.name_any(), json!({"spec": spec}))
}

fn manifest<K: DeserializeOwned>(db: &Database, name: &str, mut object: Value) -> Result<K, Error> {
    object["metadata"]["name"] = json!(name);
    object["metadata"]["labels"] = json!({LABEL: db.name_any()});
    Ok(serde_json::from_value(object)?)
}
