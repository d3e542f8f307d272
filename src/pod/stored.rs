//! A container as a `SlimPod` keeps it.

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;

use super::{Container, Termination};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    App,
    Init,
    Sidecar,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct StoredContainer {
    pub name: CompactString,
    image: Box<str>,
    pub role: Role,
    pub has_status: bool,
    restarts: i32,
    is_ready: bool,
    has_started: bool,
    is_running: bool,
    /// Boxed, since most containers are running and have never stopped.
    stops: Option<Box<Stops>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Stops {
    waiting: Option<CompactString>,
    terminated: Option<(i32, CompactString)>,
    last: Option<(i32, CompactString, Option<Timestamp>)>,
}

impl StoredContainer {
    pub fn new(container: Container<'_>, role: Role) -> Self {
        let last = container.last_termination;
        let stops = Stops {
            waiting: container.waiting.map(Into::into),
            terminated: container.terminated.map(|(code, reason)| (code, reason.into())),
            last: last.map(|it| (it.exit_code, it.reason.into(), it.finished_at)),
        };
        Self {
            name: container.name.into(),
            image: container.image.into(),
            role,
            has_status: container.has_status,
            restarts: container.restarts,
            is_ready: container.is_ready,
            has_started: container.has_started,
            is_running: container.is_running,
            stops: if stops == Stops::default() { None } else { Some(Box::new(stops)) },
        }
    }

    #[inline]
    pub fn view(&self) -> Container<'_> {
        let mut container = Container {
            has_status: self.has_status,
            restarts: self.restarts,
            is_ready: self.is_ready,
            has_started: self.has_started,
            is_running: self.is_running,
            ..Container::unreported(&self.name, &self.image)
        };
        if let Some(Stops { waiting, terminated, last }) = self.stops.as_deref() {
            container.waiting = waiting.as_deref();
            container.terminated = terminated.as_ref().map(|(code, reason)| (*code, &**reason));
            if let Some((exit_code, ref reason, finished_at)) = *last {
                container.last_termination = Some(Termination { exit_code, reason, finished_at });
            }
        }
        container
    }
}
