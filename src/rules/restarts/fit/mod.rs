//! `nodeFit`: whether a pod could run on some other node.
//!
//! The descheduler adds up a node's residents again for each pod that it tries there. Here that is
//! done at most once a node, and only for the nodes that pass the cheaper tests.

mod demands;
mod target;

use std::{fmt, sync::Arc};

use ahash::AHashMap;
use k8s_openapi::api::core::v1::Pod;

use self::{demands::Demands, target::Target};
use crate::{
    data::{
        pod::{PodView, is_finished},
        selector::Selector,
    },
    rules::related::Related,
};

/// Why no other node has room for a pod: how many were tried, and how many failed each test. A node
/// can fail several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Misfits {
    /// The other ready nodes that the evictor's `nodeSelector` allows.
    pub tried: u32,
    /// Those that are cordoned.
    pub cordoned: u32,
    /// Those that the pod's node selector or required node affinity rules out.
    pub not_selected: u32,
    /// Those with a taint that it does not tolerate.
    pub tainted: u32,
    /// Those with a pod that its required anti-affinity avoids.
    pub anti_affinity: u32,
    /// Those that lack the resources, or a free place for a pod.
    pub too_full: u32,
}

/// The ready nodes, with their residents.
pub(super) struct Targets<'a, P>(Vec<Target<'a, P>>);

impl<'a, P: PodView> Targets<'a, P> {
    pub fn new(related: &'a Related, pods: &[&'a Arc<P>]) -> Self {
        let mut residents = AHashMap::<&str, Vec<&P>>::new();
        for pod in pods.iter().map(|pod| &***pod).filter(|&pod| !is_finished(pod)) {
            pod.node_name().inspect(|node| residents.entry(node).or_default().push(pod));
        }
        let ready = related.nodes.iter().filter(|(_, node)| node.is_ready);
        let targets = ready.map(|(name, node)| {
            Target::new(name, node, residents.remove(&**name).unwrap_or_default())
        });
        Self(targets.collect())
    }

    pub fn selected_by(&self, selector: &Selector) -> Vec<&Target<'a, P>> {
        self.0.iter().filter(|target| selector.matches_labels(&target.node.labels)).collect()
    }
}

pub(super) type Selected<'t, 'a, P> = Vec<&'t Target<'a, P>>;

/// `None` if `pod` fits on one of `targets` other than its own node.
pub(super) fn misfits<P: PodView>(pod: &Pod, targets: &Selected<'_, '_, P>) -> Option<Misfits> {
    let demands = Demands::of(pod);
    let others = || targets.iter().filter(|target| Some(target.name) != pod.node_name());
    let fits = |target: &Target<'_, P>| {
        !target.node.is_cordoned
            && demands.tolerates(target)
            && demands.selects(target)
            && demands.has_room_on(target)
            && !demands.avoids(target)
    };
    if others().any(|target| fits(target)) {
        return None;
    }
    let mut misfits = Misfits::default();
    for target in others() {
        misfits.tried += 1;
        misfits.cordoned += u32::from(target.node.is_cordoned);
        misfits.not_selected += u32::from(!demands.selects(target));
        misfits.tainted += u32::from(!demands.tolerates(target));
        misfits.anti_affinity += u32::from(demands.avoids(target));
        misfits.too_full += u32::from(!demands.has_room_on(target));
    }
    Some(misfits)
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
