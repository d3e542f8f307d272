//! The parts of a child to replace, where the server finds their merge with an apply invalid.
//!
//! An apply keeps what it does not own. So a port that someone has renumbered stays beside ours, and a
//! defaulted `rollingUpdate` beside `type: Recreate`.

use ahash::AHashMap;
use json_patch::{PatchOperation, ReplaceOperation, jsonptr::PointerBuf};
use serde_json::Value;

/// How far out from an invalid field a part can be.
#[derive(Clone, Copy)]
enum Reach {
    Field,
    /// The union or the item that has the field.
    Parent,
    /// The list of that item.
    List,
}

#[derive(Clone, Copy, PartialEq)]
enum Step<'a> {
    Member(&'a str),
    /// The server's index is into a merged list that we never see, so it stands for any item.
    Item,
}

/// Patches that give `current` the `desired` parts around the `invalid` fields, the smallest first.
pub(super) fn repairs(
    invalid: &[&str],
    desired: &Value,
    current: &Value,
) -> Vec<Vec<PatchOperation>> {
    let mut paths: Vec<Vec<Step<'_>>> = invalid.iter().map(|field| steps(field)).collect();
    paths.dedup();
    let mut operations = Vec::new();
    let mut repairs = Vec::new();
    // Each includes the last, since one field may need a wider reach than another.
    for reach in [Reach::Field, Reach::Parent, Reach::List] {
        let count = operations.len();
        for part in paths.iter().filter_map(|path| part_around(path, reach)) {
            replace(part, PointerBuf::new(), desired, current, &mut operations);
        }
        if operations.len() > count {
            repairs.push(operations.clone());
        }
    }
    repairs
}

/// From the server's `spec.ports[1].name`.
fn steps(field: &str) -> Vec<Step<'_>> {
    let step = |word| if str::ends_with(word, ']') { Step::Item } else { Step::Member(word) };
    field.split(['.', '[']).map(step).collect()
}

fn part_around<'a>(path: &'a [Step<'a>], reach: Reach) -> Option<&'a [Step<'a>]> {
    match (reach, path) {
        // These are shared with others by design.
        (_, [Step::Member("metadata" | "status"), ..]) => None,
        (Reach::Field, part)
        | (Reach::Parent, [part @ .., _])
        | (Reach::List, [part @ .., Step::Item, _]) => {
            Some(part).filter(|part| !part.is_empty() && !part.ends_with(&[Step::Member("spec")]))
        }
        _ => None,
    }
}

fn replace(
    part: &[Step<'_>],
    at: PointerBuf,
    desired: &Value,
    current: &Value,
    found: &mut Vec<PatchOperation>,
) {
    match part {
        _ if desired.is_null() || current.is_null() || desired == current => {}
        [] if is_list_or_union(current) => found.push(set(at, desired)),
        [] => {}
        [Step::Member(name), rest @ ..] => {
            replace(rest, at.with_trailing_token(*name), &desired[name], &current[name], found);
        }
        [Step::Item, rest @ ..] => {
            let by_name = named_items(desired).map(|(_, name, item)| (name, item));
            let by_name: AHashMap<&str, &Value> = by_name.collect();
            for (index, name, item) in named_items(current) {
                if let Some(desired) = by_name.get(name) {
                    replace(rest, at.with_trailing_token(index), desired, item, found);
                }
            }
        }
    }
}

/// An object with lists or metadata, such as a container or a template, holds too much of others'.
fn is_list_or_union(value: &Value) -> bool {
    match value {
        Value::Object(members) => {
            !members.contains_key("metadata") && !members.values().any(Value::is_array)
        }
        _ => value.is_array(),
    }
}

fn named_items(list: &Value) -> impl Iterator<Item = (usize, &str, &Value)> {
    let items = list.as_array().into_iter().flatten().enumerate();
    items.filter_map(|(index, item)| Some((index, item["name"].as_str()?, item)))
}

fn set(path: PointerBuf, value: &Value) -> PatchOperation {
    PatchOperation::Replace(ReplaceOperation { path, value: value.clone() })
}
