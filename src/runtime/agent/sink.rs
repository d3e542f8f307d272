//! What the watches of a resolver have in common.

use std::sync::Arc;

use ahash::AHashSet;
use kube_core::Resource;
use parking_lot::Mutex;

use super::{directory::Writer, info::Presence};
use crate::{
    health::feeds::Feed,
    index::WriteError,
    object::{ObjectName, Scope},
    runtime::{protocol::decode::Decoded, watch::sink::Sink},
};

/// The watches take turns at it, so that listeners hear of changes in the order that they were made.
pub(super) type SharedWriter = Arc<Mutex<Writer>>;

/// What the objects of one kind do to the directory.
pub(super) trait Part: Send + 'static {
    type Object;
    type Listed: Default + Send;

    /// Whether the directory is of use without this kind.
    const IS_OPTIONAL: bool = true;

    fn put(
        &mut self,
        to: Target<'_>,
        object: &Decoded<Self::Object>,
        presence: Presence,
    ) -> Outcome;
    fn stage(
        &self,
        to: Target<'_>,
        listed: &mut Self::Listed,
        object: &Decoded<Self::Object>,
    ) -> Outcome;
    fn commit(&mut self, to: Target<'_>, listed: Self::Listed);
}

pub(super) type Outcome = Result<(), WriteError>;

#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub writer: &'a SharedWriter,
    /// What the watch covers.
    pub scope: Scope<'a>,
}

pub(super) struct PartSink<P> {
    part: P,
    writer: SharedWriter,
    feed: Feed,
    undecodable: AHashSet<ObjectName>,
}

impl<P: Part<Object: Resource>> PartSink<P> {
    pub fn new(part: P, writer: SharedWriter, feed: Feed) -> Self {
        Self { part, writer, feed, undecodable: AHashSet::new() }
    }

    fn put(&mut self, object: &Decoded<P::Object>, presence: Presence) -> Outcome {
        self.check(object)?;
        let name = ObjectName::of_metadata(object.meta());
        if presence == Presence::Live && self.is_undecodable(object) {
            self.undecodable.insert(name);
        } else {
            self.undecodable.remove(&name);
        }
        self.feed.status().set_undecodable(self.undecodable.len());
        self.part.put(Target { writer: &self.writer, scope: self.feed.scope() }, object, presence)
    }

    fn check(&self, object: &Decoded<P::Object>) -> Outcome {
        match object {
            Decoded::Object(object) => WriteError::check(&**object, self.feed.scope()),
            Decoded::Undecodable(bad) => WriteError::check(&**bad, self.feed.scope()),
        }
    }

    /// It logs each fault once, not each status update of an object that has it.
    fn is_undecodable(&self, object: &Decoded<P::Object>) -> bool {
        let Decoded::Undecodable(bad) = object else { return false };
        let name = ObjectName::of(&**bad);
        if !self.undecodable.contains(&name) {
            tracing::warn!("watching {:?}: cannot decode {name}: {}", self.feed, bad.reason);
        }
        true
    }
}

impl<P: Part<Object: Resource>> Sink<Decoded<P::Object>> for PartSink<P> {
    /// The writer announces its changes itself.
    type Change = ();
    /// With the objects that do not decode.
    type Staged = (P::Listed, AHashSet<ObjectName>);

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn apply(&mut self, object: Decoded<P::Object>) -> Result<Vec<()>, WriteError> {
        self.put(&object, Presence::Live)?;
        Ok(Vec::new())
    }

    fn delete(&mut self, object: &Decoded<P::Object>) -> Result<Vec<()>, WriteError> {
        self.put(object, Presence::Deleted)?;
        Ok(Vec::new())
    }

    fn stage(
        &self,
        (listed, undecodable): &mut Self::Staged,
        object: Decoded<P::Object>,
    ) -> Outcome {
        self.check(&object)?;
        if self.is_undecodable(&object) {
            undecodable.insert(ObjectName::of_metadata(object.meta()));
        }
        self.part.stage(Target { writer: &self.writer, scope: self.feed.scope() }, listed, &object)
    }

    fn commit(&mut self, (listed, undecodable): Self::Staged) -> Vec<()> {
        self.part.commit(Target { writer: &self.writer, scope: self.feed.scope() }, listed);
        self.undecodable = undecodable;
        self.feed.status().set_undecodable(self.undecodable.len());
        self.feed.mark_listed();
        Vec::new()
    }

    fn refused(&mut self) {
        if P::IS_OPTIONAL {
            self.feed.excuse();
        }
    }
}
