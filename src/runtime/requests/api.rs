//! [`KindApi`] reads objects of one kind from the API server, and sends the writes that `Endpoint`
//! builds. It adds timeouts, and redacts errors about Secrets.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{Client, Error, Result, client::Body};
use kube_core::{
    DynamicObject, ObjectMeta, Request, Resource, TypeMeta, params::GetParams, request,
};
use kube_runtime::watcher;
use serde::de::{self, DeserializeOwned};
use serde_json::{Value, json};

use super::tracker::REPLY_TIMEOUT;
use crate::{
    object::{MetaExt, ObjectName, syntax::is_dns_label},
    runtime::protocol::{
        Bare, Decoded, Decoder, Fault, MAX_FRAME, Metadata, Refusal, Undecodable, Watchable,
        is_removed, is_secrets, once, read_by_name, redact, status_of, unless_refused,
    },
};

/// A client for one kind, like kube's `Api`, but for any namespace. Clones are cheap.
#[derive(Clone)]
pub(crate) struct KindApi {
    client: Client,
    url: Arc<UrlWithin>,
    /// The `apiVersion` and `kind`, which the list items of a built-in kind leave out.
    types: Arc<TypeMeta>,
}

/// Returns the URL path of the kind's collection in one namespace, or for `None` in all.
type UrlWithin = dyn Fn(Option<&str>) -> String + Send + Sync;

/// A request as kube's builders return it.
pub(super) type Built = Result<http::Request<Vec<u8>>, request::Error>;

impl KindApi {
    pub fn new<K: Resource + 'static>(client: Client, dyntype: K::DynamicType) -> Self {
        let types = TypeMeta {
            api_version: K::api_version(&dyntype).into(),
            kind: K::kind(&dyntype).into(),
        };
        let url = Arc::new(move |namespace: Option<&str>| K::url_path(&dyntype, namespace));
        Self { client, url, types: Arc::new(types) }
    }

    /// Returns a client for another `api_version` of the kind, if in the same non-core group.
    pub fn at_version(&self, api_version: &str) -> Option<Self> {
        let (group, version) = api_version.rsplit_once('/')?;
        let collection = (self.url)(None);
        let (ours, _) = collection.strip_prefix(&format!("/apis/{group}/"))?.split_once('/')?;
        let [from, to] = [ours, version].map(|version| format!("/apis/{group}/{version}/"));
        let url = Arc::clone(&self.url);
        let url = Arc::new(move |namespace: Option<&str>| url(namespace).replacen(&from, &to, 1));
        let types = TypeMeta { api_version: api_version.to_owned(), kind: self.types.kind.clone() };
        is_dns_label(version).then(|| Self {
            url,
            types: Arc::new(types),
            client: self.client.clone(),
        })
    }

    /// Reads an object's metadata from etcd, not from the server's cache. Needs `get`.
    pub async fn get_metadata(&self, object: &ObjectName) -> Result<Metadata> {
        let request = self.request_for(object).get_metadata(object.name(), &GetParams::default());
        self.parse(&self.send(request).await?)
    }

    /// Reads a whole object from etcd, or `None` if it does not exist. Needs `get`.
    pub async fn get<T: DeserializeOwned>(&self, object: &ObjectName) -> Result<Option<T>> {
        let request = self.request_for(object).get(object.name(), &GetParams::default());
        let reply = unless_refused(self.send(request).await, Refusal::NotFound)?;
        reply.map(|reply| self.parse(&reply)).transpose()
    }

    /// Reads an object with the `list` verb, or `None` if it does not exist. The result is no older
    /// than the resource version `at_least`, and without one it is the latest.
    pub async fn read<K: Watchable>(
        &self,
        object: &ObjectName,
        at_least: Option<&str>,
        decoder: &Decoder<K>,
    ) -> Result<Option<Decoded<K>>> {
        let (client, name) = (&self.client, object.name());
        let read_at = |version| {
            read_by_name(client.clone(), (self.url)(object.namespace()), name, version, decoder)
        };
        let read = match read_at(at_least).await {
            // This API server lags behind the one that the watch uses, or etcd was restored.
            Err(fault) if fault.is_expiry() => read_at(None).await,
            read => read,
        };
        Ok(self.unless_removed(read).await?.flatten())
    }

    /// [Reads](Self::read) an object as JSON, with every field that the server has.
    pub async fn read_json(
        &self,
        object: &ObjectName,
        at_least: Option<&str>,
    ) -> Result<Option<Value>> {
        let read = self.read(object, at_least, &Decoder::<DynamicObject>::lossless()).await?;
        let Some(decoded) = read.and_then(Decoded::into_result) else { return Ok(None) };
        let undecodable = |bad: Arc<Undecodable>| {
            self.redacted(Error::SerdeError(de::Error::custom(&bad.reason)))
        };
        let mut document = Arc::unwrap_or_clone(decoded.map_err(undecodable)?);
        document.types.get_or_insert_with(|| TypeMeta::clone(&self.types));
        Ok(Some(json!(document)))
    }

    /// Reads the latest version of an object as JSON.
    pub async fn latest_json(&self, object: &ObjectName) -> Result<Option<Value>> {
        self.read_json(object, None).await
    }

    /// Reads the latest metadata of the object with this name and `uid`, or `None` if it is gone.
    pub async fn metadata_by_uid(
        &self,
        object: &ObjectName,
        uid: Option<&str>,
    ) -> Result<Option<ObjectMeta>> {
        Ok(self.metadata_by_name(object).await?.filter(|meta| meta.uid() == uid))
    }

    /// Reads the latest metadata of whichever object has this name.
    pub async fn metadata_by_name(&self, object: &ObjectName) -> Result<Option<ObjectMeta>> {
        let read = self.read(object, None, &Decoder::<Bare>::new()).await?;
        Ok(read.map(|decoded| decoded.meta().clone()))
    }

    /// Calls `each` with every object of a consistent list. Returns whether the kind is served.
    pub async fn list<K: Watchable>(
        &self,
        namespace: Option<&str>,
        selectors: watcher::Config,
        decoder: &Decoder<K>,
        each: impl FnMut(Decoded<K>),
    ) -> Result<bool> {
        let listed =
            once::list(self.client.clone(), (self.url)(namespace), selectors, decoder, each);
        Ok(self.unless_removed(Box::pin(listed).await).await?.is_some())
    }

    /// Turns a 404 into `None` only if discovery lacks the kind: a wrong API version is a 404 too.
    async fn unless_removed<T>(&self, read: Result<T, Fault>) -> Result<Option<T>> {
        if read.as_ref().is_err_and(Fault::is_not_found)
            && with_timeout(
                REPLY_TIMEOUT,
                is_removed(&self.client, &(self.url)(None), &self.types.kind),
            )
            .await?
        {
            return Ok(None);
        }
        Ok(Some(read?))
    }

    /// Fails if the kind has a CustomResourceDefinition. A CRD that serves no version is missing
    /// from discovery, but still has its objects.
    pub async fn check_undefined(&self) -> Result<()> {
        let collection = (self.url)(None);
        let ["", "apis", group, .., plural] = collection.split('/').collect::<Vec<_>>()[..] else {
            return Ok(());
        };
        let name = format!("{plural}.{group}");
        let definitions = Request::new(CustomResourceDefinition::url_path(&(), None));
        let request = definitions.get_metadata(&name, &GetParams::default());
        if unless_refused(self.send(request).await, Refusal::NotFound)?.is_some() {
            return Err(Error::Service(format!("the server serves no version of {name}").into()));
        }
        Ok(())
    }

    /// Returns kube's request builder for the collection that `object` is in.
    pub(super) fn request_for(&self, object: &ObjectName) -> Request {
        Request::new((self.url)(object.namespace()))
    }

    /// Sends `request` and returns the reply's body. kube's `Client::request` would log that body,
    /// even a Secret's.
    pub(super) async fn send(&self, request: Built) -> Result<Bytes> {
        self.send_body(request.map_err(Error::BuildRequest)?.map(Body::from)).await
    }

    /// As `send`, for a request that already has kube's `Body`.
    pub(super) async fn send_body(&self, request: http::Request<Body>) -> Result<Bytes> {
        with_timeout(REPLY_TIMEOUT, self.exchange(request)).await
    }

    async fn exchange(&self, request: http::Request<Body>) -> Result<Bytes> {
        let reply = self.client.send(request).await?;
        if !reply.status().is_success() {
            return Err(self.redacted(Error::Api(status_of(reply).await.boxed())));
        }
        let body = Limited::new(reply.into_body(), MAX_FRAME);
        Ok(body.collect().await.map_err(Error::Service)?.to_bytes())
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, reply: &[u8]) -> Result<T> {
        serde_json::from_slice(reply).map_err(|error| self.redacted(Error::SerdeError(error)))
    }

    /// Redacts an error about Secrets. Every error that quotes a reply must pass through here, or
    /// through `Connection`, as those of `read` and `list` do.
    fn redacted(&self, error: Error) -> Error {
        if is_secrets(&(self.url)(None)) { redact(error) } else { error }
    }
}

/// Gives up on `reply` after `limit`, since kube's client by default waits for minutes or forever.
pub(crate) async fn with_timeout<T>(
    limit: Duration,
    reply: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(limit, reply).await.map_err(|late| Error::Service(late.into()))?
}
