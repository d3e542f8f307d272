//! Computes the keys under which the index stores an object: name, UID, controller and labels.

use std::sync::LazyLock;

use ahash::RandomState;
use kube_core::ObjectMeta;

use crate::{
    collections::{Fingerprint, Fingerprints},
    object::{MetaExt, Owner, Scope, owner::ControllerKey},
};

/// All keys of one object. They are computed before the table's write lock is taken.
pub(crate) struct Filing<'a> {
    pub(super) identity: Identity,
    pub(super) bucket: BucketKey<'a>,
    pub(super) keys: Fingerprints,
}

/// The hashes that each row of the table keeps of its object.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub name: Fingerprint,
    pub uid: Fingerprint,
    pub labels: LabelDigest,
}

/// A hash of all labels of a controlled object. A claim matches its selector only once for siblings
/// whose digests are equal.
///
/// Unlike a fingerprint, a digest is trusted without a second comparison. It has 64 bits and a
/// random seed, so nobody can choose labels that collide, and the chance of a collision is 2^-64.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct LabelDigest(u64);

impl<'a> Filing<'a> {
    /// Derives the keys of an object from its metadata, and adds the `keys` of custom indexes.
    #[inline]
    pub fn new(meta: &'a ObjectMeta, mut keys: Fingerprints) -> Self {
        static DIGESTS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let namespace = meta.namespace();
        let controller = meta.controller().map(ControllerKey::from);
        let mut labels = LabelDigest::default();
        if controller.is_some() {
            labels.0 = DIGESTS.hash_one(&meta.labels);
        } else {
            // Only orphans are searched by label on every reconcile, so only theirs are indexed.
            let filed = meta.labels.iter().flatten();
            keys.extend(
                filed.map(|(key, value)| Key::OrphanLabel { namespace, key, value }.into()),
            );
        }
        let name = name_fingerprint(namespace, meta.name().unwrap_or_default());
        let identity =
            Identity { name, uid: uid_fingerprint(meta.uid().unwrap_or_default()), labels };
        Self { identity, bucket: BucketKey { namespace, controller }, keys }
    }

    #[inline]
    pub fn name(&self) -> Fingerprint {
        self.identity.name
    }
}

/// Adds a key for each label of an object, for an index built with `Builder::index_labels`.
pub(crate) fn label_fingerprints(meta: &ObjectMeta, keys: &mut Fingerprints) {
    for scope in meta.namespace().map(Scope::Namespace).into_iter().chain([Scope::All]) {
        let labels = meta.labels.iter().flatten();
        keys.extend(labels.map(|(key, value)| Key::AnyLabel { scope, key, value }.into()));
    }
}

#[inline]
pub(crate) fn uid_fingerprint(uid: &str) -> Fingerprint {
    Key::Uid(uid).into()
}

#[inline]
pub(crate) fn name_fingerprint(namespace: Option<&str>, name: &str) -> Fingerprint {
    Fingerprint::of((namespace.unwrap_or_default(), name))
}

/// A key of one of the table's built-in secondary indexes.
#[derive(Hash)]
pub(super) enum Key<'a> {
    /// Lists the rows of the orphans with this label.
    OrphanLabel { namespace: Option<&'a str>, key: &'a str, value: &'a str },
    /// Lists the rows in this scope with this label.
    AnyLabel { scope: Scope<'a>, key: &'a str, value: &'a str },
    /// Lists the rows with this UID that did not get its one slot in `Table::by_uid`.
    Uid(&'a str),
    /// Lists a namespace's buckets.
    Namespace(Option<&'a str>),
    /// Lists the buckets with this controller UID, or for `None`, those of orphans.
    ControllerUid(Option<&'a str>),
}

impl From<Key<'_>> for Fingerprint {
    #[inline]
    fn from(key: Key<'_>) -> Self {
        Self::of(key)
    }
}

/// Identifies a bucket: within one namespace, the objects of one controller, or the orphans.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BucketKey<'a> {
    /// The namespace of the objects. Their controller may be cluster-scoped.
    pub namespace: Option<&'a str>,
    pub controller: Option<ControllerKey<'a>>,
}

impl<'a> BucketKey<'a> {
    pub fn controller_uid(self) -> Option<&'a str> {
        self.controller.map(|controller| controller.uid)
    }
}

/// The owned form of a [`BucketKey`].
#[derive(Clone)]
pub(super) enum OwnedBucketKey {
    Orphans { namespace: Option<Box<str>> },
    Controlled(Owner),
}

impl OwnedBucketKey {
    #[inline]
    pub fn borrow(&self) -> BucketKey<'_> {
        match self {
            Self::Orphans { namespace } => {
                BucketKey { namespace: namespace.as_deref(), controller: None }
            }
            Self::Controlled(owner) => {
                BucketKey { namespace: owner.namespace(), controller: Some(owner.key()) }
            }
        }
    }
}

impl From<BucketKey<'_>> for OwnedBucketKey {
    fn from(BucketKey { namespace, controller }: BucketKey<'_>) -> Self {
        match controller {
            None => Self::Orphans { namespace: namespace.map(Box::from) },
            Some(controller) => Self::Controlled(Owner::new("", namespace, controller)),
        }
    }
}
