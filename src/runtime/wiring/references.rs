//! [`References`] reads the objects that an owner names but does not own, such as a Secret, and
//! wakes the owner when they change.

use std::{fmt, hash::Hash, sync::Arc};

use educe::Educe;
use kube_core::Resource;
use kube_runtime::{reflector::ObjectRef, watcher::Config};

use super::{
    builder::Wiring,
    kind::WatchedKind,
    role::{Affected, Interest, Role, Versions},
};
use crate::{
    claim::OwnerError,
    index::Index,
    object::{MetaExt, ObjectName, Owner, Scope},
    runtime::{
        error::Error,
        protocol::{Bare, Decoded, Decoder, Watchable, field_is},
        requests::{Expectations, concurrently},
        watch::{Entry, KeepRules, Watch, identity, is_cluster_scoped},
    },
    selector::Selector,
};

type NamesOf<O> = Arc<dyn Fn(&O) -> Names + Send + Sync>;

struct Names(Vec<ObjectName>);

/// What [`References::read`] has found under each name that an owner gives.
pub struct Referenced<K>(Vec<(ObjectName, Option<Arc<K>>)>);

impl<K> Referenced<K> {
    /// The object with this name, if the owner names it and it exists.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<&Arc<K>> {
        self.iter().find(|(named, _)| named.name() == name && named.namespace() == namespace)?.1
    }

    /// Removes the last name, and returns its object if that exists. Use it for a single name.
    pub fn pop(&mut self) -> Option<Arc<K>> {
        self.0.pop()?.1
    }

    /// Each name in the owner's order, with its object if that exists.
    pub fn iter(&self) -> impl Iterator<Item = (&ObjectName, Option<&Arc<K>>)> {
        self.0.iter().map(|(name, object)| (name, object.as_ref()))
    }
}

impl<K> fmt::Debug for Referenced<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, object)| (name, object.is_some()))).finish()
    }
}

/// Reads the objects of kind `K` that owners of kind `O` refer to by name and do not own, such as a
/// Secret. Get it from [`Wiring::references`]. Clones are cheap.
///
/// ```
/// # use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
/// # use kube::{ResourceExt, runtime::reflector::ObjectRef};
/// # use podindex::runtime::{Error, Watch, Wiring};
/// # async fn run(client: kube::Client, account: ServiceAccount) -> Result<(), Error> {
/// # let mut wiring = Wiring::<ServiceAccount>::new("my-controller", Watch::new(client.clone()));
/// let secrets = wiring.references(Watch::<Secret>::new(client), |account| [ObjectRef::new(&account.name_any())]);
///
/// // In the reconciler:
/// let Some(secret) = secrets.read(&account).await?.pop() else { return Ok(()) };
/// # Ok(()) }
/// ```
///
/// Unless you read the watch too, as with a [shared](Watch::shared) one, only metadata is watched,
/// and only each object's name and version are kept. An object that an owner names is read from the
/// server once for each version, and after each relist. Needs `list` and `watch` on the kind.
#[derive(Educe)]
#[educe(Clone)]
pub struct References<O: Resource, K> {
    names_of: NamesOf<O>,
    dyntype: O::DynamicType,
    role: Arc<Role<Names, Expectations>>,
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
        let names_of: NamesOf<O> = Arc::new(move |owner| {
            let name = |named: ObjectRef<K>| {
                let namespace = named.namespace.as_deref().or(owner.meta().namespace());
                ObjectName::new(
                    if is_cluster_scoped::<K>() { None } else { namespace },
                    &named.name,
                )
            };
            Names(names_of(owner).into_iter().map(name).collect())
        });
        let role = Role::new(&self.owner_store.queue, &K::kind(&objects.dyntype), |expectations| {
            expectations
        });
        let waker = Arc::clone(&role);
        let keep_rules = KeepRules { whole: None, stub: |object| Some(identity(object)) };
        let objects =
            self.add_watch(objects.keeping(keep_rules), move |event| _ = waker.wake(event));
        let references =
            References { names_of, dyntype: self.owner_store.dyntype.clone(), role, objects };

        let handle = references.clone();
        self.owner_store.listen(move |event| {
            for name in handle.role.follow::<K, O>(event, |owner| Some((handle.names_of)(owner))) {
                handle.forget_unless_named(&name);
            }
        });
        references
    }
}

impl<K> Interest<K> for Names {
    fn affected(versions: Versions<'_>) -> Vec<Affected<'_>> {
        versions.iter().map(|meta| Affected::Naming(ObjectName::of_metadata(meta))).collect()
    }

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
    /// Returns the objects that `owner` names. It waits for the first list. An object that the
    /// watch has yet to deliver is missing, and wakes the owner when it arrives.
    ///
    /// # Errors
    /// If the watch does not cover a name or is down before its first list, or an object does not
    /// decode or cannot be read. Also if it exists, but the selectors of the watch leave it out.
    pub async fn read(&self, owner: &O) -> Result<Referenced<K>, Error> {
        let reader = Owner::of(owner, &self.dyntype).map_err(OwnerError::from)?;
        let Names(names) = (self.names_of)(owner);
        let found = concurrently(names.iter().map(|name| self.find(name, &reader)).collect());
        let found: Result<Vec<_>, _> = found.await.into_iter().collect();
        Ok(Referenced(names.into_iter().zip(found?).collect()))
    }

    async fn find(&self, name: &ObjectName, owner: &Owner) -> Result<Option<Arc<K>>, Error> {
        self.objects.readiness.wait_until_ready_in(Scope::of(name.namespace()), owner).await?;
        let stub = match self.objects.cache.get(name) {
            Some(Entry::Whole(object)) => return Ok(Some(object)),
            Some(Entry::Undecodable(bad)) => return Err(bad.into()),
            Some(Entry::Metadata(stub)) => stub,
            None => return self.check_not_filtered_out(name).await.map(|()| None),
        };
        let read = self.objects.read_whole(&stub).await?;
        // The caller's owner may be outdated, and no longer name this object.
        self.forget_unless_named(name);
        Ok(read.and_then(Decoded::into_result).transpose()?)
    }

    /// Drops the remembered contents of an object that no owner names any more.
    fn forget_unless_named(&self, name: &ObjectName) {
        if !self.role.is_referenced(name)
            && let Some(Entry::Metadata(stub)) = self.objects.cache.get(name)
        {
            // If the lock is held, its holder is reading the object and calls this afterwards.
            let _forgotten = stub.read.try_lock().and_then(|mut read| read.take());
        }
    }

    /// Fails if `object` exists but the watch's selectors hide it, so that it only looks missing.
    async fn check_not_filtered_out(&self, object: &ObjectName) -> Result<(), Error> {
        let (source, api) = (&self.objects.source, &self.objects.endpoint.api);
        if !source.is_selective() {
            return Ok(());
        }
        let Config { label_selector, field_selector, .. } = source.config.clone();
        let selector =
            Vec::from_iter(label_selector.iter().chain(&field_selector).cloned()).join(",");
        let by_name = field_is("metadata.name", object.name());
        let fields = Vec::from_iter(field_selector.into_iter().chain([by_name])).join(",");
        let selectors = Config { label_selector, ..Config::default().fields(&fields) };

        // Read without the selectors before and after, or an object that is created or deleted
        // between the reads looks hidden.
        let fail = |error| Error::request("read", object, error);
        let Some(existing) = api.metadata_by_name(object).await.map_err(fail)? else {
            return Ok(());
        };
        let mut is_selected = false;
        let found = |_: Decoded<Bare>| is_selected = true;
        api.list(object.namespace(), selectors, &Decoder::new(), found).await.map_err(fail)?;
        if !is_selected
            && api.metadata_by_uid(object, existing.uid()).await.map_err(fail)?.is_some()
        {
            return Err(Error::FilteredOut { object: object.clone(), selector });
        }
        Ok(())
    }

    /// The index of all objects of the kind, or `None` unless its watch [keeps all](Watch).
    pub fn index(&self) -> Option<&Index<K>> {
        self.objects.cache.complete_index()
    }
}

impl<O: Resource, K> fmt::Debug for References<O, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("References")
            .field("index", &self.objects.cache.index)
            .finish_non_exhaustive()
    }
}
