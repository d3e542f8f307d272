//! [`ByName`]: pairs container specs with their statuses by name, in less than quadratic time.

use smallvec::SmallVec;

/// A sorted list of names, each with its position in the original list.
pub(crate) struct ByName<'a>(SmallVec<[(&'a str, usize); 4]>);

impl<'a> ByName<'a> {
    pub fn new(names: impl Iterator<Item = &'a str>) -> Self {
        let mut sorted: SmallVec<_> = names.zip(0..).collect();
        sorted.sort_unstable();
        Self(sorted)
    }

    /// Returns the position of the first item with this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        let (found, position) = self.0.get(self.0.partition_point(|(other, _)| *other < name))?;
        (*found == name).then_some(*position)
    }
}
