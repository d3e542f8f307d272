//! The serde form of a `DeschedulerPolicy` file. Unknown fields are kept, so they can be reported.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    args::{EvictorArgs, Limits, RestartArgs},
    is_default,
};
use crate::object::meta::or_default;

pub(super) const API_VERSION: &str = "descheduler/v1alpha2";
pub(super) const KIND: &str = "DeschedulerPolicy";
pub(super) const RESTARTS: &str = "RemovePodsHavingTooManyRestarts";
pub(super) const EVICTOR: &str = "DefaultEvictor";

/// Top-level fields that do not affect this plugin, or that the descheduler no longer reads.
const IGNORED: [&str; 9] = [
    // The first four are left over from v1alpha1. Ignoring them can only spare pods.
    "evictDaemonSetPods",
    "evictFailedBarePods",
    "evictLocalStoragePods",
    "evictSystemCriticalPods",
    "evictionFailureEventNotification",
    "metadata",
    "metricsCollector",
    "metricsProviders",
    "strategies",
];

/// Extension points that policies often have, but that the descheduler never reads by these names.
const IGNORED_POINTS: [&str; 2] = ["evict", "preEvictionFilter"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a DeschedulerPolicy")]
pub(super) struct File {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub api_version: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub kind: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub profiles: Vec<FileProfile>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub node_selector: String,
    #[serde(skip_serializing_if = "is_default")]
    max_no_of_pods_to_evict_total: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    max_no_of_pods_to_evict_per_node: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    max_no_of_pods_to_evict_per_namespace: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub grace_period_seconds: Option<u32>,
    /// Fields that have no effect here, kept so that they can be listed and saved again.
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// A set of plugins and their arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FileProfile {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub plugin_config: Vec<PluginConfig>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub plugins: Plugins,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// One plugin's arguments, which stay raw until its name is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PluginConfig {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub args: Map<String, Value>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// The plugins at each extension point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Plugins {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    presort: PluginSet,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    sort: PluginSet,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub deschedule: PluginSet,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    balance: PluginSet,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    filter: PluginSet,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    preevictionfilter: PluginSet,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// The plugins at one extension point. The descheduler never reads `disabled`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PluginSet {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub enabled: Vec<String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    disabled: Vec<String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl File {
    pub fn with_one_profile(restarts: &RestartArgs, evictor: &EvictorArgs, limits: Limits) -> Self {
        let config = |name: &str, args: Value| PluginConfig {
            name: name.to_owned(),
            args: args.as_object().cloned().unwrap_or_default(),
            other: Map::new(),
        };
        let mut profile = FileProfile {
            name: "default".to_owned(),
            plugin_config: vec![config(EVICTOR, json!(evictor)), config(RESTARTS, json!(restarts))],
            ..FileProfile::default()
        };
        profile.plugins.deschedule.enabled.push(RESTARTS.to_owned());
        Self {
            api_version: API_VERSION.to_owned(),
            kind: KIND.to_owned(),
            profiles: vec![profile],
            max_no_of_pods_to_evict_total: limits.total,
            max_no_of_pods_to_evict_per_node: limits.per_node,
            max_no_of_pods_to_evict_per_namespace: limits.per_namespace,
            ..Self::default()
        }
    }

    pub fn limits(&self) -> Limits {
        Limits {
            total: self.max_no_of_pods_to_evict_total,
            per_node: self.max_no_of_pods_to_evict_per_node,
            per_namespace: self.max_no_of_pods_to_evict_per_namespace,
        }
    }

    pub fn other_plugins(&self) -> Vec<&str> {
        let names = self.profiles.iter().flat_map(FileProfile::plugin_names);
        let others = names.filter(|name| ![RESTARTS, EVICTOR].contains(name));
        others.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn ignores(&self, field: &str) -> bool {
        // `ignorePvcPods` is from v1alpha1. Ignoring a `true` would evict the pods it protected.
        IGNORED.contains(&field) || (field == "ignorePvcPods" && self.other[field] == false)
    }

    pub fn ignored_fields(&self) -> Vec<&str> {
        let top_level = self.other.keys().map(String::as_str).filter(|field| self.ignores(field));
        let is_used = |point: &&str| {
            self.profiles.iter().any(|profile| profile.plugins.other.contains_key(*point))
        };
        top_level.chain(IGNORED_POINTS.into_iter().filter(is_used)).collect()
    }

    pub fn unknown_fields(&self) -> impl Iterator<Item = &String> {
        let nested = self.profiles.iter().flat_map(|profile| {
            let configs = profile.plugin_config.iter().map(|config| &config.other);
            let sets = profile.plugins.sets().map(|set| &set.other);
            let points = profile.plugins.other.keys();
            let points = points.filter(|point| !IGNORED_POINTS.contains(&point.as_str()));
            profile.other.keys().chain(points).chain(configs.chain(sets).flat_map(Map::keys))
        });
        let top_level = self.other.keys().filter(|field| !self.ignores(field));
        top_level.chain(nested)
    }
}

impl FileProfile {
    /// Every plugin that is configured or enabled.
    pub fn plugin_names(&self) -> impl Iterator<Item = &str> {
        let enabled = self.plugins.sets().into_iter().flat_map(|set| &set.enabled);
        self.plugin_config.iter().map(|config| &config.name).chain(enabled).map(String::as_str)
    }
}

impl Plugins {
    /// Each enabled plugin with its extension point, except `presort` and `sort`, which are unused.
    pub fn enabled(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { deschedule, balance, filter, preevictionfilter, .. } = self;
        let sets = [
            ("deschedule", deschedule),
            ("balance", balance),
            ("filter", filter),
            ("preevictionfilter", preevictionfilter),
        ];
        sets.into_iter()
            .flat_map(|(point, set)| set.enabled.iter().map(move |name| (point, &**name)))
    }

    fn sets(&self) -> [&PluginSet; 6] {
        let Self { presort, sort, deschedule, balance, filter, preevictionfilter, .. } = self;
        [presort, sort, deschedule, balance, filter, preevictionfilter]
    }
}
