/// Why a policy was refused, or what [keeps it from evicting](super::Policy::problems).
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
    /// A policy has no such field outside `args`. It may be a limit that is misspelt or wrongly indented.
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
