use std::fmt;

/// The part of a cluster that a lookup reads or a writer maintains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope<'a> {
    /// Every namespace, and the objects that have none.
    All,
    /// One namespace.
    Namespace(&'a str),
}

impl<'a> Scope<'a> {
    /// Returns the scope of `namespace`, or [`Scope::All`] for `None`.
    #[inline]
    pub(crate) fn of(namespace: Option<&'a str>) -> Self {
        namespace.map_or(Self::All, Self::Namespace)
    }

    #[inline]
    pub(crate) fn namespace(self) -> Option<&'a str> {
        match self {
            Self::All => None,
            Self::Namespace(namespace) => Some(namespace),
        }
    }

    /// Whether an object in `namespace` lies within this scope.
    #[inline]
    pub(crate) fn covers(self, namespace: Option<&str>) -> bool {
        self == Self::All || self.namespace() == namespace
    }
}

impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all namespaces"),
            Self::Namespace(namespace) => write!(f, "namespace {namespace:?}"),
        }
    }
}
