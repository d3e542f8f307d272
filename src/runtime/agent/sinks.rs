//! What each watched kind does to the directory.

use std::{mem, sync::Arc};

use ahash::AHashSet;
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};
use kube_core::ObjectMeta;
use parking_lot::Mutex;

use super::{
    directory::{Now, Writer, surroundings, table::Stamp},
    info::Presence,
};
use crate::{
    health::feeds::Feed,
    index::WriteError,
    object::{MetaExt, ObjectName, Owner, Scope},
    owners::relist::Listed,
    pod::shapes::PodParts,
    runtime::{
        protocol::decode::Decoded,
        requests::writes,
        watch::{
            graph::{Bare, GraphWriter},
            sink::Sink,
        },
    },
    selector::Selector,
};

pub(super) fn now() -> Now {
    Now { unix_second: Timestamp::now().as_second(), instant: writes::now() }
}

/// The watches take turns at it, so that listeners hear of changes in the order that they were made.
pub(super) type SharedWriter = Arc<Mutex<Writer>>;

/// The writer announces its changes itself, so a sink has none to return.
type Written = Result<Vec<()>, WriteError>;

/// Where one watch writes.
pub(super) struct Target {
    pub writer: SharedWriter,
    pub feed: Feed,
}

impl Target {
    pub fn optional(self) -> Self {
        Self { feed: self.feed.optional(), ..self }
    }

    fn write(&self, change: impl FnOnce(&mut Writer)) -> Written {
        change(&mut self.writer.lock());
        Ok(Vec::new())
    }

    fn listed(&self) -> Vec<()> {
        self.feed.mark_listed();
        Vec::new()
    }
}

pub(super) struct Pods(pub Target);

impl Sink<Decoded<PodParts>> for Pods {
    type Change = ();
    /// Where the list began, once it has had a pod.
    type Staged = Option<Stamp>;

    fn feed(&self) -> &Feed {
        &self.0.feed
    }

    fn apply(&mut self, pod: Decoded<PodParts>) -> Written {
        self.0.write(|writer| put_pod(writer, &pod, Presence::Live))
    }

    fn delete(&mut self, pod: &Decoded<PodParts>) -> Written {
        self.0.write(|writer| put_pod(writer, pod, Presence::Deleted))
    }

    fn stage(&self, begun: &mut Option<Stamp>, pod: Decoded<PodParts>) -> Result<(), WriteError> {
        let mut writer = self.0.writer.lock();
        begun.get_or_insert_with(|| writer.begin_list());
        put_pod(&mut writer, &pod, Presence::Live);
        Ok(())
    }

    fn commit(&mut self, begun: Option<Stamp>) -> Vec<()> {
        let mut writer = self.0.writer.lock();
        let begun = begun.unwrap_or_else(|| writer.begin_list());
        writer.end_list(self.0.feed.scope(), begun, now());
        self.0.listed()
    }
}

fn put_pod(writer: &mut Writer, pod: &Decoded<PodParts>, presence: Presence) {
    match pod {
        Decoded::Object(pod) => writer.put(pod, presence, now()),
        unread => writer.put_unread(unread.meta(), presence, now()),
    }
}

/// One kind of the owners between pods and their workloads.
pub(super) struct Owners {
    pub target: Target,
    pub graph: GraphWriter,
}

impl Sink<Decoded<Bare>> for Owners {
    type Change = ();
    type Staged = Listed;

    fn feed(&self) -> &Feed {
        &self.target.feed
    }

    fn apply(&mut self, owner: Decoded<Bare>) -> Written {
        pass_on(&self.target, self.graph.apply(owner)?);
        Ok(Vec::new())
    }

    fn delete(&mut self, owner: &Decoded<Bare>) -> Written {
        pass_on(&self.target, self.graph.delete(owner)?);
        Ok(Vec::new())
    }

    fn stage(&self, listed: &mut Listed, owner: Decoded<Bare>) -> Result<(), WriteError> {
        self.graph.stage(listed, owner)
    }

    fn commit(&mut self, listed: Listed) -> Vec<()> {
        pass_on(&self.target, self.graph.commit(listed));
        self.target.listed()
    }
}

fn pass_on(to: &Target, changed: Vec<Owner>) {
    for owner in changed {
        to.writer.lock().owner_changed(&owner);
    }
}

pub(super) struct Services(pub Target);

impl Sink<Decoded<Service>> for Services {
    type Change = ();
    type Staged = surroundings::Services;

    fn feed(&self) -> &Feed {
        &self.0.feed
    }

    fn apply(&mut self, service: Decoded<Service>) -> Written {
        let name = ObjectName::of_metadata(service.meta());
        self.0.write(|writer| writer.put_service(self.0.feed.scope(), name, selector_of(&service)))
    }

    fn delete(&mut self, service: &Decoded<Service>) -> Written {
        let name = ObjectName::of_metadata(service.meta());
        self.0.write(|writer| writer.put_service(self.0.feed.scope(), name, None))
    }

    fn stage(
        &self,
        listed: &mut Self::Staged,
        service: Decoded<Service>,
    ) -> Result<(), WriteError> {
        if let Some(selector) = selector_of(&service) {
            let meta = service.meta();
            listed.insert(ObjectName::of_metadata(meta), Scope::of(meta.namespace()), selector);
        }
        Ok(())
    }

    fn commit(&mut self, listed: Self::Staged) -> Vec<()> {
        self.0.writer.lock().replace_services(self.0.feed.scope(), listed);
        self.0.listed()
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

/// Namespaces or nodes, of which only the labels are read.
pub(super) struct Labelled {
    target: Target,
    put: PutLabels,
    names: AHashSet<String>,
}

pub(super) type PutLabels = fn(&mut Writer, &str, Option<&ObjectMeta>);

impl Labelled {
    pub fn new(target: Target, put: PutLabels) -> Self {
        Self { target, put, names: AHashSet::new() }
    }
}

impl Sink<Decoded<Bare>> for Labelled {
    type Change = ();
    type Staged = Vec<ObjectMeta>;

    fn feed(&self) -> &Feed {
        &self.target.feed
    }

    fn apply(&mut self, object: Decoded<Bare>) -> Written {
        let name = object.meta().name().unwrap_or_default();
        self.names.insert(name.to_owned());
        self.target.write(|writer| (self.put)(writer, name, Some(object.meta())))
    }

    fn delete(&mut self, object: &Decoded<Bare>) -> Written {
        let name = object.meta().name().unwrap_or_default();
        self.names.remove(name);
        self.target.write(|writer| (self.put)(writer, name, None))
    }

    fn stage(&self, listed: &mut Vec<ObjectMeta>, object: Decoded<Bare>) -> Result<(), WriteError> {
        let ObjectMeta { name, labels, .. } = object.meta();
        listed.push(ObjectMeta {
            name: name.clone(),
            labels: labels.clone(),
            ..Default::default()
        });
        Ok(())
    }

    fn commit(&mut self, listed: Vec<ObjectMeta>) -> Vec<()> {
        let mut vanished = mem::take(&mut self.names);
        for meta in listed {
            let name = meta.name().unwrap_or_default();
            vanished.remove(name);
            self.names.insert(name.to_owned());
            (self.put)(&mut self.target.writer.lock(), name, Some(&meta));
        }
        for name in vanished {
            (self.put)(&mut self.target.writer.lock(), &name, None);
        }
        self.target.listed()
    }
}
