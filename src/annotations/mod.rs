//! Edits annotations, in place or as a JSON Patch, and keeps what other writers have put there.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use podindex::annotations::Edit;
//!
//! let mut pod = Pod::default();
//! let edit = Edit::add_items("example.com/sidecars", ["proxy"])?;
//!
//! assert!(!edit.patch(&pod)?.is_empty()); // for an admission webhook, or
//! assert!(edit.apply(&mut pod)?); // in place
//! assert!(!edit.apply(&mut pod)?); // and the second time changes nothing
//! # Ok::<(), podindex::annotations::Error>(())
//! ```

mod list;
mod template;

use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet},
};

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use kube_core::{ObjectMeta, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use self::template::{Workload, is_pod};
pub use crate::pod::view::SAFE_TO_EVICT_LOCAL_VOLUMES;
use crate::{
    object::{
        MetaExt, ObjectName,
        patch::{are_unambiguous, guarded, test, test_absent},
        syntax::is_qualified_name,
    },
    pod::{SlimPod, view::SAFE_TO_EVICT},
};

/// The most bytes that the API server accepts for an object's annotation keys and values together.
pub const MAX_BYTES: usize = 256 * 1024;

/// Why an edit was refused. A refused edit changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The string is not a valid annotation key.
    #[error(
        "invalid annotation key {0:?}: use an optional DNS prefix and '/', then 1 to 63 letters, \
         digits, '-', '_' or '.', with a letter or digit at both ends"
    )]
    InvalidKey(String),
    /// The string would not read back from a comma-separated list as one item.
    #[error("invalid list item {0:?}: it is empty, has a comma, or has space at an end")]
    InvalidItem(String),
    /// Under [`OnConflict::Refuse`], the object already has another value for a key.
    #[error("\"{object}\" already has another value for annotation {key:?}")]
    #[non_exhaustive]
    Conflict {
        /// The object.
        object: ObjectName,
        /// The key.
        key: String,
    },
    /// The edit is [for pods](Edit::for_pods), but the object is neither a pod nor a known workload
    /// that has a pod template.
    #[error(
        "\"{0}\" is no pod, and has no known pod template: pass a whole built-in workload, as \
         k8s-openapi's type or as a DynamicObject with its kind"
    )]
    NoPodTemplate(ObjectName),
    /// The annotations would grow past [`MAX_BYTES`].
    #[error("the annotations of \"{object}\" would take {bytes} bytes; the limit is {MAX_BYTES}")]
    #[non_exhaustive]
    TooLarge {
        /// The object.
        object: ObjectName,
        /// The size that the annotations would have.
        bytes: usize,
    },
}

/// A validated change to annotations, to make [in place](Self::apply) or
/// [as a patch](Self::patch). Making it twice is the same as making it once, unless one of
/// its steps refuses what a later one writes.
///
/// The autoscaler's `safe-to-evict` annotations count only on pods, so an edit of those is always
/// [for pods](Self::for_pods).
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
pub struct Edit(Vec<Step>);

/// The change that an edit makes to one annotation.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Step {
    key: String,
    action: Action,
    is_for_pods: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Action {
    AddItems(Vec<String>),
    RemoveItems(Vec<String>),
    Set(String, OnConflict),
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
        Ok(Self(vec![Step::new(key.to_owned(), Action::AddItems(valid_items(items)?))?]))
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
        Ok(Self(vec![Step::new(key.to_owned(), Action::RemoveItems(valid_items(items)?))?]))
    }

    /// Adds `volumes` to [`SAFE_TO_EVICT_LOCAL_VOLUMES`]. The pod need not have these volumes yet.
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
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value.into()));
        let steps = BTreeMap::<String, String>::from_iter(entries).into_iter();
        let steps = steps.map(|(key, value)| Step::new(key, Action::Set(value, on_conflict)));
        Ok(Self(steps.collect::<Result<_, _>>()?))
    }

    /// Combines this edit and then `next` into one. Use this in place of joining two patches.
    #[must_use]
    pub fn and(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    /// Makes the edit change a pod, or the pod template of a Deployment, StatefulSet, DaemonSet,
    /// ReplicaSet, ReplicationController, Job or CronJob. Other kinds give
    /// [`Error::NoPodTemplate`].
    #[must_use]
    pub fn for_pods(mut self) -> Self {
        self.0.iter_mut().for_each(|step| step.is_for_pods = true);
        self
    }

    /// Makes the change on `object`, and says whether anything changed.
    ///
    /// # Errors
    /// On a refused conflict, if the annotations would grow past [`MAX_BYTES`], or if the edit is
    /// for pods and `object` has no pod template.
    pub fn apply<K: Resource + 'static>(&self, object: &mut K) -> Result<bool, Error> {
        let (own, template) = self.plan(object)?;
        let is_changed = own.is_change() || template.is_some();
        if let Some((Workload { mut json, template, write }, plan)) = template {
            let template = json.pointer_mut(template).expect("a workload has its template");
            template["metadata"]["annotations"] = json!(plan.into_map());
            // The JSON of a `DynamicObject` can have a second `metadata`, from its `data`.
            let metadata = std::mem::take(object.meta_mut());
            write(object, json);
            *object.meta_mut() = metadata;
        }
        if own.is_change() {
            object.meta_mut().annotations = own.into_map();
        }
        Ok(is_changed)
    }

    /// The change as a JSON Patch for `object`, which is empty if nothing would change.
    ///
    /// The patch suits kube's `AdmissionResponse::with_patch`. It tests each value before replacing
    /// it, except under [`OnConflict::Overwrite`]. So it fails safely if the value has changed
    /// since, was trimmed by your cache, or was changed by a patch that this one is joined to.
    ///
    /// The server cannot test for text with `&`, `<`, `>` or anything but printable ASCII. For such
    /// a value, any change to a stored object is a 409, and a joined patch's change goes unnoticed.
    ///
    /// # Errors
    /// As for [`Edit::apply`].
    pub fn patch<K: Resource + 'static>(&self, object: &K) -> Result<Patch, Error> {
        let (own, template) = self.plan(object)?;
        let is_new = object.meta().resource_version().is_none() && object.meta().uid().is_none();
        // The server stores no empty map, but a slim pod's stands for kubectl's skipped annotation.
        let trusts_empty_map = is_new || TypeId::of::<K>() == TypeId::of::<SlimPod>();
        let mut operations = own.operations("", trusts_empty_map);
        if let Some((Workload { json, template, .. }, plan)) = template {
            if json.pointer(template).is_some_and(|template| template["metadata"].is_null()) {
                operations.extend(creation(&format!("{template}/metadata"), json!({})));
            }
            operations.extend(plan.operations(template, is_new));
        }
        // A new object has no resource version to guard with, so drop tests that may misfire.
        if is_new {
            operations.retain(|operation| are_unambiguous(std::slice::from_ref(operation)));
        }
        Ok(if are_unambiguous(&operations) {
            Patch(operations)
        } else {
            guarded(object.meta(), operations)
        })
    }

    /// Plans the changes to the object's own annotations and, if any, to its pod template's.
    fn plan<K: Resource + 'static>(
        &self,
        object: &K,
    ) -> Result<(Plan, Option<(Workload, Plan)>), Error> {
        let (name, is_pod) = (ObjectName::of(object), is_pod(object));
        let (of_template, own): (Vec<_>, _) =
            self.0.iter().partition(|step| step.is_for_pods && !is_pod);
        let own = Plan::new(object.meta(), &own, &name)?;
        if of_template.is_empty() {
            return Ok((own, None));
        }
        let found = Workload::of(object).and_then(|workload| {
            let metadata = &workload.json.pointer(workload.template)?["metadata"];
            Some((Option::<ObjectMeta>::deserialize(metadata).ok()?, workload))
        });
        let (metadata, workload) = found.ok_or_else(|| Error::NoPodTemplate(name.clone()))?;
        let plan = Plan::new(&metadata.unwrap_or_default(), &of_template, &name)?;
        Ok((own, plan.is_change().then_some((workload, plan))))
    }
}

impl Step {
    fn new(key: String, action: Action) -> Result<Self, Error> {
        // Unlike a label key, this may have capitals in its prefix.
        if !is_qualified_name(&key.to_ascii_lowercase()) {
            return Err(Error::InvalidKey(key));
        }
        let is_for_pods = [SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES].contains(&&*key);
        Ok(Self { key, action, is_for_pods })
    }
}

type Annotations = BTreeMap<String, String>;

/// What an edit does to one map of annotations.
struct Plan {
    has_map: bool,
    before: Annotations,
    after: Annotations,
    /// The keys set under `OnConflict::Overwrite`, whose old values the patch does not test.
    overwritten: BTreeSet<String>,
}

impl Plan {
    fn new(metadata: &ObjectMeta, steps: &[&Step], object: &ObjectName) -> Result<Self, Error> {
        let before = metadata.annotations.clone().unwrap_or_default();
        let (mut after, mut overwritten) = (before.clone(), BTreeSet::new());
        for Step { key, action, .. } in steps {
            let old = after.remove(key);
            let list = old.as_deref().unwrap_or_default();
            let new = match action {
                Action::AddItems(items) => list::add(list, items).or(old),
                Action::RemoveItems(items) => match list::remove(list, items) {
                    Some(rest) => Some(rest).filter(|rest| !rest.is_empty()),
                    None => old,
                },
                Action::Set(value, OnConflict::Overwrite) => {
                    overwritten.insert(key.clone());
                    Some(value.clone())
                }
                Action::Set(value, OnConflict::Refuse)
                    if old.as_ref().is_some_and(|old| old != value) =>
                {
                    return Err(Error::Conflict { object: object.clone(), key: key.clone() });
                }
                Action::Set(value, _) => old.or_else(|| Some(value.clone())),
            };
            after.extend(new.map(|new| (key.clone(), new)));
        }
        let [old_bytes, bytes] = [&before, &after]
            .map(|map| map.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>());
        if bytes > MAX_BYTES.max(old_bytes) {
            return Err(Error::TooLarge { object: object.clone(), bytes });
        }
        Ok(Self { has_map: metadata.annotations.is_some(), before, after, overwritten })
    }

    fn is_change(&self) -> bool {
        self.before != self.after
    }

    fn into_map(self) -> Option<Annotations> {
        Some(self.after).filter(|after| !after.is_empty())
    }

    /// Returns the patch operations. `parent` is the JSON Pointer of the object or pod template.
    fn operations(&self, parent: &str, trusts_empty_map: bool) -> Vec<PatchOperation> {
        let has_map = !self.before.is_empty() || (self.has_map && trusts_empty_map);
        let path = format!("{parent}/metadata/annotations");
        // JSON Patch cannot add a key to a missing map, so the whole map is created.
        if !has_map && self.is_change() {
            return creation(&path, json!(self.after)).into();
        }
        let mut operations = Vec::new();
        for key in BTreeSet::from_iter(self.before.keys().chain(self.after.keys())) {
            let (old, new) = (self.before.get(key), self.after.get(key));
            if old == new {
                continue;
            }
            let path = pointer(&path).with_trailing_token(key);
            if !self.overwritten.contains(key) {
                operations.push(test(path.clone(), json!(old)));
            }
            operations.push(match new {
                Some(new) => PatchOperation::Add(AddOperation { path, value: json!(new) }),
                None => PatchOperation::Remove(RemoveOperation { path }),
            });
        }
        operations
    }
}

/// Returns operations that add `value` at `path`, and fail if something is already there.
fn creation(path: &str, value: Value) -> [PatchOperation; 2] {
    [test_absent(pointer(path)), PatchOperation::Add(AddOperation { path: pointer(path), value })]
}

/// Converts `path` to a JSON Pointer without unescaping, so it must contain no user input.
fn pointer(path: &str) -> PointerBuf {
    PointerBuf::from_tokens(path.split('/').skip(1))
}

fn valid_items(items: impl IntoIterator<Item = impl Into<String>>) -> Result<Vec<String>, Error> {
    let items: Vec<String> = items.into_iter().map(Into::into).collect();
    match items.iter().find(|item| !list::is_item(item)) {
        Some(invalid) => Err(Error::InvalidItem(invalid.clone())),
        None => Ok(items),
    }
}
