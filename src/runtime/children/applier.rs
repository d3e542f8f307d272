//! The requests behind one apply.

use std::sync::Arc;

use kube_core::{ObjectMeta, Resource, params::PropagationPolicy};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    claimed::Claimed,
    create::{Method, Occupant, whole_metadata},
    last_applied::{Applied, InCache, View, digest, digest_of_view, view_for},
    managers::{applied_fields, as_if_applied, rival},
    merge::contents,
    owned_values::{fields_of, owned_values},
    repair::{Repair, Repaired},
};
use crate::{
    object::{
        MetaExt, ObjectName,
        patch::{guarded, set_metadata},
        secret::is_secret,
    },
    runtime::{
        error::{ChildProblem, Error, decode},
        protocol::decode::Watchable,
        requests::{
            Failure,
            endpoint::Run,
            reply::{Refusal, invalid_fields, is_refused},
            writes::now,
        },
    },
};

/// How often a child is read again because it changed between the read and the write.
const REREADS: usize = 5;

/// What to do about a child that exists.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Existing {
    Keep,
    Update,
    UpdateOrRecreate,
}

pub(super) struct Applier<'a, K> {
    mine: &'a Claimed<'a, K>,
    existing: Existing,
    pub name: ObjectName,
    body: Value,
    digest: u64,
    view: View<K>,
    /// From before any request, so that it is no later than a reply.
    relists: u64,
}

impl<'a, K: Watchable> Applier<'a, K> {
    pub fn new(
        mine: &'a Claimed<'a, K>,
        desired: &(impl Resource + Serialize + 'static),
        existing: Existing,
    ) -> Result<Self, Error> {
        mine.check_installed()?;
        let meta = mine.placed(desired.meta());
        let name = ObjectName::of_metadata(&meta);
        if meta.name().is_none() {
            return Err(mine.not_a_child(&name, ChildProblem::Nameless));
        }
        let body = mine.body(desired, meta).map_err(|it| mine.not_a_child(&name, it))?;
        let relists = mine.kinds.children.cache.index.feeds.relists();
        Ok(Self {
            mine,
            existing,
            name,
            digest: digest(&body),
            body,
            view: view_for(desired),
            relists,
        })
    }

    pub async fn run(self) -> Result<Option<Arc<K>>, Error> {
        let cache = &self.mine.kinds.children.cache;
        let cached = cache.index.get(self.name.namespace(), self.name.name());
        if let Some(cached) = &cached {
            match self.mine.occupant(cached)? {
                Occupant::Leaving => return Ok(None),
                Occupant::Child
                    if self.existing == Existing::Keep || self.holds_in_cache(cached) =>
                {
                    return Ok(Some(Arc::clone(cached)));
                }
                Occupant::Child | Occupant::Finished => {}
            }
        }
        let is_taken = cached.is_some() || cache.is_taken(&self.name);
        let mut outcome = if is_taken { self.converge().await } else { self.create().await };
        for _ in 0..REREADS {
            if !outcome.as_ref().is_err_and(|error| error.is_refused(Refusal::Conflict)) {
                break;
            }
            outcome = self.converge().await;
        }
        Ok(outcome?.map(Arc::new))
    }

    async fn create(&self) -> Result<Option<K>, Error> {
        self.check_no_fight(|| None)?;
        let created = self.mine.make(&self.name, &self.body, Method::Apply).await?;
        self.mine.parent.fights.lock().note_create(&self.name, self.digest, now());
        self.remember(&created).map(Some)
    }

    async fn converge(&self) -> Result<Option<K>, Error> {
        let Some(mut current) = self.read().await? else { return self.create().await };
        let child: K = decode(&current)?;
        match self.mine.occupant(&child)? {
            Occupant::Child if self.existing == Existing::Keep => return Ok(Some(child)),
            Occupant::Child => {}
            Occupant::Leaving => return Ok(None),
            Occupant::Finished => return self.mine.send_delete(&child).await.map(|()| None),
        }

        // The Rust type may lack `managedFields`.
        let meta = whole_metadata(&current)?;
        let last = self.last_applied(&meta);
        let is_undone = last.as_ref().is_some_and(|last| !last.has_values(&current));
        if let Some(last) = &last {
            if is_undone {
                self.check_no_fight(|| rival(&meta, self.manager(), last.fields()))?;
            } else if last.owns_same_fields(&meta, self.manager()) {
                return self.remember(&current).map(Some);
            }
        }

        self.mine.check_live().await?;
        // If the reply is lost, nothing is known of what the child has.
        self.mine.parent.last_applied.lock().forget(&meta);
        let before = current.clone();
        let applied = match self.update(&mut current).await {
            Err(Error::Immutable { .. }) if self.existing == Existing::UpdateOrRecreate => {
                return self.recreate(&decode(&current)?).await;
            }
            applied => applied?,
        };
        let has_changed =
            |fields: Value| owned_values(&fields, &before) != owned_values(&fields, &applied);
        if last.is_some_and(|last| has_changed(last.fields())) {
            self.mine.parent.fights.lock().note_mend(&self.name, self.digest, now());
        }
        self.remember(&applied).map(Some)
    }

    /// It keeps `current` up to date with the writes that come before the apply.
    async fn update(&self, current: &mut Value) -> Result<Value, Error> {
        let fail = |error| self.fail(error);
        let refusal = match self.send(current, &self.body).await {
            Err(error) if is_refused(&error, &[Refusal::Invalid]) => error,
            reply => return reply.map_err(fail),
        };
        let repair = Repair::new(&self.mine.endpoint, current, &self.body).map_err(fail)?;
        // A repair leaves the metadata as it is.
        let is_metadata =
            invalid_fields(&refusal).iter().any(|field| field.starts_with("metadata"));
        match if is_metadata { Repaired::Clash } else { repair.run().await.map_err(fail)? } {
            Repaired::Child(repaired) => {
                *current = repaired;
                match self.send(current, &self.body).await {
                    // A repair keeps the order of lists, which may be all that cannot be changed.
                    Err(error) if is_refused(&error, &[Refusal::Invalid]) => {
                        self.update_as_admitted(current, error).await
                    }
                    reply => reply.map_err(fail),
                }
            }
            Repaired::Clash => Err(fail(refusal)),
            Repaired::Refused => self.update_as_admitted(current, refusal).await,
        }
    }

    /// What admission adds to a new object, as to a pod's node selector, a plain apply would take away.
    async fn update_as_admitted(
        &self,
        current: &mut Value,
        refusal: kube_client::Error,
    ) -> Result<Value, Error> {
        let fresh = self.try_afresh().await;
        let fresh =
            fresh.map_err(|error| Failure::request("apply, or make anew,", &self.name, error))?;
        let admitted = contents(&owned_values(&self.fields_in(&whole_metadata(&fresh)?), &fresh));
        let mut body = self.body.clone();
        json_patch::merge(&mut body, &admitted);
        match self.send(current, &body).await {
            Err(error) if is_refused(&error, &[Refusal::Invalid]) => {
                Err(Error::Immutable { object: self.name.clone(), error: refusal.into() })
            }
            reply => reply.map_err(|error| self.fail(error)),
        }
    }

    /// Applies to this very version, or it could take back a child that has just been orphaned.
    async fn send(&self, current: &mut Value, body: &Value) -> kube_client::Result<Value> {
        let endpoint = &self.mine.endpoint;
        let meta = whole_metadata(current)?;
        let former = self.mine.kinds.former_managers.lock().clone();
        if let Some(entries) = as_if_applied(&meta, self.manager(), &former, is_secret(&self.body))
        {
            let patch = guarded(&meta, [set_metadata("managedFields", &entries)]);
            *current = endpoint.patch(&self.name, &patch, Run::Real).await?;
        }
        let mut body = body.clone();
        for field in ["uid", "resourceVersion"] {
            body["metadata"][field] = current["metadata"][field].clone();
        }
        let applied = endpoint.apply(&self.name, &body, Run::Real).await?;
        tracing::info!(action = "apply", object = %self.name, "done");
        Ok(applied)
    }

    /// What the server would make of the child if it were new. That takes a name that is free.
    async fn try_afresh(&self) -> kube_client::Result<Value> {
        // The shortest limit on a name, a CronJob's, is 52.
        let stem = &self.name.name()[..self.name.name().floor_char_boundary(47)];
        let alias = format!("{stem}{:05x}", fastrand::u32(..1 << 20));
        let mut body = self.body.clone();
        body["metadata"]["name"] = json!(alias);
        let fresh = self
            .mine
            .endpoint
            .apply(&ObjectName::new(self.name.namespace(), &alias), &body, Run::Dry)
            .await?;
        // A webhook may have put the name into other fields.
        serde_json::from_str(&fresh.to_string().replace(&alias, self.name.name()))
            .map_err(kube_client::Error::SerdeError)
    }

    async fn recreate(&self, child: &K) -> Result<Option<K>, Error> {
        // A child that has changed since it was read wakes the owner, and so does one that takes time to go.
        let version = child.meta().resource_version.clone();
        if self.mine.delete_version(child, version, PropagationPolicy::Background).await?
            && self.read().await?.is_none()
        {
            return self.create().await;
        }
        Ok(None)
    }

    fn check_no_fight(&self, rival: impl FnOnce() -> Option<String>) -> Result<(), Error> {
        let parent = &self.mine.parent;
        let end = parent.fights.lock().blocked_until(&self.name, self.digest, now());
        let Some(end) = end else { return Ok(()) };
        parent.writes.wake_at(end);
        Err(Error::Contested { object: self.name.clone(), manager: rival() })
    }

    fn holds_in_cache(&self, cached: &Arc<K>) -> bool {
        let Some(mut last) = self.last_applied(cached.meta()) else { return false };
        let relists = self.mine.kinds.children.cache.index.feeds.relists();
        let holds = last.recognises(cached, self.view, relists, self.manager());
        self.mine.parent.last_applied.lock().insert(cached.meta(), last);
        holds
    }

    /// The last apply to `child`, if that was of the same `desired`.
    fn last_applied(&self, child: &ObjectMeta) -> Option<Applied> {
        let last = self.mine.parent.last_applied.lock().get(child)?;
        (last.desired_digest == self.digest && last.term == self.mine.endpoint.term())
            .then_some(last)
    }

    fn remember(&self, stored: &Value) -> Result<K, Error> {
        let child = decode(stored)?;
        // An earlier apply that is still on its way could add a field that this one does not look at.
        if self.existing == Existing::Keep || self.mine.endpoint.may_yet_store(&self.name) {
            return Ok(child);
        }
        let meta = whole_metadata(stored)?;
        let fields = self.fields_in(&meta);
        let in_cache = InCache {
            relists: self.relists,
            version: meta.resource_version.clone(),
            values_digest: digest_of_view(&fields, self.view, &child),
            checked: None,
        };
        let applied = Applied {
            desired_digest: self.digest,
            term: self.mine.endpoint.term(),
            fields: fields.to_string().into(),
            values_digest: digest(owned_values(&fields, stored)),
            in_cache: Some(in_cache),
        };
        self.mine.parent.last_applied.lock().insert(&meta, applied);
        Ok(child)
    }

    fn fields_in(&self, child: &ObjectMeta) -> Value {
        applied_fields(child, self.manager()).cloned().unwrap_or_else(|| fields_of(&self.body))
    }

    async fn read(&self) -> Result<Option<Value>, Error> {
        self.mine.endpoint.current(&self.name).await.map_err(|error| self.fail(error))
    }

    fn manager(&self) -> &str {
        self.mine.endpoint.field_manager()
    }

    fn fail(&self, error: kube_client::Error) -> Error {
        Failure::request("apply", &self.name, error).into()
    }
}
