//! What each watched kind does to the directory.

use std::mem;

use ahash::AHashSet;
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};
use kube_core::ObjectMeta;

use super::{
    directory::{Now, Writer, surroundings, table::Stamp},
    info::Presence,
    sink::{Outcome, Part, Target},
};
use crate::{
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

pub(super) struct Pods;

impl Part for Pods {
    type Object = PodParts;
    /// Where the list began, once it has had a pod.
    type Listed = Option<Stamp>;

    const IS_OPTIONAL: bool = false;

    fn put(&mut self, to: Target<'_>, pod: &Decoded<PodParts>, presence: Presence) -> Outcome {
        put_pod(&mut to.writer.lock(), pod, presence);
        Ok(())
    }

    fn stage(&self, to: Target<'_>, begun: &mut Option<Stamp>, pod: &Decoded<PodParts>) -> Outcome {
        let mut writer = to.writer.lock();
        begun.get_or_insert_with(|| writer.begin_list());
        put_pod(&mut writer, pod, Presence::Live);
        Ok(())
    }

    fn commit(&mut self, to: Target<'_>, begun: Option<Stamp>) {
        let mut writer = to.writer.lock();
        let begun = begun.unwrap_or_else(|| writer.begin_list());
        writer.end_list(to.scope, begun, now());
    }
}

fn put_pod(writer: &mut Writer, pod: &Decoded<PodParts>, presence: Presence) {
    match pod {
        Decoded::Object(pod) => writer.put(pod, presence, now()),
        Decoded::Undecodable(bad) => writer.put_unread(&bad.metadata, presence, now()),
    }
}

/// One kind of the owners between pods and their workloads.
pub(super) struct Owners(pub GraphWriter);

impl Part for Owners {
    type Object = Bare;
    type Listed = Listed;

    fn put(&mut self, to: Target<'_>, owner: &Decoded<Bare>, presence: Presence) -> Outcome {
        let changed = match presence {
            Presence::Live => self.0.apply(owner.clone())?,
            _ => self.0.delete(owner)?,
        };
        pass_on(to, changed);
        Ok(())
    }

    fn stage(&self, _: Target<'_>, listed: &mut Listed, owner: &Decoded<Bare>) -> Outcome {
        self.0.stage(listed, owner.clone())
    }

    fn commit(&mut self, to: Target<'_>, listed: Listed) {
        pass_on(to, self.0.commit(listed));
    }
}

fn pass_on(to: Target<'_>, changed: Vec<Owner>) {
    for owner in changed {
        to.writer.lock().owner_changed(&owner);
    }
}

pub(super) struct Services;

impl Part for Services {
    type Object = Service;
    type Listed = surroundings::Services;

    fn put(&mut self, to: Target<'_>, service: &Decoded<Service>, presence: Presence) -> Outcome {
        let selector = if presence == Presence::Live { selector_of(service) } else { None };
        to.writer.lock().put_service(to.scope, ObjectName::of_metadata(service.meta()), selector);
        Ok(())
    }

    fn stage(
        &self,
        _: Target<'_>,
        listed: &mut Self::Listed,
        service: &Decoded<Service>,
    ) -> Outcome {
        if let Some(selector) = selector_of(service) {
            let meta = service.meta();
            listed.insert(ObjectName::of_metadata(meta), Scope::of(meta.namespace()), selector);
        }
        Ok(())
    }

    fn commit(&mut self, to: Target<'_>, listed: Self::Listed) {
        to.writer.lock().replace_services(to.scope, listed);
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
    put: PutLabels,
    names: AHashSet<String>,
}

type PutLabels = fn(&mut Writer, &str, Option<&ObjectMeta>);

impl Labelled {
    pub fn new(put: PutLabels) -> Self {
        Self { put, names: AHashSet::new() }
    }
}

impl Part for Labelled {
    type Object = Bare;
    type Listed = Vec<ObjectMeta>;

    fn put(&mut self, to: Target<'_>, object: &Decoded<Bare>, presence: Presence) -> Outcome {
        let name = object.meta().name().unwrap_or_default();
        if presence == Presence::Live {
            self.names.insert(name.to_owned());
            (self.put)(&mut to.writer.lock(), name, Some(object.meta()));
        } else {
            self.names.remove(name);
            (self.put)(&mut to.writer.lock(), name, None);
        }
        Ok(())
    }

    fn stage(
        &self,
        _: Target<'_>,
        listed: &mut Vec<ObjectMeta>,
        object: &Decoded<Bare>,
    ) -> Outcome {
        let ObjectMeta { name, labels, .. } = object.meta();
        listed.push(ObjectMeta {
            name: name.clone(),
            labels: labels.clone(),
            ..Default::default()
        });
        Ok(())
    }

    fn commit(&mut self, to: Target<'_>, listed: Vec<ObjectMeta>) {
        let mut vanished = mem::take(&mut self.names);
        for meta in listed {
            let name = meta.name().unwrap_or_default();
            vanished.remove(name);
            self.names.insert(name.to_owned());
            (self.put)(&mut to.writer.lock(), name, Some(&meta));
        }
        for name in vanished {
            (self.put)(&mut to.writer.lock(), &name, None);
        }
    }
}
