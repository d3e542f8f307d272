//! Helpers for Kubernetes objects of any kind: names, owners, metadata, patches and size limits.

pub(crate) mod decode_error;
pub(crate) mod digest;
#[cfg(feature = "watch")]
pub(crate) mod managed_fields;
pub(crate) mod meta;
mod name;
pub(crate) mod owner;
pub(crate) mod patch;
#[cfg(feature = "watch")]
pub(crate) mod secret;
pub(crate) mod size;
pub(crate) mod slim_meta;
pub(crate) mod syntax;
pub(crate) mod time;

pub(crate) use self::meta::MetaExt;
pub use self::{
    name::{ObjectName, Scope},
    owner::{IdentityError, IdentityField, Owner},
};
