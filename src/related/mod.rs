//! The objects other than pods that [`restarts`](crate::restarts) and [`drain`](crate::drain) read.

mod facts;
mod kinds;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ahash::AHashMap;
use k8s_openapi::api::core::v1::Pod;

pub(crate) use self::facts::{Budgets, Controllers, NodeFacts, SCALE_DOWN_DISABLED};
pub use self::kinds::{Kind, RelatedObject};
use crate::object::ObjectName;

/// Nodes, namespaces, disruption budgets, claims, priority classes and controllers, as far as the
/// rules read them. `runtime::read_related` reads them from a cluster.
///
/// ```
/// # use k8s_openapi::api::{core::v1::Node, policy::v1::PodDisruptionBudget};
/// use podindex::{Index, Related, Scope, related::Kind};
///
/// # let (nodes, budgets) = (Vec::<Node>::new(), Index::<PodDisruptionBudget>::new());
/// let related = Related::new().with(&nodes).with(budgets.list(Scope::All)); // a list or an index
/// assert!(related.has(Kind::Node) && !related.has(Kind::Namespace));
/// ```
///
/// A kind that was given with no objects is known to have none. One that was never given is
/// missing, and whatever needs it fails with [`MissingKind`].
#[derive(Clone, Default)]
pub struct Related {
    given: BTreeSet<Kind>,
    pub(crate) nodes: AHashMap<String, NodeFacts>,
    /// The labels of each namespace.
    pub(crate) namespaces: AHashMap<String, BTreeMap<String, String>>,
    pub(crate) budgets: Budgets,
    /// The storage class of each PersistentVolumeClaim, which may be empty.
    pub(crate) claims: AHashMap<ObjectName, String>,
    pub(crate) priority_classes: AHashMap<String, i32>,
    pub(crate) controllers: Controllers,
    pub(crate) whole_pods: AHashMap<ObjectName, Pod>,
}

/// A rule reads objects of this kind, and was not given them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the objects of kind {0} are needed; add them to the `Related`, even if there are none")]
pub struct MissingKind(pub Kind);

impl Related {
    /// An empty set, in which every kind is missing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `objects`, each in place of any earlier one of its kind and name.
    #[must_use]
    pub fn with<T: RelatedObject>(mut self, objects: impl IntoIterator<Item = T>) -> Self {
        self.given.insert(T::KIND);
        objects.into_iter().for_each(|object| object.add_to(&mut self));
        self
    }

    pub(crate) fn require(&self, kinds: impl IntoIterator<Item = Kind>) -> Result<(), MissingKind> {
        match kinds.into_iter().find(|&kind| !self.has(kind)) {
            Some(kind) => Err(MissingKind(kind)),
            None => Ok(()),
        }
    }

    /// Whether `kind` has been given.
    pub fn has(&self, kind: Kind) -> bool {
        self.given.contains(&kind)
    }
}

impl fmt::Debug for Related {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Related").field("kinds", &self.given).finish_non_exhaustive()
    }
}
