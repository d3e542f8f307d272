//! A simulated kubelet for the agent's tests, which writes one pod's status as a real kubelet
//! would.

use std::net::IpAddr;

use super::*;

/// One pod's JSON. Each method changes its status, and the test then passes it to the directory.
pub(super) struct Kubelet {
    pub uid: String,
    pub pod: Value,
    /// Whether the kubelet sets `PodReadyToStartContainers`, which those before 1.29 do not.
    reports_sandbox: bool,
    pub runs: u32,
}

impl Kubelet {
    pub fn admit(uid: &str, reports_sandbox: bool, now: i64) -> Self {
        let mut pod = running(uid, "", now);
        pod["status"]["phase"] = json!("Pending");
        pod["status"]["conditions"] = json!([]);
        pod["status"]["containerStatuses"] = json!([{"name": "app", "state": {"waiting": {}}}]);
        let mut kubelet = Self { uid: uid.into(), pod, reports_sandbox, runs: 0 };
        kubelet.set_sandbox(false, now);
        kubelet.set("Ready", false, now);
        kubelet
    }

    pub fn is_running(&self) -> bool {
        self.pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"))
    }

    pub fn make_sandbox(&mut self, address: IpAddr, now: i64) {
        self.pod["status"]["podIP"] = json!(address);
        self.set_sandbox(true, now);
    }

    /// Reports that the sandbox is gone. As with a real kubelet, the status keeps its `podIP`.
    pub fn find_sandbox_gone(&mut self, now: i64) {
        if self.is_running() {
            self.exit(now);
        }
        self.set_sandbox(false, now);
    }

    pub fn start(&mut self, now: i64) {
        let id = format!("containerd://{}-{}", self.uid, self.runs);
        let container = &mut self.pod["status"]["containerStatuses"][0];
        if container["state"]["terminated"].is_object() {
            container["lastState"] = container["state"].take();
        }
        container["state"] = json!({"running": {"startedAt": time(now)}});
        container["containerID"] = json!(id);
        container["restartCount"] = json!(self.runs);
        self.runs += 1;
        self.pod["status"]["phase"] = json!("Running");
        self.set("Ready", true, now);
    }

    /// Enters `CrashLoopBackOff`, where `containerID` and `lastState` both name the run that ended.
    pub fn crash(&mut self, now: i64) {
        self.exit(now);
        let container = self.container();
        container["lastState"] = container["state"].take();
        container["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    }

    pub fn complete(&mut self, now: i64) {
        self.find_sandbox_gone(now);
        self.pod["status"]["phase"] = json!("Succeeded");
    }

    /// Evicts the pod. The kubelet removes the containers before it can read their exit times.
    pub fn evict(&mut self, now: i64) {
        let unknown = json!({"terminated": {"reason": "ContainerStatusUnknown", "startedAt": null, "finishedAt": null}});
        self.container()["state"] = unknown;
        self.pod["status"]["phase"] = json!("Failed");
        self.set("DisruptionTarget", true, now);
        self.set("Ready", false, now);
        self.set_sandbox(false, now);
    }

    fn exit(&mut self, now: i64) {
        let container = self.container();
        let run = json!({
            "containerID": container["containerID"],
            "startedAt": container["state"]["running"]["startedAt"],
            "finishedAt": time(now),
        });
        container["state"] = json!({"terminated": run});
        self.set("Ready", false, now);
    }

    fn container(&mut self) -> &mut Value {
        &mut self.pod["status"]["containerStatuses"][0]
    }

    fn set_sandbox(&mut self, is_there: bool, now: i64) {
        if self.reports_sandbox {
            self.set("PodReadyToStartContainers", is_there, now);
        }
    }

    fn set(&mut self, kind: &str, is_true: bool, now: i64) {
        let status = if is_true { "True" } else { "False" };
        let conditions = self.pod["status"]["conditions"].as_array_mut().unwrap();
        if !conditions.iter().any(|old| old["type"] == kind && old["status"] == status) {
            conditions.retain(|old| old["type"] != kind);
            conditions
                .push(json!({"type": kind, "status": status, "lastTransitionTime": time(now)}));
        }
    }
}
