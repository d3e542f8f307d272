//! Kubernetes label selectors, validated as the API server validates them.

mod index;
mod parse;
mod requirement;

use std::{collections::BTreeMap, fmt, str::FromStr};

use compact_str::CompactString;
use k8s_openapi::{
    api::core::v1::NodeSelectorRequirement,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use kube_core::{Expression, Resource};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use self::requirement::{Requirement, Requirements, Test, integer_bound, values};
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
    /// # Errors
    /// If a key or a value is invalid, or `labels` is empty. A Service with no selector selects
    /// nothing, whereas an empty `Selector` would match everything.
    pub fn from_labels(
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, Error> {
        let mut requirements = Requirements::default();
        for (key, value) in labels {
            requirements.add(key.as_ref(), Test::In(values([value])))?;
        }
        let selector = requirements.finish();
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

    /// Converts the `matchExpressions` of a node affinity term, which also allow `Gt` and `Lt`.
    pub(crate) fn of_node_expressions(
        expressions: &[NodeSelectorRequirement],
    ) -> Result<Self, Error> {
        let mut requirements = Requirements::default();
        for NodeSelectorRequirement { key, operator, values } in expressions {
            let test = match (operator.as_str(), values.as_deref().unwrap_or_default()) {
                ("Gt", [bound]) => Test::GreaterThan(integer_bound(bound)?),
                ("Lt", [bound]) => Test::LessThan(integer_bound(bound)?),
                (operator, values) => set_test(key, operator, values)?,
            };
            requirements.add(key, test)?;
        }
        Ok(requirements.finish())
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse::selector(text)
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

impl TryFrom<&LabelSelector> for Selector {
    type Error = Error;

    fn try_from(selector: &LabelSelector) -> Result<Self, Error> {
        let mut requirements = Requirements::default();
        for (key, value) in selector.match_labels.iter().flatten() {
            requirements.add(key, Test::In(values([value])))?;
        }
        for expression in selector.match_expressions.iter().flatten() {
            let LabelSelectorRequirement { key, operator, values } = expression;
            let test = set_test(key, operator, values.as_deref().unwrap_or_default())?;
            requirements.add(key, test)?;
        }
        Ok(requirements.finish())
    }
}

/// Converts to the form of a `spec.selector`. Fails for `<` and `>`, which only text can express.
impl TryFrom<&Selector> for LabelSelector {
    type Error = Error;

    fn try_from(selector: &Selector) -> Result<Self, Error> {
        let mut converted = Self::default();
        for Requirement { key, test } in &selector.requirements {
            let key = key.to_string();
            let is_labelled =
                converted.match_labels.as_ref().is_some_and(|labels| labels.contains_key(&key));
            let (operator, values) = match test {
                Test::In(values) if values.len() == 1 && !is_labelled => {
                    let labels = converted.match_labels.get_or_insert_default();
                    labels.insert(key, values[0].to_string());
                    continue;
                }
                Test::In(values) => ("In", Some(values)),
                Test::NotIn(values) => ("NotIn", Some(values)),
                Test::Exists => ("Exists", None),
                Test::DoesNotExist => ("DoesNotExist", None),
                Test::GreaterThan(_) | Test::LessThan(_) => return Err(Error::Comparison(key)),
            };
            let values = values.map(|values| values.iter().map(ToString::to_string).collect());
            let expression =
                LabelSelectorRequirement { key, operator: operator.to_owned(), values };
            converted.match_expressions.get_or_insert_default().push(expression);
        }
        Ok(converted)
    }
}

/// Converts the `operator` and values of a match expression.
fn set_test(key: &str, operator: &str, set: &[String]) -> Result<Test, Error> {
    match operator {
        "In" => Ok(Test::In(values(set))),
        "NotIn" => Ok(Test::NotIn(values(set))),
        "Exists" | "DoesNotExist" if !set.is_empty() => {
            Err(Error::UnexpectedValues(key.to_owned()))
        }
        "Exists" => Ok(Test::Exists),
        "DoesNotExist" => Ok(Test::DoesNotExist),
        other => Err(Error::UnknownOperator(other.to_owned())),
    }
}

impl TryFrom<&kube_core::Selector> for Selector {
    type Error = Error;

    // Going through `LabelSelector` would keep only one term of `a=1,a=2`, and so match more.
    fn try_from(selector: &kube_core::Selector) -> Result<Self, Error> {
        let mut requirements = Requirements::default();
        for expression in selector.clone() {
            let (key, test) = match expression {
                Expression::In(key, set) => (key, Test::In(values(set))),
                Expression::NotIn(key, set) => (key, Test::NotIn(values(set))),
                Expression::Equal(key, value) => (key, Test::In(values([value]))),
                Expression::NotEqual(key, value) => (key, Test::NotIn(values([value]))),
                Expression::Exists(key) => (key, Test::Exists),
                Expression::DoesNotExist(key) => (key, Test::DoesNotExist),
            };
            requirements.add(&key, test)?;
        }
        Ok(requirements.finish())
    }
}

/// Reads a `LabelSelector` but refuses unknown fields. k8s-openapi skips them, which would turn a
/// misspelt `matchLabels` into a selector that matches everything.
pub(crate) fn deserialize_strictly<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<LabelSelector>, D::Error> {
    Ok(Option::<StrictSelector>::deserialize(deserializer)?.map(LabelSelector::from))
}

/// A `LabelSelector` that refuses unknown fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a label selector")]
struct StrictSelector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<StrictExpression>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a match expression")]
struct StrictExpression {
    key: String,
    operator: String,
    values: Option<Vec<String>>,
}

impl From<StrictSelector> for LabelSelector {
    fn from(StrictSelector { match_labels, match_expressions }: StrictSelector) -> Self {
        let convert = |StrictExpression { key, operator, values }| LabelSelectorRequirement {
            key,
            operator,
            values,
        };
        let match_expressions = match_expressions.map(|all| all.into_iter().map(convert).collect());
        Self { match_labels, match_expressions }
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(EitherForm)
        } else {
            deserializer.deserialize_str(EitherForm)
        }
    }
}

/// Deserializes a selector from kubectl's text syntax or from a `LabelSelector` map.
struct EitherForm;

impl<'de> de::Visitor<'de> for EitherForm {
    type Value = Selector;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a label selector, as text or as matchLabels and matchExpressions")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Selector, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Selector, A::Error> {
        let selector = StrictSelector::deserialize(de::value::MapAccessDeserializer::new(map))?;
        Selector::try_from(&LabelSelector::from(selector)).map_err(de::Error::custom)
    }
}
