//! Kubernetes' syntax for names, and for the keys and values of labels and annotations.

/// Whether `key` is a valid label key: an optional DNS subdomain and slash, then a name.
pub(crate) fn is_qualified_name(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(key),
    }
}

pub(crate) fn is_label_value(value: &str) -> bool {
    value.is_empty() || is_name(value)
}

fn is_name(name: &str) -> bool {
    name.len() <= 63 && is_word(name, u8::is_ascii_alphanumeric, b"-_.")
}

/// Whether `name` is an RFC 1123 DNS label, as a namespace's name must be.
pub(crate) fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_subdomain(name)
}

pub(crate) fn is_subdomain(name: &str) -> bool {
    let is_alphanumeric = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, is_alphanumeric, b"-"))
}

/// Whether `word` starts and ends with an alphanumeric, and has only those and `punctuation`.
fn is_word(word: &str, is_alphanumeric: impl Fn(&u8) -> bool, punctuation: &[u8]) -> bool {
    let bytes = word.as_bytes();
    bytes.first().is_some_and(&is_alphanumeric)
        && bytes.last().is_some_and(&is_alphanumeric)
        && bytes.iter().all(|byte| is_alphanumeric(byte) || punctuation.contains(byte))
}
