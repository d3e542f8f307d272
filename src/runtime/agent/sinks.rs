//! What each watched kind does to the directory.

use std::{cell::RefCell, net::IpAddr, sync::Arc};

use ahash::AHashSet;
use futures::channel::mpsc;
use k8s_openapi::{
    api::core::v1::{Node, NodeAddress, Service},
    jiff::Timestamp,
};
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{
    directory::{Now, PodDirectory, Writer, surroundings, table::Stamp},
    info::{KeptKeys, KeyValues, PodRecord, Presence, address, second},
    reads::Message,
};
use crate::{
    health::{feeds::Feed, registry::Contents},
    index::WriteError,
    object::meta::inherit_resource,
    object::{MetaExt, ObjectName, Owner, Scope},
    owners::graph::Listed,
    pod::shapes::PodParts,
    runtime::{
        protocol::decode::{Bare, Decoded},
        requests::writes,
        watch::{follower::Sink, graph::GraphWriter},
    },
    selector::Selector,
};

/// The writer announces its changes itself, so a sink has none to return.
type Written = Result<Vec<()>, WriteError>;

pub(super) struct Pods {
    pub target: Target,
    pub feed: Feed,
    /// Those of its scope.
    pub readers: Vec<mpsc::UnboundedSender<Message>>,
}

impl Pods {
    fn put(&self, pod: &Decoded<PodParts>, presence: Presence) -> Written {
        let now = now();
        match pod {
            Decoded::Object(pod) => {
                let record = PodRecord::of(pod, &self.target.kept, presence, now.unix_second);
                self.target.writer.lock().put(record, &pod.metadata, now);
            }
            unread => self.target.writer.lock().put_unread(unread.meta(), presence, now),
        }
        Ok(Vec::new())
    }
}

impl Sink<Decoded<PodParts>> for Pods {
    type Change = ();
    /// Where the list began, once it has had a pod.
    type Staged = Option<Stamp>;

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn apply(&mut self, pod: Decoded<PodParts>) -> Written {
        self.put(&pod, Presence::Live)
    }

    fn delete(&mut self, pod: &Decoded<PodParts>) -> Written {
        self.put(pod, Presence::Deleted)
    }

    fn stage(&self, begun: &mut Option<Stamp>, pod: Decoded<PodParts>) -> Result<(), WriteError> {
        begun.get_or_insert_with(|| self.target.writer.lock().begin_list());
        self.put(&pod, Presence::Live).map(drop)
    }

    fn commit(&mut self, begun: Option<Stamp>) -> Vec<()> {
        let mut writer = self.target.writer.lock();
        let begun = begun.unwrap_or_else(|| writer.begin_list());
        writer.end_list(self.feed.scope(), begun, now());
        for reader in self.readers.drain(..) {
            // A reader is gone only after a panic, which health reports.
            _ = reader.unbounded_send(Message::Listed);
        }
        Vec::new()
    }
}

/// One kind of the owners between pods and their workloads.
pub(super) struct Owners {
    pub target: Target,
    pub feed: Feed,
    pub graph: GraphWriter,
}

impl Owners {
    fn pass_on(&self, changed: Vec<Owner>) -> Vec<()> {
        for owner in changed {
            self.target.writer.lock().owner_changed(&owner);
        }
        Vec::new()
    }
}

impl Sink<Decoded<Bare>> for Owners {
    type Change = ();
    type Staged = Listed;

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn apply(&mut self, owner: Decoded<Bare>) -> Written {
        self.graph.apply(owner).map(|changed| self.pass_on(changed))
    }

    fn delete(&mut self, owner: &Decoded<Bare>) -> Written {
        self.graph.delete(owner).map(|changed| self.pass_on(changed))
    }

    fn stage(&self, listed: &mut Listed, owner: Decoded<Bare>) -> Result<(), WriteError> {
        self.graph.stage(listed, owner)
    }

    fn commit(&mut self, staged: Listed) -> Vec<()> {
        let changed = self.graph.commit(staged);
        self.graph.feed().mark_listed(Contents::Listed, None);
        self.pass_on(changed)
    }
}

/// Their selectors are staged, since a pod has to have all of its Services or none.
pub(super) struct Services(Each<Service>);

impl Services {
    pub fn new(target: Target, feed: Feed) -> Self {
        Self(Each::new(target, feed, |target, name, service: Option<&Service>| {
            let Some(service) = service else {
                return target.directory.peers.write().services.remove(name);
            };
            let texts = service
                .spec
                .iter()
                .flat_map(|spec| spec.cluster_ips.iter().flatten().chain(&spec.cluster_ip));
            let addresses = texts.filter_map(|text| address(text)).collect();
            target.directory.peers.write().services.put(&service.metadata, addresses);
        }))
    }

    fn put_selector(&self, service: &ObjectMeta, selector: Option<Selector>) {
        let name = ObjectName::of_metadata(service);
        self.0.target.writer.lock().put_service(self.0.feed.scope(), name, selector);
    }
}

impl Sink<Decoded<Service>> for Services {
    type Change = ();
    type Staged = (surroundings::Services, AHashSet<ObjectName>);

    fn feed(&self) -> &Feed {
        &self.0.feed
    }

    fn apply(&mut self, service: Decoded<Service>) -> Written {
        self.put_selector(service.meta(), selector_of(&service));
        self.0.apply(service)
    }

    fn delete(&mut self, service: &Decoded<Service>) -> Written {
        self.put_selector(service.meta(), None);
        self.0.delete(service)
    }

    fn stage(
        &self,
        (selectors, names): &mut Self::Staged,
        service: Decoded<Service>,
    ) -> Result<(), WriteError> {
        if let Some(selector) = selector_of(&service) {
            let meta = service.meta();
            selectors.insert(ObjectName::of_metadata(meta), Scope::of(meta.namespace()), selector);
        }
        self.0.stage(names, service)
    }

    fn commit(&mut self, (selectors, names): Self::Staged) -> Vec<()> {
        self.0.target.writer.lock().replace_services(self.0.feed.scope(), selectors);
        self.0.commit(names)
    }
}

/// `None` if it has no pods: an empty selector selects none, and an `ExternalName` ignores its own.
fn selector_of(service: &Decoded<Service>) -> Option<Selector> {
    let Decoded::Object(service) = service else { return None };
    let spec = service.spec.as_ref().filter(|it| it.type_.as_deref() != Some("ExternalName"))?;
    let labels = spec.selector.as_ref().filter(|labels| !labels.is_empty())?;
    let warn =
        |error: &_| tracing::warn!("ignoring Service {}: {error}", ObjectName::of(&**service));
    Selector::from_labels(labels).inspect_err(warn).ok()
}

/// Hears of an object under its name, or with `None` that it is gone.
type Put<K> = Box<dyn Fn(&Target, &ObjectName, Option<&K>) + Send>;

/// A kind whose objects are filed one by one, also in a list. One that does not decode stays as it was.
pub(super) struct Each<K> {
    target: Target,
    feed: Feed,
    put: Put<K>,
    /// All that have been filed, those of a list that broke off included.
    names: RefCell<AHashSet<ObjectName>>,
}

impl<K: Resource> Each<K> {
    pub fn new(
        target: Target,
        feed: Feed,
        put: impl Fn(&Target, &ObjectName, Option<&K>) + Send + 'static,
    ) -> Self {
        Self { target, feed, put: Box::new(put), names: RefCell::default() }
    }

    fn file(&self, object: &Decoded<K>) -> ObjectName {
        let name = ObjectName::of_metadata(object.meta());
        if let Decoded::Object(object) = object {
            (self.put)(&self.target, &name, Some(object));
        }
        self.names.borrow_mut().insert(name.clone());
        name
    }
}

impl<K: Resource> Sink<Decoded<K>> for Each<K> {
    type Change = ();
    type Staged = AHashSet<ObjectName>;

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn apply(&mut self, object: Decoded<K>) -> Written {
        self.file(&object);
        Ok(Vec::new())
    }

    fn delete(&mut self, object: &Decoded<K>) -> Written {
        let name = ObjectName::of_metadata(object.meta());
        self.names.get_mut().remove(&name);
        (self.put)(&self.target, &name, None);
        Ok(Vec::new())
    }

    fn stage(&self, names: &mut Self::Staged, object: Decoded<K>) -> Result<(), WriteError> {
        names.insert(self.file(&object));
        Ok(())
    }

    fn commit(&mut self, names: Self::Staged) -> Vec<()> {
        for vanished in self.names.get_mut().difference(&names) {
            (self.put)(&self.target, vanished, None);
        }
        self.names.replace(names);
        Vec::new()
    }
}

/// Where the watches and the readers write.
#[derive(Clone)]
pub(crate) struct Target {
    /// They take turns at it, so that changes are queued in the order that they were made.
    pub writer: Arc<Mutex<Writer>>,
    pub directory: PodDirectory,
    /// The caller's code, so it is run before a turn is taken.
    pub kept: KeptKeys,
}

impl Target {
    pub fn labels_of(&self, object: &ObjectMeta) -> KeyValues {
        KeyValues::of(object.labels.as_ref(), &*self.kept.labels)
    }
}

pub(super) fn now() -> Now {
    Now { unix_second: second(Timestamp::now().as_second()), instant: writes::now() }
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct NodeParts {
    metadata: ObjectMeta,
    status: Option<Status>,
}

#[derive(Clone, Debug, Deserialize)]
struct Status {
    addresses: Option<Vec<NodeAddress>>,
}

impl NodeParts {
    pub fn addresses(&self) -> Vec<IpAddr> {
        let all = self.status.iter().flat_map(|status| &status.addresses).flatten();
        let numeric = all.filter(|it| matches!(&*it.type_, "InternalIP" | "ExternalIP"));
        numeric.filter_map(|it| address(&it.address)).collect()
    }
}

inherit_resource!(NodeParts, Node);
