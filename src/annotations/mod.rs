//! Edits annotations, in place or as a JSON Patch, and keeps what other writers have put there.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use podindex::annotations::Edit;
//!
//! let mut pod = Pod::default();
//! let edit = Edit::add_items("example.com/sidecars", ["proxy"])?;
//!
//! assert!(!edit.patch(&pod)?.is_empty()); // for an admission webhook, or
//! assert!(edit.apply(&mut pod)?); // in place
//! assert!(!edit.apply(&mut pod)?); // and the second time changes nothing
//! # Ok::<(), podindex::annotations::Error>(())
//! ```

mod edit;
mod list;
mod template;

pub use self::edit::{Edit, OnConflict};
use crate::object::ObjectName;
pub use crate::pod::volumes::SAFE_TO_EVICT_LOCAL_VOLUMES;

/// The most bytes that the API server accepts for an object's annotation keys and values together.
pub const MAX_BYTES: usize = 256 * 1024;

/// Why an edit was refused. A refused edit changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The string is not a valid annotation key.
    #[error(
        "invalid annotation key {0:?}: use an optional DNS prefix and '/', then 1 to 63 letters, \
         digits, '-', '_' or '.', with a letter or digit at both ends"
    )]
    InvalidKey(String),
    /// The string would not read back from a comma-separated list as one item.
    #[error("invalid list item {0:?}: it is empty, has a comma, or has space at an end")]
    InvalidItem(String),
    /// Under [`OnConflict::Refuse`], the object already has another value for a key.
    #[error("\"{object}\" already has another value for annotation {key:?}")]
    #[non_exhaustive]
    Conflict {
        /// The object.
        object: ObjectName,
        /// The key.
        key: String,
    },
    /// The edit is [for pods](Edit::for_pods), but the object is neither a pod nor a known
    /// workload.
    #[error(
        "\"{0}\" is no pod, and has no known pod template: pass a whole built-in workload, as \
         k8s-openapi's type or as a DynamicObject with its kind"
    )]
    NoPodTemplate(ObjectName),
    /// The annotations would grow past [`MAX_BYTES`].
    #[error("the annotations of \"{object}\" would take {bytes} bytes; the limit is {MAX_BYTES}")]
    #[non_exhaustive]
    TooLarge {
        /// The object.
        object: ObjectName,
        /// The size that the annotations would have.
        bytes: usize,
    },
}
