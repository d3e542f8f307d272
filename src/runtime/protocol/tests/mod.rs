//! Scripted tests of the exact requests that the `Protocol` state machine sends.

mod model;

use std::time::Duration;

use kube_core::Status;
use kube_runtime::watcher::Config;
use serde_json::json;

use super::{
    Fault,
    messages::{EventKind, Frame, PageMeta},
    *,
};

fn status(code: u16) -> Box<Status> {
    Status::failure("injected", "").with_code(code).boxed()
}

fn cut() -> Fault {
    Fault::Connection("cut".to_owned())
}

struct Script {
    protocol: Protocol<&'static str>,
    now: Duration,
}

const WATCH: &str = "watch=true&timeoutSeconds=290&allowWatchBookmarks=true";

impl Script {
    /// Returns a script that has sent its first request, and that request.
    fn new(config: Config) -> (Self, String) {
        let protocol = Protocol::new(config, fastrand::Rng::with_seed(1));
        let mut script = Self { protocol, now: Duration::from_secs(1000) };
        let first = script.step(Input::Deadline);
        (script, first)
    }

    /// Returns a script that has listed, and has requested a watch from version 1.
    fn listed(config: Config) -> Self {
        let mut script = Self::new(config).0;
        script.list();
        script
    }

    /// Returns a script whose watch has passed its trial.
    fn watching(config: Config) -> Self {
        let mut script = Self::listed(config);
        script.step(Input::Accepted);
        assert_eq!(script.wait(), (0.5, "recovered".to_owned()));
        script
    }

    fn list(&mut self) -> String {
        self.page(None);
        self.step(Input::Ended)
    }

    fn page(&mut self, next: Option<&str>) -> String {
        self.frame(Frame::Page(PageMeta { version: Some("1".into()), next: next.map(Into::into) }))
    }

    fn event(&mut self, kind: EventKind, version: &str) -> String {
        self.frame(Frame::Event { kind, object: "p", version: Some(version.into()) })
    }

    fn bookmark(&mut self, version: &str) -> String {
        self.frame(Frame::Bookmark { version: Some(version.into()), ends_list: false })
    }

    fn frame(&mut self, frame: Frame<&'static str>) -> String {
        self.step(Input::Frame(frame))
    }

    fn fail(&mut self, fault: Fault) -> String {
        self.step(Input::Failed(fault))
    }

    /// Fails, and returns the request that follows.
    fn retry_after(&mut self, fault: Fault) -> String {
        self.fail(fault);
        match self.wait().1 {
            // The backoffs can add up to a silence that causes a version check.
            check if check == "limit=1" => {
                self.frame(Frame::Page(PageMeta { version: Some("9".into()), next: None }));
                self.step(Input::Ended)
            }
            request => request,
        }
    }

    /// Waits for the deadline. Returns the seconds waited, and the commands that follow.
    fn wait(&mut self) -> (f64, String) {
        let waited = self.protocol.deadline() - self.now;
        self.now += waited;
        (waited.as_secs_f64(), self.step(Input::Deadline))
    }

    fn step(&mut self, input: Input<&'static str>) -> String {
        self.protocol.step(input, self.now);
        let describe = |command| match command {
            Command::Open(request) => query(&request),
            Command::SendAhead(request) => format!("ahead {}", query(&request)),
            Command::Close => "close".to_owned(),
            Command::Update(update, None) => format!("{update:?}"),
            Command::Update(update, Some(version)) => format!("{update:?} at {version}"),
            Command::Recovered => "recovered".to_owned(),
            Command::Failing(fault) => format!("failing: {fault}"),
            Command::Interrupted(_) => "interrupted".to_owned(),
        };
        let commands = std::iter::from_fn(|| self.protocol.next_command());
        commands.map(describe).collect::<Vec<_>>().join(", ")
    }
}

fn query(request: &Request) -> String {
    let collection = kube_core::Request::new("/");
    let built = match request {
        Request::List(params) => collection.list(params),
        Request::Watch(params, version) => collection.watch(params, version),
    };
    built.unwrap().uri().query().unwrap().trim_start_matches('&').to_owned()
}

fn expired() -> Fault {
    Fault::Reported(status(410))
}

fn with_details(code: u16, details: serde_json::Value) -> Fault {
    Fault::Refused(serde_json::from_value(json!({"code": code, "details": details})).unwrap())
}

#[test]
fn every_setting_reaches_every_request_and_the_next_page_is_asked_for_early() {
    let config = Config::default().labels("a").fields("b=c").page_size(2).timeout(7);
    let (mut script, first) = Script::new(config.disable_bookmarks());
    let selectors = "fieldSelector=b%3Dc&labelSelector=a";
    assert_eq!(first, format!("BeginList, {selectors}&limit=2"));
    assert_eq!(script.page(Some("t")), format!("ahead {selectors}&limit=2&continue=t"));
    assert_eq!(script.frame(Frame::Item("p")), r#"Stage("p")"#);
    assert_eq!(script.step(Input::Ended), format!("{selectors}&limit=2&continue=t"));
    let watch = format!("watch=true&timeoutSeconds=7&{selectors}&resourceVersion=1");
    assert_eq!(script.list(), format!("Commit at 1, {watch}"));
}

#[test]
fn a_silent_request_is_reported_and_then_dropped() {
    let silent = |seconds| format!("failing: nothing has arrived for {seconds}s");
    let mut script = Script::new(Config::default()).0;
    assert_eq!(script.wait(), (30.0, silent(30)));
    for progress in [Input::Accepted, Input::Frame(Frame::Item("p"))] {
        script.step(progress);
        assert_eq!(script.wait(), (30.0, silent(30)));
    }
    assert_eq!(script.wait(), (40.0, format!("close, BeginList, {}", silent(70))));

    let mut script = Script::listed(Config::default());
    assert_eq!(script.wait(), (10.0, silent(10)));
    assert_eq!(script.wait(), (60.0, format!("close, {}", silent(70))));
    assert_eq!(script.wait().1, "limit=1");
    assert_eq!(script.list(), format!("{WATCH}&resourceVersion=1"));
}

#[test]
fn a_quiet_watch_is_dropped_just_after_the_server_should_have_ended_it() {
    for (timeout, limit) in [(None, 295.0), (Some(20), 25.0), (Some(0), 3605.0)] {
        let (waited, outcome) = Script::watching(Config { timeout, ..Config::default() }).wait();
        assert_eq!(waited, limit);
        assert!(outcome.starts_with("close, BeginList, failing"), "{outcome}");
    }
}

#[test]
fn after_two_silent_watches_only_a_sign_of_life_is_a_recovery() {
    let signs: [fn(&mut Script) -> String; 2] =
        [|script| script.bookmark("1"), |script| script.step(Input::Ended)];
    for sign in signs {
        let mut script = Script::watching(Config::default());
        let after_silence = |script: &mut Script| {
            let is_request = |text: &String| text.starts_with("watch") || text.starts_with("limit");
            if (0..5).map(|_| script.wait().1).find(is_request).unwrap().starts_with("limit") {
                script.list();
            }
            script.step(Input::Accepted);
            script.wait().1
        };
        assert_eq!(after_silence(&mut script), "recovered");
        assert_eq!(after_silence(&mut script), "");
        assert!(sign(&mut script).contains("recovered"));
        assert_eq!(after_silence(&mut script), "recovered");
    }
}

#[test]
fn waits_double_with_jitter_until_a_watch_works() {
    let mut script = Script::new(Config::default()).0;
    let mut shares = Vec::new();
    for least in [0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30.0, 30.0] {
        script.fail(Fault::Refused(status(403)));
        shares.push(script.wait().0 / least);
    }
    assert!(shares.iter().all(|share| (1.0..2.0).contains(share)), "{shares:?}");
    assert!(shares.iter().any(|&share| share > 1.5) && shares.iter().any(|&share| share < 1.5));

    script.list();
    script.fail(cut());
    assert!(script.wait().0 >= 30.0, "a list alone proves too little");
    script.list();
    script.step(Input::Accepted);
    assert_eq!(script.event(EventKind::Deleted, "2"), r#"Delete("p") at 2, recovered"#);
    script.fail(Fault::Truncated);
    assert!(script.wait().0 < 1.6);
}

#[test]
fn a_wait_is_as_long_as_the_server_asks_within_reason() {
    for (asked, least) in [(20, 20.0), (86_400, 300.0)] {
        let mut script = Script::new(Config::default()).0;
        script.fail(with_details(429, json!({"retryAfterSeconds": asked})));
        assert!((least..least + 0.8).contains(&script.wait().0));
    }
}

#[test]
fn a_later_page_is_asked_for_again_only_after_a_transient_fault() {
    let cases = [
        (cut(), "limit=500&continue=t"),
        (Fault::Refused(status(429)), "limit=500&continue=t"),
        (Fault::Refused(status(503)), "limit=500&continue=t"),
        (Fault::Refused(status(400)), "limit=500"),
        (Fault::Refused(status(410)), "limit=500"),
        (Fault::Truncated, "limit=500"),
    ];
    for (fault, next) in cases {
        let mut script = Script::new(Config::default()).0;
        script.page(Some("t"));
        script.step(Input::Ended);
        script.page(Some("u"));
        assert_eq!(script.retry_after(fault), next);
        assert!(script.step(Input::Ended).ends_with("it has no resource version"));
    }
}

#[test]
fn a_list_whose_tokens_keep_expiring_is_read_in_one_piece() {
    let mut script = Script::new(Config::default()).0;
    let mut expire = || {
        script.page(Some("t"));
        script.step(Input::Ended);
        script.retry_after(Fault::Refused(status(410)))
    };
    assert_eq!([expire(), expire()], ["limit=500", ""]);
    script.list();
    assert_eq!(script.retry_after(expired()), "limit=500");
}

#[test]
fn a_page_that_continues_with_itself_is_a_fault() {
    let mut script = Script::new(Config::default()).0;
    script.page(Some("t"));
    script.step(Input::Ended);
    assert!(script.page(Some("t")).ends_with("a page continues with itself"));
}

#[test]
fn any_version_is_never_older_than_the_contents() {
    let not_older =
        |version| format!("resourceVersion={version}&resourceVersionMatch=NotOlderThan");
    let config = Config { page_size: None, ..Config::default().any_semantic() };
    let (mut script, first) = Script::new(config);
    assert_eq!(first, format!("BeginList, {}", not_older(0)));
    assert_eq!(script.retry_after(cut()), not_older(0));
    script.list();
    assert_eq!(script.retry_after(expired()), not_older(1));
    assert_eq!(script.retry_after(cut()), "");

    let mut paged = Script::listed(Config::default().any_semantic());
    assert_eq!(paged.retry_after(expired()), "limit=500");
}

#[test]
fn a_list_on_request_drops_the_watch_and_is_the_latest() {
    let mut script =
        Script::watching(Config { page_size: None, ..Config::default().any_semantic() });
    script.protocol.relist(script.now);
    assert_eq!(script.step(Input::Accepted), "close, BeginList, ");
    script.list();
    assert!(script.retry_after(expired()).starts_with("resourceVersion=1"));
}

#[test]
fn one_expiry_is_routine_and_two_in_a_row_are_not() {
    let too_large = with_details(504, json!({"causes": [{"reason": "ResourceVersionTooLarge"}]}));
    for fault in [expired(), Fault::Refused(status(410)), too_large] {
        let mut script = Script::listed(Config::default());
        let expire = |script: &mut Script| {
            let outcome = script.fail(fault.clone());
            script.wait();
            script.list();
            outcome
        };
        assert_eq!(expire(&mut script), "close, BeginList, interrupted");
        assert!(expire(&mut script).starts_with("close, BeginList, failing"));
        script.bookmark("2");
        assert_eq!(expire(&mut script), "close, BeginList, interrupted");
    }
}

#[test]
fn only_three_bad_frames_at_one_version_cause_a_relist() {
    let mut script = Script::listed(Config::default());
    let watch = format!("{WATCH}&resourceVersion=2");
    script.retry_after(Fault::TooLarge);
    script.bookmark("2");
    for harmless in [Fault::Refused(status(403)), Fault::Reported(status(429))] {
        for _ in 0..3 {
            assert_eq!(script.retry_after(harmless.clone()), watch);
        }
    }
    assert_eq!(script.retry_after(Fault::Reported(status(500))), watch);
    assert_eq!(script.retry_after(Fault::Truncated), watch);
    script.bookmark("2");
    assert_eq!(script.retry_after(Fault::TooLarge), "limit=500");
    script.list();
    assert!(script.retry_after(Fault::TooLarge).starts_with("watch"));
}

#[test]
fn a_brief_outage_ends_in_a_check_and_a_longer_one_in_a_list() {
    let mut script = Script::listed(Config::default());
    for (fault, next) in
        [(cut(), "limit=1"), (Fault::Refused(status(429)), "limit=1"), (cut(), "limit=500")]
    {
        script.fail(fault);
        assert_eq!(script.wait().1, next);
    }
}

#[test]
fn a_check_that_a_starting_server_refuses_ends_in_a_list() {
    let mut script = Script::listed(Config::default());
    for next in ["limit=1", "limit=500"] {
        script.fail(Fault::Refused(status(403)));
        assert_eq!(script.wait().1, next);
    }
}

#[test]
fn a_watch_that_starts_late_may_have_waited_out_a_restore() {
    let mut script = Script::listed(Config::default());
    script.wait();
    assert_eq!(script.step(Input::Accepted), "close, BeginList, limit=500");
    script.list();
    script.wait();
    assert_eq!(script.step(Input::Accepted), "");
}

#[test]
fn after_a_silent_watch_a_server_whose_version_has_gone_back_is_listed_again() {
    for (reached, next) in [("1", "watch"), ("2", "interrupted, BeginList, limit=500")] {
        let mut script = Script::watching(Config::default());
        script.bookmark(reached);
        script.now += Duration::from_secs(290);
        assert_eq!(script.step(Input::Ended), "recovered, limit=1");
        assert!(script.list().starts_with(next));
    }
}

#[test]
fn a_watch_that_has_worked_resumes_at_once_and_one_that_has_not_after_a_pause() {
    let watch = format!("{WATCH}&resourceVersion=1");
    let watching = || Script::watching(Config::default());
    assert_eq!(watching().step(Input::Ended), format!("recovered, {watch}"));
    assert_eq!(watching().fail(cut()), format!("interrupted, {watch}"));

    for ending in [Input::Ended, Input::Failed(cut())] {
        let mut script = Script::listed(Config::default());
        script.step(Input::Accepted);
        assert_eq!(script.bookmark("1"), "Bookmark at 1");
        assert!(script.step(ending).starts_with("close, failing"));
    }
}

#[test]
fn a_streaming_list_goes_on_as_a_watch() {
    let (mut script, first) = Script::new(Config::default().streaming_lists());
    let initial = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&resourceVersion=";
    assert_eq!(first, format!("BeginList, {WATCH}&{initial}"));
    assert_eq!(script.event(EventKind::Added, "3"), r#"Stage("p")"#);
    let end = Frame::Bookmark { version: Some("5".into()), ends_list: true };
    assert_eq!(script.frame(end), "Commit at 5");
    assert_eq!(script.protocol.deadline() - script.now, Duration::from_secs(295));
    assert_eq!(script.event(EventKind::Modified, "6"), r#"Apply("p") at 6, recovered"#);
}

#[test]
fn a_streaming_list_without_its_end_gives_way_to_pages() {
    let mut script = Script::new(Config::default().streaming_lists()).0;
    script.now += Duration::from_secs(20);
    script.event(EventKind::Added, "1");
    script.now += Duration::from_secs(20);
    assert_eq!(script.event(EventKind::Modified, "2"), r#"Stage("p")"#);
    assert_eq!(script.bookmark("3"), "");
    assert_eq!(script.wait().0, 10.0);
    script.wait();
    assert_eq!(script.wait().1, "limit=500");
    assert!(script.retry_after(cut()).contains("sendInitialEvents"));
}
