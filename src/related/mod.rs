//! The objects other than pods that [`restarts`](crate::restarts) and [`drain`](crate::drain) read.

mod facts;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use ahash::AHashMap;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, ReplicaSet, ReplicaSetSpec, StatefulSet},
    batch::v1::Job,
    core::v1::{
        Namespace, Node, PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod,
        ReplicationController, ReplicationControllerSpec,
    },
    policy::v1::PodDisruptionBudget,
    scheduling::v1::PriorityClass,
};
use kube_core::{Resource, ResourceExt};

pub(crate) use self::facts::{Budgets, NodeFacts, SCALE_DOWN_DISABLED};
use self::{facts::Controller, sealed::Filed};
use crate::{
    object::{ObjectName, meta::optional},
    owners::Record,
};

/// Nodes, namespaces, disruption budgets, volume claims, priority classes and controllers, reduced
/// to what the eviction and drain rules read. `runtime::read_related` reads them from a cluster.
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
    controllers: AHashMap<(Kind, ObjectName), Controller>,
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

    pub(crate) fn controller(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Option<&Controller> {
        self.controllers.get(&(kind, ObjectName::new(namespace, name)))
    }

    fn add_controller<K>(&mut self, object: &K, replicas: Option<i32>)
    where
        K: Filed + Resource<DynamicType = ()> + 'static,
    {
        let controller = Controller { replicas, record: Record::of(object, &()).ok() };
        self.controllers.insert((K::KIND, ObjectName::of(object)), controller);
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

/// An object of one of the [`Kind`]s, a reference to one, or an `Arc` of one.
pub trait RelatedObject: Filed {}

impl<T: Filed> RelatedObject for T {}

#[expect(unnameable_types, reason = "the rules read no other kinds")]
mod sealed {
    pub trait Filed {
        const KIND: super::Kind;

        fn add_to(&self, related: &mut super::Related);
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident: |$object:ident, $related:ident| $add:expr,)*) => {
        /// A kind of object that a rule may need. Displays as its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        $(impl Filed for $kind {
            const KIND: Kind = Kind::$kind;

            fn add_to(&self, $related: &mut Related) {
                let $object = self;
                $add;
            }
        })*
    };
}

kinds! {
    /// Read for the descheduler's node rules, as the targets of `nodeFit`, and for draining.
    Node: |node, related| related.nodes.insert(node.name_any(), NodeFacts::of(node)),
    /// Read for `namespaceLabelSelector`.
    Namespace: |namespace, related| {
        related.namespaces.insert(namespace.name_any(), namespace.labels().clone())
    },
    /// Read for `PodsWithoutPDB`, and for draining.
    PodDisruptionBudget: |budget, related| related.budgets.insert(budget),
    /// Read for `protectedStorageClasses`.
    PersistentVolumeClaim: |claim, related| {
        let spec = optional::<PersistentVolumeClaimSpec>(&claim.spec);
        let class = spec.and_then(|spec| spec.storage_class_name.clone());
        related.claims.insert(ObjectName::of(claim), class.unwrap_or_default())
    },
    /// Read for `priorityThreshold.name`.
    PriorityClass: |class, related| {
        let value = optional::<i32>(&class.value).copied().unwrap_or_default();
        related.priority_classes.insert(class.name_any(), value)
    },
    /// Read for draining, which checks that a pod's ReplicaSet exists and has enough replicas.
    ReplicaSet: |set, related| {
        let replicas = optional::<ReplicaSetSpec>(&set.spec).and_then(|spec| spec.replicas);
        related.add_controller(set, replicas)
    },
    /// Read for draining, like `ReplicaSet`.
    ReplicationController: |rc, related| {
        let replicas = optional::<ReplicationControllerSpec>(&rc.spec).and_then(|spec| spec.replicas);
        related.add_controller(rc, replicas)
    },
    /// Read for draining, which checks that a pod's StatefulSet exists.
    StatefulSet: |set, related| related.add_controller(set, None),
    /// Read for draining, which checks that a pod's DaemonSet exists.
    DaemonSet: |set, related| related.add_controller(set, None),
    /// Read for draining, which checks that a pod's Job exists.
    Job: |job, related| related.add_controller(job, None),
    /// Read for `nodeFit` over [`SlimPod`](crate::SlimPod)s, which lack affinity and tolerations.
    /// Only the pods in [`PlanError::WholePods`](crate::restarts::PlanError::WholePods) are needed.
    Pod: |pod, related| related.whole_pods.insert(ObjectName::of(pod), pod.clone()),
}

impl<T: Filed> Filed for &T {
    const KIND: Kind = T::KIND;

    fn add_to(&self, related: &mut Related) {
        T::add_to(self, related);
    }
}

impl<T: Filed> Filed for Arc<T> {
    const KIND: Kind = T::KIND;

    fn add_to(&self, related: &mut Related) {
        T::add_to(self, related);
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
