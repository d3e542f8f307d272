//! What a pod asks of its node, added up as the scheduler does it.

use super::quantity::Amount;

/// An amount for each resource that is named, even if it is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(unnameable_types, reason = "only the crate's own rules read this")]
pub struct Requests {
    cpu: Option<Amount>,
    memory: Option<Amount>,
    /// Sorted by name.
    others: Vec<(Box<str>, Amount)>,
}

/// One of a pod's init containers.
pub(super) enum Init {
    Sidecar(Requests),
    Step(Requests),
}

impl Requests {
    /// `None` if a quantity does not parse.
    pub fn parse<'a>(quantities: impl IntoIterator<Item = (&'a str, &'a str)>) -> Option<Self> {
        let mut requests = Self::default();
        for (name, quantity) in quantities {
            *requests.entry(name) = Amount::parse(quantity)?;
        }
        Some(requests)
    }

    /// Any part is `None` if it did not parse, and then so is the whole.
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
