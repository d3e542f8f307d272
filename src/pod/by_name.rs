//! Pairing containers with their statuses, in time that does not grow with the square of their number.

use smallvec::SmallVec;

/// Sorted, each with its position.
pub(crate) struct ByName<'a>(SmallVec<[(&'a str, usize); 4]>);

impl<'a> ByName<'a> {
    pub fn new(names: impl Iterator<Item = &'a str>) -> Self {
        let mut sorted: SmallVec<_> = names.zip(0..).collect();
        sorted.sort_unstable();
        Self(sorted)
    }

    /// The position of the first with this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        let (found, position) = self.0.get(self.0.partition_point(|(other, _)| *other < name))?;
        (*found == name).then_some(*position)
    }
}
