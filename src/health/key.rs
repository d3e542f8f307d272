use std::fmt;

use crate::object::Scope;

/// The objects that one writer maintains. Within a kind, the key for all namespaces sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FeedKey {
    /// The API group and kind, where one structure holds several.
    pub(super) kind: Option<(String, String)>,
    pub(super) namespace: Option<String>,
}

impl FeedKey {
    pub fn new(scope: Scope<'_>) -> Self {
        Self { kind: None, namespace: scope.namespace().map(str::to_owned) }
    }

    pub fn of_kind(self, group: &str, kind: &str) -> Self {
        Self { kind: Some((group.to_owned(), kind.to_owned())), ..self }
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        Scope::of(self.namespace.as_deref())
    }

    pub(super) fn in_all_namespaces(&self) -> Self {
        Self { kind: self.kind.clone(), namespace: None }
    }
}

impl fmt::Display for FeedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Some((_, kind)) => write!(f, "{kind} in {}", self.scope()),
            None => self.scope().fmt(f),
        }
    }
}
