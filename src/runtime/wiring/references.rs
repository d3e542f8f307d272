//! Objects that an owner only refers to.

use std::{any::TypeId, fmt, hash::Hash, sync::Arc, time::Duration};

use educe::Educe;
use kube_core::{ClusterResourceScope, Resource};
use kube_runtime::reflector::ObjectRef;

use super::{
    affected::Relation,
    builder::Wiring,
    kind::WatchedKind,
    role::{Interest, Role},
};
use crate::{
    claim::OwnerError,
    index::Index,
    object::{MetaExt, ObjectName, Owner, Scope},
    runtime::{
        error::Error,
        protocol::decode::{Decoded, Watchable},
        requests::{Failure, writes::Writes},
        watch::{
            Watch,
            stubs::{Needs, Stub},
        },
    },
    selector::Selector,
};

/// How often a read looks whether the list that it waits for has come, or has failed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

type NamesOf<O> = Arc<dyn Fn(&O) -> Names + Send + Sync>;

struct Names(Vec<ObjectName>);

/// Reads the objects of kind `K` that owners of kind `O` refer to by name and do not own, such as a Secret. Get
/// it from [`Wiring::references`]. Clones are cheap.
///
/// ```
/// # use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
/// # use kube::{ResourceExt, runtime::reflector::ObjectRef};
/// # use podindex::runtime::{Error, Watch, Wiring};
/// # async fn run(client: kube::Client, account: ServiceAccount) -> Result<(), Error> {
/// # let mut wiring = Wiring::<ServiceAccount>::new("my-controller", Watch::new(client.clone()));
/// let secrets = wiring.references(Watch::<Secret>::new(client), |it| [ObjectRef::new(&it.name_any())]);
///
/// // In the reconciler:
/// let Some(secret) = secrets.read(&account).await?.pop() else { return Ok(()) };
/// # Ok(()) }
/// ```
///
/// Unless the caller reads the watch too, as with a [shared](Watch::shared) one, it watches only metadata, and
/// keeps of each object only its name and version. One that an owner names is read from the server once for
/// each version, and after each relist. Needs `list` and `watch` on the kind.
#[derive(Educe)]
#[educe(Clone)]
pub struct References<O: Resource, K> {
    names_of: NamesOf<O>,
    dyntype: O::DynamicType,
    role: Arc<Role<Names, Writes>>,
    objects: Arc<WatchedKind<K>>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Wakes an owner when an object that `names_of` gives for it appears, changes or goes. A name
    /// without a namespace is in the owner's, unless its kind is cluster-scoped.
    pub fn references<K: Watchable, I: IntoIterator<Item = ObjectRef<K>>>(
        &mut self,
        objects: Watch<K>,
        names_of: impl Fn(&O) -> I + Send + Sync + 'static,
    ) -> References<O, K> {
        let is_namespaced = TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>();
        let names_of: NamesOf<O> = Arc::new(move |owner| {
            let name = |named: ObjectRef<K>| {
                let namespace = named.namespace.as_deref().or(owner.meta().namespace());
                ObjectName::new(if is_namespaced { namespace } else { None }, &named.name)
            };
            Names(names_of(owner).into_iter().map(name).collect())
        });
        let role = self.new_role();
        let waker = Arc::clone(&role);
        let needs = Needs { whole: None, stub: |object| Some(Stub::of_identity(object)) };
        let objects = self.add_watch(objects.keeping(needs), move |event| _ = waker.wake(event));
        let references =
            References { names_of, dyntype: self.owner_store.dyntype.clone(), role, objects };

        let names_of = Arc::clone(&references.names_of);
        let handle = references.clone();
        self.follow_owners::<K, _, _>(
            &references.role,
            move |owner| Some(names_of(owner)),
            |writes| writes,
            move |names| names.iter().for_each(|name| handle.forget_unless_named(name)),
        );
        references
    }
}

impl<K> Interest<K> for Names {
    const RELATION: Relation = Relation::Reference;

    fn selector(&self) -> Option<&Selector> {
        None
    }

    fn names(&self) -> Vec<ObjectName> {
        self.0.clone()
    }

    fn is_affected_by(&self, _: &K, _: &K) -> bool {
        true
    }
}

impl<O: Watchable, K: Watchable> References<O, K> {
    /// Those of the objects named by `owner` that exist, in the order named. It waits for the first
    /// list, so an object that is missing from the result is not just late.
    ///
    /// # Errors
    /// If the watch does not cover a name or is down before its first list, or an object does not
    /// decode or cannot be read. Also if it exists, but the selectors of the watch leave it out.
    pub async fn read(&self, owner: &O) -> Result<Vec<Arc<K>>, Error> {
        let identity = Owner::of(owner, &self.dyntype).map_err(OwnerError::from)?;
        let mut found = Vec::new();
        for name in (self.names_of)(owner).0 {
            let scope = Scope::of(name.namespace());
            while !self.objects.is_ready_in(scope, &identity)? {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            match self.find(&name).await? {
                Some(object) => found.push(object),
                None => self.check_not_filtered_out(name).await?,
            }
        }
        Ok(found)
    }

    async fn find(&self, object: &ObjectName) -> Result<Option<Arc<K>>, Error> {
        let cache = &self.objects.cache;
        let (namespace, name) = (object.namespace(), object.name());
        if let Some(bad) = cache.undecodable.get(namespace, name) {
            return Err(bad.into());
        }
        let (stub, whole) = cache
            .in_one_state(|| (cache.stubs.get(namespace, name), cache.index.get(namespace, name)));
        let (Some(stub), None) = (stub, &whole) else { return Ok(whole) };
        let read = self.objects.read_whole(&stub).await?;
        // The caller may have an outdated owner.
        self.forget_unless_named(object);
        Ok(read.and_then(Decoded::into_result).transpose()?)
    }

    fn forget_unless_named(&self, object: &ObjectName) {
        if !self.role.names(object) {
            self.objects.cache.unfill(object);
        }
    }

    /// An object that the watch's selectors leave out would look as if it did not exist.
    async fn check_not_filtered_out(&self, object: ObjectName) -> Result<(), Error> {
        let WatchedKind { source, endpoint, .. } = &*self.objects;
        let selectors = [&source.config.label_selector, &source.config.field_selector];
        let selector =
            Vec::from_iter(selectors.into_iter().flatten().map(String::as_str)).join(",");
        if selector.is_empty() {
            return Ok(());
        }
        // In this order, an object that is only new is in the second answer too.
        let is_hidden = async {
            Ok(endpoint.current(&object).await?.is_some()
                && !endpoint.is_selected(&object, &source.config).await?)
        };
        match is_hidden.await {
            Ok(false) => Ok(()),
            Ok(true) => Err(Error::FilteredOut { object, selector }),
            Err(error) => Err(Failure::request("read", &object, error).into()),
        }
    }

    /// The named objects that have been [read](Self::read) in their latest version. With a
    /// [shared](Watch::shared) watch, all objects of the kind.
    pub fn index(&self) -> &Index<K> {
        &self.objects.cache.index
    }
}

impl<O: Resource, K> fmt::Debug for References<O, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("References")
            .field("index", &self.objects.cache.index)
            .finish_non_exhaustive()
    }
}
