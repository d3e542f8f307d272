//! The descheduler's settings: their serde forms, and their validation.

mod args;
mod error;
mod file;
mod validate;

use serde::{Deserialize, Serialize};

use self::file::File;
pub use self::{
    args::{
        EvictorArgs, Limits, Namespaces, NoEvictionPolicy, PodProtections, PriorityThreshold,
        Protection, RestartArgs, State,
    },
    error::PolicyError,
};
use super::profile::Profile;

/// A valid `DeschedulerPolicy` of `descheduler/v1alpha2`. Deserialize one from an existing policy
/// file, or make one with [`Policy::new`]. It serializes in the same format.
///
/// A setting that needs more than pods to decide is [refused](PolicyError::Unsupported) in any
/// profile that runs the restart plugin, because ignoring it could evict a protected pod. Other
/// plugins are [passed over](Self::passed_over), and their arguments are not checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "File", into = "File")]
pub struct Policy {
    file: File,
    /// Those that run the restart plugin.
    profiles: Vec<Profile>,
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
    /// If the descheduler would refuse the arguments, or one of them needs more than pods.
    pub fn new(
        restarts: &RestartArgs,
        evictor: &EvictorArgs,
        limits: Limits,
    ) -> Result<Self, PolicyError> {
        File::with_one_profile(restarts, evictor, limits).try_into()
    }

    /// Whether any profile enables `RemovePodsHavingTooManyRestarts`. If none does, plans are empty.
    pub fn is_enabled(&self) -> bool {
        !self.profiles.is_empty()
    }

    /// The other plugins that the policy configures or enables, sorted. They have no effect here.
    pub fn passed_over(&self) -> Vec<&str> {
        self.file.other_plugins()
    }

    /// The fields outside `args` that have no effect here. The descheduler ignores unknown ones in
    /// silence; show them, because one may be a limit that was misspelt or indented wrongly.
    pub fn ignored_fields(&self) -> Vec<&str> {
        self.file.ignored_fields()
    }

    /// The limits on one plan, which all profiles share.
    pub fn limits(&self) -> Limits {
        self.file.limits()
    }

    pub(super) fn grace_period_seconds(&self) -> Option<u32> {
        self.file.grace_period_seconds
    }

    pub(super) fn profiles(&self) -> &[Profile] {
        &self.profiles
    }
}

impl TryFrom<File> for Policy {
    type Error = PolicyError;

    fn try_from(file: File) -> Result<Self, PolicyError> {
        Ok(Self { profiles: validate::profiles(&file)?, file })
    }
}

impl From<Policy> for File {
    fn from(policy: Policy) -> Self {
        policy.file
    }
}

/// Go reads `null`, and so a YAML key with nothing after it, as the field's zero value.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
