//! Simulates a node, and checks that an agent that starts late resolves IP addresses like one that
//! has watched all along, and that both match what really happened.

use std::net::IpAddr;

use fastrand::Rng;

use super::{kubelet::Kubelet, *};

const ADDRESSES: u8 = 4;
const STEP: i64 = 20;

/// A simulated node, with the true history of its addresses and an agent that watches it.
struct Node {
    random: Rng,
    now: i64,
    reports_sandboxes: bool,
    pods: Vec<Kubelet>,
    tenancies: Vec<Tenancy>,
    watcher: Writer,
}

/// The true period during which one pod had one address.
#[derive(Debug)]
struct Tenancy {
    address: IpAddr,
    uid: String,
    from: i64,
    until: Option<i64>,
    /// Whether the pod's status reported the end of the period.
    end_is_told: bool,
}

fn agent() -> Writer {
    let retention = Retention::new(10_000, Duration::MAX);
    Writer::new(OwnerGraph::default(), Settings { retention, ..settings() })
}

impl Node {
    fn step(&mut self) {
        self.now += STEP;
        match self.random.u8(..20) {
            0 => self.reboot(),
            1..5 if self.pods.len() < 6 => {
                let pod =
                    Kubelet::admit(&format!("p{}", self.now), self.reports_sandboxes, self.now);
                put(&mut self.watcher, &pod.pod, Presence::Live, self.now);
                self.pods.push(pod);
            }
            _ if self.pods.is_empty() => {}
            _ => self.change_pod(),
        }
    }

    /// Ends every tenancy. No pod's status shows that until the kubelet next syncs the pod.
    fn reboot(&mut self) {
        for tenancy in &mut self.tenancies {
            tenancy.until.get_or_insert(self.now);
        }
    }

    fn change_pod(&mut self) {
        let (mut pod, now) =
            (self.pods.swap_remove(self.random.usize(..self.pods.len())), self.now);
        let has_sandbox =
            self.tenancies.iter().any(|held| held.uid == pod.uid && held.until.is_none());
        match self.random.u8(..12) {
            0 => {
                self.release(&pod, false);
                return put(&mut self.watcher, &pod.pod, Presence::Deleted, now);
            }
            _ if pod.is_finished() => {}
            _ if !has_sandbox => self.make_sandbox(&mut pod),
            1 => {
                pod.evict(now);
                self.release(&pod, true);
            }
            _ if !pod.is_running() => pod.start(now),
            2 => {
                pod.complete(now);
                self.release(&pod, true);
            }
            3 | 4 => {
                pod.find_sandbox_gone(now);
                self.release(&pod, self.reports_sandboxes);
            }
            _ => pod.crash(now),
        }
        put(&mut self.watcher, &pod.pod, Presence::Live, now);
        self.pods.push(pod);
    }

    fn make_sandbox(&mut self, pod: &mut Kubelet) {
        pod.find_sandbox_gone(self.now - 1);
        if self.random.bool() {
            put(&mut self.watcher, &pod.pod, Presence::Live, self.now);
        }
        let address = IpAddr::from([10, 0, 0, self.random.u8(..ADDRESSES)]);
        // Without the sandbox condition, a new sandbox with the same address looks like a crash.
        let is_barred = |held: &Tenancy| {
            held.until.is_none() || (held.uid == pod.uid && !self.reports_sandboxes)
        };
        if self.tenancies.iter().any(|held| held.address == address && is_barred(held)) {
            return;
        }
        // Until a container runs, a reused address could also be left over from the last sandbox.
        let is_disputed = self
            .tenancies
            .iter()
            .any(|held| held.address == address && (!held.end_is_told || pod.runs > 0));
        let uid = pod.uid.clone();
        self.tenancies.push(Tenancy {
            address,
            uid,
            from: self.now,
            until: None,
            end_is_told: false,
        });
        pod.make_sandbox(address, self.now);
        // Sometimes the image is missing and no container starts. Only the condition then has a
        // time.
        if !self.reports_sandboxes || is_disputed || self.random.u8(..4) > 0 {
            pod.start(self.now);
        }
    }

    fn release(&mut self, pod: &Kubelet, end_is_told: bool) {
        for tenancy in
            self.tenancies.iter_mut().filter(|held| held.uid == pod.uid && held.until.is_none())
        {
            tenancy.until = Some(self.now);
            tenancy.end_is_told = end_is_told;
        }
    }

    fn newcomer(&mut self) -> Writer {
        let mut newcomer = agent();
        self.random.shuffle(&mut self.pods);
        for pod in &self.pods {
            put(&mut newcomer, &pod.pod, Presence::Live, self.now);
        }
        newcomer
    }

    /// Whether the server still shows `tenancy`. A status describes only the pod's latest sandbox.
    fn is_on_server(&self, tenancy: &Tenancy) -> bool {
        let latest = self.tenancies.iter().rfind(|other| other.uid == tenancy.uid);
        latest.is_some_and(|latest| latest.from == tenancy.from)
            && self.pods.iter().any(|pod| pod.uid == tenancy.uid)
    }

    /// Checks both agents. Returns the number of past moments that the late one resolved correctly.
    fn check(&mut self) -> usize {
        let newcomer = self.newcomer().directory;
        let (watcher, mut named) = (&self.watcher.directory, 0);
        for tenancy in self.tenancies.iter().rev().take(8) {
            let (address, holder) = (tenancy.address, Some(tenancy.uid.clone()));
            let both_at = |second| {
                [watcher, &newcomer].map(|agent| uid(agent.by_ip_at(address, time(second))))
            };
            if tenancy.until.is_none() {
                let both = [holder.clone(), holder.clone()];
                assert_eq!(
                    [watcher, &newcomer].map(|agent| uid(agent.by_ip(address))),
                    both,
                    "{tenancy:?}"
                );
                assert_eq!(both_at(self.now + 1), both, "{tenancy:?}");
            }

            for second in
                (tenancy.from + 1..tenancy.until.unwrap_or(self.now)).step_by(STEP as usize)
            {
                let [all_along, late] = both_at(second);
                assert_eq!(all_along, holder, "{tenancy:?} at {second}");
                // Once a sandbox is gone, its condition no longer says when it was made.
                if self.reports_sandboxes && tenancy.until.is_none() {
                    assert_eq!(late, holder, "{tenancy:?} at {second}");
                }
                named += usize::from(late == holder);
            }

            if let Some(until) =
                tenancy.until.filter(|_| tenancy.end_is_told && self.is_on_server(tenancy))
            {
                assert!(!both_at(until + 1).contains(&holder), "{tenancy:?}");
                assert!(!watcher.by_uid(&tenancy.uid).unwrap().holds_ips(), "{tenancy:?}");
            }
        }

        for pod in &self.pods {
            let [all_along, late] =
                [watcher, &newcomer].map(|agent| agent.by_uid(&pod.uid).unwrap());
            assert_eq!(
                (all_along.ips(), all_along.holds_ips()),
                (late.ips(), late.holds_ips()),
                "{}",
                pod.pod
            );
            for id in late.container_ids() {
                assert_eq!(watcher.by_container_id(id).unwrap().pod(), &all_along);
            }
        }
        named
    }
}

#[test]
fn an_agent_that_starts_at_any_moment_answers_as_one_that_watched_all_along() {
    let mut named = 0;
    for seed in 0..48 {
        println!("seed {seed}");
        let mut node = Node {
            random: Rng::with_seed(seed),
            now: 1000,
            reports_sandboxes: seed % 4 > 0,
            pods: Vec::new(),
            tenancies: Vec::new(),
            watcher: agent(),
        };
        for _ in 0..80 {
            node.step();
            named += node.check();
        }
    }
    assert!(named > 5000, "{named}");
}

#[test]
fn a_pod_that_was_evicted_days_ago_did_not_have_its_address_a_minute_ago() {
    for reports_sandbox in [true, false] {
        let (mut pod, address) = (Kubelet::admit("p", reports_sandbox, 100), [10, 0, 0, 7].into());
        pod.make_sandbox(address, 100);
        pod.start(100);
        pod.evict(500);
        let mut agent = agent();
        put(&mut agent, &pod.pod, Presence::Live, 260_000);
        let then = |second| uid(agent.directory.by_ip_at(address, time(second)));
        assert_eq!([then(500), then(259_940)], [Some("p".to_owned()), None]);
    }
}

/// Newer kubelets report a new sandbox before they pull images, while `podIP` is still the old one.
#[test]
fn a_new_sandbox_that_is_reported_beside_the_old_address_never_had_that() {
    let (old, new) = ([10, 0, 0, 1].into(), [10, 0, 0, 2].into());
    let (mut pod, mut agent) = (Kubelet::admit("p", true, 100), agent());
    let mut report = |pod: &Kubelet, second| put(&mut agent, &pod.pod, Presence::Live, second);
    pod.make_sandbox(old, 100);
    pod.start(100);
    report(&pod, 100);
    pod.find_sandbox_gone(200);
    report(&pod, 200);
    pod.make_sandbox(old, 210);
    report(&pod, 210);
    let mut late = self::agent();
    put(&mut late, &pod.pod, Presence::Live, 220);
    put(&mut late, &running("taker", "10.0.0.1", 205), Presence::Live, 220);
    assert_eq!(
        [late.directory.by_ip(old), late.directory.by_ip_at(old, time(215))]
            .map(|found| uid(found).unwrap()),
        ["taker"; 2]
    );
    put(&mut late, &pod.pod, Presence::Deleted, 230);
    assert_eq!(uid(late.directory.by_ip_at(old, time(215))).unwrap(), "taker");
    pod.make_sandbox(new, 270);
    pod.start(270);
    report(&pod, 270);
    let had = |address, second| agent.directory.by_ip_at(address, time(second)).is_some();
    assert_eq!(
        [had(old, 150), had(old, 240), had(new, 205), had(new, 240)],
        [true, false, false, true]
    );
}

#[test]
fn an_address_that_was_seen_to_change_is_held_before_any_container_runs() {
    let (mut pod, mut agent) = (Kubelet::admit("p", true, 100), agent());
    pod.make_sandbox([10, 0, 0, 1].into(), 100);
    pod.start(100);
    pod.find_sandbox_gone(200);
    put(&mut agent, &pod.pod, Presence::Live, 200);
    put(&mut agent, &running("stale", "10.0.0.2", 205), Presence::Live, 205);
    pod.make_sandbox([10, 0, 0, 2].into(), 300);
    for second in [300, 301] {
        put(&mut agent, &pod.pod, Presence::Live, second);
        assert_eq!(uid(agent.directory.by_ip([10, 0, 0, 2].into())).unwrap(), "p");
    }
}
