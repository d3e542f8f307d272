//! The keys that an object is filed under.

use std::sync::LazyLock;

use ahash::RandomState;
use kube_core::ObjectMeta;

use crate::{
    collections::{Fingerprint, Fingerprints},
    object::{MetaExt, Owner, Scope, owner::ControllerKey},
};

/// Everything the table needs to know about an object.
pub(crate) struct Filing<'a> {
    pub(super) identity: Identity,
    pub(super) bucket: BucketKey<'a>,
    pub(super) keys: Fingerprints,
}

#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub name: Fingerprint,
    pub uid: Fingerprint,
    pub labels: LabelDigest,
}

/// Stands for all labels of a controlled object, so that a claim matches its selector once for
/// siblings that have the same.
///
/// Unlike a fingerprint it is not checked again. It is a hash of 64 bits under a random key, so
/// nobody can choose labels that collide, and two sets do by chance once in 2^64.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct LabelDigest(u64);

impl<'a> Filing<'a> {
    /// Files an object by its metadata, and under the `keys` that custom indexes gave for it.
    #[inline]
    pub fn new(meta: &'a ObjectMeta, mut keys: Fingerprints) -> Self {
        static DIGESTS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let namespace = meta.namespace();
        let controller = meta.controller().map(ControllerKey::from);
        let mut labels = LabelDigest::default();
        if controller.is_some() {
            labels.0 = DIGESTS.hash_one(&meta.labels);
        } else {
            // Only orphans are searched by label on every reconcile, so only they pay for it.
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

/// The keys of an index in which every object is filed by its labels.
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

#[derive(Hash)]
pub(super) enum Key<'a> {
    /// Lists the rows of the orphans with this label.
    OrphanLabel { namespace: Option<&'a str>, key: &'a str, value: &'a str },
    /// Lists the rows in this scope with this label.
    AnyLabel { scope: Scope<'a>, key: &'a str, value: &'a str },
    /// Lists the rows with this UID, other than the one in the table of UIDs.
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BucketKey<'a> {
    /// The namespace of the objects, which a cluster-scoped controller does not share.
    pub namespace: Option<&'a str>,
    pub controller: Option<ControllerKey<'a>>,
}

impl<'a> BucketKey<'a> {
    pub fn controller_uid(self) -> Option<&'a str> {
        self.controller.map(|controller| controller.uid)
    }
}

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
