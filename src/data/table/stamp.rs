use std::num::NonZeroU32;

use kube_core::ObjectMeta;
use uuid::Uuid;

use crate::data::{fingerprint, meta::MetaExt};

/// Recognises a new version of a stored object without reading the stored one, which is the
/// costliest cache miss of a write.
///
/// It is the whole UID, not a hash. The API server gives no two objects the same one and never
/// renames an object. Only a UID in its format has a stamp; others are compared as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    uid: Uuid,
    /// A second hash of the name, for test data in which many objects share one UID.
    name: NonZeroU32,
}

impl Stamp {
    #[inline]
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        // UIDs are compared as text, so only one spelling of each UUID may pass.
        let has_capitals =
            |uid: &str| uid.bytes().fold(false, |any, it| any | it.is_ascii_uppercase());
        let uid = meta.uid().filter(|uid| uid.len() == 36 && !has_capitals(uid))?;
        let name = fingerprint::hash((meta.name(), meta.namespace()));
        Some(Self { uid: Uuid::try_parse(uid).ok()?, name: NonZeroU32::MIN | name })
    }
}
