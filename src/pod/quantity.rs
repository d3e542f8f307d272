//! Exact arithmetic on resource quantities, such as `500m` or `1.5Gi`. The `kube_quantity` crate
//! would lose precision, because it parses through an `f64`.

/// A quantity in billionths, the finest unit in Kubernetes. Arithmetic saturates above 10^29.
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
    if let Some(step) = BINARY.iter().position(|it| *it == suffix) {
        Some((10 * step as u32, 0))
    } else if let Some(step) = DECIMAL.iter().position(|it| *it == suffix) {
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
