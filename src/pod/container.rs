use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;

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
    /// The reason, which may be empty.
    pub(crate) waiting: Option<&'a str>,
    /// The exit code and the reason.
    pub(crate) terminated: Option<(i32, &'a str)>,
    pub(super) last_termination: Option<Termination<'a>>,
}

/// How a container's previous run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Termination<'a> {
    /// Its exit code.
    pub exit_code: i32,
    /// Such as `OOMKilled`. It is empty if the kubelet gave none.
    pub reason: &'a str,
    /// When it ended, if the kubelet knows.
    pub finished_at: Option<Timestamp>,
}

/// What a container is doing. A reason is empty if the kubelet gave none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContainerState<'a> {
    /// The kubelet has not reported on it.
    Unreported,
    /// It is about to start, or to be restarted.
    #[non_exhaustive]
    Waiting {
        /// Such as `CrashLoopBackOff`.
        reason: &'a str,
    },
    /// It is running.
    #[non_exhaustive]
    Running {},
    /// It has exited.
    #[non_exhaustive]
    Terminated {
        /// Its exit code.
        exit_code: i32,
        /// Such as `OOMKilled`.
        reason: &'a str,
    },
}

impl<'a> Container<'a> {
    pub(super) fn unreported(name: &'a str, image: &'a str) -> Self {
        Self { name, image, ..Self::default() }
    }

    /// Its name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The image that its spec asks for.
    pub fn image(&self) -> &'a str {
        self.image
    }

    /// Why it was last restarted, which is its status's `lastState.terminated`.
    pub fn last_termination(&self) -> Option<Termination<'a>> {
        self.last_termination
    }

    /// How often it has been restarted.
    #[inline]
    pub fn restarts(&self) -> u64 {
        self.restarts.try_into().unwrap_or(0)
    }

    /// Whether it passes its readiness probe.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// What it is doing.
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
