//! What happens to a request on its way, and how often.

use std::time::Duration;

use fastrand::Rng;
use kube_core::Status;

#[derive(Clone)]
pub(super) enum Delivery {
    Served,
    /// It is not carried out, and the connection breaks.
    Lost,
    /// It is carried out, and the connection breaks.
    ReplyLost,
    /// It is answered with a timeout, and carried out this much later.
    Late(Duration),
    /// It is carried out, and again when the client resends it.
    Doubled,
    Refused(Box<Status>),
    CrashBefore,
    CrashAfter,
    /// It is carried out, while its replica is told to shut down.
    Shutdown,
    /// It is carried out, and the reconcile that sent it panics.
    Panic,
    /// A watch whose events come this late, and that ends early.
    Unsteady {
        lag: Duration,
        lifetime: Duration,
    },
    /// A watch whose version the server has forgotten.
    Expired,
    /// It gets no answer, nor does any of this replica's requests for a Lease for this long.
    Hung(Duration),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Read,
    Watch,
    Write,
    /// Reading or renewing a Lease, which goes on for ever.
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
        // No election can stop a write that is stored after the next leader has listed.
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
