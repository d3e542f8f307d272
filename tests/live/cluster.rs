//! A namespace of its own for each test, on a control plane that is certainly a throw-away one.

use std::{fmt::Debug, future::Future, net::IpAddr, time::Duration};

use axum::http::{Request, Uri};
use k8s_openapi::{
    api::{
        authorization::v1::SelfSubjectAccessReview,
        core::v1::{Namespace, Pod},
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Config, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams},
    client::Body,
    config::Kubeconfig,
    core::NamespaceResourceScope,
};
use podindex::Index;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::support::*;

pub trait Object:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}
impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

pub struct Cluster {
    pub config: Config,
    pub client: Client,
    pub namespace: String,
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[test]
fn only_loopback_addresses_pass_the_guard() {
    let passes = |url: &str| is_loopback(&url.parse().unwrap());
    assert!(passes("https://127.0.0.1:6443") && passes("https://[::1]:6443"));
    assert!(!passes("https://192.0.2.1") && !passes("https://127.0.0.1.example.com"));
}

impl Cluster {
    pub async fn new(test: &str) -> Self {
        // Never ~/.kube/config: kind and minikube listen on loopback too.
        let kubeconfig =
            Kubeconfig::from_env().unwrap().expect("run under tests/tools/control-plane");
        let context = kubeconfig.current_context.clone();
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        assert!(
            is_loopback(&config.cluster_url),
            "refusing {}: not on loopback",
            config.cluster_url
        );
        assert_eq!(
            context.as_deref(),
            Some("local"),
            "refusing a context that is not control-plane's"
        );
        (config.proxy_url, config.default_retry) = (None, false);

        let client = Client::try_from(config.clone()).unwrap();
        let namespace = json!({"metadata": {"generateName": format!("{test}-")}});
        let namespace: Namespace = create(&Api::all(client.clone()), namespace).await;
        Self { config, client, namespace: namespace.name_any() }
    }

    pub fn api<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn all<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub async fn create<K: Object<Scope = NamespaceResourceScope>>(&self, object: Value) -> K {
        create(&self.api(), object).await
    }

    pub async fn create_pod(&self, metadata: Value) -> Pod {
        self.create(json!({"metadata": metadata, "spec": pod_spec()})).await
    }

    pub async fn list<K: Object<Scope = NamespaceResourceScope>>(&self) -> Vec<K> {
        self.api().list(&Default::default()).await.unwrap().items
    }

    pub async fn snapshot<K: Object<Scope = NamespaceResourceScope>>(&self) -> Index<K> {
        index_of(self.list().await).0
    }

    pub async fn install<K: Object + CustomResourceExt>(&self) {
        let (definitions, crd) = (self.all::<CustomResourceDefinition>(), Patch::Apply(K::crd()));
        definitions.patch(K::crd_name(), &PatchParams::apply("tests"), &crd).await.unwrap();
        eventually(async || self.all::<K>().list(&Default::default()).await.is_ok()).await;
    }

    /// A client with only the RBAC rules that an example's documentation asks for.
    pub async fn client_for(&self, example: &str) -> Client {
        let rules = example.lines().filter_map(|line| line.strip_prefix("//! - {apiGroups"));
        let rules =
            rules.map(|rule| serde_saphyr::from_str(&format!("{{apiGroups{rule}")).unwrap());
        let (rules, name): (Vec<Value>, _) = (rules.collect(), &self.namespace);
        create::<ClusterRole>(&self.all(), json!({"metadata": {"name": name}, "rules": rules}))
            .await;
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": name}],
        });
        create::<ClusterRoleBinding>(&self.all(), binding).await;

        let mut config = self.config.clone();
        config.auth_info.impersonate = Some(name.clone());
        let client = Client::try_from(config).unwrap();
        let (reviews, rule) = (Api::<SelfSubjectAccessReview>::all(client.clone()), &rules[0]);
        let access = json!({"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": "list"});
        let review = json!({"spec": {"resourceAttributes": access}});
        eventually(async || {
            json!(create(&reviews, review.clone()).await)["status"]["allowed"] == true
        })
        .await;
        client
    }
}

pub fn pod_spec() -> Value {
    json!({"containers": [{"name": "app", "image": "app"}]})
}

pub fn deployment(name: &str, app: &str, replicas: i32) -> Value {
    let labels = json!({"deployment": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec()});
    json!({
        "metadata": {"name": name, "labels": {"app": app}},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    })
}

pub async fn create<K: Object>(api: &Api<K>, object: Value) -> K {
    api.create(&Default::default(), &parse(object)).await.unwrap()
}

pub async fn merge<K: Object>(api: &Api<K>, name: &str, patch: Value) -> K {
    api.patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap()
}

#[track_caller]
pub fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    let poll = async move {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    async move {
        let outcome = tokio::time::timeout(Duration::from_secs(120), poll).await;
        outcome.unwrap_or_else(|_| panic!("the condition at {caller} never held"));
    }
}

/// Runs `test` beside something that must not end by itself, and then drops that.
pub async fn beside<T>(background: impl Future<Output: Debug>, test: impl Future<Output = T>) -> T {
    tokio::select! {
        ended = Box::pin(background) => panic!("the background task ended: {ended:?}"),
        output = test => output,
    }
}

/// A client whose requests first go through `intercept`. One that it returns `None` for hangs.
pub fn intercepted(
    client: Client,
    mut intercept: impl FnMut(Request<Body>) -> Option<Request<Body>> + Send + 'static,
) -> Client {
    let service = tower::service_fn(move |request| {
        let (client, request) = (client.clone(), intercept(request));
        async move {
            match request {
                Some(request) => client.send(request).await,
                None => std::future::pending().await,
            }
        }
    });
    Client::new(service, "unused")
}
