//! From the API server's lists and watches to a writer's updates.
//!
//! | Part | Its job |
//! |---|---|
//! | [`protocol`] | decides what to ask for and what each reply means, with no I/O |
//! | `connection` | sends a request, and reads its reply |
//! | `wire` | cuts a reply's bytes into frames |
//! | [`decode`] | turns one object's bytes into a Rust value |
//! | [`follower`] | the loop that joins them, and feeds a [`sink`] |

pub(super) mod connection;
pub(super) mod decode;
pub(super) mod follower;
pub(super) mod protocol;
pub(super) mod sink;
pub(super) mod source;
mod wire;
