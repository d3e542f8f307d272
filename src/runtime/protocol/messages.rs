//! The inputs and commands of the `Protocol` state machine. `T` is an object, which it never reads.

use kube_core::params::{ListParams, WatchParams};

use super::fault::Fault;

/// What a `Connection` tells the state machine.
pub(crate) enum Input<T> {
    /// The reply has begun, with a status of success.
    Accepted,
    Frame(Frame<T>),
    /// The reply has ended between two frames.
    Ended,
    Failed(Fault),
    /// The deadline passed with no other input.
    Deadline,
}

/// One piece of a reply.
pub(crate) enum Frame<T> {
    /// A page's metadata, which may come before or after its items.
    Page(PageMeta),
    Item(T),
    Event {
        kind: EventKind,
        object: T,
        version: Option<String>,
    },
    Bookmark {
        version: Option<String>,
        ends_list: bool,
    },
}

#[derive(Clone, Default)]
pub(crate) struct PageMeta {
    pub version: Option<String>,
    /// The continue token, unless this page is the last.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EventKind {
    Added,
    Modified,
    Deleted,
}

/// What the state machine tells its driver to do.
pub(crate) enum Command<T> {
    /// Drop the current reply, and read the reply to this request.
    Open(Request),
    /// Send the next page's request now. An `Open` of the same request follows.
    SendAhead(Request),
    /// Drop every request that is under way.
    Close,
    /// Apply the update. If a resource version is given, the cache has then reached it.
    Update(Update<T>, Option<String>),
    /// Report that the watch works.
    Recovered,
    Failing(Fault),
    /// Log that a watch has ended for a routine reason.
    Interrupted(Fault),
}

/// A change to a cache. A list is staged object by object, and then committed as a whole.
#[derive(Debug)]
pub(crate) enum Update<T> {
    /// Discard any staged objects.
    BeginList,
    Stage(T),
    Commit,
    Apply(T),
    Delete(T),
    /// Only the resource version has advanced.
    Bookmark,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Request {
    List(ListParams),
    /// A watch from the given resource version. An empty version means the latest.
    Watch(WatchParams, String),
}

impl<T> Update<T> {
    pub fn try_map<U, E>(self, convert: impl FnOnce(T) -> Result<U, E>) -> Result<Update<U>, E> {
        Ok(match self {
            Self::BeginList => Update::BeginList,
            Self::Stage(object) => Update::Stage(convert(object)?),
            Self::Commit => Update::Commit,
            Self::Apply(object) => Update::Apply(convert(object)?),
            Self::Delete(object) => Update::Delete(convert(object)?),
            Self::Bookmark => Update::Bookmark,
        })
    }
}

/// Returns the field selector `field=value`, with `value` escaped.
pub(crate) fn field_is(field: &'static str, value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    format!("{field}={escaped}")
}

/// Whether the resource version `one` is at least `other`, comparing them as decimal integers of
/// any length. `None` unless both are positive numbers, as an aggregated server's need not be.
pub(crate) fn is_at_least(one: &str, other: &str) -> Option<bool> {
    let is_number = |text: &str| {
        !text.is_empty() && !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
    };
    (is_number(one) && is_number(other)).then(|| (one.len(), one) >= (other.len(), other))
}
