//! The patch for one object. A change of terms is a return and a new loan in one patch, so the
//! saved originals are never taken from overridden values.

use std::{iter, sync::Arc};

use json_patch::jsonptr::{Pointer, PointerBuf};
use kube_core::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Error, ErrorKind, Kept, RECORD_KEY, Step, Terms,
    document::Document,
    record::{Field, Original, Record},
};
use crate::rules::{annotations, guard::guarded};

pub(super) enum Holding<K> {
    Patch(Step<K>),
    Keep(Kept<K>),
}

pub(super) fn give_back<K: Resource + Serialize>(
    object: &Arc<K>,
    record: &Record,
) -> Result<Step<K>, Error> {
    let plan = || {
        let mut document = Document::of(&**object)?;
        check_visible::<K>(record.fields.iter().map(|field| &field.path))?;
        let changed = restore(&mut document, &record.fields)?;
        Ok(step(object, document, &changed))
    };
    plan().map_err(|kind: ErrorKind| kind.on(&**object))
}

/// Brings `object` under `terms`. `held` is what this holder has overridden on it so far.
pub(super) fn hold<K: Resource + Serialize + DeserializeOwned>(
    object: &Arc<K>,
    terms: &Terms,
    held: &[Field],
) -> Result<Holding<K>, Error> {
    let fail = |kind: ErrorKind| kind.on(&**object);
    let mut document = Document::of(&**object).map_err(fail)?;
    let before = document.json.clone();
    check_visible::<K>(terms.overrides.keys().chain(held.iter().map(|field| &field.path)))
        .map_err(fail)?;
    let changed = restore(&mut document, held).map_err(fail)?;
    let fields = impose(&mut document, terms, &changed).map_err(fail)?;
    let record = Record::new(&**object, terms.holder(), fields);
    let text = serde_json::to_string(&record).map_err(ErrorKind::malformed).map_err(fail)?;
    document.set(&record_path(), text.into()).map_err(fail)?;

    let after = K::deserialize(&document.json).map_err(ErrorKind::malformed).map_err(fail)?;
    if Document::of(&after).map_err(fail)?.json == before {
        let changed_by_others = paths(&changed);
        return Ok(Holding::Keep(Kept { object: Arc::clone(object), changed_by_others }));
    }
    let size = annotations::size(after.meta().annotations.iter().flatten());
    if size > annotations::MAX_BYTES {
        return Err(fail(ErrorKind::TooLarge(size)));
    }
    if !terms.claimant.selects(&after) {
        return Err(fail(ErrorKind::StopsMatching));
    }
    let step = step(object, document, &changed);
    step.verify(&after)?;
    Ok(Holding::Patch(step))
}

/// To bare metadata every other field looks absent, which would lose its original.
fn check_visible<'a, K: Resource>(
    mut paths: impl Iterator<Item = &'a PointerBuf>,
) -> Result<(), ErrorKind> {
    let metadata = Pointer::from_static("/metadata");
    let hidden = paths.find(|path| K::metadata_api() && !path.starts_with(metadata));
    hidden.map_or(Ok(()), |path| Err(ErrorKind::NoSuchPlace(path.clone())))
}

/// Undoes a loan. Returns the fields that someone else has changed, which stay as they are.
fn restore<'a>(document: &mut Document, held: &'a [Field]) -> Result<Vec<&'a Field>, ErrorKind> {
    let (intact, changed): (Vec<&Field>, _) = held.iter().partition(|it| document.is_intact(it));
    document.remove(&record_path())?;
    for Field { path, original, .. } in &intact {
        match original {
            Original::Value(value) => document.set(path, value.clone())?,
            Original::AbsentFrom(_) | Original::NullAt(_) => document.remove(path)?,
        }
    }
    // Only now, because several fields can share the parents that the loan created.
    for field in intact {
        remove_created_parents(document, field)?;
    }
    let annotations = Pointer::from_static("/metadata/annotations");
    if document.is_hollow(annotations) {
        document.remove(annotations)?;
    }
    Ok(changed)
}

fn remove_created_parents(document: &mut Document, field: &Field) -> Result<(), ErrorKind> {
    let (Original::AbsentFrom(gap) | Original::NullAt(gap)) = &field.original else {
        return Ok(());
    };
    let parents = iter::successors(field.path.parent(), |path| path.parent());
    for parent in parents.take_while(|parent| parent.starts_with(gap)) {
        match &field.original {
            _ if !document.is_hollow(parent) => {}
            Original::NullAt(gap) if parent == gap => document.set(parent, Value::Null)?,
            _ => document.remove(parent)?,
        }
    }
    Ok(())
}

/// Makes the overrides and returns their entries. A field in `changed` keeps its value and entry.
fn impose(
    document: &mut Document,
    terms: &Terms,
    changed: &[&Field],
) -> Result<Vec<Field>, ErrorKind> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for (path, value) in &terms.overrides {
        if let Some(&field) = changed.iter().find(|field| field.path == *path) {
            theirs.push(field.clone());
            continue;
        }
        let original = match document.original(path)? {
            found @ Original::Value(_) => found,
            // Removing what is absent creates no parents, so there will be none to clear away.
            _ if value.is_null() => Original::AbsentFrom(path.clone()),
            gap => gap,
        };
        ours.push(Field { path: path.clone(), original, r#override: value.clone() });
    }
    for field in &ours {
        match &field.r#override {
            Value::Null => document.remove(&field.path)?,
            value => document.set(&field.path, value.clone())?,
        }
    }
    ours.append(&mut theirs);
    ours.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(ours)
}

fn step<K: Resource>(object: &Arc<K>, document: Document, changed: &[&Field]) -> Step<K> {
    let patch = guarded(object.meta(), document.operations);
    Step { object: Arc::clone(object), patch, changed_by_others: paths(changed) }
}

fn paths(fields: &[&Field]) -> Vec<PointerBuf> {
    fields.iter().map(|field| field.path.clone()).collect()
}

fn record_path() -> PointerBuf {
    PointerBuf::from_tokens(["metadata", "annotations", RECORD_KEY])
}
