/// One container of a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Container<'a> {
    pub(super) name: &'a str,
    pub(super) restarts: i32,
    pub(super) is_ready: bool,
    pub(crate) has_started: bool,
    pub(super) is_running: bool,
    /// The reason, which may be empty.
    pub(crate) waiting: Option<&'a str>,
    /// The exit code and the reason.
    pub(crate) terminated: Option<(i32, &'a str)>,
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
    /// Its name.
    pub fn name(&self) -> &'a str {
        self.name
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
