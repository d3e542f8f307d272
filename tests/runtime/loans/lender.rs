//! A cluster with one object to lend, in which the test takes the place of the reconciler.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::{ControllerRevision, Deployment},
    core::v1::ConfigMap,
};
use kube::{
    Api, CustomResource, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use parking_lot::Mutex;
use podindex::{
    Selector,
    loan::{ErrorKind, FieldError, Terms},
    runtime::{Error, FakeCluster, Holdings, Loans, Watch, Wiring},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::support::*;

pub const FINALIZER: &str = "example.com/give-back";

/// Adds a loan's fields to its terms.
pub trait Overrides: Fn(Terms) -> Result<Terms, FieldError> + Send + 'static {}
impl<F: Fn(Terms) -> Result<Terms, FieldError> + Send + 'static> Overrides for F {}

/// The parts of `path` are joined by dots.
pub fn setting(path: &'static str, value: impl Into<Value>) -> impl Overrides {
    let value = value.into();
    move |terms: Terms| terms.set(path.split('.'), value.clone())
}

pub fn scale_to(replicas: i32) -> impl Overrides {
    setting("spec.replicas", replicas)
}

/// The usual holder.
pub fn window() -> ConfigMap {
    object("a/window")
}

/// The object `a/web`, which holders select.
pub fn web<K: DeserializeOwned>(mut fields: Value) -> K {
    fields["metadata"] = json!(object::<ConfigMap>("a/web").with_label("app", "web").metadata);
    parse(fields)
}

pub fn deployment(replicas: i32) -> Deployment {
    web(json!({"spec": {"replicas": replicas}}))
}

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced, schema = "disabled")]
pub struct WidgetSpec {
    #[serde(flatten)]
    anything: Map<String, Value>,
}

pub fn widget(spec: Value) -> Widget {
    web(json!({"spec": spec}))
}

/// `object` without the metadata that the server changes by itself.
pub fn content(object: impl Serialize) -> Value {
    let mut object = json!(object);
    for field in ["creationTimestamp", "generation", "managedFields", "resourceVersion"] {
        object["metadata"].as_object_mut().unwrap().remove(field);
    }
    object
}

/// Why the one object could be neither borrowed nor given back.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorKind {
    let error = result.unwrap_err();
    let Error::Loan(refusal) = &error else { panic!("{error:?}") };
    refusal.kind.clone()
}

/// Holders are ConfigMaps. They select `app=web`, or what their annotation `selector` says.
pub struct Lender {
    pub cluster: FakeCluster,
    pub loans: Loans<ConfigMap, DynamicObject>,
    objects: Api<DynamicObject>,
    overrides: Arc<Mutex<Box<dyn Overrides>>>,
}

impl Lender {
    pub fn of<K>(object: &K) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned,
    {
        let lender = Self::empty(ApiResource::erase::<K>(&()), |_| {});
        lender.cluster.add(object.clone()).unwrap();
        lender
    }

    /// With no object yet. The cache has each one as `trim` leaves it.
    pub fn empty(
        kind: ApiResource,
        trim: impl Fn(&mut DynamicObject) + Send + Sync + 'static,
    ) -> Self {
        let cluster = FakeCluster::strict();
        let objects = Api::namespaced_with(cluster.client(), "a", &kind);
        let overrides = Arc::new(Mutex::new(Box::new(Ok) as Box<dyn Overrides>));
        let current = Arc::clone(&overrides);

        let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
        let watch = Watch::new_with(cluster.client(), kind).trim(trim);
        let loans = wiring.loans(watch, FINALIZER, move |holder| {
            let selector = holder.annotations().get("selector").map_or("app=web", String::as_str);
            let terms = Terms::new(holder, &(), selector.parse::<Selector>()?)?;
            Ok(current.lock()(terms)?)
        });
        cluster.start(wiring);
        Self { cluster, loans, objects, overrides }
    }

    /// Reconciles the window with these overrides, after adding it if need be.
    pub async fn borrow(&self, overrides: impl Overrides) -> Result<Holdings, Error> {
        *self.overrides.lock() = Box::new(overrides);
        if !self.has_holder("window").await {
            self.cluster.add(window())?;
        }
        self.sync("window").await
    }

    /// Deletes the window, and reconciles it.
    pub async fn give_back(&self) -> Result<(), Error> {
        self.close("window").await
    }

    /// Adds `holder` as an earlier run of the controller has left it.
    pub fn add_holder_with_finalizer(&self, mut holder: ConfigMap) {
        holder.finalizers_mut().push(FINALIZER.to_owned());
        self.cluster.add(holder).unwrap();
    }

    pub async fn sync(&self, holder: &str) -> Result<Holdings, Error> {
        let holdings = self.loans.sync(&self.holders().get(holder).await?).await?;
        Ok(holdings.expect("a live holder, and caches that never lag"))
    }

    /// The holder is gone afterwards, unless this fails.
    pub async fn close(&self, holder: &str) -> Result<(), Error> {
        self.holders().delete(holder, &Default::default()).await?;
        let outcome = self.loans.sync(&self.holders().get(holder).await?).await;
        assert_eq!(self.has_holder(holder).await, outcome.is_err(), "{outcome:?}");
        outcome.map(drop)
    }

    pub fn holders(&self) -> Api<ConfigMap> {
        Api::namespaced(self.cluster.client(), "a")
    }

    async fn has_holder(&self, name: &str) -> bool {
        self.holders().get_opt(name).await.unwrap().is_some()
    }

    pub async fn create(&self, object: &DynamicObject) {
        let mut object = object.clone();
        object.metadata.resource_version = None;
        self.objects.create(&Default::default(), &object).await.unwrap();
    }

    pub async fn get(&self) -> DynamicObject {
        self.objects.get("web").await.unwrap()
    }

    pub async fn content(&self) -> Value {
        content(self.get().await)
    }

    pub async fn spec(&self) -> Value {
        self.content().await["spec"].take()
    }

    /// Someone else sends this merge patch.
    pub async fn edit(&self, patch: Value) {
        let params =
            PatchParams { field_manager: Some("someone".to_owned()), ..Default::default() };
        self.objects.patch("web", &params, &Patch::Merge(patch)).await.unwrap();
    }

    pub fn copies(&self) -> Vec<ControllerRevision> {
        self.cluster.list().unwrap()
    }

    pub async fn delete_copies(&self) {
        let copies = Api::<ControllerRevision>::namespaced(self.cluster.client(), "a");
        copies.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    }
}
