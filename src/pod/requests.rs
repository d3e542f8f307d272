//! A pod's total resource requests, summed as the scheduler sums them.

use super::quantity::Amount;

/// A map from resource names to amounts. An explicit zero is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(unnameable_types, reason = "only the crate's own rules read this")]
pub struct Requests {
    cpu: Option<Amount>,
    memory: Option<Amount>,
    /// The resources other than CPU and memory, sorted by name.
    others: Vec<(Box<str>, Amount)>,
}

/// The requests of one init container: a sidecar, or a step that runs to completion.
pub(super) enum Init {
    Sidecar(Requests),
    Step(Requests),
}

impl Requests {
    /// Parses pairs of resource name and quantity. Returns `None` if a quantity is invalid.
    pub fn parse<'a>(quantities: impl IntoIterator<Item = (&'a str, &'a str)>) -> Option<Self> {
        let mut requests = Self::default();
        for (name, quantity) in quantities {
            *requests.entry(name) = Amount::parse(quantity)?;
        }
        Some(requests)
    }

    /// Computes a pod's effective requests: the greater of its running containers and its peak
    /// during init, unless set at pod level, plus overhead. Returns `None` if any input is `None`.
    pub(super) fn of_pod(
        app: impl Iterator<Item = Option<Self>>,
        init: impl Iterator<Item = Option<Init>>,
        pod_level: Option<Self>,
        overhead: Option<Self>,
    ) -> Option<Self> {
        let (mut total, mut sidecars, mut peak) = <(Self, Self, Self)>::default();
        for container in init {
            let need = match container? {
                Init::Sidecar(requests) => sidecars.combine(&requests, Amount::plus).clone(),
                Init::Step(mut requests) => requests.combine(&sidecars, Amount::plus).clone(),
            };
            peak.combine(&need, Amount::max);
        }
        for container in app {
            total.combine(&container?, Amount::plus);
        }
        total.combine(&sidecars, Amount::plus).combine(&peak, Amount::max);

        for (name, amount) in pod_level?.iter() {
            if matches!(name, "cpu" | "memory") || name.starts_with("hugepages-") {
                *total.entry(name) = amount;
            }
        }
        total.combine(&overhead?, Amount::plus).others.shrink_to_fit();
        Some(total)
    }

    pub fn combine(&mut self, other: &Self, operation: fn(Amount, Amount) -> Amount) -> &mut Self {
        for (name, amount) in other.iter() {
            let entry = self.entry(name);
            *entry = operation(*entry, amount);
        }
        self
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<Amount> {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            _ => self.position(name).ok().map(|position| self.others[position].1),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, Amount)> {
        let usual = [("cpu", self.cpu), ("memory", self.memory)].into_iter();
        let others = self.others.iter().map(|(name, amount)| (&**name, *amount));
        usual.filter_map(|(name, amount)| Some((name, amount?))).chain(others)
    }

    pub fn entry(&mut self, name: &str) -> &mut Amount {
        match name {
            "cpu" => self.cpu.get_or_insert_default(),
            "memory" => self.memory.get_or_insert_default(),
            _ => {
                let position = self.position(name).unwrap_or_else(|gap| {
                    self.others.insert(gap, (name.into(), Amount::default()));
                    gap
                });
                &mut self.others[position].1
            }
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.others.binary_search_by(|(other, _)| (**other).cmp(name))
    }
}
