use kube_core::Resource;

use crate::object::{IdentityError, Owner};

/// All that an owner chain needs of an object: who it is, and who controls it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub(super) identity: Owner,
    pub(super) controller: Option<Owner>,
}

impl Record {
    /// The record of `object`.
    ///
    /// # Errors
    /// As for [`Owner::of`].
    pub fn of<K: Resource + 'static>(
        object: &K,
        dyntype: &K::DynamicType,
    ) -> Result<Self, IdentityError> {
        Ok(Self { identity: Owner::of(object, dyntype)?, controller: Owner::controller_of(object) })
    }

    /// The object itself.
    pub fn identity(&self) -> &Owner {
        &self.identity
    }

    /// Its controller, as [`Owner::controller_of`] gives it.
    pub fn controller(&self) -> Option<&Owner> {
        self.controller.as_ref()
    }

    /// Whether this is the object that `reference` names.
    #[inline]
    pub(crate) fn answers(&self, reference: &Owner) -> bool {
        self.identity.fits(reference.namespace(), reference.key())
    }
}
