//! Server-side apply of one child: skipping it if nothing would change, creating or updating the
//! child, and diagnosing an apply that the server finds invalid.

use std::sync::Arc;

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::{ObjectMeta, Resource};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    claimed::Claimed,
    create::{ExistingChild, Method, whole_metadata},
    last_applied::{Applied, InCache, digest, fields_of, metadata_digest, owned_values},
    managers::{Foreign, Managers, nearest},
    record::{Record, contents},
    removal::{holds_data, may_recreate, removable_fields},
};
use crate::{
    claim::Decision,
    object::{
        MetaExt, ObjectName,
        patch::{guarded, set_metadata},
        secret::is_secret,
    },
    runtime::{
        error::{ChildProblem, Error, NotRecreated, RequestError, decode},
        protocol::{Refusal, Watchable, invalid_fields, is_refused, unless_refused},
        requests::{DeleteReason, Run, now},
    },
};

/// The most times that a child is read again because it changed between the read and the write.
const REREADS: usize = 5;

/// What to do if the child already exists.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfExists {
    Keep,
    Update,
    /// Update the child as one of a set, whose other children are pruned.
    UpdateInSet,
    UpdateOrRecreate,
}

/// One call of `apply` or one of its variants, for one desired object.
pub(super) struct Applier<'a, K> {
    claimed: &'a Claimed<'a, K>,
    if_exists: IfExists,
    pub name: ObjectName,
    /// The desired object, with its `podindex/applied` record.
    body: Value,
    record: Record,
    digest: u64,
    /// The cache's count of relists before any request, so that a later relist is noticed.
    relists: u64,
}

impl<'a, K: Watchable> Applier<'a, K> {
    pub fn new(
        claimed: &'a Claimed<'a, K>,
        desired: &(impl Resource + Serialize),
        if_exists: IfExists,
    ) -> Result<Self, Error> {
        claimed.check_installed()?;
        let meta = claimed.child_metadata(desired.meta());
        let name = ObjectName::of_metadata(&meta);
        if meta.name().is_none() {
            return Err(claimed.not_a_child(&name, ChildProblem::Nameless));
        }
        let mut body =
            claimed.body(desired, meta).map_err(|problem| claimed.not_a_child(&name, problem))?;
        let former = claimed.shared.former_managers.lock().clone();
        let record = Record::new(&name, claimed.author(), &body, former);
        match if_exists {
            IfExists::Keep => Record::write_role(&name, claimed.author(), &mut body),
            _ => record.write_to(&mut body),
        }
        let relists = claimed.shared.children.cache.index.feeds.relists();
        Ok(Self { claimed, if_exists, name, digest: digest(&body), body, record, relists })
    }

    /// Returns the child, or `None` while a terminating or finished child holds its name.
    pub async fn run(&self) -> Result<Option<Arc<K>>, Error> {
        let cache = &self.claimed.shared.children.cache;
        let cached = cache.index.get(self.name.namespace(), self.name.name());
        // The cache may lack an adoption, so only the server can say that a name is someone else's.
        if let Some(cached) = &cached
            && self.claimed.rules.is_child(cached.meta())
        {
            match self.claimed.classify_existing(cached)? {
                ExistingChild::Terminating => return self.check_finalizers(cached).map(|()| None),
                ExistingChild::Finished if self.claimed.is_backing_off() => return Ok(None),
                ExistingChild::Live
                    if self.if_exists == IfExists::Keep || self.holds_in_cache(cached) =>
                {
                    return Ok(Some(Arc::clone(cached)));
                }
                ExistingChild::Live | ExistingChild::Finished => {}
            }
        }
        let is_taken =
            cache.get(&self.name).is_some() || self.claimed.shared.waiting.has(&self.name);
        // With no remembered apply, one is sent anyway, guarded by the version read. A stale read
        // then only costs a conflict.
        let at_least = match cached.as_deref().map(K::meta) {
            Some(meta)
                if self.claimed.rules.is_child(meta) && self.last_applied(meta).is_none() =>
            {
                meta.resource_version()
            }
            _ => None,
        };
        let mut rereads = 0;
        loop {
            // Boxed, or each reconciler's future would hold these large futures for every apply.
            let outcome = match rereads {
                0 if !is_taken => Box::pin(self.create()).await,
                0 => Box::pin(self.converge(at_least)).await,
                _ => Box::pin(self.converge(None)).await,
            };
            match outcome {
                Err(error) if error.is_refused(Refusal::Conflict) && rereads < REREADS => {
                    rereads += 1
                }
                outcome => return Ok(outcome?.map(Arc::new)),
            }
        }
    }

    async fn create(&self) -> Result<Option<K>, Error> {
        self.check_uncontested(|| None)?;
        let created = self.claimed.send_create(&self.name, &self.body, Method::Apply).await?;
        self.claimed.state.conflicts.lock().note_create(&self.name, self.digest, now());
        self.remember(&created).map(Some)
    }

    /// Reads the existing child from the server, and updates it if it differs from the last apply.
    async fn converge(&self, at_least: Option<&str>) -> Result<Option<K>, Error> {
        let Some(mut current) = self.read(at_least).await? else { return self.create().await };
        if let Some(adoption) = self.claimed.rules.adoption_by_name(&whole_metadata(&current)?) {
            current = self.patch(&adoption, Run::Real).await.map_err(|error| self.fail(error))?;
            tracing::info!(action = "adopt", object = %self.name, "done");
        }
        let child: K = decode(&current)?;
        match self.claimed.classify_existing(&child)? {
            ExistingChild::Live if self.if_exists == IfExists::Keep => return Ok(Some(child)),
            ExistingChild::Live => {}
            ExistingChild::Terminating => return self.check_finalizers(&child).map(|()| None),
            ExistingChild::Finished => return self.claimed.delete(&child).await.map(|()| None),
        }

        // Take the metadata from the JSON, since the Rust type may lack `managedFields`.
        let meta = whole_metadata(&current)?;
        let last = self.last_applied(&meta);
        if let Some(last) = &last {
            if !last.has_values(&current) {
                // Someone has undone the last apply.
                self.check_uncontested(|| self.managers(&meta).other_manager(last.fields()))?;
            } else if last.owns_same_fields(&meta, self.manager()) {
                return self.remember(&current).map(Some);
            }
        }

        self.claimed.check_live().await?;
        // Forget the last apply first: if the reply is lost, the child's state is unknown.
        self.claimed.state.last_applied.lock().forget(&meta);
        let before = current.clone();
        let applied = match self.update(&mut current).await {
            Err(refusal) if is_refused(&refusal, &[Refusal::Invalid]) => {
                // If the desired contents are valid alone, someone else's fields are in the way.
                // If they are valid only in a new object, the child is immutable.
                let alone = self.patch(&self.replacement(&current)?, Run::Dry).await;
                let alone = unless_refused(alone, Refusal::Invalid);
                if alone.map_err(|error| self.fail(error))?.is_some() {
                    self.update_without_removable(&mut current, refusal).await?
                } else {
                    let Some(successor) = self.successor().await? else {
                        return Err(self.fail(refusal));
                    };
                    match self.update_as_admitted(&current, &successor).await? {
                        Some(applied) => applied,
                        None => return self.recreate(&current, &successor, refusal).await,
                    }
                }
            }
            applied => applied.map_err(|error| self.fail(error))?,
        };
        let has_changed =
            |fields: Value| owned_values(&fields, &before) != owned_values(&fields, &applied);
        if last.is_some_and(|last| has_changed(last.fields())) {
            self.claimed.state.conflicts.lock().note_fix(&self.name, self.digest, now());
        }
        self.remember(&applied).map(Some)
    }

    /// Takes over the fields of former managers, updating `current`, and then sends the apply.
    async fn update(&self, current: &mut Value) -> kube_client::Result<Value> {
        let meta = whole_metadata(current)?;
        let taken = self.recorded(&meta).map(|record| record.former_managers).unwrap_or_default();
        let mut former = self.record.former_managers.clone();
        former.retain(|name| !taken.contains(name));
        let entries = self.managers(&meta).as_if_applied(&former, is_secret(&self.body));
        self.set_managers(current, entries).await?;
        self.send(current, &self.body).await
    }

    /// Handles a desired object that is valid alone, but not beside the child's other fields.
    /// Removes those fields if that is allowed, and otherwise fails with `Error::Clash`.
    async fn update_without_removable(
        &self,
        current: &mut Value,
        refusal: kube_client::Error,
    ) -> Result<Value, Error> {
        let meta = whole_metadata(current)?;
        let managers = self.managers(&meta);
        let is_unchanged =
            self.recorded(&meta).is_some_and(|last| last.digest == self.record.digest);
        let invalid = invalid_fields(&refusal);
        let removable = removable_fields(current, &managers, &self.body, is_unchanged, &invalid);
        if removable.is_empty() {
            let fields = nearest(managers.foreign(current, &self.body), &invalid);
            return Err(self.clash(fields, refusal));
        }
        let fail = |error| self.fail(error);
        self.set_managers(current, managers.taking(&removable)).await.map_err(fail)?;
        let applied = self.send(current, &self.body).await.map_err(fail)?;
        tracing::warn!(object = %self.name, "removed {removable:?}, which made the apply invalid");
        Ok(applied)
    }

    fn recorded(&self, child: &ObjectMeta) -> Option<Record> {
        Record::of(child).filter(|record| record.author.manager == self.manager())
    }

    async fn set_managers(
        &self,
        current: &mut Value,
        entries: Option<Vec<ManagedFieldsEntry>>,
    ) -> kube_client::Result<()> {
        if let Some(entries) = entries {
            let patch =
                guarded(&whole_metadata(current)?, [set_metadata("managedFields", &entries)]);
            *current = self.patch(&patch, Run::Real).await?;
        }
        Ok(())
    }

    /// Applies at the version of `current`, so that a child just orphaned is not adopted again.
    async fn send(&self, current: &Value, body: &Value) -> kube_client::Result<Value> {
        let mut body = body.clone();
        for field in ["uid", "resourceVersion"] {
            body["metadata"][field] = current["metadata"][field].clone();
        }
        let applied = self.claimed.endpoint.apply(&self.name, &body, Run::Real).await?;
        tracing::info!(action = "apply", object = %self.name, "done");
        Ok(applied)
    }

    /// Dry-runs the desired object as a new one, and returns what the server would store. Returns
    /// `None` if the object is invalid even then.
    async fn successor(&self) -> Result<Option<Value>, Error> {
        // The dry run needs a free name. Some kinds allow only 52 bytes, so a long one cannot grow.
        let name = self.name.name();
        let end =
            if name.len() > 47 { name.floor_char_boundary(name.len() - 5) } else { name.len() };
        let alias = format!("{}{:05x}", &name[..end], fastrand::u32(..1 << 20));
        let mut renamed = self.body.clone();
        renamed["metadata"]["name"] = json!(alias);
        let alias = ObjectName::new(self.name.namespace(), &alias);
        unless_refused(
            self.claimed.endpoint.apply(&alias, &renamed, Run::Dry).await,
            Refusal::Invalid,
        )
        .map_err(|error| Error::request("apply, or make anew,", &self.name, error))
    }

    /// Applies with the values that admission adds to a new object, such as a pod's node selector.
    /// Returns `None` if that does not help, which means that the child is immutable.
    async fn update_as_admitted(
        &self,
        current: &Value,
        successor: &Value,
    ) -> Result<Option<Value>, Error> {
        let meta = whole_metadata(successor)?;
        let values = json!(contents(&owned_values(&self.fields_in(&meta), successor)));
        let mut admitted = self.body.clone();
        json_patch::merge(&mut admitted, &values);
        // Values that a webhook has derived from the dry run's name are wrong for the child.
        if admitted == self.body || values.to_string().contains(meta.name().unwrap_or_default()) {
            return Ok(None);
        }
        unless_refused(self.send(current, &admitted).await, Refusal::Invalid)
            .map_err(|error| self.fail(error))
    }

    /// Returns a patch that leaves the child with the desired contents, and nobody else's.
    fn replacement(&self, current: &Value) -> kube_client::Result<Patch> {
        let path = |name: String| PointerBuf::from_tokens([name]);
        let mut operations = Vec::new();
        for (name, _) in contents(current) {
            operations.push(PatchOperation::Remove(RemoveOperation { path: path(name) }));
        }
        for (name, value) in contents(&self.body) {
            operations.push(PatchOperation::Add(AddOperation { path: path(name), value }));
        }
        Ok(guarded(&whole_metadata(current)?, operations))
    }

    fn clash(&self, fields: Foreign, refusal: kube_client::Error) -> Error {
        if fields.is_empty() {
            return self.fail(refusal);
        }
        let fields = fields.into_iter().collect();
        Error::Clash { object: self.name.clone(), fields, error: RequestError::new(refusal) }
    }

    /// Deletes an immutable child and creates it again, if that is allowed and loses nothing.
    async fn recreate(
        &self,
        current: &Value,
        successor: &Value,
        refusal: kube_client::Error,
    ) -> Result<Option<K>, Error> {
        let meta = whole_metadata(current)?;
        let managers = self.managers(&meta);
        let policy = if self.if_exists == IfExists::UpdateOrRecreate || holds_data(&self.body) {
            // Without `managedFields`, nothing shows which fields are ours.
            let recorded = managers.applied().and(Record::of(&meta));
            may_recreate((current, recorded), (&self.body, &self.record))
        } else {
            Err(NotRecreated::NotAsked)
        };
        let mut foreign = managers.foreign(current, &self.body);
        foreign.extend(managers.scaled(current, &self.body, successor));
        let policy = match policy {
            Ok(policy) if foreign.is_empty() => policy,
            Ok(_) => return Err(self.clash(foreign, refusal)),
            Err(reason) => {
                let object = self.name.clone();
                return Err(Error::Immutable { object, reason, error: RequestError::new(refusal) });
            }
        };
        // If the child has changed, or takes time to go, its next event wakes the owner.
        let version = meta.resource_version.clone();
        if self.claimed.send_delete(&meta, version, policy, DeleteReason::Replaced).await?
            && self.read(None).await?.is_none()
        {
            return self.create().await;
        }
        Ok(None)
    }

    /// Fails if the rules' own finalizer holds a terminating child that the reconciler may not know
    /// of, because this crate deleted the child or the rules hide it.
    fn check_finalizers(&self, terminating: &K) -> Result<(), Error> {
        let rules = &self.claimed.rules;
        let reconciler_knows = matches!(self.if_exists, IfExists::Keep | IfExists::Update)
            && rules.decide(terminating) == Decision::Keep;
        match terminating.meta().finalizers().iter().find(|name| rules.finalizers().contains(name))
        {
            Some(finalizer) if !reconciler_knows => {
                Err(Error::Finalizing { object: self.name.clone(), finalizer: finalizer.clone() })
            }
            _ => Ok(()),
        }
    }

    /// Fails with `Error::Contested` while this apply is backing off from a conflict.
    fn check_uncontested(
        &self,
        other_manager: impl FnOnce() -> Option<String>,
    ) -> Result<(), Error> {
        let state = &self.claimed.state;
        let end = state.conflicts.lock().blocked_until(&self.name, self.digest, now());
        let Some(end) = end else { return Ok(()) };
        state.expectations.wake_at(end);
        Err(Error::Contested { object: self.name.clone(), manager: other_manager() })
    }

    /// Whether the cache alone shows that the last apply still holds.
    fn holds_in_cache(&self, cached: &K) -> bool {
        let Some(mut last) = self.last_applied(cached.meta()) else { return false };
        let relists = self.claimed.shared.children.cache.index.feeds.relists();
        let holds = last.recognises(cached.meta(), relists, self.manager());
        self.claimed.state.last_applied.lock().insert(cached.meta(), last);
        holds
    }

    /// Returns the last apply to `child`, if it was of the same desired object and in this term.
    fn last_applied(&self, child: &ObjectMeta) -> Option<Applied> {
        let last = self.claimed.state.last_applied.lock().get(child)?;
        (last.desired_digest == self.digest && last.term == self.claimed.endpoint.term())
            .then_some(last)
    }

    /// Remembers the server's reply to an apply, so that the next one can be skipped.
    fn remember(&self, stored: &Value) -> Result<K, Error> {
        let child = decode(stored)?;
        // An earlier apply that is still on its way could add a field that this one does not check.
        if self.if_exists == IfExists::Keep
            || self.claimed.endpoint.may_yet_store(|name| *name == self.name)
        {
            return Ok(child);
        }
        let meta = whole_metadata(stored)?;
        let fields = self.fields_in(&meta);
        // Some kinds without a spec, such as a PriorityClass, have a generation that never changes.
        let has_only_spec = contents(&self.body).keys().all(|name| name == "spec");
        let in_cache = InCache {
            relists: self.relists,
            version: meta.resource_version.clone(),
            generation: meta.generation.filter(|_| has_only_spec),
            metadata_digest: metadata_digest(&fields, &meta),
        };
        let applied = Applied {
            desired_digest: self.digest,
            term: self.claimed.endpoint.term(),
            fields: fields.to_string().into(),
            values_digest: digest(owned_values(&fields, stored)),
            in_cache: Some(in_cache),
        };
        self.claimed.state.last_applied.lock().insert(&meta, applied);
        Ok(child)
    }

    fn fields_in(&self, child: &ObjectMeta) -> Value {
        self.managers(child).applied().cloned().unwrap_or_else(|| fields_of(&self.body))
    }

    async fn read(&self, at_least: Option<&str>) -> Result<Option<Value>, Error> {
        self.claimed
            .endpoint
            .api
            .read_json(&self.name, at_least)
            .await
            .map_err(|error| self.fail(error))
    }

    async fn patch(&self, patch: &Patch, run: Run) -> kube_client::Result<Value> {
        self.claimed.endpoint.patch(&self.name, patch, run).await
    }

    fn managers<'m>(&'m self, child: &'m ObjectMeta) -> Managers<'m> {
        Managers::of(child, self.manager())
    }

    fn manager(&self) -> &str {
        self.claimed.endpoint.field_manager()
    }

    fn fail(&self, error: kube_client::Error) -> Error {
        Error::request("apply", &self.name, error)
    }
}
