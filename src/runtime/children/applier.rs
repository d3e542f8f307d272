//! The requests behind one apply.

use std::sync::Arc;

use kube_core::{ObjectMeta, Resource};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    claimed::Claimed,
    create::{Method, Occupant, is_secret, whole_metadata},
    last_applied::{Applied, InCache, View, digest, digest_of_view, view_for},
    managers::{applied_fields, as_if_applied, repair_manager, rival},
    owned_values::{fields_of, owned_values},
    repair::repairs,
};
use crate::{
    object::{
        MetaExt, ObjectName,
        patch::{guarded, set_metadata},
    },
    runtime::{
        error::{ChildProblem, Error, decode},
        protocol::decode::Watchable,
        requests::{
            Failure,
            endpoint::Run,
            reply::{Refusal, invalid_fields, is_refused, is_transient},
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
    name: ObjectName,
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
        let cached =
            self.mine.kinds.children.cache.index.get(self.name.namespace(), self.name.name());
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
        let mut outcome =
            if cached.is_some() { self.converge().await } else { self.create().await };
        for _ in 0..REREADS {
            if !outcome.as_ref().is_err_and(|error| error.is_refused(Refusal::Conflict)) {
                break;
            }
            outcome = self.converge().await;
        }
        Ok(outcome?.map(Arc::new))
    }

    async fn create(&self) -> Result<Option<K>, Error> {
        let created = self.mine.make(&self.name, &self.body, Method::Apply).await?;
        self.remember(&created).map(Some)
    }

    async fn converge(&self) -> Result<Option<K>, Error> {
        let Some(current) = self.read().await? else { return self.create().await };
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
                self.check_no_fight(&meta, last)?;
            } else if last.owns_same_fields(&meta, self.manager()) {
                return self.remember(&current).map(Some);
            }
        }

        self.mine.check_live().await?;
        // If the reply is lost, nothing is known of what the child has.
        self.mine.parent.last_applied.lock().forget(&meta);
        let outcome = self.update(current.clone()).await;
        if let Some(last) = last {
            self.note_mend(last, &current, &outcome);
        }
        match outcome {
            Ok(applied) => self.remember(&applied).map(Some),
            Err(Error::Immutable { .. }) if self.existing == Existing::UpdateOrRecreate => {
                self.recreate(&child).await
            }
            Err(error) => Err(error),
        }
    }

    async fn update(&self, mut current: Value) -> Result<Value, Error> {
        let refusal = match self.send(&mut current).await {
            Err(error) if is_refused(&error, &[Refusal::Invalid]) => error,
            reply => return reply.map_err(|error| self.fail(error)),
        };
        let repairer = self.mine.endpoint.writing_as(&repair_manager(self.manager()));
        // Nothing is taken from others for a `desired` that is invalid by itself.
        let fresh = self.try_afresh().await;
        let is_at_fault = |error: &kube_client::Error| {
            let own = invalid_fields(error);
            invalid_fields(&refusal).iter().any(|field| own.contains(field))
        };
        if !fresh.as_ref().is_err_and(is_at_fault) {
            for operations in repairs(&invalid_fields(&refusal), &self.body, &current) {
                let patch = guarded(&whole_metadata(&current)?, operations);
                match repairer.patch(&self.name, &patch, Run::Real).await {
                    Err(error) if is_refused(&error, &[Refusal::Invalid]) => {}
                    Err(error) => return Err(self.fail(error)),
                    Ok(mut repaired) => {
                        tracing::info!(action = "repair", object = %self.name, "done");
                        return self.send(&mut repaired).await.map_err(|error| self.fail(error));
                    }
                }
            }
        }
        match fresh {
            // What admission adds to a new object, as to a pod's node selector, an apply would take away.
            Ok(fresh) if self.is_alike(&fresh, &current)? => Ok(current),
            Ok(_) => Err(Error::Immutable { object: self.name.clone(), error: refusal.into() }),
            Err(error) if is_transient(&error) => Err(self.fail(error)),
            Err(_) => Err(self.fail(refusal)),
        }
    }

    /// Applies to this very version, or it could take back a child that has just been orphaned.
    async fn send(&self, current: &mut Value) -> kube_client::Result<Value> {
        let endpoint = &self.mine.endpoint;
        let meta = whole_metadata(current)?;
        if let Some(entries) = as_if_applied(&meta, self.manager(), is_secret(&self.body)) {
            let patch = guarded(&meta, [set_metadata("managedFields", &entries)]);
            *current = endpoint.patch(&self.name, &patch, Run::Real).await?;
        }
        let mut body = self.body.clone();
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
        self.mine
            .endpoint
            .apply(&ObjectName::new(self.name.namespace(), &alias), &body, Run::Dry)
            .await
    }

    fn is_alike(&self, fresh: &Value, current: &Value) -> Result<bool, Error> {
        let fields = self.fields_in(&whole_metadata(fresh)?);
        Ok(fields == self.fields_in(&whole_metadata(current)?)
            && owned_values(&fields, fresh) == owned_values(&fields, current))
    }

    async fn recreate(&self, child: &K) -> Result<Option<K>, Error> {
        // A child that has changed since it was read wakes the owner, and so does one that takes time to go.
        if self.mine.delete_if_unchanged(child).await? && self.read().await?.is_none() {
            return self.create().await;
        }
        Ok(None)
    }

    fn check_no_fight(&self, child: &ObjectMeta, last: &Applied) -> Result<(), Error> {
        let parent = &self.mine.parent;
        let end = parent.fights.lock().blocked_until(&self.name, self.digest, now());
        let Some(end) = end else { return Ok(()) };
        parent.writes.wake_at(end);
        let manager = rival(child, self.manager(), last.fields());
        Err(Error::Contested { object: self.name.clone(), manager })
    }

    /// Counts an apply of the same `desired` as the last, if it has changed any of its values.
    fn note_mend(&self, last: Applied, before: &Value, outcome: &Result<Value, Error>) {
        let fields = last.fields();
        let is_mended = match outcome {
            Ok(after) => owned_values(&fields, after) != owned_values(&fields, before),
            Err(Error::Immutable { .. }) => self.existing == Existing::UpdateOrRecreate,
            Err(_) => false,
        };
        if is_mended {
            self.mine.parent.fights.lock().note_mend(&self.name, self.digest, now());
        }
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
