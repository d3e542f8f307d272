//! Finding a field again after others have inserted, removed and reordered the items of its lists.

use std::collections::BTreeSet;

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::{Value, json};

use super::{
    field::{Field, ancestors, at, is_same},
    managers::is_untouched,
};

/// Somewhere that a field could be.
#[derive(Clone)]
struct Place {
    path: PointerBuf,
    /// Whether each item on the way is the only one that fits its description.
    is_certain: bool,
    /// Whether each item that is not is where it was.
    is_unmoved: bool,
    /// Whether it is, or lies within, an item of which the record knows only the position.
    is_blind: bool,
}

impl Field {
    /// Notes how to recognise the list items on the path, by all but their `changed` members.
    pub fn described_in(mut self, object: &Value, changed: &BTreeSet<PointerBuf>) -> Self {
        self.names.clear();
        self.items.clear();
        for path in ancestors(&self.path) {
            let Some(list) = path.parent().and_then(|it| at(object, it).as_array()) else {
                continue;
            };
            let item = at(object, path);
            match item["name"].as_str() {
                Some(name) if list.iter().filter(|it| it["name"] == name).count() == 1 => {
                    self.names.insert(path.to_buf(), name.to_owned());
                }
                // An item that is overridden as a whole is recognised by that value alone.
                _ if path == self.path => {
                    let mut alike =
                        (0..list.len()).filter(|&position| is_same(&list[position], item));
                    if alike
                        .next()
                        .is_some_and(|only| alike.next().is_none() && !follows_a_flag(list, only))
                    {
                        self.items.insert(path.to_buf(), json!({}));
                    }
                }
                _ => {
                    let members = unchanged_members(item, path, changed);
                    if list.iter().filter(|it| has_members(it, &members)).count() == 1 {
                        self.items.insert(path.to_buf(), members);
                    }
                }
            }
        }
        self
    }

    /// The field where it is in `object` now. `None` if an item on its path has gone, or cannot be told
    /// from another.
    pub fn locate(&self, object: &Value) -> Option<Self> {
        let places = self.places(object);
        // A removal looks like any item that lacks the field, and the original may be back in our place.
        let is_plausible = |place: &Place| {
            !self.r#override.is_null()
                && (place.is_unmoved || !(place.is_blind || self.has_original(&places, object)))
        };
        let found = match &places[..] {
            [only] if only.is_certain => only,
            _ => match self.overridden(&places, object)[..] {
                [only] if is_plausible(only) || (only.is_unmoved && places.len() == 1) => only,
                ref several => {
                    *several.iter().find(|it| it.is_unmoved && is_untouched(object, &it.path))?
                }
            },
        };
        Some(self.moved_to(&found.path))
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
        places.iter().any(|it| is_same(at(object, &it.path), self.original.value()))
    }

    fn overridden<'a>(&self, places: &'a [Place], object: &Value) -> Vec<&'a Place> {
        places.iter().filter(|it| self.moved_to(&it.path).is_intact(object)).collect()
    }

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
                && members.is_none_or(|it| has_members(item, it))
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

/// In `--workers 4`, another `4` would be another flag's.
fn follows_a_flag(list: &[Value], position: usize) -> bool {
    let is_flag = |item: &Value| item.as_str().is_some_and(|it| it.starts_with('-'));
    !is_flag(&list[position]) && list[..position].last().is_some_and(is_flag)
}

/// Lists are left out too, since others may well add to them.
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
