//! Kubernetes label selectors, validated as the API server validates them.

mod index;
mod parse;
mod requirement;

use std::{collections::BTreeMap, fmt, str::FromStr};

use compact_str::CompactString;
use kube_core::Resource;

pub(crate) use self::parse::deserialize_strictly;
use self::requirement::{Requirement, Requirements, Test, values};
pub use self::{index::SelectorIndex, requirement::Error};

/// The most keys and values, counted together, that one selector may hold.
pub const MAX_TERMS: usize = 65_536;

/// A valid label selector. All of its terms must hold, so an empty one matches everything.
///
/// Get one by parsing kubectl's `-l` syntax, or with `try_from` from a `LabelSelector` or from
/// kube's own `Selector`. It displays and serializes in kubectl's syntax, and deserializes from
/// that or from the form of a `LabelSelector`.
///
/// ```
/// use podindex::Selector;
///
/// let selector: Selector = "tier notin (cache), app = web".parse()?;
/// assert_eq!(selector.to_string(), "app=web,tier!=cache");
/// assert!("app=web,".parse::<Selector>().is_err());
/// # Ok::<(), podindex::selector::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Selector {
    /// The terms, sorted and deduplicated so that equal selectors compare equal.
    requirements: Vec<Requirement>,
}

impl Selector {
    /// The empty selector, which matches every object.
    pub const fn everything() -> Self {
        Self { requirements: Vec::new() }
    }

    /// A selector that requires each of `labels`, as a Service's `spec.selector` does.
    ///
    /// If a key or a value is invalid, or `labels` is empty. A Service with no selector selects
    /// nothing, whereas an empty `Selector` would match everything.
    pub fn from_labels(
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, Error> {
        let mut requirements = Requirements::default();
        for (key, value) in labels {
            requirements.add(key.as_ref(), Test::In(values([value])))?;
        }
        let selector = Self::from(requirements);
        if selector.is_everything() { Err(Error::NoLabels) } else { Ok(selector) }
    }

    /// Whether the selector has no terms.
    pub fn is_everything(&self) -> bool {
        self.requirements.is_empty()
    }

    /// Whether the labels of `object` meet every term.
    pub fn matches(&self, object: &impl Resource) -> bool {
        self.passes(object.meta().labels.as_ref())
    }

    /// Whether `labels`, such as those of a pod template, meet every term.
    pub fn matches_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        self.passes(Some(labels))
    }

    #[inline]
    pub(crate) fn passes(&self, labels: Option<&BTreeMap<String, String>>) -> bool {
        self.requirements.iter().all(|Requirement { key, test }| {
            test.passes(labels.and_then(|labels| labels.get(&**key)))
        })
    }

    /// The `=` and `in` terms: each key that a match must have, with its allowed values.
    pub(crate) fn required_values(&self) -> impl Iterator<Item = (&str, &[CompactString])> {
        self.requirements.iter().filter_map(|Requirement { key, test }| match test {
            Test::In(values) => Some((key.as_str(), values.as_slice())),
            _ => None,
        })
    }

    /// The keys of the `Exists`, `<` and `>` terms, which a match must have with some value.
    pub(crate) fn required_keys(&self) -> impl Iterator<Item = &str> {
        self.requirements.iter().filter_map(|Requirement { key, test }| match test {
            Test::Exists | Test::GreaterThan(_) | Test::LessThan(_) => Some(key.as_str()),
            _ => None,
        })
    }
}

impl From<Requirements> for Selector {
    fn from(requirements: Requirements) -> Self {
        Self { requirements: requirements.into_sorted() }
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse::requirements(text).map(Self::from)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, requirement) in self.requirements.iter().enumerate() {
            write!(f, "{}{requirement}", if position == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Selector").field(&self.to_string()).finish()
    }
}
