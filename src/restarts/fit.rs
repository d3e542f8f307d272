//! The descheduler's `nodeFit` check: whether a pod could be scheduled on some other node.
//!
//! The descheduler sums the requests on a node again for each pod that it tries there. This module
//! does so at most once for each node. Pods with the same constraints share one pass over the
//! nodes.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    fmt,
    sync::Arc,
};

use ahash::AHashMap;
use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, Pod, PodAffinityTerm, Taint, Toleration,
};
use serde_json::{Value, json};

use crate::{
    object::MetaExt,
    pod::{
        PodView,
        requests::{Amount, Requests},
        view::{is_finished, sealed::Details},
    },
    related::{NodeFacts, Related},
    selector::Selector,
};

/// Why a pod fits on no other node: how many were tried, and how many failed each test. A node can
/// fail several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Misfits {
    /// The number of other ready nodes that the evictor's `nodeSelector` allows.
    pub tried: u32,
    /// The nodes that are cordoned.
    pub cordoned: u32,
    /// The nodes that the pod's node selector or required node affinity rules out.
    pub not_selected: u32,
    /// The nodes with a taint that the pod does not tolerate.
    pub tainted: u32,
    /// The nodes that the pod's required anti-affinity rules out.
    pub anti_affinity: u32,
    /// The nodes that lack the resources, or are at their pod limit.
    pub too_full: u32,
}

impl fmt::Display for Misfits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tried", self.tried)?;
        let counts = [
            (self.cordoned, "cordoned"),
            (self.not_selected, "not selected by the pod"),
            (self.tainted, "tainted"),
            (self.anti_affinity, "against its anti-affinity"),
            (self.too_full, "too full"),
        ];
        for (count, test) in counts {
            if count > 0 {
                write!(f, ", {count} {test}")?;
            }
        }
        Ok(())
    }
}

/// All ready nodes, sorted by name, each with the pods that run on it.
pub(super) struct Targets<'a, P>(Vec<Target<'a, P>>);

impl<'a, P: PodView> Targets<'a, P> {
    pub fn new(related: &'a Related, pods: &[&'a Arc<P>]) -> Self {
        let mut residents = AHashMap::<&str, Vec<&P>>::new();
        for pod in pods.iter().map(|pod| &***pod).filter(|&pod| !is_finished(pod)) {
            if let Some(node) = pod.node_name() {
                residents.entry(node).or_default().push(pod);
            }
        }
        let ready = related.nodes.iter().filter(|(_, node)| node.is_ready);
        let targets = ready.map(|(name, node)| {
            Target::new(name, node, residents.remove(&**name).unwrap_or_default())
        });
        let mut targets = Vec::from_iter(targets);
        targets.sort_unstable_by_key(|target| target.name);
        Self(targets)
    }

    pub fn selected_by(&self, selector: &Selector) -> Selected<'_, 'a, P> {
        let targets = self.0.iter().filter(|target| selector.matches_labels(&target.node.labels));
        Selected {
            targets: targets.collect(),
            by_resident_name: OnceCell::new(),
            by_constraints: RefCell::default(),
        }
    }
}

/// The nodes that one evictor may move pods to.
pub(super) struct Selected<'t, 'a, P> {
    /// The nodes, sorted by name. The other fields refer to them by position.
    targets: Vec<&'t Target<'a, P>>,
    by_resident_name: OnceCell<AHashMap<&'a str, Vec<usize>>>,
    by_constraints: RefCell<AHashMap<Key, CachedFit>>,
}

/// The cached result for all pods with the same constraints. It keeps up to two nodes that fit,
/// because one of them may be the pod's own.
struct CachedFit {
    fitting: Vec<usize>,
    totals: Option<Tally>,
}

/// The fields of [`Misfits`] as an array, in the same order.
type Tally = [u32; 6];

impl<'t, 'a, P: PodView> Selected<'t, 'a, P> {
    /// Returns why `pod` fits on no node other than its own, or `None` if it fits on one.
    pub fn misfits(&self, pod: &Pod) -> Option<Misfits> {
        let targets = &self.targets;
        let mut constraints = Constraints::of(pod);
        let name = constraints.name.take();
        let own = pod
            .node_name()
            .and_then(|node| targets.binary_search_by_key(&node, |target| target.name).ok());
        let mut by_constraints = self.by_constraints.borrow_mut();
        let fit = by_constraints.entry(constraints.key(pod)).or_insert_with(|| {
            let fitting = (0..targets.len()).filter(|&node| constraints.fits(targets[node]));
            CachedFit { fitting: fitting.take(2).collect(), totals: None }
        });
        if fit.fitting.iter().any(|&node| Some(node) != own) {
            return None;
        }
        let mut totals =
            *fit.totals.get_or_insert_with(|| tally(&constraints, targets.iter().copied()));

        // Correct the shared totals for this pod: leave out its own node, and check again the nodes
        // that run a pod of the same name, which its anti-affinity skips.
        let mut same_name_nodes = match name {
            Some(name) if constraints.has_anti_affinity() => self.hosting(name),
            _ => Vec::new(),
        };
        same_name_nodes.retain(|&node| Some(node) != own);
        let shared =
            tally(&constraints, same_name_nodes.iter().chain(&own).map(|&node| targets[node]));
        constraints.name = name;
        if same_name_nodes.iter().any(|&node| constraints.fits(targets[node])) {
            return None;
        }
        let particular = tally(&constraints, same_name_nodes.iter().map(|&node| targets[node]));
        for (test, total) in totals.iter_mut().enumerate() {
            *total = *total - shared[test] + particular[test];
        }
        let [tried, cordoned, not_selected, tainted, anti_affinity, too_full] = totals;
        Some(Misfits { tried, cordoned, not_selected, tainted, anti_affinity, too_full })
    }

    /// Returns the positions of the nodes that run a pod with this name.
    fn hosting(&self, name: &str) -> Vec<usize> {
        let by_name = self.by_resident_name.get_or_init(|| {
            let mut by_name = AHashMap::<_, Vec<_>>::new();
            for (position, target) in self.targets.iter().enumerate() {
                for name in target.residents.iter().filter_map(|&pod| pod.meta().name()) {
                    by_name.entry(name).or_default().push(position);
                }
            }
            by_name.values_mut().for_each(Vec::dedup);
            by_name
        });
        by_name.get(name).cloned().unwrap_or_default()
    }
}

/// Counts the `targets`, and how many of them fail each check.
fn tally<'t, 'a: 't, P: PodView + 'a>(
    constraints: &Constraints<'_>,
    targets: impl Iterator<Item = &'t Target<'a, P>>,
) -> Tally {
    let mut counts = Tally::default();
    for target in targets {
        let outcomes = [
            true,
            target.node.is_cordoned,
            !constraints.selects(target),
            !constraints.tolerates(target),
            constraints.avoids(target),
            !constraints.has_room_on(target),
        ];
        for (count, outcome) in counts.iter_mut().zip(outcomes) {
            *count += u32::from(outcome);
        }
    }
    counts
}

/// What one pod requires of a node, parsed once for all the nodes that it is tried on.
struct Constraints<'a> {
    /// The pod's name, or `None` while the constraints stand for all pods with the same [`Key`].
    pub name: Option<&'a str>,
    node_labels: Option<&'a BTreeMap<String, String>>,
    /// The valid terms of the pod's required node affinity, if it has one.
    node_terms: Option<Vec<NodeTerm<'a>>>,
    tolerations: &'a [Toleration],
    /// The required anti-affinity, or `None` if a term is invalid, which no node can satisfy.
    anti_affinity: Option<Vec<AntiAffinityTerm<'a>>>,
    /// The resource requests, or `None` if a quantity is invalid.
    requests: Option<Vec<(String, Amount)>>,
}

impl<'a> Constraints<'a> {
    pub fn of(pod: &'a Pod) -> Self {
        let spec = pod.spec.as_ref();
        let affinity = spec.and_then(|spec| spec.affinity.as_ref());
        let nodes = affinity.and_then(|affinity| affinity.node_affinity.as_ref());
        let nodes = nodes
            .and_then(|nodes| nodes.required_during_scheduling_ignored_during_execution.as_ref());
        let pods = affinity.and_then(|affinity| affinity.pod_anti_affinity.as_ref());
        let pods = pods
            .into_iter()
            .flat_map(|pods| &pods.required_during_scheduling_ignored_during_execution)
            .flatten();
        let namespace = pod.metadata.namespace().unwrap_or_default();
        let round_up_to_milli =
            |(name, amount): (&str, Amount)| (name.to_owned(), amount.ceil(Amount::MILLI));
        Self {
            name: pod.metadata.name(),
            node_labels: spec.and_then(|spec| spec.node_selector.as_ref()),
            node_terms: nodes.map(|nodes| {
                nodes.node_selector_terms.iter().filter_map(NodeTerm::valid).collect()
            }),
            tolerations: spec.and_then(|spec| spec.tolerations.as_deref()).unwrap_or_default(),
            anti_affinity: pods.map(|term| AntiAffinityTerm::valid(term, namespace)).collect(),
            requests: pod
                .requests()
                .map(|requests| requests.iter().map(round_up_to_milli).collect()),
        }
    }

    /// Returns a cache key that is equal for pods whose constraints differ only in the name.
    pub fn key(&self, pod: &Pod) -> Key {
        let spec =
            pod.spec.as_ref().map(|spec| (&spec.node_selector, &spec.affinity, &spec.tolerations));
        Key(json!([pod.metadata.namespace, spec]), self.requests.clone())
    }

    pub fn has_anti_affinity(&self) -> bool {
        self.anti_affinity.as_ref().is_some_and(|anti_affinity| !anti_affinity.is_empty())
    }

    pub fn fits<P: PodView>(&self, target: &Target<'_, P>) -> bool {
        !target.node.is_cordoned
            && self.tolerates(target)
            && self.selects(target)
            && self.has_room_on(target)
            && !self.avoids(target)
    }

    pub fn selects<P>(&self, target: &Target<'_, P>) -> bool {
        let labels = &target.node.labels;
        let holds = |term: &NodeTerm<'_>| {
            term.labels.matches_labels(labels)
                && term.fields.iter().all(|field| field_holds(field, target.name))
        };
        self.node_labels.into_iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
            && self.node_terms.as_ref().is_none_or(|terms| terms.iter().any(holds))
    }

    pub fn tolerates<P>(&self, target: &Target<'_, P>) -> bool {
        let mut taints = target.node.taints.iter();
        taints.all(|taint| {
            self.tolerations.iter().any(|toleration| tolerates_taint(toleration, taint))
        })
    }

    /// Whether anti-affinity rules out `target`. As in the descheduler, only pods on that node
    /// count, whatever the topology key, and a pod of the same name in any namespace is skipped.
    pub fn avoids<P: PodView>(&self, target: &Target<'_, P>) -> bool {
        let Some(anti_affinity) = &self.anti_affinity else { return true };
        anti_affinity.iter().any(|AntiAffinityTerm { topology_key, namespaces, selector }| {
            let Some(selector) = selector else { return false };
            let mut residents = namespaces.iter().flat_map(|name| target.residents_in(name));
            target.node.labels.contains_key(*topology_key)
                && residents.any(|pod| selector.matches(*pod) && pod.meta().name() != self.name)
        })
    }

    pub fn has_room_on<P: PodView>(&self, target: &Target<'_, P>) -> bool {
        self.requests.as_ref().zip(target.free()).is_some_and(|(requests, free)| {
            requests.iter().all(|(name, amount)| *amount <= free.get(name).unwrap_or_default())
        })
    }
}

/// Identifies a set of constraints: a pod's scheduling fields as JSON, and its requests.
#[derive(PartialEq, Eq, Hash)]
struct Key(Value, Option<Vec<(String, Amount)>>);

struct NodeTerm<'a> {
    labels: Selector,
    fields: &'a [NodeSelectorRequirement],
}

impl<'a> NodeTerm<'a> {
    /// Parses `term`. Returns `None` if it is empty or invalid, and so matches no node.
    fn valid(term: &'a NodeSelectorTerm) -> Option<Self> {
        let expressions = term.match_expressions.as_deref().unwrap_or_default();
        let fields = term.match_fields.as_deref().unwrap_or_default();
        let labels = Selector::of_node_expressions(expressions).ok()?;
        (!expressions.is_empty() || !fields.is_empty()).then_some(Self { labels, fields })
    }
}

/// A term of a required pod anti-affinity.
struct AntiAffinityTerm<'a> {
    topology_key: &'a str,
    namespaces: Vec<&'a str>,
    /// The pods to avoid. `None` matches no pod.
    selector: Option<Selector>,
}

impl<'a> AntiAffinityTerm<'a> {
    fn valid(term: &'a PodAffinityTerm, own_namespace: &'a str) -> Option<Self> {
        let selector = term.label_selector.as_ref().map(Selector::try_from).transpose().ok()?;
        let mut namespaces: Vec<&str> =
            term.namespaces.iter().flatten().map(|name| &**name).collect();
        if namespaces.is_empty() {
            namespaces.push(own_namespace);
        }
        Some(Self { topology_key: &term.topology_key, namespaces, selector })
    }
}

/// Whether a `matchFields` requirement holds for the node with this name.
fn field_holds(field: &NodeSelectorRequirement, node: &str) -> bool {
    let actual = if field.key == "metadata.name" { node } else { "" };
    match (&*field.operator, field.values.as_deref()) {
        ("In", Some([value])) => value == actual,
        ("NotIn", Some([value])) => value != actual,
        _ => false,
    }
}

fn tolerates_taint(toleration: &Toleration, taint: &Taint) -> bool {
    let Toleration { effect, key, operator, value, .. } = toleration;
    let [effect, key, operator, tolerated, actual] = [effect, key, operator, value, &taint.value]
        .map(|text| text.as_deref().unwrap_or_default());
    let canonical =
        |text: &str| text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    let numbers = || canonical(actual).zip(canonical(tolerated));
    (effect.is_empty() || effect == taint.effect)
        && (key.is_empty() || key == taint.key)
        && match operator {
            "" | "Equal" => actual == tolerated,
            "Exists" => true,
            "Gt" => numbers().is_some_and(|(actual, tolerated)| actual > tolerated),
            "Lt" => numbers().is_some_and(|(actual, tolerated)| actual < tolerated),
            _ => false,
        }
}

/// A node that pods might move to.
struct Target<'a, P> {
    pub name: &'a str,
    pub node: &'a NodeFacts,
    /// The unfinished pods on the node.
    pub residents: Vec<&'a P>,
    free: OnceCell<Option<Requests>>,
    by_namespace: OnceCell<AHashMap<&'a str, Vec<&'a P>>>,
}

impl<'a, P: PodView> Target<'a, P> {
    pub fn new(name: &'a str, node: &'a NodeFacts, residents: Vec<&'a P>) -> Self {
        Self { name, node, residents, free: OnceCell::new(), by_namespace: OnceCell::new() }
    }

    /// The node's unrequested resources, where a missing one is zero. `None` if the node takes no
    /// more pods, or a quantity is invalid.
    pub fn free(&self) -> Option<&Requests> {
        self.free.get_or_init(|| self.subtract_residents()).as_ref()
    }

    pub fn residents_in(&self, namespace: &str) -> &[&'a P] {
        let by_namespace = self.by_namespace.get_or_init(|| {
            let mut by_namespace = AHashMap::<_, Vec<_>>::new();
            for &pod in &self.residents {
                let namespace = pod.meta().namespace().unwrap_or_default();
                by_namespace.entry(namespace).or_default().push(pod);
            }
            by_namespace
        });
        by_namespace.get(namespace).map_or(&[], Vec::as_slice)
    }

    fn subtract_residents(&self) -> Option<Requests> {
        let allocatable = self.node.allocatable.as_ref()?;
        let max_pods = allocatable.get("pods").unwrap_or_default().ceil(Amount::ONE);
        if max_pods < Amount::ONE.times(self.residents.len() + 1) {
            return None;
        }
        let mut used = Requests::default();
        let mut free = Requests::default();
        for pod in &self.residents {
            used.combine(&*pod.requests()?, Amount::plus);
        }
        // CPU and memory are always computed, so they go negative on a node that reports none.
        for name in ["cpu", "memory"].into_iter().chain(allocatable.iter().map(|(name, _)| name)) {
            let unit = if name == "cpu" { Amount::MILLI } else { Amount::ONE };
            let [total, used] = [allocatable, &used]
                .map(|amounts| amounts.get(name).unwrap_or_default().ceil(unit));
            *free.entry(name) = total.minus(used);
        }
        Some(free)
    }
}
