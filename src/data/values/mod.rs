//! What Kubernetes objects are to this crate: names, owners, selectors, pods and changes.

pub(crate) mod change;
pub(crate) mod managed;
pub(crate) mod meta;
pub(crate) mod owner;
pub mod pod;
pub(crate) mod quantity;
pub(crate) mod resolved;
pub(crate) mod scope;
pub mod selector;
pub(crate) mod syntax;
pub(crate) mod time;
