//! The list-and-watch state machine, like client-go's reflector but with no I/O and no clock. It
//! decides which request to send next, and what each reply means.
//!
//! Every state has a deadline, so the machine cannot hang. A fault is followed by a backoff, and
//! then by the request in this table. A "check" asks the server for its latest resource version.
//! There is no backoff after a working watch is cut, after a switch to JSON, or after a "late
//! start", which is a watch that the server took over `WATCH_PATIENCE` to accept.
//!
//! | The fault was in | And was | Next |
//! |---|---|---|
//! | a later page | transient | that page again |
//! | a page | any other | a new list: streaming if configured, unpaged if tokens keep expiring |
//! | a streaming list | any | a new list, in pages |
//! | a watch | an expired version | a new list |
//! | a watch | the third permanent fault, such as a bad frame, at one version | a new list |
//! | a watch | a refusal or no answer | a check of the server's version |
//! | a watch or a check | the second in a row that no server answered | a new list |
//! | a check | transient | that check again |
//! | a check | any other | a new list |
//! | a watch | a silence past its timeout, or the first late start in a row | a new list |
//! | a watch | any other | a watch from the version reached |
//!
//! When etcd is restored from a backup, resource versions go back. The server accepts a watch from
//! a future version and stays silent, so a long silence or a brief outage is followed by a check.
//! Once the versions have caught up no check can show the restore, so a longer outage ends in a
//! list.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;
use kube_core::params::{ListParams, VersionMatch, WatchParams};
use kube_runtime::watcher::{Config, InitialListStrategy, ListSemantic};

use super::{
    fault::{FailureBackoff, Fault, PageCount},
    messages::{Command, EventKind, Frame, Input, PageMeta, Request, Update, is_at_least},
};

/// After this long without progress, a list counts as failing.
const LIST_PATIENCE: Duration = Duration::from_secs(30);

/// After this long without a reply, a watch counts as failing. A server accepts a watch at once.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);

/// After this long without progress, a request is dropped. The API server gives up after a minute.
const REQUEST_LIMIT: Duration = Duration::from_secs(70);

/// How long a new watch is on trial. A server answers 200 even to an expired version, and sends the
/// 410 as the first event.
const TRIAL: Duration = Duration::from_millis(500);

/// How long past its own timeout a quiet watch may stay open.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

const BAD_FRAMES_BEFORE_RELIST: u32 = 3;

/// After one unanswered request, a version check still detects a restore of etcd. After two, the
/// outage may have been long enough for the restored versions to catch up.
const UNANSWERED_BEFORE_RELIST: u32 = 2;

/// A longer silence calls for a check, since a server sends a bookmark every minute.
const SUSPECT_SILENCE: Duration = Duration::from_secs(150);

/// The state of one list and watch of objects `T`. All times are counted from its creation.
pub(crate) struct Protocol<T> {
    config: Config,
    task: Task,
    stage: Stage,
    deadline: Duration,
    /// The resource version that the cache has reached, once there has been a list.
    reached: Option<String>,
    /// Whether the next list must be of the latest resource version, whatever `list_semantic` says.
    wants_latest: bool,
    /// When the server last showed that it has the version in `reached`.
    confirmed: Duration,
    pages: PageCount,
    backoff: FailureBackoff,
    failures: FailureCounts,
    commands: VecDeque<Command<T>>,
}

/// The purpose of the current request, or of the next one during a backoff.
enum Task {
    Page {
        token: Option<String>,
        meta: PageMeta,
    },
    StreamingList,
    Watch,
    /// A list with a limit of one, which tells the server's latest resource version.
    VersionCheck {
        latest: Option<String>,
    },
}

/// What the machine is waiting for until its deadline.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The machine is backing off, and no request is under way.
    BackingOff,
    /// A reply has yet to begin, or a list has yet to deliver more.
    Waiting,
    /// As `Waiting`, but the delay has been reported as a failure.
    Late,
    /// A watch has been accepted, and has yet to show that it works.
    OnTrial,
    Watching,
}

/// Counts of consecutive failures. Each is reset by the matching success.
#[derive(Default)]
struct FailureCounts {
    failed_lists: u32,
    expired_tokens: u32,
    expired_watches: u32,
    bad_frames: u32,
    silent_watches: u32,
    unanswered_watches: u32,
    has_started_late: bool,
}

impl<T> Protocol<T> {
    /// The first deadline is immediate, and sends the first request.
    pub fn new(config: Config, random: Rng) -> Self {
        let mut protocol = Self {
            config,
            task: Task::Watch,
            stage: Stage::BackingOff,
            deadline: Duration::ZERO,
            reached: None,
            wants_latest: false,
            confirmed: Duration::ZERO,
            pages: PageCount::default(),
            backoff: FailureBackoff::new(random),
            failures: FailureCounts::default(),
            commands: VecDeque::new(),
        };
        protocol.begin_list();
        protocol
    }

    /// When to step with [`Input::Deadline`], unless there is other input first.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Whether no request is under way: after a failure, or before the first request.
    pub fn is_backing_off(&self) -> bool {
        self.stage == Stage::BackingOff
    }

    /// Takes the next of the commands that the steps have produced.
    pub fn next_command(&mut self) -> Option<Command<T>> {
        self.commands.pop_front()
    }

    /// Handles one input. Afterwards, carry out each [`next_command`](Self::next_command).
    pub fn step(&mut self, input: Input<T>, now: Duration) {
        let outcome = match input {
            Input::Deadline => self.on_deadline(now),
            Input::Accepted => {
                match self.task {
                    // A late start may span an outage and a restore of etcd. Relist only once in a
                    // row, since a proxy may delay every watch.
                    Task::Watch if self.stage == Stage::Late && !self.failures.has_started_late => {
                        self.failures.has_started_late = true;
                        self.relist(now);
                    }
                    Task::Watch => {
                        self.failures.has_started_late = self.stage == Stage::Late;
                        self.failures.unanswered_watches = 0;
                        self.enter(Stage::OnTrial, now + TRIAL);
                    }
                    _ => self.wait(now),
                }
                Ok(())
            }
            Input::Frame(frame) => match &mut self.task {
                Task::VersionCheck { latest } => {
                    if let Frame::Page(page) = frame {
                        *latest = page.version;
                    }
                    Ok(())
                }
                Task::Page { .. } => self.on_page_frame(frame, now),
                Task::StreamingList => self.on_streamed_frame(frame, now),
                Task::Watch => self.on_watch_frame(frame, now),
            },
            Input::Ended => self.on_end(now),
            // Load balancers cut idle connections. In a real outage, the next request fails too.
            Input::Failed(fault @ Fault::Connection(_)) if self.stage == Stage::Watching => {
                self.commands.push_back(Command::Interrupted(fault));
                self.open(now);
                Ok(())
            }
            Input::Failed(Fault::NeedsJson) => {
                self.commands.push_back(Command::Close);
                if matches!(self.task, Task::Page { token: None, .. } | Task::StreamingList) {
                    self.begin_list();
                }
                self.open(now);
                Ok(())
            }
            Input::Failed(fault) => Err(fault),
        };
        if let Err(fault) = outcome {
            self.fail(fault, now);
        }
    }

    /// Drops any request under way, and lists the server's latest state.
    pub fn relist(&mut self, now: Duration) {
        self.commands.push_back(Command::Close);
        self.begin_latest_list();
        self.open(now);
    }

    /// Whether a list has to finish before the next watch.
    pub fn is_listing(&self) -> bool {
        matches!(self.task, Task::Page { .. } | Task::StreamingList)
    }

    fn on_deadline(&mut self, now: Duration) -> Result<(), Fault> {
        match self.stage {
            Stage::BackingOff => self.open(now),
            Stage::Waiting => {
                self.commands.push_back(Command::Failing(Fault::Silent(self.patience())));
                self.enter(Stage::Late, now + (REQUEST_LIMIT - self.patience()));
            }
            Stage::Late => return Err(Fault::Silent(REQUEST_LIMIT)),
            // After two silent watches, suspect a buffering proxy: wait for a frame or an end.
            Stage::OnTrial if self.failures.silent_watches > 1 => self.keep_watching(now),
            Stage::OnTrial => {
                self.recover();
                self.keep_watching(now);
            }
            Stage::Watching => {
                self.failures.silent_watches += 1;
                return Err(Fault::Silent(self.quiet_limit()));
            }
        }
        Ok(())
    }

    fn on_page_frame(&mut self, frame: Frame<T>, now: Duration) -> Result<(), Fault> {
        match (frame, &mut self.task) {
            (Frame::Item(object), _) => {
                self.pages.note_item();
                self.update(Update::Stage(object));
            }
            (Frame::Page(page), Task::Page { token, meta }) => {
                if page.next.is_some() && page.next == *token {
                    return Err(Fault::malformed("a page continues with itself"));
                }
                *meta = page.clone();
                if page.next.is_some() {
                    self.commands.push_back(Command::SendAhead(self.page_request(page.next)));
                }
            }
            _ => return Err(Fault::malformed("an event in a list")),
        }
        self.wait(now);
        Ok(())
    }

    /// Handles a frame of a streaming list. Only added objects count as progress, or a busy watch
    /// would hide that a proxy has dropped the bookmark that ends the list.
    fn on_streamed_frame(&mut self, frame: Frame<T>, now: Duration) -> Result<(), Fault> {
        match frame {
            Frame::Event { kind: EventKind::Added, object, .. } => {
                self.update(Update::Stage(object));
                self.wait(now);
            }
            Frame::Event { kind: EventKind::Modified, object, .. } => {
                self.update(Update::Stage(object));
            }
            Frame::Bookmark { ends_list: false, .. } => {}
            Frame::Bookmark { ends_list: true, version } => {
                self.commit(version, now)?;
                self.keep_watching(now);
            }
            _ => return Err(Fault::malformed("no bookmark marks the end of the list")),
        }
        Ok(())
    }

    fn on_watch_frame(&mut self, frame: Frame<T>, now: Duration) -> Result<(), Fault> {
        let (update, version) = match frame {
            Frame::Event { kind: EventKind::Deleted, object, version } => {
                (Update::Delete(object), version)
            }
            Frame::Event { object, version, .. } => (Update::Apply(object), version),
            Frame::Bookmark { version, .. } => (Update::Bookmark, version),
            Frame::Page(_) | Frame::Item(_) => return Err(Fault::malformed("a list in a watch")),
        };
        let has_advanced = version != self.reached;
        self.advance(update, version)?;
        if has_advanced {
            self.confirmed = now;
        }
        // A server that repeats itself and hangs up must not be asked again without a pause.
        if has_advanced || self.stage == Stage::Watching {
            self.prove_watch();
            self.keep_watching(now);
        }
        if has_advanced {
            self.failures.bad_frames = 0;
        }
        Ok(())
    }

    fn on_end(&mut self, now: Duration) -> Result<(), Fault> {
        match &mut self.task {
            Task::Page { token, meta } => match std::mem::take(meta) {
                PageMeta { next: Some(next), .. } => {
                    *token = Some(next);
                    self.pages.note_page(self.config.page_size)?;
                }
                PageMeta { next: None, version } => self.commit(version, now)?,
            },
            Task::StreamingList => return Err(Fault::Truncated),
            Task::VersionCheck { latest } => {
                if let (Some(latest), Some(reached)) = (latest, &self.reached)
                    && is_at_least(latest, reached) == Some(false)
                {
                    self.commands.push_back(Command::Interrupted(Fault::Rewound));
                    self.begin_latest_list();
                } else {
                    self.task = Task::Watch;
                    self.confirmed = now;
                }
            }
            Task::Watch if self.stage == Stage::Watching => self.prove_watch(),
            Task::Watch => return Err(Fault::EndedAtOnce),
        }
        self.open(now);
        Ok(())
    }

    /// Starts a backoff, and chooses the next request by the table at the top of this file.
    fn fail(&mut self, fault: Fault, now: Duration) {
        let was_unanswered =
            matches!(self.stage, Stage::Waiting | Stage::Late) && fault.is_outage();
        let was_silent = self.stage == Stage::Watching && matches!(fault, Fault::Silent(_));
        let wait = self.backoff.wait(fault.retry_after());
        self.enter(Stage::BackingOff, now + wait);
        self.commands.push_back(Command::Close);

        let is_expiry = fault.is_expiry();
        let mut is_routine = false;
        match &mut self.task {
            Task::Page { token: Some(_), meta } if fault.is_transient() => {
                *meta = PageMeta::default();
            }
            Task::Page { .. } | Task::StreamingList => {
                self.failures.failed_lists += 1;
                self.failures.expired_tokens += u32::from(is_expiry || fault == Fault::EndlessList);
                self.begin_list();
            }
            Task::Watch if is_expiry => {
                is_routine = self.failures.expired_watches == 0;
                self.failures.expired_watches += 1;
                self.begin_list();
            }
            Task::Watch if was_silent => self.begin_latest_list(),
            Task::Watch | Task::VersionCheck { .. } if was_unanswered => {
                self.failures.unanswered_watches += 1;
                if self.failures.unanswered_watches >= UNANSWERED_BEFORE_RELIST {
                    self.begin_latest_list();
                } else {
                    self.task = Task::VersionCheck { latest: None };
                }
            }
            Task::VersionCheck { .. } if fault.is_transient() => {}
            Task::VersionCheck { .. } => self.begin_latest_list(),
            // A starting server refuses watches until it has read its roles and filled its caches.
            Task::Watch if matches!(fault, Fault::Refused(_)) => {
                self.task = Task::VersionCheck { latest: None }
            }
            Task::Watch if fault.is_transient() => {}
            Task::Watch => {
                self.failures.bad_frames += 1;
                if self.failures.bad_frames >= BAD_FRAMES_BEFORE_RELIST {
                    self.begin_list();
                }
            }
        }
        let report = if is_routine { Command::Interrupted(fault) } else { Command::Failing(fault) };
        self.commands.push_back(report);
    }

    /// Alternates streaming and pages after failures, since a server or role may allow only one.
    fn begin_list(&mut self) {
        let streams = self.config.initial_list_strategy == InitialListStrategy::StreamingList;
        self.task = if streams && self.failures.failed_lists.is_multiple_of(2) {
            Task::StreamingList
        } else {
            Task::Page { token: None, meta: PageMeta::default() }
        };
        self.pages = PageCount::default();
        self.update(Update::BeginList);
    }

    fn begin_latest_list(&mut self) {
        self.wants_latest = true;
        self.begin_list();
    }

    fn commit(&mut self, version: Option<String>, now: Duration) -> Result<(), Fault> {
        self.advance(Update::Commit, version)?;
        self.task = Task::Watch;
        self.confirmed = now;
        self.wants_latest = false;
        self.failures.failed_lists = 0;
        self.failures.expired_tokens = 0;
        self.failures.unanswered_watches = 0;
        self.failures.bad_frames = 0;
        // A proxy that holds back events still lets lists through, so the watch stays failing.
        if self.failures.silent_watches > 1 {
            self.commands.push_back(Command::Failing(Fault::Silent(self.quiet_limit())));
        }
        Ok(())
    }

    fn advance(&mut self, update: Update<T>, version: Option<String>) -> Result<(), Fault> {
        if version.is_none() {
            return Err(Fault::malformed("it has no resource version"));
        }
        self.reached.clone_from(&version);
        self.commands.push_back(Command::Update(update, version));
        Ok(())
    }

    fn update(&mut self, update: Update<T>) {
        self.commands.push_back(Command::Update(update, None));
    }

    fn prove_watch(&mut self) {
        self.failures.silent_watches = 0;
        self.recover();
    }

    /// Ends the backoff. Only a working watch does so, or a server that expires every watch would
    /// be listed once a second.
    fn recover(&mut self) {
        self.backoff.reset();
        self.failures.expired_watches = 0;
        self.commands.push_back(Command::Recovered);
    }

    /// Sends the request for the current task.
    fn open(&mut self, now: Duration) {
        if matches!(self.task, Task::Watch) && now >= self.confirmed + self.suspect_silence() {
            self.task = Task::VersionCheck { latest: None };
        }
        let request = match &self.task {
            Task::VersionCheck { .. } => {
                Request::List(ListParams { limit: Some(1), ..self.list_params() })
            }
            Task::Page { token, .. } => self.page_request(token.clone()),
            Task::StreamingList => {
                let params = WatchParams { send_initial_events: true, ..self.watch_params() };
                Request::Watch(params, self.oldest_acceptable().unwrap_or_default())
            }
            Task::Watch => {
                Request::Watch(self.watch_params(), self.reached.clone().unwrap_or_default())
            }
        };
        self.commands.push_back(Command::Open(request));
        self.wait(now);
    }

    fn page_request(&self, token: Option<String>) -> Request {
        // A continue token lasts five minutes. After two have expired, list without pages.
        let limit = if self.failures.expired_tokens < 2 { self.config.page_size } else { None };
        // As in kube, a paged list is always the latest, since a server's cache ignores the limit.
        let oldest = if self.config.page_size.is_none() { self.oldest_acceptable() } else { None };
        Request::List(ListParams {
            limit,
            continue_token: token,
            version_match: oldest.is_some().then_some(VersionMatch::NotOlderThan),
            resource_version: oldest,
            ..self.list_params()
        })
    }

    fn list_params(&self) -> ListParams {
        ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            ..ListParams::default()
        }
    }

    fn watch_params(&self) -> WatchParams {
        WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            timeout: self.config.timeout,
            bookmarks: self.config.bookmarks,
            send_initial_events: false,
        }
    }

    /// The oldest resource version that a list may have, or `None` for the latest. It is never
    /// older than what readers have seen. After a failed list it is the latest, since the server
    /// may never reach the version that was asked for.
    fn oldest_acceptable(&self) -> Option<String> {
        if self.wants_latest || self.config.list_semantic == ListSemantic::MostRecent {
            return None;
        }
        match &self.reached {
            None => Some("0".to_owned()),
            Some(reached) if self.failures.failed_lists == 0 => Some(reached.clone()),
            Some(_) => None,
        }
    }

    fn wait(&mut self, now: Duration) {
        self.enter(Stage::Waiting, now + self.patience());
    }

    fn keep_watching(&mut self, now: Duration) {
        self.enter(Stage::Watching, now + self.quiet_limit());
    }

    fn enter(&mut self, stage: Stage, deadline: Duration) {
        self.stage = stage;
        self.deadline = deadline;
    }

    fn patience(&self) -> Duration {
        match self.task {
            Task::Watch => WATCH_PATIENCE,
            _ => LIST_PATIENCE,
        }
    }

    /// The silence after which a check is due. For short watches, it is just under their timeout.
    fn suspect_silence(&self) -> Duration {
        SUSPECT_SILENCE.min((self.quiet_limit() - TIMEOUT_MARGIN).mul_f64(0.9))
    }

    /// The time after which the server should have ended a quiet watch.
    fn quiet_limit(&self) -> Duration {
        let seconds = match self.config.timeout {
            // This is kube's default.
            None => 290,
            // With 0 the server chooses, by default between half an hour and an hour.
            Some(0) => 3600,
            Some(seconds) => seconds,
        };
        Duration::from_secs(seconds.into()) + TIMEOUT_MARGIN
    }
}
