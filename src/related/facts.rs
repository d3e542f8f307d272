//! The fields of nodes, PodDisruptionBudgets and controllers that eviction and drain rules read.

use std::collections::BTreeMap;

use ahash::AHashMap;
use k8s_openapi::api::{
    core::v1::{Node, NodeSpec, Taint},
    policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
};
use kube_core::{ObjectMeta, ResourceExt};

use crate::{
    object::{MetaExt, ObjectName, Scope, meta::optional},
    owners::Record,
    pod::requests::Requests,
    selector::{self, Selector, SelectorIndex},
};

pub(crate) const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

#[derive(Clone)]
pub(crate) struct NodeFacts {
    pub labels: BTreeMap<String, String>,
    /// Whether the node is ready. As in the descheduler, a node with no `Ready` condition is.
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub is_scale_down_disabled: bool,
    /// The `NoSchedule` and `NoExecute` taints.
    pub taints: Vec<Taint>,
    /// `status.allocatable`, or `None` if a quantity is invalid.
    pub allocatable: Option<Requests>,
}

impl NodeFacts {
    pub fn of(node: &Node) -> Self {
        let spec = optional::<NodeSpec>(&node.spec);
        let status = node.status.as_ref();
        let mut conditions = status.into_iter().flat_map(|status| &status.conditions).flatten();
        let taints = spec.into_iter().flat_map(|spec| &spec.taints).flatten();
        let taints = taints.filter(|taint| matches!(&*taint.effect, "NoSchedule" | "NoExecute"));
        Self {
            labels: node.labels().clone(),
            is_ready: conditions
                .all(|condition| condition.type_ != "Ready" || condition.status == "True"),
            is_cordoned: spec.is_some_and(|spec| spec.unschedulable == Some(true)),
            is_scale_down_disabled: node.metadata.annotation(SCALE_DOWN_DISABLED) == Some("true"),
            taints: taints.cloned().collect(),
            allocatable: Requests::of_map(status.and_then(|status| status.allocatable.as_ref())),
        }
    }
}

/// All PodDisruptionBudgets. Other code refers to a budget by its position in `all`.
#[derive(Clone, Default)]
pub(crate) struct Budgets {
    pub all: Vec<Budget>,
    positions: AHashMap<ObjectName, usize>,
    selectors: SelectorIndex<usize>,
}

#[derive(Clone)]
pub(crate) struct Budget {
    pub name: ObjectName,
    pub disruptions_allowed: i32,
    /// Why the budget's selector is invalid, if it is.
    pub selector_error: Option<selector::Error>,
    /// The message of the `SyncFailed` condition, if the disruption controller has set one.
    pub sync_failure: Option<String>,
}

impl Budgets {
    pub fn insert(&mut self, budget: &PodDisruptionBudget) {
        let name = ObjectName::of(budget);
        let position = *self.positions.entry(name.clone()).or_insert(self.all.len());
        let spec = optional::<PodDisruptionBudgetSpec>(&budget.spec);
        let selector = spec.and_then(|spec| spec.selector.as_ref()).map(Selector::try_from);
        self.selectors.remove(&position);
        if let Some(Ok(selector)) = &selector {
            let scope = Scope::Namespace(name.namespace().unwrap_or_default());
            self.selectors.insert(position, scope, selector.clone());
        }
        let allowed =
            budget.status.as_ref().and_then(|status| optional::<i32>(&status.disruptions_allowed));
        let disruptions_allowed = allowed.copied().unwrap_or(0);
        let selector_error = selector.and_then(Result::err);
        let mut conditions = budget.status.iter().flat_map(|status| &status.conditions).flatten();
        let sync_failure = conditions
            .find(|condition| condition.reason == "SyncFailed")
            .map(|failed| failed.message.clone());
        let budget = Budget { name, disruptions_allowed, selector_error, sync_failure };
        match self.all.get_mut(position) {
            Some(earlier) => *earlier = budget,
            None => self.all.push(budget),
        }
    }

    /// Returns the positions of the budgets whose selectors match `pod`.
    #[inline]
    pub fn selecting(&self, pod: &ObjectMeta) -> impl Iterator<Item = usize> {
        self.selectors.matching_metadata(pod).copied()
    }
}

#[derive(Clone)]
pub(crate) struct Controller {
    /// `spec.replicas`, for the kinds that the autoscaler's `--min-replica-count` applies to.
    pub replicas: Option<i32>,
    /// The controller's record for owner chains, or `None` if its identity is incomplete.
    pub record: Option<Record>,
}
