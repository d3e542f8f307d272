//! Single requests, each sent to the namespace of its object.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use json_patch::Patch;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{Client, Error, Result, client::Body};
use kube_core::{
    ListMeta, ObjectMeta, Request, Resource,
    params::{self, DeleteParams, GetParams, ListParams, PatchParams, PostParams},
    request,
    subresource::EvictParams,
};
use kube_runtime::watcher;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::{
    gate::{Gate, NotLeading},
    patches,
    reply::{Refusal, is_refused, refusal, unless_gone},
    tracker::{Effect, REPLY_TIMEOUT, WriteOutcome},
    writes::{Observer, Pending, Writes},
};
use crate::{
    object::{MetaExt, ObjectName, syntax::is_dns_label},
    runtime::protocol::{
        MAX_FRAME,
        connection::status_of,
        decode::Metadata,
        discovery::is_removed,
        fault::PageCount,
        field_is,
        redaction::{is_secrets, redact},
        retries::without_retries,
    },
};

/// Sends the requests for one kind, each to the namespace of its object.
#[derive(Clone)]
pub(crate) struct Endpoint {
    client: Client,
    url: Arc<UrlWithin>,
    field_manager: Arc<str>,
    /// The owner's tracker, and the cache in which these writes will show.
    tracking: Option<(Arc<Writes>, Arc<dyn Observer>)>,
    gate: Arc<Gate>,
    /// The gate's term when the reconcile began. Writes are refused in any later one.
    term: Option<u64>,
}

/// How often a patch of a status is sent again because its object has changed.
const RESENDS: usize = 5;

const PAGE_SIZE: u32 = 500;

type UrlWithin = dyn Fn(Option<&str>) -> String + Send + Sync;

/// Whether a write is stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Run {
    Dry,
    Real,
}

/// Why an object is deleted. It travels with the request, so that a simulation can check it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Grounds {
    /// The caller has named it, or it is the crate's own bookkeeping.
    Named,
    Pruned,
    Replaced,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Whole,
    Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

impl Endpoint {
    /// Gives up on a reply after a while, since by default kube's client never does.
    pub fn new<K: Resource + 'static>(
        client: Client,
        dyntype: K::DynamicType,
        field_manager: &Arc<str>,
    ) -> Self {
        let url = Arc::new(move |namespace: Option<&str>| K::url_path(&dyntype, namespace));
        Self {
            client,
            url,
            field_manager: Arc::clone(field_manager),
            tracking: None,
            gate: Arc::default(),
            term: None,
        }
    }

    pub fn tracked(&self, writes: Arc<Writes>, observer: Arc<dyn Observer>) -> Self {
        Self { tracking: Some((writes, observer)), term: Some(self.gate.term()), ..self.clone() }
    }

    /// Writes as `field_manager`.
    pub fn writing_as(&self, field_manager: &str) -> Self {
        Self { field_manager: field_manager.into(), ..self.clone() }
    }

    /// The same kind at another `api_version`, unless that is not a version of its group.
    pub fn at_version(&self, api_version: &str) -> Option<Self> {
        let (group, version) = api_version.rsplit_once('/')?;
        let collection = (self.url)(None);
        let (ours, _) = collection.strip_prefix(&format!("/apis/{group}/"))?.split_once('/')?;
        let [from, to] = [ours, version].map(|version| format!("/apis/{group}/{version}/"));
        let url = Arc::clone(&self.url);
        let url = Arc::new(move |namespace: Option<&str>| url(namespace).replacen(&from, &to, 1));
        is_dns_label(version).then(|| Self { url, ..self.clone() })
    }

    pub fn behind(self, gate: Arc<Gate>) -> Self {
        Self { gate, ..self }
    }

    pub fn is_leading(&self) -> bool {
        self.term_if_leading().is_some()
    }

    /// The term of leadership that it writes in.
    pub fn term(&self) -> u64 {
        self.term.unwrap_or_else(|| self.gate.term())
    }

    /// Tracks a write of ours that only a later read has shown to be stored.
    pub fn note_stored(&self, effect: Effect, object: &ObjectMeta) {
        if let Some(pending) = self.track(&ObjectName::of_metadata(object), None, effect) {
            pending.stored_as(object);
        }
    }

    /// Whether an earlier write of this owner's may still be stored, to an object whose name `is_wanted`.
    pub fn may_yet_store(&self, is_wanted: impl Fn(&ObjectName) -> bool) -> bool {
        self.tracking.as_ref().is_some_and(|(writes, ours)| {
            writes.has_unsettled(|(observer, name)| Arc::ptr_eq(observer, ours) && is_wanted(name))
        })
    }

    /// The URL path of the collection that `object` is in.
    pub fn path_of(&self, object: &ObjectName) -> String {
        (self.url)(object.namespace())
    }

    pub fn field_manager(&self) -> &str {
        &self.field_manager
    }

    /// Reads from the API server's storage, not from its cache. Needs `get`.
    pub async fn get_metadata(&self, object: &ObjectName) -> Result<Value> {
        self.send(self.of_object(object).get_metadata(object.name(), &GetParams::default())).await
    }

    /// The same for the whole object, unless it does not exist.
    pub async fn get<T: DeserializeOwned>(&self, object: &ObjectName) -> Result<Option<T>> {
        unless_gone(
            self.send(self.of_object(object).get(object.name(), &GetParams::default())).await,
        )
    }

    /// The server's own document, unless it is gone.
    ///
    /// Whoever feeds an index may `list`, and whoever carries out a plan may `patch`, but neither
    /// need be allowed to `get`. An empty patch is the second choice, because webhooks see it.
    pub async fn current(&self, object: &ObjectName) -> Result<Option<Value>> {
        let by_name =
            ListParams::default().fields(&field_is("metadata.name", object.name())).limit(1);
        let mut found = None;
        let keep = |listed: Value| {
            if listed["metadata"]["name"] == object.name() {
                found = Some(listed);
            }
            Ok(())
        };
        match self.list(object.namespace(), by_name, keep).await {
            Err(error) if is_refused(&error, &[Refusal::Forbidden]) => {
                unless_gone(self.patch(object, &Patch::default(), Run::Dry).await)
            }
            listed => listed.map(|()| found),
        }
    }

    /// Whether a watch with this `config` would see `object`.
    pub async fn is_selected(&self, object: &ObjectName, config: &watcher::Config) -> Result<bool> {
        let by_name = field_is("metadata.name", object.name());
        let fields = match config.field_selector.as_deref() {
            None | Some("") => by_name,
            Some(fields) => format!("{fields},{by_name}"),
        };
        let params = ListParams {
            label_selector: config.label_selector.clone(),
            ..ListParams::default().fields(&fields)
        };
        let mut is_listed = false;
        self.list(object.namespace(), params, |_| {
            is_listed = true;
            Ok(())
        })
        .await?;
        Ok(is_listed)
    }

    /// The metadata of the object with this name and `uid`, unless that is gone.
    pub async fn metadata(
        &self,
        object: &ObjectName,
        uid: Option<&str>,
    ) -> Result<Option<ObjectMeta>> {
        let current = self.current(object).await?.map(Metadata::of_reply).transpose()?;
        Ok(current.map(|Metadata(meta)| meta).filter(|meta| meta.uid() == uid))
    }

    /// Hands over each object of a consistent list, with only one page in memory at a time. A kind
    /// that has been removed has none.
    pub async fn list(
        &self,
        namespace: Option<&str>,
        params: ListParams,
        each: impl FnMut(Value) -> Result<()>,
    ) -> Result<()> {
        self.list_mentioning(namespace, params, "", each).await.map(drop)
    }

    /// The same, but it parses only the objects whose JSON has `text`, so that no other can fail it. It
    /// returns whether the server serves the kind.
    pub async fn list_mentioning(
        &self,
        namespace: Option<&str>,
        mut params: ListParams,
        text: &str,
        mut each: impl FnMut(Value) -> Result<()>,
    ) -> Result<bool> {
        params.limit.get_or_insert(PAGE_SIZE);
        let mut pages = PageCount::default();
        loop {
            let request = Request::new((self.url)(namespace)).list(&params);
            let page: Page = match self.text(request, params.limit.unwrap_or(1) as usize).await {
                Err(error) if is_refused(&error, &[Refusal::Gone]) => {
                    let removed = self.in_time(is_removed(&self.client, &(self.url)(None))).await?;
                    return if removed { Ok(false) } else { Err(error) };
                }
                page => self.parse(&page?)?,
            };
            let kind = page.kind.as_deref().and_then(|kind| kind.strip_suffix("List"));
            for item in page.items.iter().flatten() {
                pages.note_item();
                if !item.get().contains(text) {
                    continue;
                }
                let mut object: Value = self.parse(item.get().as_bytes())?;
                // The items of built-in kinds leave their type to the list.
                if let Some((kind, members)) = kind.zip(object.as_object_mut()) {
                    members.entry("kind").or_insert(kind.into());
                    members.entry("apiVersion").or_insert(page.api_version.clone().into());
                }
                each(object)?;
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(true);
            }
            pages.note_page(params.limit).map_err(|endless| Error::Service(endless.into()))?;
        }
    }

    /// Fails unless the kind has no CustomResourceDefinition. One whose versions are all switched off is missing
    /// from discovery too, but still has its objects.
    pub async fn check_undefined(&self) -> Result<()> {
        let collection = (self.url)(None);
        let ["", "apis", group, .., plural] = collection.split('/').collect::<Vec<_>>()[..] else {
            return Ok(());
        };
        let name = format!("{plural}.{group}");
        let definitions = Request::new(CustomResourceDefinition::url_path(&(), None));
        let request = definitions.get_metadata(&name, &GetParams::default());
        if unless_gone(self.text(request, 1).await)?.is_some() {
            return Err(Error::Service(format!("the server serves no version of {name}").into()));
        }
        Ok(())
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        name: &ObjectName,
        object: &Value,
        run: Run,
    ) -> Result<T> {
        let request =
            self.of_object(name).create(&self.post_params(run), object.to_string().into());
        self.write(name, Effect::Appears, run, request).await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        object: &ObjectName,
        patch: &Patch,
        run: Run,
    ) -> Result<T> {
        self.send_patch(
            object,
            Part::Whole,
            &params::Patch::Json(patch.clone()),
            Effect::Changes,
            run,
        )
        .await
    }

    /// Forced. With a UID in `desired`, it changes that object. Without one, it can only create.
    pub async fn apply(&self, object: &ObjectName, desired: &Value, run: Run) -> Result<Value> {
        let mut desired = desired.clone();
        let mut effect = Effect::Changes;
        if desired["metadata"]["uid"].is_null() {
            // This makes the apply fail on an existing object, whose version is never 1. The server
            // ignores it when it creates.
            desired["metadata"]["resourceVersion"] = json!("1");
            effect = Effect::Appears;
        }
        self.send_patch(object, Part::Whole, &params::Patch::Apply(desired), effect, run).await
    }

    /// A caller's patch, made to fail on a successor of the same name.
    pub async fn patch_this<T: DeserializeOwned>(
        &self,
        object: &ObjectMeta,
        part: Part,
        patch: &params::Patch<impl Serialize>,
    ) -> Result<T> {
        let name = ObjectName::of_metadata(object);
        let patch = patches::for_uid(patch, object.uid())?;
        // The status of a custom resource ignores the UID, so there a version has to stand for it.
        let mut version = object.resource_version.clone();
        let mut resends = 0;
        while part == Part::Status
            && let Some(pinned) = patches::for_version(&patch, version.as_deref())
        {
            let conflict =
                match self.send_patch(&name, part, &pinned, Effect::Changes, Run::Real).await {
                    Err(error) if is_refused(&error, &[Refusal::Conflict]) && resends < RESENDS => {
                        error
                    }
                    reply => return reply,
                };
            version = self.metadata(&name, object.uid()).await?.ok_or(conflict)?.resource_version;
            resends += 1;
        }
        self.send_patch(&name, part, &patch, Effect::Changes, Run::Real).await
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
        let collection = self.of_object(object);
        let mut request = match part {
            Part::Whole => collection.patch(object.name(), &params, patch),
            Part::Status => collection.patch_subresource("status", object.name(), &params, patch),
        };
        if is_apply && let Ok(request) = &mut request {
            *request.body_mut() = patches::escape_for_yaml(request.body());
        }
        self.write(object, effect, run, request).await
    }

    /// Returns `false` if the object exists and fails the preconditions. One that is gone is no failure.
    pub async fn delete(
        &self,
        object: &ObjectName,
        params: &DeleteParams,
        grounds: Grounds,
    ) -> Result<bool> {
        let wanted = params.preconditions.clone().unwrap_or_default();
        let term = self.check_leading()?;
        let pending = self.track(object, wanted.uid.as_deref(), Effect::Goes);
        let mut request = self.of_object(object).delete(object.name(), params);
        if let Ok(request) = &mut request {
            request.extensions_mut().insert(grounds);
        }
        let reply = match self.gate.while_open(term, self.text(request, 1)).await {
            Err(error) if is_refused(&error, &[Refusal::Conflict]) => {
                // The change that it ran into may be this very delete, if the client has sent it twice.
                match self.metadata(object, wanted.uid.as_deref()).await? {
                    Some(live) if !live.is_terminating() => {
                        let has_changed = wanted.resource_version.is_some()
                            && wanted.resource_version != live.resource_version;
                        if has_changed { Ok(false) } else { Err(error) }
                    }
                    _ => Ok(true),
                }
            }
            reply => unless_gone(reply).map(|_| true),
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

    /// Any 2xx is a success, whatever its body. It is sent once, since kube's retry layer would take
    /// a disruption budget's 429 for throttling, and repeat it for minutes.
    pub async fn evict(&self, pod: &ObjectName, options: &DeleteParams) -> Result<()> {
        let params = EvictParams {
            delete_options: Some(options.clone()),
            post_options: self.post_params(Run::Real),
        };
        let request =
            self.of_object(pod).evict(pod.name(), &params).map_err(Error::BuildRequest)?;
        self.in_time(self.exchange(without_retries(request).await?, 1)).await.map(drop)
    }

    fn post_params(&self, run: Run) -> PostParams {
        PostParams { field_manager: Some(self.field_manager.to_string()), dry_run: run == Run::Dry }
    }

    fn of_object(&self, object: &ObjectName) -> Request {
        Request::new(self.path_of(object))
    }

    /// Returns the term that a write is sent in.
    fn check_leading(&self) -> Result<u64> {
        self.term_if_leading().ok_or_else(|| NotLeading.into())
    }

    fn term_if_leading(&self) -> Option<u64> {
        self.gate.open_term().filter(|&term| self.term.is_none_or(|began| began == term))
    }

    fn track(&self, object: &ObjectName, uid: Option<&str>, effect: Effect) -> Option<Pending> {
        let (writes, observer) = self.tracking.as_ref()?;
        Some(writes.send((Arc::clone(observer), object.clone()), uid, effect))
    }

    async fn write<T: DeserializeOwned>(
        &self,
        object: &ObjectName,
        effect: Effect,
        run: Run,
        request: Built,
    ) -> Result<T> {
        let term = self.check_leading()?;
        let pending = if run == Run::Real { self.track(object, None, effect) } else { None };
        let reply = self.gate.while_open(term, self.text(request, 1)).await;
        if let Some(pending) = pending {
            match reply.as_deref().map(serde_json::from_slice).map_err(refusal) {
                Ok(Ok(Metadata(stored))) => pending.stored_as(&stored),
                // kube's client resends after a 504, and so can run into its own first attempt.
                Err(Some(Refusal::Conflict)) => pending.answer(WriteOutcome::Overtaken, None),
                Err(Some(Refusal::Gone | Refusal::Invalid)) if effect == Effect::Changes => {
                    pending.answer(WriteOutcome::Overtaken, None)
                }
                Err(Some(_)) => pending.answer(WriteOutcome::Refused, None),
                Ok(Err(_)) | Err(None) => {}
            }
        }
        self.parse(&reply?)
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T> {
        self.parse(&self.text(request, 1).await?)
    }

    /// Not `Client::request` or `request_text`, which log what a reply says, even of a Secret.
    async fn text(&self, request: Built, objects: usize) -> Result<Bytes> {
        let request = request.map_err(Error::BuildRequest)?.map(Body::from);
        self.in_time(self.exchange(request, objects)).await
    }

    /// The reply may be as large as so many `objects`.
    async fn exchange(&self, request: http::Request<Body>, objects: usize) -> Result<Bytes> {
        let reply = self.client.send(request).await?;
        if !reply.status().is_success() {
            return Err(self.redacted(Error::Api(status_of(reply).await.boxed())));
        }
        let body = Limited::new(reply.into_body(), objects.saturating_mul(MAX_FRAME));
        Ok(body.collect().await.map_err(Error::Service)?.to_bytes())
    }

    fn parse<T: DeserializeOwned>(&self, reply: &[u8]) -> Result<T> {
        serde_json::from_slice(reply).map_err(|error| self.redacted(Error::SerdeError(error)))
    }

    /// Each error with text from a reply passes through here.
    fn redacted(&self, error: Error) -> Error {
        if is_secrets(&(self.url)(None)) { redact(error) } else { error }
    }

    async fn in_time<T>(&self, reply: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(REPLY_TIMEOUT, reply)
            .await
            .map_err(|late| Error::Service(late.into()))?
    }
}

type Built = Result<http::Request<Vec<u8>>, request::Error>;
