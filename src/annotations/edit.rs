use std::{any::TypeId, collections::BTreeMap};

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use kube_core::Resource;
use serde_json::json;

use super::{Error, MAX_BYTES, list, size};
use crate::{
    object::{
        MetaExt, ObjectName,
        patch::{are_unambiguous, guarded, metadata_path, set_metadata, test, test_absent},
        syntax::is_qualified_name,
    },
    pod::{SlimPod, volumes::SAFE_TO_EVICT_LOCAL_VOLUMES},
};

/// A validated change to annotations, to make [in place](Self::apply) or
/// [as a patch](Self::patch). Making it twice is the same as making it once.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use podindex::annotations::Edit;
/// let (edit, mut pod) = (Edit::add_items("example.com/teams", ["shop"])?, Pod::default());
/// assert!(edit.apply(&mut pod)?);
/// assert!(edit.patch(&pod)?.is_empty());
/// # Ok::<(), podindex::annotations::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit(Action);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Action {
    AddItems { key: String, items: Vec<String> },
    RemoveItems { key: String, items: Vec<String> },
    Merge { entries: BTreeMap<String, String>, on_conflict: OnConflict },
}

/// What [`Edit::merge`] does with a key for which the object has another value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnConflict {
    /// The object's value stays.
    KeepExisting,
    /// The new value wins.
    Overwrite,
    /// The whole edit fails with [`Error::Conflict`].
    Refuse,
}

/// The keys that change, each with its new value, or `None` if it goes.
type Updates<'a> = BTreeMap<&'a str, Option<String>>;

impl Edit {
    /// Appends to the comma-separated list under `key` those of `items` that it lacks.
    ///
    /// An item that is there with spaces around it loses them, because some readers do not trim:
    /// adding `b` to `a, b` gives `a,b`. Other items keep their spelling and their order.
    ///
    /// # Errors
    /// If the key is invalid, or an item is empty, has a comma or has space at an end.
    pub fn add_items(
        key: &str,
        items: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, Error> {
        Ok(Self(Action::AddItems { key: valid_key(key.to_owned())?, items: valid_items(items)? }))
    }

    /// Removes `items`, with or without spaces around them, from the comma-separated list under
    /// `key`. The annotation goes with its last item.
    ///
    /// # Errors
    /// As for [`Edit::add_items`].
    pub fn remove_items(
        key: &str,
        items: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, Error> {
        Ok(Self(Action::RemoveItems {
            key: valid_key(key.to_owned())?,
            items: valid_items(items)?,
        }))
    }

    /// Adds `volumes` to [`SAFE_TO_EVICT_LOCAL_VOLUMES`]. The pod need not have them yet.
    ///
    /// # Errors
    /// If a name is empty, has a comma or has space at an end.
    pub fn mark_volumes_safe(
        volumes: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, Error> {
        Self::add_items(SAFE_TO_EVICT_LOCAL_VOLUMES, volumes)
    }

    /// Sets each of `entries`, and leaves all other annotations alone.
    ///
    /// # Errors
    /// If a key is invalid.
    pub fn merge(
        entries: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        on_conflict: OnConflict,
    ) -> Result<Self, Error> {
        let entries = entries
            .into_iter()
            .map(|(key, value)| Ok((valid_key(key.into())?, value.into())))
            .collect::<Result<_, _>>()?;
        Ok(Self(Action::Merge { entries, on_conflict }))
    }

    /// Makes the change on `object`, and says whether anything changed.
    ///
    /// # Errors
    /// On a refused conflict, or if the annotations would grow past [`MAX_BYTES`].
    pub fn apply(&self, object: &mut impl Resource) -> Result<bool, Error> {
        let updates = self.updates(object)?;
        let changed = !updates.is_empty();
        for (key, value) in updates {
            let annotations = object.meta_mut().annotations.get_or_insert_default();
            match value {
                Some(value) => annotations.insert(key.to_owned(), value),
                None => annotations.remove(key),
            };
        }
        Ok(changed)
    }

    /// The change as a JSON Patch for `object`, which is empty if nothing would change.
    ///
    /// It suits kube's `AdmissionResponse::with_patch`. For an object that a server has stored, it
    /// first tests what it overwrites. So it fails with a 422, and loses nothing, if those
    /// annotations have changed since or your cache had trimmed them. The server cannot test for text
    /// with `&`, `<`, `>` or anything but printable ASCII. Then any change to the object is a 409.
    ///
    /// # Errors
    /// As for [`Edit::apply`].
    pub fn patch<K: Resource + 'static>(&self, object: &K) -> Result<Patch, Error> {
        let updates = self.updates(object)?;
        let meta = object.meta();
        // An object that is being created has nothing that could be lost.
        let is_stored = meta.resource_version().is_some();
        let mut operations = Vec::new();
        if !has_annotation_map(object) && !updates.is_empty() {
            if is_stored {
                operations.push(test_absent(metadata_path("annotations")));
            }
            // A key cannot be added to an absent map.
            operations.push(set_metadata("annotations", &updates));
            return Ok(Patch(operations));
        }
        let path_of = |key| PointerBuf::from_tokens(["metadata", "annotations", key]);
        let overwrites = matches!(self.0, Action::Merge { on_conflict: OnConflict::Overwrite, .. });
        if is_stored && !overwrites {
            operations.extend(updates.keys().map(|&key| match meta.annotation(key) {
                Some(seen) => test(path_of(key), json!(seen)),
                None => test_absent(path_of(key)),
            }));
        }
        for (key, value) in updates {
            let path = path_of(key);
            operations.push(match value {
                Some(value) => PatchOperation::Add(AddOperation { path, value: json!(value) }),
                None => PatchOperation::Remove(RemoveOperation { path }),
            });
        }
        Ok(if are_unambiguous(&operations) { Patch(operations) } else { guarded(meta, operations) })
    }

    fn updates(&self, object: &impl Resource) -> Result<Updates<'_>, Error> {
        let meta = object.meta();
        let list_at = |key| meta.annotation(key).unwrap_or_default();
        let mut updates = Updates::new();
        match &self.0 {
            Action::AddItems { key, items } => {
                if let Some(longer) = list::add(list_at(key), items) {
                    updates.insert(key, Some(longer));
                }
            }
            Action::RemoveItems { key, items } => {
                if let Some(rest) = list::remove(list_at(key), items) {
                    updates.insert(key, if rest.is_empty() { None } else { Some(rest) });
                }
            }
            Action::Merge { entries, on_conflict } => {
                for (key, value) in entries {
                    match (meta.annotation(key), on_conflict) {
                        (Some(old), _) if old == value => {}
                        (Some(_), OnConflict::KeepExisting) => {}
                        (Some(_), OnConflict::Refuse) => {
                            let object = ObjectName::of(object);
                            return Err(Error::Conflict { object, key: key.clone() });
                        }
                        _ => {
                            updates.insert(key, Some(value.clone()));
                        }
                    }
                }
            }
        }
        check_size(object, &updates)?;
        Ok(updates)
    }
}

fn check_size(object: &impl Resource, updates: &Updates<'_>) -> Result<(), Error> {
    let old = || object.meta().annotations.iter().flatten();
    let kept = size(old().filter(|(key, _)| !updates.contains_key(key.as_str())));
    let written = updates.iter().flat_map(|(key, value)| Some(key.len() + value.as_ref()?.len()));
    let bytes = kept + written.sum::<usize>();
    if bytes > MAX_BYTES.max(size(old())) {
        return Err(Error::TooLarge { object: ObjectName::of(object), bytes });
    }
    Ok(())
}

fn valid_key(key: String) -> Result<String, Error> {
    // Unlike a label key, this may have capitals in its prefix.
    if is_qualified_name(&key.to_ascii_lowercase()) { Ok(key) } else { Err(Error::InvalidKey(key)) }
}

fn valid_items(items: impl IntoIterator<Item = impl Into<String>>) -> Result<Vec<String>, Error> {
    let valid = |item: String| if list::is_item(&item) { Ok(item) } else { Err(item) };
    items.into_iter().map(|item| valid(item.into()).map_err(Error::InvalidItem)).collect()
}

/// Whether the server certainly has one. It keeps no empty map, so that of a slim pod means that
/// kubectl's annotation has been left out.
fn has_annotation_map<K: Resource + 'static>(object: &K) -> bool {
    let is_slim = TypeId::of::<K>() == TypeId::of::<SlimPod>();
    object.meta().annotations.as_ref().is_some_and(|map| is_slim || !map.is_empty())
}
