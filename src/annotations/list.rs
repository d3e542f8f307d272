//! Edits annotation values that are comma-separated lists. `None` means that nothing changes.
//!
//! Some readers trim items and some, like the cluster autoscaler, do not. After an edit, both agree
//! on the items that it names, and each sees the other items as before.

use ahash::AHashSet;

pub(super) fn is_item(item: &str) -> bool {
    !item.is_empty() && !item.contains(',') && item.trim() == item
}

pub(super) fn add(value: &str, items: &[String]) -> Option<String> {
    let present: AHashSet<&str> = value.split(',').collect();
    let items = items.iter().map(String::as_str);
    let missing: AHashSet<&str> = items.clone().filter(|item| !present.contains(item)).collect();
    if missing.is_empty() {
        return None;
    }
    let old = value.split(',').map(|old| missing.get(old.trim()).copied().unwrap_or(old));
    Some(join(old.chain(items)))
}

pub(super) fn remove(value: &str, items: &[String]) -> Option<String> {
    let unwanted: AHashSet<&str> = items.iter().map(String::as_str).collect();
    let is_unwanted = |item: &str| unwanted.contains(item.trim());
    let has_unwanted = value.split(',').any(is_unwanted);
    has_unwanted.then(|| join(value.split(',').filter(|item| !is_unwanted(item))))
}

/// Joins `items` with commas, dropping blanks and duplicates.
fn join<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let mut seen = AHashSet::new();
    items.filter(|item| !item.trim().is_empty() && seen.insert(*item)).collect::<Vec<_>>().join(",")
}
