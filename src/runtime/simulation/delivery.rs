//! The faults that the simulation injects into requests, and how often each is drawn.

use std::time::Duration;

use fastrand::Rng;
use kube_core::Status;

/// What the simulated network does with one request.
#[derive(Clone)]
pub(super) enum Delivery {
    Served,
    /// The connection breaks before the request is served.
    Lost,
    /// The request is served, and the connection breaks before the reply arrives.
    ReplyLost,
    /// The client gets a 504, and the request is served this much later.
    Late(Duration),
    /// The request is served twice, as when a client resends it.
    Doubled,
    Refused(Box<Status>),
    CrashBefore,
    CrashAfter,
    /// The request is served, and its replica is told to shut down.
    Shutdown,
    /// The request is served, and the reconcile that sent it panics.
    Panic,
    /// A watch whose events arrive `lag` late, and which ends after `lifetime`.
    Unsteady {
        lag: Duration,
        lifetime: Duration,
    },
    /// A watch that gets 410 Gone, since its resource version is too old.
    Expired,
    /// This request hangs, and so do all of the replica's Lease requests for this long.
    Hung(Duration),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Read,
    Watch,
    Write,
    /// A request for a Lease. Renewals never stop, so they do not count as a controller's writes.
    Elect,
}

/// Draws the faults of one seed. Some faults hide others, so seeds differ in their rate too.
pub(super) struct FaultInjector {
    random: Rng,
    fault_rate: f64,
    longest_lag: Duration,
    longest_delay: Duration,
}

impl FaultInjector {
    pub fn new(mut random: Rng, replicas: usize) -> Self {
        let fault_rate = [0.05, 0.15, 0.4][random.usize(..3)];
        let longest_lag = Duration::from_millis([50, 1000, 15_000][random.usize(..3)]);
        // Late writes must land within the election's 5 s margin, before the next leader lists.
        let longest_delay = Duration::from_secs(if replicas > 1 { 4 } else { 20 });
        Self { random, fault_rate, longest_lag, longest_delay }
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.f64())
    }

    pub fn delivery(&mut self, verb: Verb) -> Delivery {
        let is_unlucky = self.random.f64() < self.fault_rate;
        match (verb, self.random.u8(..10)) {
            (Verb::Watch, 0..5) if is_unlucky => Delivery::Expired,
            (Verb::Watch, 5..) | (Verb::Read, 0..5) if is_unlucky => Delivery::Lost,
            (Verb::Watch, _) => Delivery::Unsteady {
                lag: self.up_to(self.longest_lag),
                lifetime: self.up_to(Duration::from_secs(40)),
            },
            _ if !is_unlucky => Delivery::Served,
            (Verb::Elect, 0) => Delivery::Hung(self.up_to(Duration::from_secs(40))),
            (Verb::Elect, 1) => Delivery::Lost,
            (Verb::Elect, 2) => Delivery::ReplyLost,
            (Verb::Elect, 3) => Delivery::Doubled,
            (Verb::Elect, _) => Delivery::Served,
            (Verb::Read, _) => refusal(429, "too many requests"),
            (Verb::Write, 0) => Delivery::Lost,
            (Verb::Write, 1) => Delivery::ReplyLost,
            (Verb::Write, 2) => Delivery::Late(self.up_to(self.longest_delay)),
            (Verb::Write, 3) => Delivery::Doubled,
            (Verb::Write, 4) => Delivery::CrashBefore,
            (Verb::Write, 5) => Delivery::CrashAfter,
            (Verb::Write, 6) => Delivery::Shutdown,
            (Verb::Write, 7) => Delivery::Panic,
            (Verb::Write, _) => self.refusal_of_write(),
        }
    }

    fn refusal_of_write(&mut self) -> Delivery {
        match self.random.u8(..6) {
            0 => refusal(403, "exceeded quota"),
            1 => refusal(429, "too many requests"),
            2 => refusal(500, "Internal error occurred: failed calling webhook \"simulated\""),
            code => {
                let code = [404, 409, 422][usize::from(code - 3)];
                refusal(code, "admission webhook \"simulated\" denied the request")
            }
        }
    }
}

fn refusal(code: u16, message: &str) -> Delivery {
    Delivery::Refused(Status::failure(message, "").with_code(code).boxed())
}
