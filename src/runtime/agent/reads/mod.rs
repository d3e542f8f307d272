//! Reading by name the owners and the namespaces that pods name, where a watch of all would cost more.

mod reader;

pub(super) use self::reader::{Message, Mode, Reader};
