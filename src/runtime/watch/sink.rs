//! Where updates go: an index, a cache, a graph or an agent's directory.

use std::{fmt::Debug, mem, ptr, sync::Arc};

use kube_core::Resource;

use crate::{
    health::feeds::Feed,
    index::{self, Change, Index, WriteError, table::Table},
    runtime::protocol::{Update, decode::Undecodable},
};

pub(crate) trait Sink<T> {
    type Change;
    type Staged: Default;

    fn feed(&self) -> &Feed;
    fn apply(&mut self, object: T) -> Result<Vec<Self::Change>, WriteError>;
    fn delete(&mut self, object: &T) -> Result<Vec<Self::Change>, WriteError>;
    fn stage(&self, staged: &mut Self::Staged, object: T) -> Result<(), WriteError>;
    fn commit(&mut self, staged: Self::Staged) -> Vec<Self::Change>;

    /// Where to record the objects that do not decode. It matters only if someone reads that.
    fn undecodable(&self) -> Index<Undecodable> {
        Index::new()
    }

    /// What to announce once that record has changed.
    fn undecodable_changed(&self, _: &Change<Undecodable>) -> Option<Self::Change> {
        None
    }

    /// Makes `update`. The feed shows `version` only once readers can see what it stands for.
    fn update(
        &mut self,
        staged: &mut Self::Staged,
        update: Update<T>,
        version: Option<String>,
    ) -> Result<Vec<Self::Change>, WriteError> {
        let changes = match update {
            Update::BeginList => {
                self.feed().status().listing();
                *staged = Self::Staged::default();
                return Ok(Vec::new());
            }
            Update::Stage(object) => {
                self.stage(staged, object)?;
                return Ok(Vec::new());
            }
            Update::Commit => {
                self.feed().status().committing(version);
                return Ok(self.commit(mem::take(staged)));
            }
            Update::Apply(object) => self.apply(object),
            Update::Delete(object) => self.delete(&object),
            Update::Bookmark => Ok(Vec::new()),
        };
        self.feed().status().reach(version);
        changes
    }
}

impl<K: Resource + Debug> Sink<K> for index::Writer<K> {
    type Change = Change<K>;
    type Staged = Table<Arc<K>>;

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn apply(&mut self, object: K) -> Result<Vec<Change<K>>, WriteError> {
        self.apply(object).map(Vec::from_iter)
    }

    fn delete(&mut self, object: &K) -> Result<Vec<Change<K>>, WriteError> {
        self.delete(object).map(Vec::from_iter)
    }

    fn stage(&self, staged: &mut Self::Staged, object: K) -> Result<(), WriteError> {
        self.stage(staged, Arc::new(object), is_equal)
    }

    fn commit(&mut self, staged: Self::Staged) -> Vec<Change<K>> {
        Vec::from_iter(self.commit(staged))
    }
}

/// Whether a listed object is the stored one of the same version. The server adds new defaults on
/// reading, so the version does not tell, and `Debug` is all that kube's types have to compare by.
pub(super) fn is_equal<K: Debug>(stored: &K, listed: &K) -> bool {
    ptr::eq(stored, listed) || format!("{stored:?}") == format!("{listed:?}")
}
