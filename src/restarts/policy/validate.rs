//! Validates a descheduler policy file, and converts it into the profiles that the planner uses.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Policy, PolicyError,
    args::{EvictorArgs, PodProtections, Protection, RestartArgs},
    file::{API_VERSION, EVICTOR, File, FileProfile, KIND, PluginConfig, RESTARTS},
};
use crate::{
    pod::Containers,
    restarts::profile::{Evictor, Plugin, Profile, SYSTEM_CRITICAL_PRIORITY, Threshold},
    selector::Selector,
};

/// The built-in PriorityClass whose value is the highest allowed `priorityThreshold`.
const CLUSTER_CRITICAL: &str = "system-cluster-critical";
/// The built-in PriorityClass whose value is too high for a `priorityThreshold`.
const NODE_CRITICAL: &str = "system-node-critical";

impl TryFrom<File> for Policy {
    type Error = PolicyError;

    fn try_from(file: File) -> Result<Self, PolicyError> {
        if (&*file.api_version, &*file.kind) != (API_VERSION, KIND) {
            return Err(PolicyError::WrongType { api_version: file.api_version, kind: file.kind });
        }
        let mut policy = Self {
            profiles: Vec::new(),
            node_selector: file.node_selector.parse().map_err(PolicyError::InvalidNodeSelector)?,
            priority_classes: BTreeSet::new(),
            problems: file.unknown_fields().cloned().map(PolicyError::UnknownField).collect(),
            file: File::default(),
        };
        file.profiles.iter().try_for_each(|profile| policy.add_profile(profile))?;
        Ok(Self { file, ..policy })
    }
}

impl Policy {
    /// Validates `profile`, and keeps it if it enables the restart plugin.
    fn add_profile(&mut self, profile: &FileProfile) -> Result<(), PolicyError> {
        let name = || profile.name.clone();
        if let Some(unknown) = profile.plugin_names().find(|name| extension_points(name).is_none())
        {
            return Err(PolicyError::UnknownPlugin { profile: name(), plugin: unknown.to_owned() });
        }
        let invalid = |plugin: &str, Invalid { field, problem }| PolicyError::InvalidArgs {
            profile: name(),
            plugin: plugin.to_owned(),
            field,
            problem,
        };
        let enables_restarts =
            profile.plugins.deschedule.enabled.iter().any(|plugin| plugin == RESTARTS);
        self.problems.extend(plugin_problems(profile));

        // As in the descheduler, every entry is checked and the first for each plugin counts.
        let (mut first_plugin, mut first_evictor) = (None, None);
        for config in &profile.plugin_config {
            if config.name == RESTARTS {
                let checked =
                    parse(config).and_then(plugin).map_err(|error| invalid(RESTARTS, error))?;
                first_plugin.get_or_insert(checked);
            } else if config.name == EVICTOR {
                let invalid = |error| invalid(EVICTOR, error);
                let args: EvictorArgs = parse(config).map_err(invalid)?;
                let mut checked = evictor(&args).map_err(invalid)?;
                if let Err(error) = add_related_settings(&mut checked, &args) {
                    if enables_restarts && first_evictor.is_none() {
                        return Err(invalid(error));
                    }
                    self.problems.push(invalid(error));
                }
                if first_evictor.is_some() {
                    continue;
                }
                first_evictor = Some(checked);
                self.priority_classes.extend(priority_class(&args));
                if args.node_fit
                    && let Err(error) = args.node_selector.parse::<Selector>()
                {
                    self.problems.push(invalid(Invalid::new("nodeSelector", error)));
                }
            }
        }
        if enables_restarts {
            let default =
                || evictor(&EvictorArgs::default()).map_err(|error| invalid(EVICTOR, error));
            self.profiles.push(Profile {
                plugin: first_plugin.ok_or_else(|| PolicyError::NotConfigured(name()))?,
                evictor: first_evictor.map_or_else(default, Ok)?,
            });
        }
        Ok(())
    }
}

/// An invalid field in a plugin's `args`.
struct Invalid {
    field: String,
    problem: String,
}

impl Invalid {
    fn new(field: impl ToString, problem: impl ToString) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }
}

fn parse<T: DeserializeOwned>(config: &PluginConfig) -> Result<T, Invalid> {
    let mut args = config.args.clone();
    // Arguments are Kubernetes objects in the descheduler, and so may state their type.
    args.retain(|key, _| key != "apiVersion" && key != "kind");
    serde_path_to_error::deserialize(args)
        .map_err(|error| Invalid::new(error.path(), error.inner()))
}

/// Validates the arguments of `RemovePodsHavingTooManyRestarts`.
fn plugin(args: RestartArgs) -> Result<Plugin, Invalid> {
    let RestartArgs { pod_restart_threshold: threshold, states, namespaces, .. } = args;
    if threshold < 1 {
        let problem = format!("must be at least 1, found {threshold}");
        return Err(Invalid::new("podRestartThreshold", problem));
    }
    if !namespaces.include.is_empty() && !namespaces.exclude.is_empty() {
        return Err(Invalid::new("namespaces", "only one of include and exclude may be set"));
    }
    let containers =
        if args.including_init_containers { Containers::AppAndInit } else { Containers::App };
    let selector = selector("labelSelector", args.label_selector.as_ref())?;
    Ok(Plugin {
        threshold: threshold.unsigned_abs().into(),
        containers,
        states,
        included: namespaces.include.into_iter().collect(),
        excluded: namespaces.exclude.into_iter().collect(),
        selector,
    })
}

/// Validates the arguments of `DefaultEvictor`, except those in [`add_related_settings`].
fn evictor(args: &EvictorArgs) -> Result<Evictor, Invalid> {
    let threshold = &args.priority_threshold;
    if threshold.value.is_some() && !threshold.name.is_empty() {
        return Err(Invalid::new("priorityThreshold", "only one of value and name may be set"));
    }
    if let Some(value) = threshold.value.filter(|&value| value > SYSTEM_CRITICAL_PRIORITY) {
        let problem = format!("must be at most {SYSTEM_CRITICAL_PRIORITY}, found {value}");
        return Err(Invalid::new("priorityThreshold.value", problem));
    }
    let protections = protections(args)?;
    let priority_threshold = match threshold.value {
        _ if !protections.contains(&Protection::SystemCriticalPods) => None,
        Some(value) => Some(Threshold::Value(value)),
        None => priority_class(args).map(Threshold::Class),
    };

    Ok(Evictor {
        protections,
        no_eviction_policy: args.no_eviction_policy,
        priority_threshold,
        storage_classes: BTreeSet::new(),
        namespace_selector: Selector::everything(),
        // An invalid selector is listed in `Policy::problems`, so no pod reaches `nodeFit`.
        node_fit: args
            .node_fit
            .then(|| args.node_selector.parse().unwrap_or(Selector::everything())),
        selector: selector("labelSelector", args.label_selector.as_ref())?,
        min_replicas: args.min_replicas,
        min_age: args
            .min_pod_age
            .map(|age| if age.is_negative() { Duration::ZERO } else { age.into() }),
    })
}

/// Returns the PriorityClass that has to be read to learn the threshold, if there is one.
fn priority_class(args: &EvictorArgs) -> Option<String> {
    let name = &args.priority_threshold.name;
    (!name.is_empty() && name != CLUSTER_CRITICAL).then(|| name.clone())
}

/// Returns the protections that are switched on.
fn protections(args: &EvictorArgs) -> Result<Vec<Protection>, Invalid> {
    // Each protection is paired with the deprecated flag that toggles it.
    let defaults = [
        (Protection::FailedBarePods, args.evict_failed_bare_pods),
        (Protection::SystemCriticalPods, args.evict_system_critical_pods),
        (Protection::PodsWithLocalStorage, args.evict_local_storage_pods),
        (Protection::DaemonSetPods, args.evict_daemon_set_pods),
    ];
    let extras = [
        (Protection::PodsWithPvc, args.ignore_pvc_pods),
        (Protection::PodsWithoutPdb, args.ignore_pods_without_pdb),
        (Protection::PodsWithResourceClaims, false),
    ];
    let PodProtections { default_disabled, extra_enabled, .. } = &args.pod_protections;
    check_list("podProtections.defaultDisabled", default_disabled, &defaults)?;
    check_list("podProtections.extraEnabled", extra_enabled, &extras)?;
    let uses_lists = !default_disabled.is_empty() || !extra_enabled.is_empty();
    if let Some((flagged, _)) = defaults.iter().chain(&extras).find(|(_, flag)| *flag && uses_lists)
    {
        let problem = format!("cannot be combined with the deprecated flag for {flagged}");
        return Err(Invalid::new("podProtections", problem));
    }
    let kept = defaults.iter().filter(|(kind, flag)| !flag && !default_disabled.contains(kind));
    let added = extras.iter().filter(|(kind, flag)| *flag || extra_enabled.contains(kind));
    Ok(kept.chain(added).map(|&(protection, _)| protection).collect())
}

fn check_list(
    field: &str,
    list: &[Protection],
    allowed: &[(Protection, bool)],
) -> Result<(), Invalid> {
    for (position, protection) in list.iter().enumerate() {
        if !allowed.iter().any(|(allowed, _)| allowed == protection) {
            return Err(Invalid::new(field, format!("{protection} belongs in the other list")));
        }
        if list[..position].contains(protection) {
            return Err(Invalid::new(field, format!("{protection} is listed twice")));
        }
    }
    Ok(())
}

/// Converts a policy's label selector. An absent one matches everything.
fn selector(field: &str, selector: Option<&LabelSelector>) -> Result<Selector, Invalid> {
    let selector = selector.map_or(Ok(Selector::everything()), Selector::try_from);
    selector.map_err(|error| Invalid::new(field, error))
}

/// Adds the settings that refer to other objects. An error here rejects the policy only if this
/// evictor would decide evictions, and is otherwise listed in `Policy::problems`.
fn add_related_settings(evictor: &mut Evictor, args: &EvictorArgs) -> Result<(), Invalid> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "an object with a name")]
    struct StorageClass {
        name: Option<String>,
    }
    const CLASSES: &str = "podProtections.config.PodsWithPVC.protectedStorageClasses";

    if args.priority_threshold.name == NODE_CRITICAL {
        let problem = format!("{NODE_CRITICAL} is above {SYSTEM_CRITICAL_PRIORITY}");
        return Err(Invalid::new("priorityThreshold.name", problem));
    }
    evictor.namespace_selector =
        selector("namespaceLabelSelector", args.namespace_label_selector.as_ref())?;
    let PodProtections { extra_enabled, config, .. } = &args.pod_protections;
    for class in &config.pods_with_pvc.protected_storage_classes {
        let class =
            StorageClass::deserialize(class).map_err(|error| Invalid::new(CLASSES, error))?;
        evictor.storage_classes.insert(class.name.unwrap_or_default());
    }
    if evictor.storage_classes.contains("") && extra_enabled.contains(&Protection::PodsWithPvc) {
        return Err(Invalid::new(CLASSES, "a name is empty"));
    }
    Ok(())
}

/// Each plugin of the descheduler, with the extension points that it implements.
const PLUGINS: [(&str, &[&str]); 11] = [
    (EVICTOR, &["filter", "preevictionfilter"]),
    (RESTARTS, &["deschedule"]),
    ("HighNodeUtilization", &["balance"]),
    ("LowNodeUtilization", &["balance"]),
    ("PodLifeTime", &["deschedule"]),
    ("RemoveDuplicates", &["balance"]),
    ("RemoveFailedPods", &["deschedule"]),
    ("RemovePodsViolatingInterPodAntiAffinity", &["deschedule"]),
    ("RemovePodsViolatingNodeAffinity", &["deschedule"]),
    ("RemovePodsViolatingNodeTaints", &["deschedule"]),
    ("RemovePodsViolatingTopologySpreadConstraint", &["balance"]),
];

/// Returns the extension points of `plugin`, or `None` if the descheduler has no such plugin.
fn extension_points(plugin: &str) -> Option<&'static [&'static str]> {
    PLUGINS.iter().find(|(name, _)| *name == plugin).map(|(_, points)| *points)
}

/// Lists the enabled plugins that are misplaced or unconfigured. The descheduler would refuse them,
/// but the policy still loads here, because it may be stored in a custom resource.
fn plugin_problems(profile: &FileProfile) -> Vec<PolicyError> {
    let configured: ahash::AHashSet<&str> =
        profile.plugin_config.iter().map(|config| &*config.name).collect();
    let mut problems = Vec::new();
    for (point, plugin) in profile.plugins.enabled() {
        let (profile, points) =
            (profile.name.clone(), extension_points(plugin).unwrap_or_default());
        if !points.contains(&point)
            && let Some(proper) = points.first()
        {
            problems.push(PolicyError::MisplacedPlugin {
                profile,
                plugin: plugin.to_owned(),
                listed_under: point,
                belongs_under: proper,
            });
        } else if plugin != EVICTOR && !configured.contains(plugin) {
            problems.push(PolicyError::UnconfiguredPlugin { profile, plugin: plugin.to_owned() });
        }
    }
    problems
}
