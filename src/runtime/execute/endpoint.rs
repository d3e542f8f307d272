//! Single requests, each sent to the namespace of its object.

use std::{sync::Arc, time::Duration};

use json_patch::Patch;
use kube_client::{Api, Client, Error, Result};
use kube_core::{
    ApiResource, DynamicObject, GroupVersionKind, ListMeta, Request, Resource, Status,
    params::{self, DeleteParams, GetParams, ListParams, PatchParams, PostParams, Preconditions},
    request,
    response::StatusDetails,
    subresource::EvictParams,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::failure::{FORBIDDEN, NOT_FOUND, has_status};
use crate::data::meta::ObjectName;

/// A little longer than the 34 seconds after which the API server gives up on a write.
const REPLY_TIMEOUT: Duration = Duration::from_secs(40);

/// An `Api` that is not tied to one namespace.
///
/// A plan can span namespaces. Sent through the `Api` as it is, a request for another namespace
/// would get a 404, which plans take to mean that the object is gone.
#[derive(Clone)]
pub(crate) struct Endpoint {
    client: Client,
    url: Arc<UrlWithin>,
    field_manager: Arc<str>,
    timeout: Option<Duration>,
}

type UrlWithin = dyn Fn(Option<&str>) -> String + Send + Sync;

/// Whether a write is stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Run {
    Dry,
    Real,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<Value>>,
}

impl Endpoint {
    /// Waits for replies as long as the caller's client does.
    pub fn of<K: Resource + Clone>(api: &Api<K>, field_manager: &Arc<str>) -> Self {
        // An `Api` keeps its group, version and plural only in its URL.
        let given = api.resource_url().to_owned();
        let parts = match given.split('/').collect::<Vec<_>>()[..] {
            ["", "apis", group, version, .., plural] => Some((group, version, plural)),
            ["", "api", version, .., plural] => Some(("", version, plural)),
            _ => None,
        };
        let resource = parts.map(|(group, version, plural)| {
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural)
        });
        // A kind that overrides `Resource::url_path` has its URL used as it is.
        let url = Arc::new(move |namespace: Option<&str>| {
            resource.as_ref().map_or(given.clone(), |it| DynamicObject::url_path(it, namespace))
        });
        let (client, field_manager) = (api.clone().into_client(), Arc::clone(field_manager));
        Self { client, url, field_manager, timeout: None }
    }

    /// Gives up on a reply after a while, since by default kube's client never does.
    pub fn new<K: Resource + 'static>(
        client: Client,
        dyntype: K::DynamicType,
        field_manager: &Arc<str>,
    ) -> Self {
        let url = Arc::new(move |namespace: Option<&str>| K::url_path(&dyntype, namespace));
        Self { client, url, field_manager: Arc::clone(field_manager), timeout: Some(REPLY_TIMEOUT) }
    }

    pub fn field_manager(&self) -> &str {
        &self.field_manager
    }

    /// Reads from the API server's storage, not from its cache. Needs `get`.
    pub async fn get_metadata(&self, object: &ObjectName) -> Result<Value> {
        self.send(self.of_object(object).get_metadata(object.name(), &GetParams::default())).await
    }

    /// The server's own document, unless it is gone.
    ///
    /// Whoever feeds an index may `list`, and whoever carries out a plan may `patch`, but neither
    /// need be allowed to `get`. An empty patch is the second choice, because webhooks see it.
    pub async fn current(&self, object: &ObjectName) -> Result<Option<Value>> {
        let name = object.name().replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
        match self.list(object.namespace(), by_name).await {
            Ok(found) => Ok(found.into_iter().find(|it| it["metadata"]["name"] == object.name())),
            Err(error) if has_status(&error, &[FORBIDDEN]) => {
                unless_gone(self.patch(object, &Patch::default(), Run::Dry).await)
            }
            Err(error) => Err(error),
        }
    }

    /// Every page of a consistent list.
    pub async fn list(&self, namespace: Option<&str>, params: ListParams) -> Result<Vec<Value>> {
        self.fold_pages(namespace, params, Vec::new(), |mut objects, page| {
            objects.extend(page);
            objects
        })
        .await
    }

    /// The same, with only one page in memory at a time.
    pub async fn fold_pages<T>(
        &self,
        namespace: Option<&str>,
        params: ListParams,
        mut folded: T,
        mut fold: impl FnMut(T, Vec<Value>) -> T,
    ) -> Result<T> {
        let mut params = params.limit(500);
        loop {
            let page: Page = self.send(Request::new((self.url)(namespace)).list(&params)).await?;
            let mut objects = page.items.unwrap_or_default();
            // The items of built-in kinds leave their type to the list.
            if let Some(kind) = page.kind.as_deref().and_then(|kind| kind.strip_suffix("List")) {
                for members in objects.iter_mut().filter_map(Value::as_object_mut) {
                    members.entry("kind").or_insert(kind.into());
                    members.entry("apiVersion").or_insert(page.api_version.clone().into());
                }
            }
            folded = fold(folded, objects);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(folded);
            }
        }
    }

    pub async fn create(&self, namespace: Option<&str>, object: &Value) -> Result<Value> {
        let body = object.to_string().into_bytes();
        self.send(Request::new((self.url)(namespace)).create(&self.post_params(), body)).await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        object: &ObjectName,
        patch: &Patch,
        run: Run,
    ) -> Result<T> {
        let field_manager = Some(self.field_manager.to_string());
        let params = PatchParams { field_manager, dry_run: run == Run::Dry, ..Default::default() };
        let patch = params::Patch::<()>::Json(patch.clone());
        self.send(self.of_object(object).patch(object.name(), &params, &patch)).await
    }

    /// With a UID, a successor of the same name is safe.
    pub async fn delete(&self, object: &ObjectName, uid: Option<&str>) -> Result<()> {
        let this_one = Preconditions { uid: uid.map(str::to_owned), resource_version: None };
        let params = DeleteParams::background().preconditions(this_one);
        self.text(self.of_object(object).delete(object.name(), &params)).await.map(drop)
    }

    /// Any 2xx is a success, whatever its body. A server that throttles says for how long only in a
    /// header, which kube drops, so that goes into the status here.
    pub async fn evict(&self, pod: &ObjectName, options: &DeleteParams) -> Result<()> {
        let params =
            EvictParams { delete_options: Some(options.clone()), post_options: self.post_params() };
        let request =
            self.of_object(pod).evict(pod.name(), &params).map_err(Error::BuildRequest)?;
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        if head.status.is_success() {
            return Ok(());
        }
        let body = body.collect_bytes().await?;
        let from_text = |_| Status::failure(String::from_utf8_lossy(&body).trim(), "");
        let mut status =
            serde_json::from_slice(&body).unwrap_or_else(from_text).with_code(head.status.as_u16());
        let header = head
            .headers
            .get(http::header::RETRY_AFTER)
            .and_then(|it| it.to_str().ok()?.parse().ok());
        if let (None, Some(retry_after_seconds)) = (&status.details, header) {
            let [name, group, kind, uid] = Default::default();
            status.details = Some(StatusDetails {
                name,
                group,
                kind,
                uid,
                causes: Vec::new(),
                retry_after_seconds,
            });
        }
        Err(Error::Api(status.boxed()))
    }

    fn post_params(&self) -> PostParams {
        PostParams { field_manager: Some(self.field_manager.to_string()), dry_run: false }
    }

    fn of_object(&self, object: &ObjectName) -> Request {
        Request::new((self.url)(object.namespace()))
    }

    /// Not `Client::request`, which logs a body that does not decode, even a Secret's.
    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T> {
        serde_json::from_str(&self.text(request).await?).map_err(Error::SerdeError)
    }

    async fn text(&self, request: Built) -> Result<String> {
        let reply = self.client.request_text(request.map_err(Error::BuildRequest)?);
        let Some(timeout) = self.timeout else { return reply.await };
        tokio::time::timeout(timeout, reply).await.map_err(|late| Error::Service(late.into()))?
    }
}

type Built = Result<http::Request<Vec<u8>>, request::Error>;

pub(crate) fn unless_gone<T>(reply: Result<T>) -> Result<Option<T>> {
    match reply {
        Err(error) if has_status(&error, &[NOT_FOUND]) => Ok(None),
        reply => reply.map(Some),
    }
}
