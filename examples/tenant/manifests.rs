//! A `Tenant`, and the objects that it should have.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace},
};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Result, Value, json};

pub const LABEL: &str = "example.com/tenant";

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Tenant", status = "Status")]
pub struct TenantSpec {
    pub image: String,
    pub replicas: u16,
    /// It is in the Deployment's selector, which cannot be changed.
    pub tier: String,
    /// The data of each ConfigMap.
    #[serde(default)]
    pub configs: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The last generation whose Job has succeeded.
    pub set_up_for: Option<i64>,
    pub available: i32,
}

/// As much of the Prometheus operator's kind as is needed here.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "monitoring.coreos.com", version = "v1", kind = "PodMonitor", namespaced)]
#[serde(rename_all = "camelCase")]
pub struct PodMonitorSpec {
    pub selector: k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector,
    #[serde(default)]
    pub pod_metrics_endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Endpoint {
    pub port: Option<String>,
}

impl Tenant {
    pub fn home(&self) -> Result<Namespace> {
        serde_json::from_value(
            json!({"metadata": {"name": self.home_name(), "labels": {LABEL: self.name_any()}}}),
        )
    }

    pub fn home_name(&self) -> String {
        format!("tenant-{}", self.name_any())
    }

    pub fn config_maps(&self) -> Result<Vec<ConfigMap>> {
        self.spec
            .configs
            .iter()
            .map(|(name, data)| self.manifest(name, json!({"data": data})))
            .collect()
    }

    pub fn deployment(&self) -> Result<Deployment> {
        let labels = json!({LABEL: self.name_any(), "tier": self.spec.tier});
        let app = json!({"name": "app", "image": self.spec.image, "ports": [{"name": "metrics", "containerPort": 9090}]});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [app]}});
        let spec = json!({"replicas": self.spec.replicas, "selector": {"matchLabels": labels}, "template": template});
        self.manifest("app", json!({"spec": spec}))
    }

    /// Its name is what makes it run once for each generation.
    pub fn job(&self) -> Result<Job> {
        let setup = json!({"name": "setup", "image": self.spec.image, "args": ["setup"]});
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [setup]}});
        let name = format!("setup-{}", self.metadata.generation.unwrap_or(0));
        self.manifest(&name, json!({"spec": {"template": template}}))
    }

    pub fn monitor(&self) -> Result<PodMonitor> {
        let selector = json!({"matchLabels": {LABEL: self.name_any()}});
        self.manifest(
            "app",
            json!({"spec": {"selector": selector, "podMetricsEndpoints": [{"port": "metrics"}]}}),
        )
    }

    fn manifest<K: DeserializeOwned>(&self, name: &str, mut object: Value) -> Result<K> {
        object["metadata"] = json!({"namespace": self.home_name(), "name": name, "labels": {LABEL: self.name_any()}});
        serde_json::from_value(object)
    }
}

pub fn has_succeeded(job: &Job) -> bool {
    job.status.as_ref().and_then(|status| status.succeeded) > Some(0)
}

pub fn available(deployment: &Deployment) -> i32 {
    deployment.status.as_ref().and_then(|status| status.available_replicas).unwrap_or(0)
}
