/// Two versions of one resource compare as decimal integers of any length. An aggregated server's
/// may be anything, and then this is `None`.
pub(crate) fn is_at_least(one: &str, other: &str) -> Option<bool> {
    let is_number = |text: &str| {
        !text.is_empty() && !text.starts_with('0') && text.bytes().all(|it| it.is_ascii_digit())
    };
    (is_number(one) && is_number(other)).then(|| (one.len(), one) >= (other.len(), other))
}
