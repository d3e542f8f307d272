//! Syncing several kinds of children in one call.

use std::hash::Hash;

use super::{Children, Claimed};
use crate::runtime::{error::Error, protocol::decode::Watchable};

/// [`Children::sync`] for a tuple of up to twelve, which gives all of them or none.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::StatefulSet as Db, core::v1::{Pod, Service}};
/// use podindex::runtime::{Children, Error, SyncAll};
///
/// async fn count(db: &Db, pods: &Children<Db, Pod>, services: &Children<Db, Service>) -> Result<(), Error> {
///     let Some((pods, services)) = (pods, services).sync(db).await? else { return Ok(()) };
///     println!("{} pods and {} Services", pods.len(), services.len());
///     Ok(())
/// }
/// ```
pub trait SyncAll<O> {
    /// A tuple with a [`Claimed`] for each.
    type Claimed;

    /// `None` means that there is nothing to do now, as for [`Children::sync`].
    ///
    /// # Errors
    /// The first error of any of the calls.
    fn sync(self, owner: &O) -> impl Future<Output = Result<Option<Self::Claimed>, Error>> + Send;
}

/// For the tuple of all these, and for each shorter one down to a pair.
macro_rules! implement {
    ($last:ident $last_kind:ident) => {};
    ($first:ident $first_kind:ident, $($rest:ident $rest_kind:ident),+) => {
        implement!(@one $first $first_kind, $($rest $rest_kind),+);
        implement!($($rest $rest_kind),+);
    };
    (@one $($children:ident $kind:ident),+) => {
        impl<'a, O, $($kind: Watchable),+> SyncAll<O> for ($(&'a Children<O, $kind>),+)
        where
            O: Watchable<DynamicType: Eq + Hash>,
        {
            type Claimed = ($(Claimed<'a, $kind>),+);

            async fn sync(self, owner: &O) -> Result<Option<Self::Claimed>, Error> {
                let ($($children),+) = self;
                $(let Some($children) = $children.sync(owner).await? else { return Ok(None) };)+
                Ok(Some(($($children),+)))
            }
        }
    };
}

implement!(a A, b B, c C, d D, e E, f F, g G, h H, i I, j J, k K, l L);
