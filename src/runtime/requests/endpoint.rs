//! [`Endpoint`] sends the writes for one kind. All but evictions pass the leadership gate and,
//! unless they are dry runs, are first recorded in the owner's expectations, if it has any.

use std::sync::Arc;

use json_patch::Patch;
use kube_client::{Client, Error, Result};
use kube_core::{
    ObjectMeta, Resource,
    params::{self, DeleteParams, PatchParams, PostParams},
    subresource::EvictParams,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    api::{Built, KindApi},
    expectations::{Expectations, Observer, Pending},
    gate::Gate,
    patches,
    tracker::{Effect, WriteOutcome},
};
use crate::{
    object::{MetaExt, ObjectName},
    runtime::{
        error::NotLeading,
        protocol::{Metadata, Refusal, is_refused, refusal, unless_refused, without_retries},
    },
};

/// Writes objects of one kind, in any namespace. Reads go through `api`. Clones are cheap.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub api: KindApi,
    field_manager: Arc<str>,
    /// The owner's expectations, and the cache in which these writes will show.
    tracking: Option<(Arc<Expectations>, Arc<dyn Observer>)>,
    gate: Arc<Gate>,
    /// The term of leadership in which the reconcile began. Writes are refused in any later term.
    term: Option<u64>,
}

/// The most times that a status patch is resent because its object has changed.
const RESENDS: usize = 5;

/// Whether a write is a dry run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Run {
    Dry,
    Real,
}

/// Why an object is deleted. It is attached to the request, so that a simulation can check it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DeleteReason {
    /// The caller asked for this delete, or the object is the crate's own bookkeeping.
    Named,
    /// `apply_all` no longer has the child among those desired.
    Pruned,
    /// `apply_or_recreate` makes room for a new child of that name.
    Replaced,
}

/// The target of a patch: the object, or its `status` subresource.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Whole,
    Status,
}

impl Endpoint {
    /// Returns an endpoint that tracks no writes, and whose gate is always open.
    pub fn new<K: Resource + 'static>(
        client: Client,
        dyntype: K::DynamicType,
        field_manager: &str,
    ) -> Self {
        Self {
            api: KindApi::new::<K>(client, dyntype),
            field_manager: field_manager.into(),
            tracking: None,
            gate: Arc::default(),
            term: None,
        }
    }

    /// Returns an endpoint that records its writes in an owner's expectations, in this term.
    pub fn tracked(&self, expectations: Arc<Expectations>, observer: Arc<dyn Observer>) -> Self {
        Self {
            tracking: Some((expectations, observer)),
            term: Some(self.gate.term()),
            ..self.clone()
        }
    }

    /// Returns an endpoint that writes as `field_manager`.
    pub fn writing_as(&self, field_manager: &str) -> Self {
        Self { field_manager: field_manager.into(), ..self.clone() }
    }

    /// Returns an endpoint for another `api_version` of the kind, if that is in the same group.
    pub fn at_version(&self, api_version: &str) -> Option<Self> {
        Some(Self { api: self.api.at_version(api_version)?, ..self.clone() })
    }

    /// Returns an endpoint that writes only while `gate` is open.
    pub fn with_gate(self, gate: Arc<Gate>) -> Self {
        Self { gate, ..self }
    }

    pub fn is_leading(&self) -> bool {
        self.check_leading().is_ok()
    }

    /// The term of leadership that this endpoint writes in.
    pub fn term(&self) -> u64 {
        self.term.unwrap_or_else(|| self.gate.term())
    }

    /// Adds an expectation for a write that is already known to be stored.
    pub fn note_stored(&self, effect: Effect, object: &ObjectMeta) {
        if let Some(pending) = self.track(&ObjectName::of_metadata(object), None, effect) {
            pending.stored_as(object);
        }
    }

    /// See [`Expectations::wake_on_owner_change`].
    pub fn wake_on_owner_change(&self) {
        if let Some((expectations, _)) = &self.tracking {
            expectations.wake_on_owner_change();
        }
    }

    /// Whether an earlier write of this owner may still be stored, under a name that `is_wanted`.
    pub fn may_yet_store(&self, is_wanted: impl Fn(&ObjectName) -> bool) -> bool {
        self.tracking.as_ref().is_some_and(|(expectations, ours)| {
            expectations
                .has_unsettled(|(observer, name)| Arc::ptr_eq(observer, ours) && is_wanted(name))
        })
    }

    pub fn field_manager(&self) -> &str {
        &self.field_manager
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        name: &ObjectName,
        object: &Value,
        run: Run,
    ) -> Result<T> {
        let request =
            self.api.request_for(name).create(&self.post_params(run), object.to_string().into());
        self.write(name, Effect::Create, run, request).await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        object: &ObjectName,
        patch: &Patch,
        run: Run,
    ) -> Result<T> {
        let patch = params::Patch::Json(patch.clone());
        self.send_patch(object, Part::Whole, &patch, Effect::Update, run).await
    }

    /// Sends a forced server-side apply. It updates only the object whose UID is in `desired`, and
    /// without a UID it can only create.
    pub async fn apply(&self, object: &ObjectName, desired: &Value, run: Run) -> Result<Value> {
        let mut desired = desired.clone();
        let mut effect = Effect::Update;
        if desired["metadata"]["uid"].is_null() {
            // No existing object has version 1, so the apply conflicts with any that has the name.
            // The server ignores the version when it creates.
            desired["metadata"]["resourceVersion"] = json!("1");
            effect = Effect::Create;
        }
        self.send_patch(object, Part::Whole, &params::Patch::Apply(desired), effect, run).await
    }

    /// Sends a user's patch, guarded so that it fails on a newer object of the same name.
    pub async fn patch_by_uid<T: DeserializeOwned>(
        &self,
        object: &ObjectMeta,
        part: Part,
        patch: &params::Patch<impl Serialize>,
    ) -> Result<T> {
        let name = &ObjectName::of_metadata(object);
        let patch = &patches::for_uid(patch, object.uid())?;
        let mut version = object.resource_version.clone();
        let mut resends = 0;
        loop {
            // A custom resource's status ignores the UID, so guard it with the resource version.
            let pinned =
                patches::for_version(patch, version.as_deref()).filter(|_| part == Part::Status);
            let sent = pinned.as_ref().unwrap_or(patch);
            let error = match self.send_patch(name, part, sent, Effect::Update, Run::Real).await {
                Err(error) if pinned.is_some() && is_refused(&error, &[Refusal::Conflict]) => error,
                reply => return reply,
            };
            match self.api.metadata_by_uid(name, object.uid()).await? {
                Some(current) if resends < RESENDS => version = current.resource_version,
                _ => return Err(error),
            }
            resends += 1;
        }
    }

    /// Replaces the whole object, if it still has the resource version in `object`.
    pub async fn update<T: DeserializeOwned>(
        &self,
        name: &ObjectName,
        object: &Value,
    ) -> Result<T> {
        let params = self.post_params(Run::Real);
        let request =
            self.api.request_for(name).replace(name.name(), &params, object.to_string().into());
        self.write(name, Effect::Update, Run::Real, request).await
    }

    async fn send_patch<T: DeserializeOwned>(
        &self,
        object: &ObjectName,
        part: Part,
        patch: &params::Patch<Value>,
        effect: Effect,
        run: Run,
    ) -> Result<T> {
        let is_apply = matches!(patch, params::Patch::Apply(_));
        let params = PatchParams {
            field_manager: Some(self.field_manager.to_string()),
            dry_run: run == Run::Dry,
            force: is_apply,
            field_validation: None,
        };
        let collection = self.api.request_for(object);
        let mut request = match part {
            Part::Whole => collection.patch(object.name(), &params, patch),
            Part::Status => collection.patch_subresource("status", object.name(), &params, patch),
        };
        if is_apply && let Ok(request) = &mut request {
            *request.body_mut() = patches::escape_for_yaml(request.body());
        }
        self.write(object, effect, run, request).await
    }

    /// Deletes an object. Returns `false` if it exists and fails the preconditions, and `true` if
    /// it is deleted, terminating or already gone.
    pub async fn delete(
        &self,
        object: &ObjectName,
        params: &DeleteParams,
        reason: DeleteReason,
    ) -> Result<bool> {
        let wanted = params.preconditions.clone().unwrap_or_default();
        let term = self.check_leading()?;
        let pending = self.track(object, wanted.uid.as_deref(), Effect::Delete);
        let mut request = self.api.request_for(object).delete(object.name(), params);
        if let Ok(request) = &mut request {
            request.extensions_mut().insert(reason);
        }
        let reply = match self.gate.send(term, self.api.send(request)).await {
            Err(error) if is_refused(&error, &[Refusal::Conflict]) => {
                // The conflict may be with this very delete, if the client has sent it twice.
                match self.api.metadata_by_uid(object, wanted.uid.as_deref()).await? {
                    Some(live) if !live.is_terminating() => {
                        let has_changed = wanted.resource_version.is_some()
                            && wanted.resource_version != live.resource_version;
                        if has_changed { Ok(false) } else { Err(error) }
                    }
                    _ => Ok(true),
                }
            }
            reply => unless_refused(reply, Refusal::NotFound).map(|_| true),
        };
        if let Some(pending) = pending {
            match reply.as_ref().map_err(refusal) {
                Ok(true) => pending.answer(WriteOutcome::Stored(None), None),
                Ok(false) | Err(Some(_)) => pending.answer(WriteOutcome::Refused, None),
                Err(None) => {}
            }
        }
        reply
    }

    /// Evicts a pod. Any 2xx is a success. The request is sent only once, since kube's retry layer
    /// would take a disruption budget's 429 for throttling, and repeat it for minutes.
    pub async fn evict(&self, pod: &ObjectName, options: &DeleteParams) -> Result<()> {
        let params =
            EvictParams { delete_options: None, post_options: self.post_params(Run::Real) };
        let mut request =
            self.api.request_for(pod).evict(pod.name(), &params).map_err(Error::BuildRequest)?;
        // Workaround: kube before 5 misspells `deleteOptions`, which loses the UID precondition.
        let eviction = json!({"metadata": {"name": pod.name()}, "deleteOptions": options});
        *request.body_mut() = eviction.to_string().into_bytes();
        self.api.send_body(without_retries(request).await?).await.map(drop)
    }

    fn post_params(&self, run: Run) -> PostParams {
        PostParams { field_manager: Some(self.field_manager.to_string()), dry_run: run == Run::Dry }
    }

    /// Returns the term to send a write in, or fails if the reconcile's term has ended.
    fn check_leading(&self) -> Result<u64> {
        let began = self.gate.callers_term().or(self.term);
        match self.gate.open_term() {
            Some(term) if began.is_none_or(|began| began == term) => Ok(term),
            _ => Err(NotLeading.into()),
        }
    }

    fn track(&self, object: &ObjectName, uid: Option<&str>, effect: Effect) -> Option<Pending> {
        let (expectations, observer) = self.tracking.as_ref()?;
        Some(expectations.send((Arc::clone(observer), object.clone()), uid, effect))
    }

    /// Sends a write and records its outcome. If `pending` gets no answer, the outcome is unknown.
    async fn write<T: DeserializeOwned>(
        &self,
        object: &ObjectName,
        effect: Effect,
        run: Run,
        request: Built,
    ) -> Result<T> {
        let term = self.check_leading()?;
        let pending = if run == Run::Real { self.track(object, None, effect) } else { None };
        let reply = self.gate.send(term, self.api.send(request)).await;
        if let Some(pending) = pending {
            match reply.as_deref().map(serde_json::from_slice).map_err(refusal) {
                Ok(Ok(Metadata { metadata })) => pending.stored_as(&metadata),
                // kube's client resends after a 504, and so can run into its own first attempt.
                Err(Some(Refusal::Conflict)) => pending.answer(WriteOutcome::RefusedOrStored, None),
                Err(Some(Refusal::NotFound | Refusal::Invalid)) if effect == Effect::Update => {
                    pending.answer(WriteOutcome::RefusedOrStored, None)
                }
                Err(Some(_)) => pending.answer(WriteOutcome::Refused, None),
                Ok(Err(_)) | Err(None) => {}
            }
        }
        self.api.parse(&reply?)
    }
}
