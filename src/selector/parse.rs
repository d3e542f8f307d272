//! Parses kubectl's label selector syntax, such as `app=web,tier notin (cache)`.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{
    api::core::v1::NodeSelectorRequirement,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use kube_core::Expression;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{
    Error, MAX_TERMS, Selector,
    requirement::{Requirement, Requirements, Test, Values, integer_bound, values},
};

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];

pub(super) fn requirements(text: &str) -> Result<Requirements, Error> {
    let mut parser = Parser { text, rest: text.trim_start_matches(BLANKS) };
    let mut requirements = Requirements::default();
    let mut more = parser.peek().is_some();
    while more {
        let (key, test) = parser.requirement()?;
        requirements.add(key, test)?;
        more = parser.eat(",");
    }
    match parser.peek() {
        None => Ok(requirements),
        Some(_) => Err(parser.expected("',' or the end")),
    }
}

struct Parser<'a> {
    text: &'a str,
    /// The unread input, with leading blanks removed.
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<(&'a str, Test), Error> {
        let negated = self.eat("!");
        let key = self.word().ok_or_else(|| self.expected("a label key"))?;
        let test = if negated {
            Test::DoesNotExist
        } else if matches!(self.peek(), None | Some(",")) {
            Test::Exists
        } else if self.eat("=") || self.eat("==") {
            Test::In(values([self.value()]))
        } else if self.eat("!=") {
            Test::NotIn(values([self.value()]))
        } else if self.eat("in") {
            Test::In(self.set()?)
        } else if self.eat("notin") {
            Test::NotIn(self.set()?)
        } else if self.eat(">") {
            Test::GreaterThan(integer_bound(self.value())?)
        } else if self.eat("<") {
            Test::LessThan(integer_bound(self.value())?)
        } else {
            return Err(self.expected("'=', '==', '!=', 'in', 'notin', '<' or '>'"));
        };
        Ok((key, test))
    }

    fn set(&mut self) -> Result<Values, Error> {
        if !self.eat("(") {
            return Err(self.expected("'('"));
        }
        let mut values = values([self.value()]);
        while self.eat(",") {
            if values.len() > MAX_TERMS {
                return Err(Error::TooLarge);
            }
            values.push(self.value().into());
        }
        if self.eat(")") { Ok(values) } else { Err(self.expected("',' or ')'")) }
    }

    /// Reads a label value, which is empty if no word follows.
    fn value(&mut self) -> &'a str {
        self.word().unwrap_or_default()
    }

    fn word(&mut self) -> Option<&'a str> {
        let word = self.peek().filter(|token| !token.starts_with(SYMBOLS))?;
        self.skip(word);
        Some(word)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == Some(token);
        if found {
            self.skip(token);
        }
        found
    }

    fn skip(&mut self, token: &str) {
        self.rest = self.rest[token.len()..].trim_start_matches(BLANKS);
    }

    fn peek(&self) -> Option<&'a str> {
        let ends_word = |character| BLANKS.contains(&character) || SYMBOLS.contains(&character);
        let length = match self.rest.as_bytes() {
            [] => return None,
            [b'=' | b'!', b'=', ..] => 2,
            _ => self.rest.find(ends_word).unwrap_or(self.rest.len()).max(1),
        };
        Some(&self.rest[..length])
    }

    fn expected(&self, expected: &'static str) -> Error {
        let offset = self.text.len() - self.rest.len();
        Error::Syntax { expected, found: self.peek().map(str::to_owned), offset }
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = Error;

    fn try_from(selector: &LabelSelector) -> Result<Self, Error> {
        let mut requirements = Requirements::default();
        for (key, value) in selector.match_labels.iter().flatten() {
            requirements.add(key, Test::In(values([value])))?;
        }
        for LabelSelectorRequirement { key, operator, values } in
            selector.match_expressions.iter().flatten()
        {
            requirements
                .add(key, set_test(key, operator, values.as_deref().unwrap_or_default())?)?;
        }
        Ok(requirements.into())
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
                converted.match_labels.as_ref().is_some_and(|it| it.contains_key(&key));
            let (operator, values) = match test {
                Test::In(values) if values.len() == 1 && !is_labelled => {
                    converted
                        .match_labels
                        .get_or_insert_default()
                        .insert(key, values[0].to_string());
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

impl Selector {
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
        Ok(requirements.into())
    }
}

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
        Ok(requirements.into())
    }
}

/// Reads a `LabelSelector` but refuses unknown fields. k8s-openapi skips them, which would turn a
/// misspelt `matchLabels` into a selector that matches everything.
pub(crate) fn deserialize_strictly<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<LabelSelector>, D::Error> {
    Ok(Option::<StrictSelector>::deserialize(deserializer)?.map(LabelSelector::from))
}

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
