//! A pod's total resource requests, summed as the scheduler sums them, and exact arithmetic on
//! quantities such as `500m` or `1.5Gi`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// Amounts by resource name: a pod's requests, or a node's allocatable. An explicit zero is kept.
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

    pub(crate) fn of_map(quantities: Option<&BTreeMap<String, Quantity>>) -> Option<Self> {
        Self::parse(
            quantities.into_iter().flatten().map(|(name, quantity)| (&**name, &*quantity.0)),
        )
    }

    /// Computes a pod's effective requests: the greater of its running containers and its peak
    /// during init, unless set at pod level, plus overhead. `None`, in or out, means invalid.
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

    /// Applies `operation` to each resource that `other` has, and stores the result in `self`.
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

/// A quantity in billionths, the finest unit in Kubernetes. Arithmetic saturates above 10^29.
/// The `kube_quantity` crate would lose precision, because it parses through an `f64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
// The type is packed because every `SlimPod` has two, and `i128` would align them to 16 bytes.
#[repr(Rust, packed(4))]
#[expect(unnameable_types, reason = "only the sealed part of `PodView` gives it out")]
pub struct Amount(i128);

impl Amount {
    pub const MILLI: Self = Self(1_000_000);
    pub const ONE: Self = Self(1_000_000_000);

    /// Reads a Kubernetes quantity, rounding away from zero as the API server does.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let is_suffix = |character: char| !character.is_ascii_digit() && character != '.';
        let (number, suffix) =
            unsigned.split_at(unsigned.find(is_suffix).unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let mut digits = whole.chars().chain(fraction.chars());
        let digits = digits.try_fold(0_i128, |value, digit| {
            value.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())
        })?;

        let (twos, tens) = powers(suffix)?;
        let digits = digits.saturating_mul(1 << twos);
        let tens = tens + 9 - fraction.len() as i64;
        let scale = 10_i128.saturating_pow(tens.unsigned_abs().min(40) as u32);
        let nanos = if tens < 0 { ceil_div(digits, scale) } else { digits.saturating_mul(scale) };
        Some(Self(if text.starts_with('-') { -nanos } else { nanos }))
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn times(self, count: usize) -> Self {
        Self(self.0.saturating_mul(count as i128))
    }

    /// Rounds up to a multiple of `unit`.
    pub fn ceil(self, unit: Self) -> Self {
        Self(ceil_div(self.0, unit.0).saturating_mul(unit.0))
    }
}

fn ceil_div(dividend: i128, divisor: i128) -> i128 {
    dividend / divisor + i128::from(dividend % divisor > 0)
}

/// Returns the powers of two and of ten that a suffix such as `Mi`, `k` or `e3` stands for.
fn powers(suffix: &str) -> Option<(u32, i64)> {
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some(step) = BINARY.iter().position(|unit| *unit == suffix) {
        Some((10 * step as u32, 0))
    } else if let Some(step) = DECIMAL.iter().position(|unit| *unit == suffix) {
        Some((0, 3 * step as i64 - 9))
    } else {
        Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_exact() {
        let one = 1_000_000_000;
        let cases = [
            ("0", 0),
            ("500m", one / 2),
            ("+.5", one / 2),
            ("5.", 5 * one),
            ("-1.5k", -1500 * one),
            ("1.5Gi", (3 << 29) * one),
            ("7Ei", (7 << 60) * one),
            ("1E", one * one * one),
            ("1E3", 1000 * one),
            ("12e-9", 12),
            ("0.1n", 1),
            ("1e-999", 1),
            ("9007199254740993", 9_007_199_254_740_993 * one),
            ("1e999", i128::MAX),
        ];
        for (text, nanos) in cases {
            assert_eq!(Amount::parse(text), Some(Amount(nanos)), "{text}");
        }
        for text in ["", ".", "m", "1K", "1 m", "1.2.3", "1e", "1e1.5", "--1", "1mi"] {
            assert_eq!(Amount::parse(text), None, "{text}");
        }
    }
}
