//! The descheduler's `nodeFit` check: whether a pod could be scheduled on some other node.
//!
//! The descheduler sums the requests on a node again for each pod that it tries there. This module
//! does so at most once for each node. Pods with the same constraints share one pass over the
//! nodes.

mod constraints;

use std::{
    cell::{OnceCell, RefCell},
    fmt,
    sync::Arc,
};

use ahash::AHashMap;
use k8s_openapi::api::core::v1::Pod;

use self::constraints::{Constraints, Key, Target};
use crate::{
    object::MetaExt,
    pod::{PodView, view::is_finished},
    related::Related,
    selector::Selector,
};

/// Why no other node has room for a pod: how many were tried, and how many failed each test. A node
/// can fail several.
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
        Selected::new(self.0.iter().filter(|it| selector.matches_labels(&it.node.labels)).collect())
    }
}

/// The nodes that one evictor may move pods to.
pub(super) struct Selected<'t, 'a, P> {
    /// The nodes, sorted by name. The other fields refer to them by position.
    targets: Vec<&'t Target<'a, P>>,
    by_resident_name: OnceCell<AHashMap<&'a str, Vec<usize>>>,
    by_constraints: RefCell<AHashMap<Key, SiblingFit>>,
}

/// The cached result for all pods with the same constraints. It keeps up to two nodes that fit,
/// because one of them may be the pod's own.
struct SiblingFit {
    fitting: Vec<usize>,
    totals: Option<Tally>,
}

/// The fields of [`Misfits`] as an array, in the same order.
type Tally = [u32; 6];

impl<'t, 'a, P: PodView> Selected<'t, 'a, P> {
    fn new(targets: Vec<&'t Target<'a, P>>) -> Self {
        Self { targets, by_resident_name: OnceCell::new(), by_constraints: RefCell::default() }
    }

    /// Returns why `pod` fits on no node other than its own, or `None` if it fits on one.
    pub fn misfits(&self, pod: &Pod) -> Option<Misfits> {
        let targets = &self.targets;
        let mut constraints = Constraints::of(pod);
        let name = constraints.name.take();
        let own =
            pod.node_name().and_then(|node| targets.binary_search_by_key(&node, |it| it.name).ok());
        let mut by_constraints = self.by_constraints.borrow_mut();
        let fit = by_constraints.entry(constraints.key(pod)).or_insert_with(|| {
            let fitting = (0..targets.len()).filter(|&it| constraints.fits(targets[it]));
            SiblingFit { fitting: fitting.take(2).collect(), totals: None }
        });
        if fit.fitting.iter().any(|&it| Some(it) != own) {
            return None;
        }
        let mut totals =
            *fit.totals.get_or_insert_with(|| tally(&constraints, targets.iter().copied()));

        // Correct the shared totals for this pod: leave out its own node, and check again the nodes
        // that run a pod of the same name, which its anti-affinity skips.
        let mut namesakes = self.hosting(name.filter(|_| constraints.has_anti_affinity()));
        namesakes.retain(|&it| Some(it) != own);
        let shared = tally(&constraints, namesakes.iter().chain(&own).map(|&it| targets[it]));
        constraints.name = name;
        if namesakes.iter().any(|&it| constraints.fits(targets[it])) {
            return None;
        }
        let particular = tally(&constraints, namesakes.iter().map(|&it| targets[it]));
        for (test, total) in totals.iter_mut().enumerate() {
            *total = *total - shared[test] + particular[test];
        }
        let [tried, cordoned, not_selected, tainted, anti_affinity, too_full] = totals;
        Some(Misfits { tried, cordoned, not_selected, tainted, anti_affinity, too_full })
    }

    /// Returns the positions of the nodes that run a pod with this name.
    fn hosting(&self, name: Option<&str>) -> Vec<usize> {
        let Some(name) = name else { return Vec::new() };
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
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, test)| write!(f, ", {count} {test}"))
    }
}
