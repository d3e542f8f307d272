use std::sync::Arc;

use educe::Educe;
use serde_json::Value;

/// The fields outside the metadata that a filter reads, as JSON Pointers with their values.
type Inputs<K> = fn(&K) -> Vec<(&'static str, Value)>;

type Predicate<K> = dyn Fn(&K) -> bool + Send + Sync;

/// A test of an object beyond its labels.
#[derive(Educe)]
#[educe(Clone)]
pub(super) struct Filter<K> {
    predicate: Arc<Predicate<K>>,
    /// `None` for a caller's closure, which may read anything.
    #[cfg_attr(
        not(feature = "runtime"),
        expect(dead_code, reason = "only a resent patch tests them")
    )]
    pub inputs: Option<Inputs<K>>,
}

impl<K> Filter<K> {
    pub fn opaque(predicate: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self { predicate: Arc::new(predicate), inputs: None }
    }

    /// For a predicate that reads only `inputs`, the name and the deletion timestamp.
    pub fn reading(
        predicate: impl Fn(&K) -> bool + Send + Sync + 'static,
        inputs: Inputs<K>,
    ) -> Self {
        Self { inputs: Some(inputs), ..Self::opaque(predicate) }
    }

    #[inline]
    pub fn accepts(&self, object: &K) -> bool {
        (self.predicate)(object)
    }
}
