//! Times as the API server serves them.

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Deserializer, de};

/// The server takes the years 0 to 9999 in any time zone, and a grace period of any length, so it
/// serves times that jiff cannot hold. Those become the nearest that it can.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AnyTime(pub Timestamp);

impl AnyTime {
    pub fn from_second(second: i64) -> Self {
        let nearest = if second < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Self(Timestamp::from_second(second).unwrap_or(nearest))
    }

    /// Go writes a year with its sign and at least four digits, where jiff wants six or no sign.
    fn with_unusual_year(text: &str) -> Option<Self> {
        const CYCLE_YEARS: i64 = 400;
        const CYCLE_SECONDS: i64 = 146_097 * 86_400;

        let (year, rest) = text.split_at(text.get(1..)?.find('-')? + 1);
        let year: i64 = year.parse().ok()?;
        // The calendar repeats, so the same date in the cycle that starts in 2000 stands in.
        let stand_in = 2000 + year.rem_euclid(CYCLE_YEARS);
        let time: Timestamp = format!("{stand_in}{rest}").parse().ok()?;
        let cycles = year.div_euclid(CYCLE_YEARS) - 2000 / CYCLE_YEARS;
        let shift = cycles.saturating_mul(CYCLE_SECONDS);
        Some(Self::from_second(time.as_second().saturating_add(shift)))
    }
}

impl<'de> Deserialize<'de> for AnyTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = CompactString::deserialize(deserializer)?;
        match text.parse() {
            Ok(time) => Ok(Self(time)),
            Err(error) => Self::with_unusual_year(&text).ok_or_else(|| de::Error::custom(error)),
        }
    }
}
