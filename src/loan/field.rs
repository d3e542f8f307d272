//! [`Field`]: one field that a loan has temporarily overridden, with its original value, and how to
//! find that field again after other writers have moved list items.

use std::collections::{BTreeMap, BTreeSet};

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::managers::is_untouched;

/// The path, original value and override of one field. This is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Field {
    pub path: PointerBuf,
    pub original: Original,
    /// The override, or `null` for a removal. `deserialize_with` makes a missing key an error.
    #[serde(deserialize_with = "Value::deserialize")]
    pub r#override: Value,
    /// The defaults that the server added within the override, as paths relative to `path`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filled: Vec<PointerBuf>,
    /// The `name` of each list item on the path, keyed by the path of that item.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub names: BTreeMap<PointerBuf, String>,
    /// For each list item without a unique name, the unchanged members that identify it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub items: BTreeMap<PointerBuf, Value>,
    /// For a field in a list, how many other places had the override's value at the loan's start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alike: Option<usize>,
}

/// What a field held before the loan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Original {
    Value(Value),
    /// The field was absent, and this is the first part of its path that did not exist.
    AbsentFrom(PointerBuf),
    /// The field was absent, because this ancestor was `null`.
    NullAt(PointerBuf),
}

impl Original {
    pub fn value(&self) -> &Value {
        match self {
            Self::Value(value) => value,
            _ => &Value::Null,
        }
    }
}

impl Field {
    pub fn new(path: PointerBuf, original: Original, r#override: Value) -> Self {
        Self {
            path,
            original,
            r#override,
            filled: Vec::new(),
            names: BTreeMap::new(),
            items: BTreeMap::new(),
            alike: None,
        }
    }

    /// Returns this field at `path`, which must differ only in list indexes.
    pub fn moved_to(&self, path: &Pointer) -> Self {
        let cut = |prefix: &PointerBuf| PointerBuf::from_tokens(path.tokens().take(prefix.count()));
        let original = match &self.original {
            Original::AbsentFrom(gap) => Original::AbsentFrom(cut(gap)),
            Original::NullAt(gap) => Original::NullAt(cut(gap)),
            value => value.clone(),
        };
        let names = self.names.iter().map(|(item, name)| (cut(item), name.clone())).collect();
        let items = self.items.iter().map(|(item, members)| (cut(item), members.clone())).collect();
        Self { path: path.to_buf(), original, names, items, ..self.clone() }
    }

    /// Whether the field is still as the loan left it in `object`.
    pub fn is_intact(&self, object: &Value) -> bool {
        self.is_override(at(object, &self.path)) && !self.has_lost_its_place(object)
    }

    /// Whether `value` is the override, with or without what the server has filled in.
    pub fn is_override(&self, value: &Value) -> bool {
        if self.filled.is_empty() {
            return is_same(value, &self.r#override);
        }
        let mut value = value.clone();
        for member in &self.filled {
            member.delete(&mut value);
        }
        is_same(&value, &self.r#override)
    }

    /// Whether the override differs from the original, so that there is something to lose.
    pub fn is_change(&self) -> bool {
        !is_same(&self.r#override, self.original.value())
    }

    /// Whether the loan removed the field and someone has since deleted its parent. A string's own
    /// map may be missing, because the server drops a map of strings once it is empty.
    fn has_lost_its_place(&self, object: &Value) -> bool {
        let Original::Value(original) = &self.original else { return false };
        let levels = if original.is_string() { 2 } else { 1 };
        let mut parents = ancestors(&self.path).skip(1).take(levels);
        self.r#override.is_null() && !parents.any(|parent| at(object, parent).is_object())
    }

    /// Whether every path stored in `original`, `names` and `items` is a prefix of `path`.
    pub fn is_consistent(&self) -> bool {
        let is_on_path = |prefix: &PointerBuf| !prefix.is_root() && self.path.starts_with(prefix);
        self.names.keys().chain(self.items.keys()).all(is_on_path)
            && match &self.original {
                Original::Value(_) => true,
                Original::AbsentFrom(gap) => is_on_path(gap),
                Original::NullAt(gap) => is_on_path(gap) && self.path != *gap,
            }
    }

    /// Records how to recognise each list item on the path: by name, or by its unchanged members.
    pub fn described_in(mut self, object: &Value, changed: &BTreeSet<PointerBuf>) -> Self {
        self.names.clear();
        self.items.clear();
        for path in ancestors(&self.path) {
            let Some(list) = path.parent().and_then(|parent| at(object, parent).as_array()) else {
                continue;
            };
            let item = at(object, path);
            match item["name"].as_str() {
                Some(name) if list.iter().filter(|item| item["name"] == name).count() == 1 => {
                    self.names.insert(path.to_buf(), name.to_owned());
                }
                // An item that is overridden as a whole is recognised by that value alone.
                _ if path == self.path => {
                    let mut equal = (0..list.len()).filter(|&index| is_same(&list[index], item));
                    if let (Some(only), None) = (equal.next(), equal.next())
                        && !follows_a_flag(list, only)
                    {
                        self.items.insert(path.to_buf(), json!({}));
                    }
                }
                _ => {
                    let members = unchanged_members(item, path, changed);
                    if list.iter().filter(|item| has_members(item, &members)).count() == 1 {
                        self.items.insert(path.to_buf(), members);
                    }
                }
            }
        }
        self
    }

    /// Returns the field at its current path in `object`. `None` if a list item on its path has
    /// gone, or cannot be told apart from another.
    pub fn locate(&self, object: &Value) -> Option<Self> {
        let places = self.places(object);
        if let [only] = &places[..]
            && only.is_certain
        {
            return Some(self.moved_to(&only.path));
        }
        // Look for the one item that still has the override. That is weak evidence for a removal,
        // which any item without the field resembles. It is also weak for a moved item that the
        // record does not describe, or when the original is back.
        let is_trusted = |place: &Place| {
            if self.r#override.is_null() {
                return place.is_unmoved && places.len() == 1;
            }
            place.is_unmoved || !(place.is_blind || self.has_original(&places, object))
        };
        let overridden = self.overridden(&places, object);
        let found = match overridden[..] {
            [only] if is_trusted(only) => only,
            // Otherwise the recorded position counts, if nobody has edited its lists since.
            _ => overridden
                .iter()
                .find(|place| place.is_unmoved && is_untouched(object, &place.path))?,
        };
        Some(self.moved_to(&found.path))
    }

    /// Like [`locate`](Self::locate), but only if the field still holds its override.
    pub fn locate_intact(&self, object: &Value) -> Option<Self> {
        self.locate(object).filter(|located| located.is_intact(object))
    }

    /// Whether another item could be taken for the overridden one.
    pub fn is_ambiguous(&self, object: &Value) -> bool {
        self.overridden(&self.places(object), object).len() > 1
    }

    /// Whether an item that could be the field's has the original, and none has the override.
    pub fn is_back(&self, object: &Value) -> bool {
        let places = self.places(object);
        self.overridden(&places, object).is_empty() && self.has_original(&places, object)
    }

    fn has_original(&self, places: &[Place], object: &Value) -> bool {
        places.iter().any(|place| is_same(at(object, &place.path), self.original.value()))
    }

    fn overridden<'a>(&self, places: &'a [Place], object: &Value) -> Vec<&'a Place> {
        places.iter().filter(|place| self.moved_to(&place.path).is_intact(object)).collect()
    }

    /// Returns every path in `object` that fits the recorded descriptions of the list items.
    fn places(&self, object: &Value) -> Vec<Place> {
        let root =
            Place { path: PointerBuf::new(), is_certain: true, is_unmoved: true, is_blind: false };
        let mut places = vec![root];
        let mut recorded = PointerBuf::new();
        for token in self.path.tokens() {
            recorded.push_back(token);
            places = places
                .iter()
                .flat_map(|parent| self.places_within(parent, &recorded, object))
                .collect();
        }
        places
    }

    /// Follows the last step of the `recorded` path from `parent`.
    fn places_within(&self, parent: &Place, recorded: &Pointer, object: &Value) -> Vec<Place> {
        let Some(token) = recorded.last() else { return Vec::new() };
        let (name, members) = (self.names.get(recorded), self.items.get(recorded));
        let is_described = name.is_some() || members.is_some();
        let Some(list) = at(object, &parent.path).as_array() else {
            let member = Place { path: parent.path.with_trailing_token(token), ..parent.clone() };
            return if is_described { Vec::new() } else { vec![member] };
        };

        let fits = |item: &Value| {
            name.is_none_or(|name| item["name"] == **name)
                && members.is_none_or(|members| has_members(item, members))
        };
        let positions: Vec<usize> =
            (0..list.len()).filter(|&position| fits(&list[position])).collect();
        let is_certain = is_described && positions.len() == 1;
        let place = |position: usize| Place {
            path: parent.path.with_trailing_token(position),
            is_certain: parent.is_certain && is_certain,
            is_unmoved: parent.is_unmoved
                && (is_certain || token.decoded() == position.to_string()),
            is_blind: parent.is_blind || !is_described,
        };
        positions.into_iter().map(place).collect()
    }
}

/// A path at which a field could be now, after lists have been reordered.
#[derive(Clone)]
struct Place {
    path: PointerBuf,
    /// Whether each list item on the path is the only one that fits its recorded description.
    is_certain: bool,
    /// Whether each uncertain list item on the path is still at its recorded index.
    is_unmoved: bool,
    /// Whether the path passes through a list item of which the record knows only the index.
    is_blind: bool,
}

/// Returns the value at `path`, or `null` if there is none.
pub(super) fn at<'a>(object: &'a Value, path: &Pointer) -> &'a Value {
    path.resolve(object).unwrap_or(&Value::Null)
}

/// Compares JSON with numbers by value, because the API server stores `1.0` as `1`.
pub(super) fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            let is_in_other =
                |(key, value)| other.get::<String>(key).is_some_and(|other| is_same(value, other));
            one.len() == other.len() && one.iter().all(is_in_other)
        }
        (Value::Number(one), Value::Number(other)) if !one.is_i64() || !other.is_i64() => {
            one.as_f64() == other.as_f64()
        }
        _ => one == other,
    }
}

/// `path`, its parent, and so on up to the root.
pub(super) fn ancestors(path: &Pointer) -> impl Iterator<Item = &Pointer> {
    std::iter::successors(Some(path), |path| path.parent())
}

/// Whether the item is a flag's value, like the `4` in `--workers 4`, which any flag could have.
fn follows_a_flag(list: &[Value], position: usize) -> bool {
    let is_flag = |item: &Value| item.as_str().is_some_and(|text| text.starts_with('-'));
    !is_flag(&list[position]) && list[..position].last().is_some_and(is_flag)
}

/// Returns the members of `item` that are not `changed`. Lists are left out, as others add to them.
fn unchanged_members(item: &Value, path: &Pointer, changed: &BTreeSet<PointerBuf>) -> Value {
    let members = item.as_object().into_iter().flatten().filter_map(|(key, member)| {
        let path = path.with_trailing_token(key);
        match member {
            _ if changed.contains(&path) => None,
            Value::Null | Value::Array(_) => None,
            Value::Object(_) => Some((key, unchanged_members(member, &path, changed))),
            _ => Some((key, member.clone())),
        }
    });
    members.collect()
}

fn has_members(item: &Value, members: &Value) -> bool {
    match members.as_object() {
        Some(members) => members.iter().all(|(key, member)| has_members(&item[key], member)),
        None => is_same(item, members),
    }
}
