//! An object as JSON, with a log of the patch operations that it has been through.

use json_patch::{
    AddOperation, PatchOperation, RemoveOperation, ReplaceOperation,
    jsonptr::{Pointer, PointerBuf},
};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    ErrorKind,
    record::{Field, Original},
};

/// A Rust struct may serialize as `null` a field that the server does not have at all. So `null`
/// reads as absent here, and no operation is logged that needs a `null` to be present.
pub(super) struct Document {
    pub json: Value,
    pub operations: Vec<PatchOperation>,
}

impl Document {
    pub fn of(object: &impl Serialize) -> Result<Self, ErrorKind> {
        let json = serde_json::to_value(object).map_err(ErrorKind::malformed)?;
        Ok(Self { json, operations: Vec::new() })
    }

    pub fn get(&self, path: &Pointer) -> &Value {
        path.resolve(&self.json).unwrap_or(&Value::Null)
    }

    /// Whether `field` is still as the loan left it.
    pub fn is_intact(&self, field: &Field) -> bool {
        // Whoever deleted the parent of a field that the loan had removed does not want it back.
        let lost_its_place = field.r#override.is_null()
            && matches!(field.original, Original::Value(_))
            && !self.parent(&field.path).is_object();
        *self.get(&field.path) == field.r#override && !lost_its_place
    }

    pub fn original(&self, path: &Pointer) -> Result<Original, ErrorKind> {
        let (mut walked, mut value) = (PointerBuf::new(), &self.json);
        for token in path.tokens() {
            if value.is_null() {
                return Ok(Original::NullAt(walked));
            }
            walked.push_back(token);
            match walked.resolve(&self.json) {
                Ok(child) => value = child,
                Err(_) if value.is_object() => return Ok(Original::AbsentFrom(walked)),
                Err(_) => return Err(ErrorKind::NoSuchPlace(path.to_buf())),
            }
        }
        Ok(Original::Value(value.clone()))
    }

    /// Sets `path`, creating any objects that are missing above it.
    pub fn set(&mut self, path: &Pointer, mut value: Value) -> Result<(), ErrorKind> {
        let start = match self.original(path)? {
            Original::Value(_) => path.to_buf(),
            Original::AbsentFrom(gap) | Original::NullAt(gap) => gap,
        };
        for token in path.tokens().skip(start.count()).collect::<Vec<_>>().into_iter().rev() {
            value = Map::from_iter([(token.decoded().into_owned(), value)]).into();
        }
        // In a list, `add` would insert.
        self.perform(if self.parent(&start).is_array() {
            PatchOperation::Replace(ReplaceOperation { path: start, value })
        } else {
            PatchOperation::Add(AddOperation { path: start, value })
        })
    }

    pub fn remove(&mut self, path: &Pointer) -> Result<(), ErrorKind> {
        if self.parent(path).is_array() {
            // The items after it would move, and other saved paths would mean other items.
            Err(ErrorKind::NoSuchPlace(path.to_buf()))
        } else if self.get(path).is_null() {
            Ok(())
        } else {
            self.perform(PatchOperation::Remove(RemoveOperation { path: path.to_buf() }))
        }
    }

    /// Whether `path` holds an object with nothing in it.
    pub fn is_hollow(&self, path: &Pointer) -> bool {
        self.get(path).as_object().is_some_and(|members| members.values().all(Value::is_null))
    }

    fn parent(&self, path: &Pointer) -> &Value {
        path.parent().map_or(&Value::Null, |parent| self.get(parent))
    }

    fn perform(&mut self, operation: PatchOperation) -> Result<(), ErrorKind> {
        json_patch::patch(&mut self.json, std::slice::from_ref(&operation))
            .map_err(|error| ErrorKind::NoSuchPlace(error.path))?;
        self.operations.push(operation);
        Ok(())
    }
}
