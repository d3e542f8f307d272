//! The keys that an object is filed under.

use kube_core::ObjectMeta;

use super::stamp::Stamp;
use crate::data::{
    fingerprint::{Fingerprint, Fingerprints},
    meta::MetaExt,
    owner::{ControllerKey, Owner},
    prefetch,
};

/// Everything the table needs to know about an object.
pub(crate) struct Filing<'a> {
    pub(super) name: Fingerprint,
    pub(super) stamp: Option<Stamp>,
    pub(super) bucket: BucketKey<'a>,
    pub(super) bucket_fingerprint: Fingerprint,
    pub(super) keys: Fingerprints,
}

impl<'a> Filing<'a> {
    /// All that [`Filing::new`] will read.
    #[inline]
    pub fn prefetch(meta: &ObjectMeta) {
        [&meta.name, &meta.namespace, &meta.uid]
            .into_iter()
            .flatten()
            .for_each(|text| prefetch::text(text));
        match meta.owners() {
            [owner, ..] => {
                [&owner.uid, &owner.kind, &owner.name].into_iter().for_each(|it| prefetch::text(it))
            }
            [] => meta.labels.iter().flatten().for_each(|(key, value)| {
                prefetch::text(key);
                prefetch::text(value);
            }),
        }
    }

    /// Files an object by its metadata, and under the `keys` that custom indexes gave for it.
    #[inline]
    pub fn new(meta: &'a ObjectMeta, mut keys: Fingerprints) -> Self {
        let namespace = meta.namespace();
        let controller = meta.controller().map(ControllerKey::from);
        // Only orphans are searched by label on every reconcile, so only they pay for it.
        if controller.is_none() {
            let labels = meta.labels.iter().flatten();
            keys.extend(labels.map(|(key, value)| Key::Label { namespace, key, value }.into()));
        }
        let name = name_fingerprint(namespace, meta.name().unwrap_or_default());
        let bucket = BucketKey { namespace, controller };
        Self {
            name,
            stamp: Stamp::of(meta),
            bucket,
            bucket_fingerprint: Fingerprint::of(bucket),
            keys,
        }
    }

    #[inline]
    pub fn name(&self) -> Fingerprint {
        self.name
    }
}

#[inline]
pub(crate) fn name_fingerprint(namespace: Option<&str>, name: &str) -> Fingerprint {
    Fingerprint::of((namespace.unwrap_or_default(), name))
}

#[derive(Hash)]
pub(super) enum Key<'a> {
    /// Lists the rows of the orphans with this label.
    Label { namespace: Option<&'a str>, key: &'a str, value: &'a str },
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
    pub fn prefetch(&self) {
        match self {
            Self::Orphans { namespace } => prefetch::text(namespace.as_deref().unwrap_or_default()),
            Self::Controlled(owner) => owner.prefetch(),
        }
    }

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
