//! A namespace of its own for each test, on a control plane that is certainly a throw-away one.

use std::{fmt::Debug, future::Future, net::IpAddr, time::Duration};

use axum::http::Uri;
use k8s_openapi::{
    api::{
        authorization::v1::SelfSubjectAccessReview,
        core::v1::{Namespace, Pod},
        rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Config, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams},
    config::Kubeconfig,
    core::NamespaceResourceScope,
};
use podindex::{
    Index,
    runtime::{Watch, Watchable},
};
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
        config.proxy_url = None;
        #[cfg(not(kube_3))]
        {
            config.default_retry = false;
        }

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

    /// A watch of this test's namespace.
    pub fn watch<K>(&self, client: &Client) -> Watch<K>
    where
        K: Watchable<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Watch::new(client.clone()).namespaces([&self.namespace])
    }

    /// A client with only the RBAC rules that an example's documentation asks for.
    pub async fn client_for(&self, example: &str) -> Client {
        Client::try_from(self.config_with(documented_rules(example)).await).unwrap()
    }

    /// The configuration of this test's own user, who has `rules` in all namespaces.
    pub async fn config_with(&self, rules: Value) -> Config {
        let binding = self.role_for(&self.namespace, &rules).await;
        create::<ClusterRoleBinding>(&self.all(), binding).await;
        self.wait_for_access(&self.namespace, &rules).await
    }

    /// Gives `user` the `rules` in this namespace only.
    pub async fn grant(&self, user: &str, rules: Value) {
        self.create::<RoleBinding>(self.role_for(user, &rules).await).await;
        self.wait_for_access(user, &rules).await;
    }

    /// Makes a role, and returns a binding for it.
    async fn role_for(&self, user: &str, rules: &Value) -> Value {
        let metadata = json!({"generateName": format!("{user}-")});
        let role = json!({"metadata": metadata, "rules": rules});
        json!({
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": create::<ClusterRole>(&self.all(), role).await.name_any()},
            "subjects": [{"kind": "User", "name": user}],
        })
    }

    async fn wait_for_access(&self, user: &str, rules: &Value) -> Config {
        let mut config = self.config.clone();
        config.auth_info.impersonate = Some(user.to_owned());
        let reviews =
            Api::<SelfSubjectAccessReview>::all(Client::try_from(config.clone()).unwrap());
        let [group, resource, verb] =
            ["apiGroups", "resources", "verbs"].map(|it| &rules[0][it][0]);
        let access = json!({"namespace": self.namespace, "group": group, "resource": resource, "verb": verb});
        let review = json!({"spec": {"resourceAttributes": access}});
        eventually(async || {
            json!(create(&reviews, review.clone()).await)["status"]["allowed"] == true
        })
        .await;
        config
    }
}

pub fn documented_rules(example: &str) -> Value {
    let rules = example.lines().filter_map(|line| line.strip_prefix("//! - {apiGroups"));
    rules
        .map(|rule| serde_saphyr::from_str::<Value>(&format!("{{apiGroups{rule}")).unwrap())
        .collect()
}

pub fn managers(object: &impl Resource) -> Vec<&str> {
    object.meta().managed_fields.iter().flatten().flat_map(|it| it.manager.as_deref()).collect()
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

pub fn claim_spec(size: &str) -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}})
}

/// Of one pod, whose claim of this `size` is deleted with the set.
pub fn stateful_set(name: &str, size: &str) -> Value {
    let mut set = deployment(name, name, 1);
    set["spec"]["volumeClaimTemplates"] =
        json!([{"metadata": {"name": "data"}, "spec": claim_spec(size)}]);
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
    set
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
