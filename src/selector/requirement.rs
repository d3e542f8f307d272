//! One term of a label selector, its validation, and the errors that validation gives.

use std::fmt;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::{MAX_TERMS, Selector};
use crate::object::syntax::{is_label_value, is_qualified_name};

/// One term, such as `app=web`. A short key with one short value is stored inline, so matching it
/// costs one cache miss and cloning it does not allocate.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Requirement {
    pub key: CompactString,
    pub test: Test,
}

/// The operator of a term, with its operands. The values of a set are sorted.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Test {
    In(Values),
    NotIn(Values),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

pub(super) type Values = SmallVec<[CompactString; 1]>;

pub(super) fn values(values: impl IntoIterator<Item = impl AsRef<str>>) -> Values {
    values.into_iter().map(CompactString::new).collect()
}

impl Test {
    #[inline]
    pub fn passes(&self, label: Option<&String>) -> bool {
        let is_among = |values: &Values| {
            label.is_some_and(|label| match &values[..] {
                [only] => only == label,
                many => many.binary_search_by_key(&label.as_str(), CompactString::as_str).is_ok(),
            })
        };
        let number = || label.and_then(|label| label.parse::<i64>().ok());
        match self {
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::Exists => label.is_some(),
            Self::DoesNotExist => label.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// Parses the operand of `<` or `>`.
pub(super) fn integer_bound(value: &str) -> Result<i64, Error> {
    match value.parse() {
        // A bound must also be a label value, which rules out a sign.
        Ok(_) if !is_label_value(value) => Err(Error::InvalidValue(value.to_owned())),
        Ok(bound) => Ok(bound),
        Err(_) => Err(Error::NotAnInteger(value.to_owned())),
    }
}

/// Validates and collects the terms of a selector, whichever form they come from.
#[derive(Default)]
pub(super) struct Requirements {
    list: Vec<Requirement>,
    keys_and_values: usize,
}

impl Requirements {
    pub fn add(&mut self, key: &str, mut test: Test) -> Result<(), Error> {
        if !is_qualified_name(key) {
            return Err(Error::InvalidKey(key.to_owned()));
        }
        self.count(1)?;
        if let Test::In(values) | Test::NotIn(values) = &mut test {
            self.count(values.len())?;
            if values.is_empty() {
                return Err(Error::MissingValues(key.to_owned()));
            }
            if let Some(invalid) = values.iter().find(|value| !is_label_value(value)) {
                return Err(Error::InvalidValue(invalid.to_string()));
            }
            values.sort_unstable();
            values.dedup();
        }
        self.list.push(Requirement { key: key.into(), test });
        Ok(())
    }

    pub fn finish(mut self) -> Selector {
        self.list.sort_unstable();
        self.list.dedup();
        self.list.shrink_to_fit();
        Selector { requirements: self.list }
    }

    fn count(&mut self, added: usize) -> Result<(), Error> {
        self.keys_and_values += added;
        if self.keys_and_values > MAX_TERMS { Err(Error::TooLarge) } else { Ok(()) }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.test {
            Test::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
            Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
            Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", values[0]),
            Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
            Test::Exists => f.write_str(key),
            Test::DoesNotExist => write!(f, "!{key}"),
            Test::GreaterThan(bound) => write!(f, "{key}>{bound}"),
            Test::LessThan(bound) => write!(f, "{key}<{bound}"),
        }
    }
}

/// Why a selector was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text does not follow kubectl's syntax.
    #[error("expected {expected} at byte {offset} of the selector, found {}", describe(.found))]
    #[non_exhaustive]
    Syntax {
        /// The tokens that would have been valid.
        expected: &'static str,
        /// The token that was found, or `None` at the end of the text.
        found: Option<String>,
        /// The token's offset in bytes.
        offset: usize,
    },
    /// The string is not a valid label key.
    #[error(
        "invalid label key {0:?}: use an optional lower-case DNS prefix and '/', then 1 to 63 \
         letters, digits, '-', '_' or '.', with a letter or digit at both ends"
    )]
    InvalidKey(String),
    /// The string is not a valid label value.
    #[error(
        "invalid label value {0:?}: use at most 63 letters, digits, '-', '_' or '.', with a \
         letter or digit at both ends"
    )]
    InvalidValue(String),
    /// The operand of `<` or `>` is not a 64-bit integer.
    #[error("'<' and '>' need an integer, found {0:?}")]
    NotAnInteger(String),
    /// This key is compared with a number, which a `LabelSelector` cannot do.
    #[error("a LabelSelector cannot express '<' or '>', which key {0:?} has")]
    Comparison(String),
    /// A match expression has an unknown operator.
    #[error("unknown operator {0:?}: use In, NotIn, Exists or DoesNotExist")]
    UnknownOperator(String),
    /// `In` or `NotIn` on this key has no values.
    #[error("In and NotIn need at least one value, but key {0:?} has none")]
    MissingValues(String),
    /// `Exists` or `DoesNotExist` on this key has values.
    #[error("Exists and DoesNotExist take no values, but key {0:?} has some")]
    UnexpectedValues(String),
    /// [`Selector::from_labels`] was given no labels.
    #[error("a selector needs at least one label")]
    NoLabels,
    /// The selector is larger than [`MAX_TERMS`].
    #[error("the selector has more than {MAX_TERMS} keys and values")]
    TooLarge,
}

fn describe(found: &Option<String>) -> String {
    found.as_ref().map_or_else(|| "its end".to_owned(), |token| format!("{token:?}"))
}
