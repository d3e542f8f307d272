//! What goes into the protocol, and what comes out. `T` is an object, which it never looks at.

use kube_core::params::{ListParams, WatchParams};

use super::fault::Fault;

pub(crate) enum Input<T> {
    /// The reply has begun, with a status of success.
    Accepted,
    Frame(Frame<T>),
    /// The reply has ended between two frames.
    Ended,
    Failed(Fault),
    /// Nothing else came before the deadline.
    Deadline,
}

/// One piece of a reply.
pub(crate) enum Frame<T> {
    /// It comes before a page's items or after them.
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

pub(crate) enum Command<T> {
    /// Drop the reply that is being read, and read that to this request.
    Open(Request),
    /// Send this now, since it will be opened next.
    SendAhead(Request),
    /// Drop every request that is under way.
    Close,
    /// The update, and the resource version that the contents have reached with it.
    Update(Update<T>, Option<String>),
    /// The watch works.
    Recovered,
    Failing(Fault),
    /// Something routine has ended a watch.
    Interrupted(Fault),
}

#[derive(Debug)]
pub(crate) enum Update<T> {
    /// Forget whatever has been staged.
    BeginList,
    Stage(T),
    Commit,
    Apply(T),
    Delete(T),
    /// Only the version has moved on.
    Bookmark,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Request {
    List(ListParams),
    /// With the version to start from. An empty one is the latest.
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

/// The field selector that wants exactly `value`, whatever characters it has.
pub(crate) fn field_is(field: &'static str, value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    format!("{field}={escaped}")
}

/// Two versions of one resource compare as decimal integers of any length. An aggregated server's
/// may be anything, and then this is `None`.
pub(crate) fn is_at_least(one: &str, other: &str) -> Option<bool> {
    let is_number = |text: &str| {
        !text.is_empty() && !text.starts_with('0') && text.bytes().all(|it| it.is_ascii_digit())
    };
    (is_number(one) && is_number(other)).then(|| (one.len(), one) >= (other.len(), other))
}
