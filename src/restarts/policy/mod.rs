//! [`Policy`]: a validated descheduler policy, and the errors that loading one can give.

mod args;
mod file;
mod validate;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::args::{
    EvictorArgs, Limits, Namespaces, NoEvictionPolicy, PodProtections, PriorityThreshold,
    Protection, RestartArgs, State,
};
use self::file::File;
use super::profile::Profile;
use crate::{related::Kind, selector::Selector};

/// A valid `DeschedulerPolicy` of `descheduler/v1alpha2`. Deserialize one from an existing policy
/// file, or make one with [`Policy::new`]. It serializes in the same format.
///
/// Some settings [need](Self::needs) objects other than pods. Other plugins are
/// [passed over](Self::passed_over), and their arguments are not checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "File", into = "File")]
pub struct Policy {
    file: File,
    /// The profiles that enable the restart plugin.
    pub(super) profiles: Vec<Profile>,
    pub(super) node_selector: Selector,
    /// The PriorityClasses that any profile names. The descheduler reads them all at startup.
    pub(super) priority_classes: BTreeSet<String>,
    problems: Vec<PolicyError>,
}

impl Policy {
    /// A policy with one profile.
    ///
    /// ```
    /// use podindex::restarts::{EvictorArgs, Limits, Policy, RestartArgs};
    ///
    /// let mut limits = Limits::default();
    /// limits.per_node = Some(1);
    /// let policy = Policy::new(&RestartArgs::new(100), &EvictorArgs::default(), limits)?;
    /// # Ok::<(), podindex::restarts::PolicyError>(())
    /// ```
    ///
    /// # Errors
    /// If the descheduler would refuse the arguments.
    pub fn new(
        restarts: &RestartArgs,
        evictor: &EvictorArgs,
        limits: Limits,
    ) -> Result<Self, PolicyError> {
        File::with_one_profile(restarts, evictor, limits).try_into()
    }

    /// Whether any profile enables `RemovePodsHavingTooManyRestarts`. If not, plans are empty.
    pub fn is_enabled(&self) -> bool {
        !self.profiles.is_empty()
    }

    /// The other plugins that the policy configures or enables, sorted. They have no effect here.
    pub fn passed_over(&self) -> Vec<&str> {
        self.file.other_plugins()
    }

    /// The descheduler's own fields that have no effect here, such as `metricsProviders`.
    pub fn ignored_fields(&self) -> Vec<&str> {
        self.file.ignored_fields()
    }

    /// The kinds that a plan reads from its [`Related`](crate::Related). Nodes are always needed.
    /// [`Kind::Pod`] is included if `nodeFit` is on, but only a plan over slim pods uses it.
    pub fn needs(&self) -> BTreeSet<Kind> {
        let mut kinds = BTreeSet::from([Kind::Node]);
        kinds.extend(self.profiles.iter().flat_map(|profile| profile.evictor.needs()));
        if self.is_enabled() && !self.priority_classes.is_empty() {
            kinds.insert(Kind::PriorityClass);
        }
        kinds
    }

    /// What is wrong with this policy, although it loads: an unknown field, such as a misspelt
    /// limit, or anything that the descheduler would refuse. **Any problem stops all evictions.**
    pub fn problems(&self) -> &[PolicyError] {
        &self.problems
    }

    /// The limits on one plan, which all profiles share.
    pub fn limits(&self) -> Limits {
        self.file.limits()
    }

    pub(super) fn grace_period_seconds(&self) -> Option<u32> {
        self.file.grace_period_seconds
    }
}

impl From<Policy> for File {
    fn from(policy: Policy) -> Self {
        policy.file
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Why a policy was refused, or what [keeps it from evicting](Policy::problems).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// The document is something else, such as an older policy or the ConfigMap around one.
    #[error(
        "expected a DeschedulerPolicy of descheduler/v1alpha2, found {kind:?} of {api_version:?}"
    )]
    #[non_exhaustive]
    WrongType {
        /// The document's `apiVersion`.
        api_version: String,
        /// The document's `kind`.
        kind: String,
    },
    /// The descheduler has no such plugin. Ignoring a misspelt evictor would drop its protections.
    #[error("profile {profile:?} names the unknown plugin {plugin:?}")]
    #[non_exhaustive]
    UnknownPlugin {
        /// The profile's name.
        profile: String,
        /// The unknown plugin's name.
        plugin: String,
    },
    /// The profile with this name enables the restart plugin but gives it no arguments.
    #[error("profile {0:?} enables RemovePodsHavingTooManyRestarts but has no pluginConfig for it")]
    NotConfigured(String),
    /// The descheduler would refuse a plugin's arguments too.
    #[error("profile {profile:?}, plugin {plugin}: {field}: {problem}")]
    #[non_exhaustive]
    InvalidArgs {
        /// The profile's name.
        profile: String,
        /// The plugin's name.
        plugin: String,
        /// The field within `args`.
        field: String,
        /// What is wrong with its value.
        problem: String,
    },
    /// A field outside `args` is unknown. It may be a limit that is misspelt or wrongly indented.
    #[error("unknown field {0:?}")]
    UnknownField(String),
    /// The policy's own `nodeSelector` does not parse.
    #[error("nodeSelector: {0}")]
    InvalidNodeSelector(crate::selector::Error),
    /// A plugin is enabled at an extension point that it does not implement.
    #[error(
        "profile {profile:?} lists {plugin} under {listed_under}, but it belongs under {belongs_under}"
    )]
    #[non_exhaustive]
    MisplacedPlugin {
        /// The profile's name.
        profile: String,
        /// The plugin's name.
        plugin: String,
        /// The extension point that lists the plugin.
        listed_under: &'static str,
        /// The extension point that the plugin implements.
        belongs_under: &'static str,
    },
    /// A plugin is enabled but has no entry in `pluginConfig`.
    #[error("profile {profile:?} enables {plugin} but has no pluginConfig for it")]
    #[non_exhaustive]
    UnconfiguredPlugin {
        /// The profile's name.
        profile: String,
        /// The plugin's name.
        plugin: String,
    },
}
