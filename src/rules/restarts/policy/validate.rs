//! From a policy file to the profiles that plans use.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::de::DeserializeOwned;

use super::{
    EvictorArgs, PodProtections, PolicyError, Protection, RestartArgs,
    file::{API_VERSION, EVICTOR, File, FileProfile, KIND, PluginConfig, RESTARTS},
};
use crate::{
    data::selector::Selector,
    rules::restarts::{
        Containers,
        profile::{Evictor, Plugin, Profile, SYSTEM_CRITICAL_PRIORITY},
    },
};

const PLUGINS: [&str; 11] = [
    EVICTOR,
    RESTARTS,
    "HighNodeUtilization",
    "LowNodeUtilization",
    "PodLifeTime",
    "RemoveDuplicates",
    "RemoveFailedPods",
    "RemovePodsViolatingInterPodAntiAffinity",
    "RemovePodsViolatingNodeAffinity",
    "RemovePodsViolatingNodeTaints",
    "RemovePodsViolatingTopologySpreadConstraint",
];

pub(super) fn profiles(file: &File) -> Result<Vec<Profile>, PolicyError> {
    if (&*file.api_version, &*file.kind) != (API_VERSION, KIND) {
        let (api_version, kind) = (file.api_version.clone(), file.kind.clone());
        return Err(PolicyError::WrongType { api_version, kind });
    }
    if !file.node_selector.is_empty() {
        return Err(PolicyError::Unsupported("nodeSelector"));
    }
    file.profiles.iter().filter_map(|each| profile(each).transpose()).collect()
}

/// `None` for a valid profile that does not run the restart plugin.
fn profile(profile: &FileProfile) -> Result<Option<Profile>, PolicyError> {
    let name = || profile.name.clone();
    if let Some(unknown) = profile.plugin_names().find(|plugin| !PLUGINS.contains(plugin)) {
        return Err(PolicyError::UnknownPlugin { profile: name(), plugin: unknown.to_owned() });
    }
    let invalid = |plugin: &str, Invalid { field, problem }| PolicyError::InvalidArgs {
        profile: name(),
        plugin: plugin.to_owned(),
        field,
        problem,
    };
    // As in the descheduler, every entry is checked and the first for each plugin counts.
    let (mut first_plugin, mut first_evictor) = (None, None);
    for config in &profile.plugin_config {
        if config.name == RESTARTS {
            let checked = parse(config).and_then(plugin).map_err(|it| invalid(RESTARTS, it))?;
            first_plugin.get_or_insert(checked);
        } else if config.name == EVICTOR {
            let checked = parse(config).and_then(|args| evictor(&args).map(|_| args));
            first_evictor.get_or_insert(checked.map_err(|it| invalid(EVICTOR, it))?);
        }
    }
    if !profile.plugins.deschedule.enabled.iter().any(|plugin| plugin == RESTARTS) {
        return Ok(None);
    }
    let args = first_evictor.unwrap_or_default();
    if let Some(setting) = unsupported(&args) {
        return Err(PolicyError::Unsupported(setting));
    }
    Ok(Some(Profile {
        plugin: first_plugin.ok_or_else(|| PolicyError::NotConfigured(name()))?,
        evictor: evictor(&args).map_err(|it| invalid(EVICTOR, it))?,
    }))
}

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
    serde_path_to_error::deserialize(args).map_err(|it| Invalid::new(it.path(), it.inner()))
}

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
        namespaces,
        selector,
    })
}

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
    let guards_priority = protections.contains(&Protection::SystemCriticalPods);
    Ok(Evictor {
        protections,
        no_eviction_policy: args.no_eviction_policy,
        priority_threshold: threshold.value.filter(|_| guards_priority),
        selector: selector("labelSelector", args.label_selector.as_ref())?,
        min_replicas: args.min_replicas,
        min_age: args
            .min_pod_age
            .map(|age| if age.is_negative() { Duration::ZERO } else { age.into() }),
    })
}

/// The protections that are on.
fn protections(args: &EvictorArgs) -> Result<Vec<Protection>, Invalid> {
    // Each with the deprecated flag that switches it.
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
    let kept = defaults.iter().filter(|(it, flag)| !flag && !default_disabled.contains(it));
    let added = extras.iter().filter(|(it, flag)| *flag || extra_enabled.contains(it));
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

/// In a policy, an absent selector lets every pod through.
fn selector(field: &str, selector: Option<&LabelSelector>) -> Result<Selector, Invalid> {
    let selector = selector.map_or(Ok(Selector::everything()), Selector::try_from);
    selector.map_err(|error| Invalid::new(field, error))
}

fn unsupported(args: &EvictorArgs) -> Option<&'static str> {
    let PodProtections { extra_enabled, config, .. } = &args.pod_protections;
    let namespaces = selector("", args.namespace_label_selector.as_ref());
    let settings = [
        ("nodeFit", args.node_fit),
        ("nodeSelector", !args.node_selector.is_empty()),
        ("namespaceLabelSelector", !namespaces.is_ok_and(|selector| selector.is_everything())),
        ("ignorePodsWithoutPDB", args.ignore_pods_without_pdb),
        ("PodsWithoutPDB", extra_enabled.contains(&Protection::PodsWithoutPdb)),
        ("protectedStorageClasses", !config.pods_with_pvc.protected_storage_classes.is_empty()),
        ("priorityThreshold.name", !args.priority_threshold.name.is_empty()),
    ];
    settings.into_iter().find_map(|(setting, is_set)| is_set.then_some(setting))
}
