//! Tests of the `Tracker` state machine, which decides when a cache shows a write.

use std::time::{Duration, Instant};

use super::tracker::{
    Effect::{self, Create, Delete, Update},
    ObjectVersion,
    Step::{self, Ask, Settled, Wait},
    Ticket, Tracker, WriteOutcome,
};
use crate::runtime::protocol::is_at_least;

struct Script {
    tracker: Tracker<()>,
    now: Instant,
}

impl Script {
    fn new() -> Self {
        Self { tracker: Tracker::default(), now: Instant::now() }
    }

    /// Returns a script after one write to the object `p`.
    fn after(effect: Effect, outcome: WriteOutcome) -> Self {
        let mut script = Self::new();
        script.write(effect, outcome);
        script
    }

    fn write(&mut self, effect: Effect, outcome: WriteOutcome) {
        let ticket = self.send((effect == Delete).then_some("p"), effect);
        let uid = matches!(outcome, WriteOutcome::Stored(Some(_))).then_some("p");
        self.tracker.answer(&ticket, outcome, uid, self.now);
    }

    fn send(&mut self, uid: Option<&str>, effect: Effect) -> Ticket {
        self.tracker.send((), uid, effect, self.now)
    }

    fn first(&self) -> Ticket {
        self.tracker.iter().next().unwrap().0.clone()
    }

    fn check(&mut self, cached: Option<ObjectVersion>, reached: &str) -> Step {
        self.tracker.check(&self.first(), cached.as_ref(), Some(reached), self.now)
    }

    fn learn(&mut self, stored: Option<ObjectVersion>) {
        self.tracker.learn(&self.first(), stored.as_ref(), self.now);
    }

    /// Returns the seconds until the tracker wants the server to be asked.
    fn patience(&mut self, reached: &str) -> u64 {
        let start = self.now;
        while self.check(None, reached) == Wait {
            self.now += Duration::from_secs(1);
        }
        (self.now - start).as_secs()
    }
}

fn stored(version: &str) -> WriteOutcome {
    WriteOutcome::Stored(Some(version.to_owned()))
}

fn p(version: &str) -> Option<ObjectVersion> {
    Some(ObjectVersion { uid: "p".to_owned(), version: version.to_owned(), is_terminating: false })
}

fn terminating() -> Option<ObjectVersion> {
    p("9").map(|p| ObjectVersion { is_terminating: true, ..p })
}

fn stranger() -> Option<ObjectVersion> {
    p("9").map(|p| ObjectVersion { uid: "other".to_owned(), ..p })
}

#[test]
fn versions_compare_as_integers_of_any_length_or_not_at_all() {
    let huge = "1".repeat(50);
    assert_eq!(
        [("10", "9"), ("9", "9"), (&huge, "9")].map(|(a, b)| is_at_least(a, b)),
        [Some(true); 3]
    );
    assert_eq!([("9", "10"), ("8", "9")].map(|(a, b)| is_at_least(a, b)), [Some(false); 2]);
    for odd in ["", "0", "07", "-1", "1a"] {
        assert_eq!([is_at_least(odd, "1"), is_at_least("1", odd)], [None; 2]);
    }
}

#[test]
fn a_stored_write_is_settled_by_what_the_cache_shows() {
    let cases = [
        (Create, stored("5"), None, "4", Wait),
        (Create, stored("5"), stranger(), "4", Wait),
        (Create, stored("5"), p("5"), "5", Settled),
        (Create, stored("5"), None, "6", Ask),
        (Update, stored("10"), p("9"), "9", Wait),
        (Update, stored("10"), p("10"), "10", Settled),
        (Update, stored("10"), p("11"), "11", Settled),
        (Update, stored("10"), None, "9", Wait),
        (Update, stored("10"), None, "10", Settled),
        (Update, stored("b"), p("c"), "c", Wait),
        (Update, stored("b"), p("b"), "b", Settled),
        (Update, stored("b"), None, "c", Settled),
        (Delete, WriteOutcome::Stored(None), p("4"), "9", Wait),
        (Delete, WriteOutcome::Stored(None), terminating(), "9", Settled),
        (Delete, WriteOutcome::Stored(None), stranger(), "9", Settled),
        (Delete, WriteOutcome::Stored(None), None, "9", Settled),
    ];
    for (row, (effect, outcome, cached, reached, step)) in cases.into_iter().enumerate() {
        let mut script = Script::after(effect, outcome);
        assert!(script.tracker.stored().count() == 1);
        assert_eq!(script.check(cached, reached), step, "row {row}");
        assert_eq!(script.tracker.len() == 0, step == Settled, "row {row}");
    }
}

#[test]
fn a_refused_write_is_forgotten_one_under_way_is_waited_for_and_an_unknown_one_asked_about() {
    assert!(Script::after(Create, WriteOutcome::Refused).tracker.len() == 0);
    let mut script = Script::after(Create, WriteOutcome::Unknown);
    assert_eq!((script.check(p("5"), "5"), script.tracker.stored().count()), (Ask, 0));

    let mut script = Script::new();
    script.send(None, Create);
    script.now += Duration::from_secs(30);
    assert_eq!(script.check(p("5"), "5"), Wait);
}

#[test]
fn what_the_server_has_is_what_is_then_waited_for() {
    for (effect, found) in [(Create, None), (Delete, p("4"))] {
        let mut script = Script::after(effect, WriteOutcome::Unknown);
        script.learn(found);
        assert!(script.tracker.len() == 0);
    }
    let cases = [
        (Create, WriteOutcome::Unknown, p("5"), stranger(), p("5")),
        (Update, WriteOutcome::Unknown, p("5"), p("4"), p("5")),
        (Update, WriteOutcome::Unknown, None, p("4"), None),
        (Update, stored("5"), stranger(), p("4"), None),
        (Update, stored("5"), p("7"), p("4"), p("5")),
        (Update, stored("b"), p("c"), p("b"), p("c")),
        // The version has gone back, as after etcd is restored from a backup.
        (Update, stored("50"), p("7"), p("6"), p("7")),
        (Delete, WriteOutcome::Unknown, terminating(), p("4"), terminating()),
        (Delete, WriteOutcome::Unknown, None, p("4"), None),
    ];
    for (row, (effect, outcome, found, before, after)) in cases.into_iter().enumerate() {
        let mut script = Script::after(effect, outcome);
        script.learn(found);
        assert_eq!(
            [script.check(before, "4"), script.check(after, "4")],
            [Wait, Settled],
            "row {row}"
        );
    }
}

#[test]
fn the_server_is_asked_less_often_while_versions_tell() {
    for (reached, waits) in [("4", [10, 10]), ("opaque", [2, 2]), ("6", [0, 2])] {
        let mut script = Script::after(Create, stored("5"));
        let first = script.patience(reached);
        script.learn(p("5"));
        assert_eq!([first, script.patience(reached)], waits);
    }
}

#[test]
fn a_write_is_stalled_a_minute_after_its_reply_however_often_the_server_confirms_it() {
    let mut script = Script::new();
    let ticket = script.send(None, Create);
    script.now += Duration::from_secs(30);
    script.tracker.answer(&ticket, stored("5"), Some("p"), script.now);
    script.now += Duration::from_secs(59);
    script.learn(p("5"));
    assert!(!script.tracker.is_stalled(&script.first(), script.now));
    assert!(script.tracker.is_stalled(&script.first(), script.now + Duration::from_secs(1)));
    script.tracker.clear();
    assert!(script.tracker.len() == 0);
}

#[test]
fn a_child_that_was_created_and_deleted_must_come_before_it_can_go() {
    let mut script = Script::after(Create, stored("5"));
    script.write(Delete, WriteOutcome::Stored(None));
    assert_eq!(script.check(None, "4"), Wait);
    assert_eq!([script.check(p("5"), "5"), script.check(p("5"), "5")], [Settled, Wait]);
    assert_eq!(script.check(None, "6"), Settled);
}
