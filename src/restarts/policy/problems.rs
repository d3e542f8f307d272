//! Plugins that a policy enables in a way that the descheduler refuses. Such a policy loads, since it
//! may have been stored, but nothing is evicted under it.

use super::{
    error::PolicyError,
    file::{EVICTOR, FileProfile, RESTARTS},
};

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

/// `None` for a plugin that the descheduler does not have.
pub(super) fn extension_points(plugin: &str) -> Option<&'static [&'static str]> {
    PLUGINS.iter().find(|(name, _)| *name == plugin).map(|(_, points)| *points)
}

pub(super) fn with_enabled_plugins(profile: &FileProfile) -> Vec<PolicyError> {
    let configured: ahash::AHashSet<&str> =
        profile.plugin_config.iter().map(|it| &*it.name).collect();
    let mut problems = Vec::new();
    for (point, plugin) in profile.plugins.enabled() {
        let (profile, points) =
            (profile.name.clone(), extension_points(plugin).unwrap_or_default());
        if let Some(proper) = points.first().filter(|_| !points.contains(&point)) {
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
