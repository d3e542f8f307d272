//! A serde deserializer for Kubernetes' protobuf. Any Rust type reads it as it would the JSON.
//!
//! | Part | Its job |
//! |---|---|
//! | `wire` | cuts a message into numbered records |
//! | `table` | gives each number its name and type |
//! | `members` | presents a message as the members of a JSON object |
//! | `value` | is the `serde::Deserializer` for one member |
//! | `object` | starts a read, and says whether its result can be trusted |

mod members;
pub(crate) mod object;
pub(crate) mod table;
mod value;
pub(crate) mod wire;
