//! Parses and formats Kubernetes timestamps, including those outside the range of `jiff`.

use compact_str::{CompactString, format_compact};
use k8s_openapi::jiff::{Timestamp, tz::Offset};
use serde::{Deserialize, Deserializer, de};

/// The Gregorian calendar repeats every 400 years.
const CYCLE_YEARS: i64 = 400;
const CYCLE_SECONDS: i64 = 146_097 * 86_400;

/// A timestamp that is clamped to jiff's range when it is deserialized. The API server accepts the
/// years 0 to 9999 in any time zone, and any grace period, so it serves times that jiff rejects.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AnyTime(pub Timestamp);

impl AnyTime {
    fn from_second(second: i64) -> Self {
        let nearest = if second < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Self(Timestamp::from_second(second).unwrap_or(nearest))
    }

    /// Parses a year that jiff rejects. Go writes a signed year with four digits; jiff wants six.
    fn with_unusual_year(text: &str) -> Option<Self> {
        let (year, rest) = text.split_at(text.get(1..)?.find('-')? + 1);
        let year: i64 = year.parse().ok()?;
        // Parse the same date in the cycle that starts in 2000, then shift by whole cycles.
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

/// Formats Unix `seconds` as RFC 3339 in UTC, for any year. Pass `microseconds` for a `MicroTime`.
pub(crate) fn format_like_go(seconds: i64, microseconds: Option<u64>) -> CompactString {
    let stand_in = AnyTime::from_second(seconds.rem_euclid(CYCLE_SECONDS)).0;
    let time = Offset::UTC.to_datetime(stand_in);
    let year = i64::from(time.year()) + seconds.div_euclid(CYCLE_SECONDS) * CYCLE_YEARS;

    // Write the digits by hand: `format!` would take a tenth of a `SlimPod`'s decoding time.
    let mut text = *b"0000-00-00T00:00:00Z";
    let date = [(year / 100) as i8, (year % 100) as i8, time.month(), time.day()];
    let parts = date.into_iter().chain([time.hour(), time.minute(), time.second()]);
    for (at, part) in [0, 2, 5, 8, 11, 14, 17].into_iter().zip(parts.map(i8::unsigned_abs)) {
        (text[at], text[at + 1]) = (b'0' + part / 10, b'0' + part % 10);
    }
    let mut text = CompactString::new(str::from_utf8(&text).unwrap_or_default());
    if let Some(microseconds) = microseconds {
        text.insert_str(text.len() - 1, &format_compact!(".{microseconds:06}"));
    }
    if !(0..=9999).contains(&year) {
        text.replace_range(..4, &format_compact!("{year:05}"));
    }
    text
}
