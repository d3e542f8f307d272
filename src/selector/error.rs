use super::MAX_TERMS;

/// Why a selector was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text does not follow kubectl's syntax.
    #[error("expected {expected} at byte {offset} of the selector, found {}", describe(.found))]
    #[non_exhaustive]
    Syntax {
        /// What would have been valid.
        expected: &'static str,
        /// What stood there, or `None` at the end of the text.
        found: Option<String>,
        /// Where it stood, in bytes from the start.
        offset: usize,
    },
    /// This is not a label key.
    #[error(
        "invalid label key {0:?}: use an optional lower-case DNS prefix and '/', then 1 to 63 \
         letters, digits, '-', '_' or '.', with a letter or digit at both ends"
    )]
    InvalidKey(String),
    /// This is not a label value.
    #[error(
        "invalid label value {0:?}: use at most 63 letters, digits, '-', '_' or '.', with a \
         letter or digit at both ends"
    )]
    InvalidValue(String),
    /// `<` or `>` was given this instead of a 64-bit integer.
    #[error("'<' and '>' need an integer, found {0:?}")]
    NotAnInteger(String),
    /// A match expression has this operator.
    #[error("unknown operator {0:?}: use In, NotIn, Exists or DoesNotExist")]
    UnknownOperator(String),
    /// `In` or `NotIn` on this key has no values.
    #[error("In and NotIn need at least one value, but key {0:?} has none")]
    MissingValues(String),
    /// `Exists` or `DoesNotExist` on this key has values.
    #[error("Exists and DoesNotExist take no values, but key {0:?} has some")]
    UnexpectedValues(String),
    /// [`Selector::from_labels`](super::Selector::from_labels) was given none.
    #[error("a selector needs at least one label")]
    NoLabels,
    /// The selector is larger than [`MAX_TERMS`].
    #[error("the selector has more than {MAX_TERMS} keys and values")]
    TooLarge,
}

fn describe(found: &Option<String>) -> String {
    found.as_ref().map_or_else(|| "its end".to_owned(), |token| format!("{token:?}"))
}
