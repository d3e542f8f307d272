//! [`Document`]: edits an object's JSON, and records the JSON Patch and preconditions for the
//! edits. A loan uses it to override an object's fields for a while, and later to restore their
//! originals.

use std::collections::BTreeSet;

use json_patch::{
    AddOperation, PatchOperation, RemoveOperation, ReplaceOperation,
    jsonptr::{Pointer, PointerBuf},
};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    ErrorKind,
    field::{Field, Original, ancestors, at},
};
use crate::object::patch::test;

/// An object being edited. As in the API server, a `null` field counts as absent.
#[derive(Clone)]
pub(super) struct Document {
    /// The object before any edit.
    before: Value,
    pub json: Value,
    pub operations: Vec<PatchOperation>,
    /// The paths that were overwritten, or that a decision rests on.
    relied_on: BTreeSet<PointerBuf>,
}

impl Document {
    pub fn of(object: &impl Serialize) -> Result<Self, ErrorKind> {
        let json = serde_json::to_value(object).map_err(ErrorKind::malformed)?;
        Ok(Self { before: json.clone(), json, operations: Vec::new(), relied_on: BTreeSet::new() })
    }

    pub fn get(&self, path: &Pointer) -> &Value {
        at(&self.json, path)
    }

    /// Makes the patch depend on the value at `path`.
    pub fn require_unchanged(&mut self, path: &Pointer) {
        self.relied_on.insert(path.to_buf());
    }

    pub fn original(&self, path: &Pointer) -> Result<Original, ErrorKind> {
        original(&self.json, path)
    }

    /// Sets `path`, creating any objects that are missing above it. `null` removes it.
    pub fn write(&mut self, path: &Pointer, value: &Value) -> Result<(), ErrorKind> {
        if value.is_null() { self.remove(path) } else { self.set(path, value.clone()) }
    }

    /// Restores the originals of the `fields` that still hold their override. Returns the other
    /// fields, which someone else has changed and which are left alone.
    pub fn restore<'a>(&mut self, fields: &'a [Field]) -> Result<Vec<&'a Field>, ErrorKind> {
        let mut intact = Vec::new();
        let mut changed = Vec::new();
        for field in fields {
            let located = field.locate(&self.json);
            if let Some(located) = &located {
                self.require_unchanged(&located.path);
            }
            match located.filter(|located| located.is_intact(&self.json)) {
                Some(located) => intact.push(located),
                None => changed.push(field),
            }
        }
        for Field { path, original, .. } in &intact {
            match original {
                Original::Value(value) => self.set(path, value.clone())?,
                Original::AbsentFrom(_) | Original::NullAt(_) => self.remove(path)?,
            }
        }
        // Remove parents last, because several fields can share one that the loan created.
        for field in &intact {
            self.remove_created_parents(field)?;
        }
        Ok(changed)
    }

    /// Removes `path`, and its parent too if that leaves it empty.
    pub fn remove_entry(&mut self, path: &Pointer) -> Result<(), ErrorKind> {
        self.remove(path)?;
        match path.parent() {
            Some(map) if self.is_hollow(map) => self.remove(map),
            _ => Ok(()),
        }
    }

    /// Returns `test` operations that fail the patch if any path in `relied_on` has changed.
    pub fn preconditions(&self) -> Vec<PatchOperation> {
        let tested = |path: &PointerBuf| match original(&self.before, path) {
            Ok(Original::AbsentFrom(gap) | Original::NullAt(gap)) => Some(gap),
            Ok(Original::Value(_)) => Some(path.clone()),
            Err(_) => None,
        };
        let paths: BTreeSet<PointerBuf> = self.relied_on.iter().filter_map(tested).collect();
        let is_outermost =
            |path: &&PointerBuf| !ancestors(path).skip(1).any(|parent| paths.contains(parent));
        let precondition = |path: &PointerBuf| test(path.clone(), at(&self.before, path).clone());
        paths.iter().filter(is_outermost).map(precondition).collect()
    }

    /// Sets `path` with one operation, by wrapping `value` in any maps that are missing above it.
    fn set(&mut self, path: &Pointer, mut value: Value) -> Result<(), ErrorKind> {
        let start = match self.original(path)? {
            Original::Value(_) => path.to_buf(),
            Original::AbsentFrom(gap) | Original::NullAt(gap) => gap,
        };
        for token in path.tokens().skip(start.count()).collect::<Vec<_>>().into_iter().rev() {
            value = Map::from_iter([(token.decoded().into_owned(), value)]).into();
        }
        // In a list, `add` would insert an item, so `replace` is used there.
        self.perform(if self.parent(&start).is_array() {
            PatchOperation::Replace(ReplaceOperation { path: start, value })
        } else {
            PatchOperation::Add(AddOperation { path: start, value })
        })
    }

    fn remove(&mut self, path: &Pointer) -> Result<(), ErrorKind> {
        if self.parent(path).is_array() {
            // Removing a list item would shift the later ones, and so break other saved paths.
            Err(ErrorKind::NoSuchPlace(path.to_buf()))
        } else if self.get(path).is_null() {
            self.require_unchanged(path);
            Ok(())
        } else {
            self.perform(PatchOperation::Remove(RemoveOperation { path: path.to_buf() }))
        }
    }

    /// Removes the now empty maps that were created to hold the override of `field`.
    fn remove_created_parents(&mut self, field: &Field) -> Result<(), ErrorKind> {
        let (Original::AbsentFrom(gap) | Original::NullAt(gap)) = &field.original else {
            return Ok(());
        };
        for parent in ancestors(&field.path).skip(1).take_while(|parent| parent.starts_with(gap)) {
            match &field.original {
                _ if !self.is_hollow(parent) => {}
                Original::NullAt(gap) if parent == gap => self.set(parent, Value::Null)?,
                _ => self.remove(parent)?,
            }
        }
        Ok(())
    }

    /// Whether `path` holds a JSON object whose members, if any, are all `null`.
    fn is_hollow(&self, path: &Pointer) -> bool {
        self.get(path).as_object().is_some_and(|members| members.values().all(Value::is_null))
    }

    fn parent(&self, path: &Pointer) -> &Value {
        path.parent().map_or(&Value::Null, |parent| self.get(parent))
    }

    fn perform(&mut self, operation: PatchOperation) -> Result<(), ErrorKind> {
        json_patch::patch(&mut self.json, std::slice::from_ref(&operation))
            .map_err(|error| ErrorKind::NoSuchPlace(error.path))?;
        self.require_unchanged(operation.path());
        self.operations.push(operation);
        Ok(())
    }
}

/// Returns the value at `path`, or else its first missing or `null` segment.
pub(super) fn original(object: &Value, path: &Pointer) -> Result<Original, ErrorKind> {
    let mut walked = PointerBuf::new();
    let mut value = object;
    for token in path.tokens() {
        if value.is_null() {
            return Ok(Original::NullAt(walked));
        }
        walked.push_back(token);
        match walked.resolve(object) {
            Ok(child) => value = child,
            Err(_) if value.is_object() => return Ok(Original::AbsentFrom(walked)),
            Err(_) => return Err(ErrorKind::NoSuchPlace(path.to_buf())),
        }
    }
    Ok(Original::Value(value.clone()))
}
