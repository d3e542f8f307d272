use std::cell::OnceCell;

use ahash::AHashMap;

use crate::{
    object::MetaExt,
    pod::{PodView, quantity::Amount, requests::Requests},
    related::NodeFacts,
};

/// A node that pods might move to.
pub(in crate::restarts) struct Target<'a, P> {
    pub name: &'a str,
    pub node: &'a NodeFacts,
    pub residents: Vec<&'a P>,
    free: OnceCell<Option<Requests>>,
    by_namespace: OnceCell<AHashMap<&'a str, Vec<&'a P>>>,
}

impl<'a, P: PodView> Target<'a, P> {
    pub fn new(name: &'a str, node: &'a NodeFacts, residents: Vec<&'a P>) -> Self {
        Self { name, node, residents, free: OnceCell::new(), by_namespace: OnceCell::new() }
    }

    /// What is left of each resource, where zero goes unsaid. `None` if the node takes no more pods,
    /// or a quantity does not parse.
    #[inline]
    pub fn free(&self) -> Option<&Requests> {
        self.free.get_or_init(|| self.subtract_residents()).as_ref()
    }

    pub fn residents_in(&self, namespace: &str) -> &[&'a P] {
        let by_namespace = self.by_namespace.get_or_init(|| {
            let mut by_namespace = AHashMap::<_, Vec<_>>::new();
            for &pod in &self.residents {
                by_namespace
                    .entry(pod.meta().namespace().unwrap_or_default())
                    .or_default()
                    .push(pod);
            }
            by_namespace
        });
        by_namespace.get(namespace).map_or(&[], Vec::as_slice)
    }

    fn subtract_residents(&self) -> Option<Requests> {
        let allocatable = self.node.allocatable.as_ref()?;
        let places = allocatable.get("pods").unwrap_or_default().ceil(Amount::ONE);
        if places < Amount::ONE.times(self.residents.len() + 1) {
            return None;
        }
        let mut used = Requests::default();
        let mut free = Requests::default();
        for pod in &self.residents {
            used.combine(&*pod.requests()?, Amount::plus);
        }
        // Only these two can be overdrawn on a node that has none of them.
        for name in ["cpu", "memory"].into_iter().chain(allocatable.iter().map(|(name, _)| name)) {
            let unit = if name == "cpu" { Amount::MILLI } else { Amount::ONE };
            let [total, used] =
                [allocatable, &used].map(|it| it.get(name).unwrap_or_default().ceil(unit));
            *free.entry(name) = total.minus(used);
        }
        Some(free)
    }
}
