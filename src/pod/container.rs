//! [`Container`]: a borrowed view of one container, and the compact form that a `SlimPod` stores.

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;
use smallvec::SmallVec;

/// One container of a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Container<'a> {
    pub(super) name: &'a str,
    pub(super) image: &'a str,
    pub(super) has_status: bool,
    pub(super) restarts: i32,
    pub(super) is_ready: bool,
    pub(crate) has_started: bool,
    pub(super) is_running: bool,
    /// The reason in `state.waiting`, which may be empty.
    pub(crate) waiting: Option<&'a str>,
    /// The exit code and the reason in `state.terminated`.
    pub(crate) terminated: Option<(i32, &'a str)>,
    pub(super) last_termination: Option<Termination<'a>>,
}

/// How a container's previous run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Termination<'a> {
    /// The run's exit code.
    pub exit_code: i32,
    /// The reason, such as `OOMKilled`. It is empty if the kubelet gave none.
    pub reason: &'a str,
    /// When the run ended, if the kubelet knows.
    pub finished_at: Option<Timestamp>,
}

/// What a container is doing. A reason is empty if the kubelet gave none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContainerState<'a> {
    /// The kubelet has not reported on the container.
    Unreported,
    /// The container is about to start, or to be restarted.
    #[non_exhaustive]
    Waiting {
        /// The reason, such as `CrashLoopBackOff`.
        reason: &'a str,
    },
    /// The container is running.
    #[non_exhaustive]
    Running {},
    /// The container has exited.
    #[non_exhaustive]
    Terminated {
        /// The exit code.
        exit_code: i32,
        /// The reason, such as `OOMKilled`.
        reason: &'a str,
    },
}

impl<'a> Container<'a> {
    pub(super) fn unreported(name: &'a str, image: &'a str) -> Self {
        Self { name, image, ..Self::default() }
    }

    /// The container's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The image in the container's spec.
    pub fn image(&self) -> &'a str {
        self.image
    }

    /// How the container's previous run ended, from `lastState.terminated`.
    pub fn last_termination(&self) -> Option<Termination<'a>> {
        self.last_termination
    }

    /// The container's `restartCount`.
    #[inline]
    pub fn restarts(&self) -> u64 {
        self.restarts.try_into().unwrap_or(0)
    }

    /// Whether the container passes its readiness probe.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Whether the container is waiting, running or terminated.
    pub fn state(&self) -> ContainerState<'a> {
        match (self.waiting, self.terminated) {
            (Some(reason), _) => ContainerState::Waiting { reason },
            (None, Some((exit_code, reason))) => ContainerState::Terminated { exit_code, reason },
            (None, None) if self.is_running => ContainerState::Running {},
            (None, None) => ContainerState::Unreported,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    App,
    Init,
    Sidecar,
}

/// The owned form of a [`Container`].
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
    /// The rare states are boxed, because most containers are running and have never stopped.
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
            last: last.map(|run| (run.exit_code, run.reason.into(), run.finished_at)),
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

/// A sorted list of names, each with its position in the original list.
pub(crate) struct ByName<'a>(SmallVec<[(&'a str, usize); 4]>);

impl<'a> ByName<'a> {
    pub fn new(names: impl Iterator<Item = &'a str>) -> Self {
        let mut sorted: SmallVec<_> = names.zip(0..).collect();
        sorted.sort_unstable();
        Self(sorted)
    }

    /// Returns the position of the first item with this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        let (found, position) = self.0.get(self.0.partition_point(|(other, _)| *other < name))?;
        (*found == name).then_some(*position)
    }
}
