//! [`Owner`]: the identity of an object that an owner reference can point to.

use std::{
    any::TypeId,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{NamespaceResourceScope, Resource};
use serde::{Serialize, Serializer, ser::SerializeStruct};

use super::{
    meta::{MetaExt, non_empty},
    name::{ObjectName, Scope},
};

/// An owner's API version, kind, namespace, name and UID. Cheap to clone.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use podindex::{IdentityError, Index, Owner};
/// fn count(pods: &Index<Pod>, set: &ReplicaSet) -> Result<usize, IdentityError> {
///     Ok(pods.owned_by(&Owner::of(set, &())?).len())
/// }
/// ```
///
/// The API server never checks an owner reference against a real object, so a UID alone proves
/// nothing. An object belongs to an `Owner` only if its controller reference agrees on kind, name
/// and UID, and it lives in the owner's namespace. A cluster-scoped owner reaches every namespace.
///
/// `Eq`, `Hash` and `Ord` ignore the API version, since one object can be served under several.
///
/// Displays as `Kind/namespace/name`, or `Kind/name` when cluster-scoped.
#[derive(Clone)]
pub struct Owner {
    // All five fields share one allocation, because an owner graph holds very many owners.
    text: Arc<str>,
    /// The end offsets in `text` of the API version, kind, namespace and name. The UID follows.
    ends: [u32; 4],
}

/// An object lacks part of the identity that an owner needs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} \"{object}\" cannot be an owner: it has no {missing}")]
#[non_exhaustive]
pub struct IdentityError {
    /// The object's kind.
    pub kind: String,
    /// The object.
    pub object: ObjectName,
    /// The field that is absent or empty.
    pub missing: IdentityField,
}

/// A part of an owner's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IdentityField {
    /// `kind`.
    Kind,
    /// `metadata.namespace`, on a namespaced kind.
    Namespace,
    /// `metadata.name`.
    Name,
    /// `metadata.uid`.
    Uid,
}

impl fmt::Display for IdentityField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kind => "kind",
            Self::Namespace => "namespace",
            Self::Name => "name",
            Self::Uid => "uid",
        })
    }
}

impl Owner {
    /// The identity of `object`. As in kube, `dyntype` is `&()` for all but dynamic objects.
    ///
    /// # Errors
    /// If the object has no kind, name or UID, or is of a namespaced kind and has no namespace.
    /// Without a namespace it would look cluster-scoped, and match objects in every namespace.
    pub fn of<O: Resource + 'static>(
        object: &O,
        dyntype: &O::DynamicType,
    ) -> Result<Self, IdentityError> {
        let meta = object.meta();
        let kind = O::kind(dyntype);
        let lacks = |missing| IdentityError {
            kind: kind.to_string(),
            object: ObjectName::of(object),
            missing,
        };
        let namespaced = TypeId::of::<O::Scope>() == TypeId::of::<NamespaceResourceScope>();
        if namespaced && meta.namespace().is_none() {
            return Err(lacks(IdentityField::Namespace));
        }
        let controller = ControllerKey {
            kind: non_empty(Some(&kind)).ok_or_else(|| lacks(IdentityField::Kind))?,
            name: meta.name().ok_or_else(|| lacks(IdentityField::Name))?,
            uid: meta.uid().ok_or_else(|| lacks(IdentityField::Uid))?,
        };
        Ok(Self::new(&O::api_version(dyntype), meta.namespace(), controller))
    }

    /// The controller that `object` names, or `None` for an orphan.
    ///
    /// A reference does not say whether its owner is cluster-scoped, so the result has the object's
    /// namespace, unless the owner is a Node. An [owner chain](crate::owners) has the real scope.
    pub fn controller_of(object: &impl Resource) -> Option<Self> {
        Self::controller_in(object.meta())
    }

    pub(crate) fn controller_in(meta: &kube_core::ObjectMeta) -> Option<Self> {
        let reference = meta.controller()?;
        let is_node = reference.kind == "Node" && !reference.api_version.contains('/');
        Some(Self::from_reference(meta.namespace().filter(|_| !is_node), reference))
    }

    /// The owner that `reference` names, living in `namespace`, or cluster-scoped for `None`.
    pub fn from_reference(namespace: Option<&str>, reference: &OwnerReference) -> Self {
        Self::new(&reference.api_version, namespace, reference.into())
    }

    pub(crate) fn new(api_version: &str, namespace: Option<&str>, key: ControllerKey<'_>) -> Self {
        let fields = [api_version, key.kind, namespace.unwrap_or_default(), key.name, key.uid];
        let mut end = 0;
        let ends = std::array::from_fn(|field| {
            end += fields[field].len();
            u32::try_from(end).expect("the API server stores nothing near 4 GiB")
        });
        Self { text: fields.concat().into(), ends }
    }

    /// The API version, such as `apps/v1`.
    pub fn api_version(&self) -> &str {
        &self.text[..self.ends[0] as usize]
    }

    /// The API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// The kind, such as `ReplicaSet`.
    #[inline]
    pub fn kind(&self) -> &str {
        self.field(1)
    }

    /// The namespace, or `None` for a cluster-scoped owner.
    #[inline]
    pub fn namespace(&self) -> Option<&str> {
        non_empty(Some(self.field(2)))
    }

    /// The name.
    #[inline]
    pub fn name(&self) -> &str {
        self.field(3)
    }

    /// The UID.
    #[inline]
    pub fn uid(&self) -> &str {
        &self.text[self.ends[3] as usize..]
    }

    /// The scope that this owner's children can be in: its namespace, or the whole cluster.
    #[inline]
    pub fn scope(&self) -> Scope<'_> {
        Scope::of(self.namespace())
    }

    /// Whether `object`'s controller is this owner.
    pub fn controls<K: Resource>(&self, object: &K) -> bool {
        self.controls_metadata(object.meta())
    }

    #[inline]
    pub(crate) fn controls_metadata(&self, meta: &kube_core::ObjectMeta) -> bool {
        meta.controller().is_some_and(|reference| self.fits(meta.namespace(), reference.into()))
    }

    pub(crate) fn object_name(&self) -> ObjectName {
        ObjectName::new(self.namespace(), self.name())
    }

    /// Whether `reference`, found on an object in `namespace`, points to this owner.
    #[inline]
    pub(crate) fn fits(&self, namespace: Option<&str>, reference: ControllerKey<'_>) -> bool {
        self.key() == reference && self.scope().covers(namespace)
    }

    #[inline]
    pub(crate) fn key(&self) -> ControllerKey<'_> {
        ControllerKey { uid: self.uid(), kind: self.kind(), name: self.name() }
    }

    #[inline]
    fn identity(&self) -> [&str; 4] {
        [self.kind(), self.field(2), self.name(), self.uid()]
    }

    #[inline]
    fn field(&self, field: usize) -> &str {
        &self.text[self.ends[field - 1] as usize..self.ends[field] as usize]
    }
}

/// Compares owners including their API versions, which `==` ignores. Caches use this to detect an
/// update, and before they share one allocation between two owners.
pub(crate) fn are_identical(one: Option<&Owner>, other: Option<&Owner>) -> bool {
    one == other && one.map(Owner::api_version) == other.map(Owner::api_version)
}

impl PartialEq for Owner {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Owner {}

impl Hash for Owner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Owners sort by kind, namespace, name and UID.
impl Ord for Owner {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl PartialOrd for Owner {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The fields on which an owner reference and an owner must agree. As in Kubernetes, the API
/// version is left out, because one object can be served under several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ControllerKey<'a> {
    pub uid: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}

impl<'a> From<&'a OwnerReference> for ControllerKey<'a> {
    #[inline]
    fn from(reference: &'a OwnerReference) -> Self {
        Self { uid: &reference.uid, kind: &reference.kind, name: &reference.name }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind(), self.name()),
            None => write!(f, "{}/{}", self.kind(), self.name()),
        }
    }
}

/// Serializes like an `ObjectReference`. The namespace of a cluster-scoped owner is `null`.
impl Serialize for Owner {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut owner = serializer.serialize_struct("Owner", 5)?;
        owner.serialize_field("apiVersion", self.api_version())?;
        owner.serialize_field("kind", self.kind())?;
        owner.serialize_field("namespace", &self.namespace())?;
        owner.serialize_field("name", self.name())?;
        owner.serialize_field("uid", self.uid())?;
        owner.end()
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner")
            .field("api_version", &self.api_version())
            .field("kind", &self.kind())
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .field("uid", &self.uid())
            .finish()
    }
}
