//! Recording the objects that do not fit their Rust type, in front of any sink.

use std::sync::Arc;

use kube_core::{ObjectMeta, Resource};

use super::sink::Sink;
use crate::{
    health::feeds::Feed,
    index::{Change, Index, WriteError, Writer},
    object::{MetaExt, ObjectName},
    runtime::protocol::decode::{Decoded, Undecodable},
};

/// An object is recorded before `sink` hears that it does not decode, and until `sink` has heard
/// that it does. So whoever reads the record first misses no object.
pub(super) struct Recorder<S> {
    sink: S,
    kind: String,
    index: Index<Undecodable>,
    writer: Writer<Undecodable>,
    /// Those of this feed, which may share the index.
    count: usize,
}

impl<S> Recorder<S> {
    pub fn new<K>(sink: S, kind: &str) -> Self
    where
        S: Sink<Decoded<K>>,
    {
        let index = sink.undecodable();
        let writer = index.writer(sink.feed().scope()).expect("a watch's namespaces are distinct");
        Self { sink, kind: kind.to_owned(), index, writer, count: 0 }
    }

    /// Takes whatever has this name off the record.
    fn clear(&mut self, meta: &ObjectMeta) -> Result<Vec<Change<Undecodable>>, WriteError> {
        if self.count > 0
            && let Some(bad) = self.index.get(meta.namespace(), meta.name().unwrap_or_default())
        {
            return Sink::delete(&mut self.writer, &bad);
        }
        Ok(Vec::new())
    }

    /// Logs and counts what has been `recorded`, and adds it to the sink's own `changes`.
    fn report<K>(
        &mut self,
        mut changes: Vec<S::Change>,
        recorded: Vec<Change<Undecodable>>,
    ) -> Vec<S::Change>
    where
        S: Sink<Decoded<K>>,
    {
        for change in recorded {
            match &change {
                // Once for each fault, not for each status update of an object that has it.
                Change::Added(bad) => {
                    let object = ObjectName::of(&**bad);
                    tracing::warn!("cannot decode {} {object}: {}", self.kind, bad.reason);
                    self.count += 1;
                }
                Change::Removed(_) => self.count -= 1,
                Change::Updated { .. } => {}
            }
            changes.extend(self.sink.undecodable_changed(&change));
        }
        self.sink.feed().status().set_undecodable(self.count);
        changes
    }

    fn check<K: Resource>(&self, object: &Decoded<K>) -> Result<(), WriteError> {
        let scope = self.writer.feed.scope();
        match object {
            Decoded::Object(object) => WriteError::check(&**object, scope),
            Decoded::Undecodable(bad) => WriteError::check(&**bad, scope),
            Decoded::Skipped(skipped) => WriteError::check(&**skipped, scope),
        }
    }
}

impl<K: Resource, S: Sink<Decoded<K>>> Sink<Decoded<K>> for Recorder<S> {
    type Change = S::Change;
    type Staged = (S::Staged, Vec<Arc<Undecodable>>);

    fn feed(&self) -> &Feed {
        self.sink.feed()
    }

    fn apply(&mut self, object: Decoded<K>) -> Result<Vec<S::Change>, WriteError> {
        self.check(&object)?;
        match object {
            Decoded::Object(_) | Decoded::Skipped(_) => {
                let changes = self.sink.apply(object.clone())?;
                let recorded = self.clear(object.meta())?;
                Ok(self.report(changes, recorded))
            }
            Decoded::Undecodable(bad) => {
                let recorded = Vec::from_iter(self.writer.apply(Arc::clone(&bad))?);
                let changes = self.sink.apply(Decoded::Undecodable(bad));
                let reported = self.report(Vec::new(), recorded);
                Ok(changes?.into_iter().chain(reported).collect())
            }
        }
    }

    fn delete(&mut self, object: &Decoded<K>) -> Result<Vec<S::Change>, WriteError> {
        self.check(object)?;
        let changes = self.sink.delete(object)?;
        let recorded = self.clear(object.meta())?;
        Ok(self.report(changes, recorded))
    }

    fn stage(
        &self,
        (staged, listed): &mut Self::Staged,
        object: Decoded<K>,
    ) -> Result<(), WriteError> {
        self.check(&object)?;
        if let Decoded::Undecodable(bad) = &object {
            listed.push(Arc::clone(bad));
        }
        self.sink.stage(staged, object)
    }

    fn commit(&mut self, (staged, listed): Self::Staged) -> Vec<S::Change> {
        const CHECKED: &str = "staging checked the name and scope";
        let mut recorded = Vec::new();
        for bad in &listed {
            recorded.extend(self.writer.apply(Arc::clone(bad)).expect(CHECKED));
        }
        // Whoever finds the feed ready finds them counted.
        self.sink.feed().status().set_undecodable(listed.len());
        let changes = self.sink.commit(staged);

        let mut remaining = self.writer.relist();
        for bad in listed {
            remaining.apply(bad).expect(CHECKED);
        }
        recorded.extend(remaining.commit());
        self.report(changes, recorded)
    }
}
