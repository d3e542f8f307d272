use json_patch::Patch;
use kube_client::{Api, Client, Error, Result};
use kube_core::{
    ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta, Request, Resource,
    params::{self, GetParams, PatchParams},
    subresource::EvictParams,
};
use serde::de::DeserializeOwned;

use crate::data::{meta::MetaExt, owner::Owner};

/// An `Api` that is not tied to one namespace.
///
/// A plan can span namespaces. Sent through the `Api` as it is, a request for another namespace
/// would get a 404, which plans take to mean that the object is gone.
pub(super) struct Endpoint {
    client: Client,
    url: String,
    /// `None` for a kind that overrides `Resource::url_path`, whose URL is then used as it is.
    resource: Option<ApiResource>,
}

impl Endpoint {
    pub fn of<K: Resource + Clone>(api: &Api<K>) -> Self {
        // An `Api` keeps its group, version and plural only in its URL.
        let segments: Vec<&str> = api.resource_url().split('/').collect();
        let parts = match segments[..] {
            ["", "apis", group, version, .., plural] => Some((group, version, plural)),
            ["", "api", version, .., plural] => Some(("", version, plural)),
            _ => None,
        };
        let resource = parts.map(|(group, version, plural)| {
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural)
        });
        Self { client: api.clone().into_client(), url: api.resource_url().to_owned(), resource }
    }

    /// Reads from the API server's storage, not from its cache.
    pub async fn read(&self, owner: &Owner) -> Result<PartialObjectMeta> {
        let request =
            self.within(owner.namespace()).get_metadata(owner.name(), &GetParams::default());
        self.client.request(request.map_err(Error::BuildRequest)?).await
    }

    pub async fn patch<K: Resource + DeserializeOwned>(
        &self,
        object: &K,
        patch: &Patch,
        params: &PatchParams,
    ) -> Result<K> {
        let (meta, patch) = (object.meta(), params::Patch::<()>::Json(patch.clone()));
        let request = self.within(meta.namespace()).patch(name(object), params, &patch);
        self.client.request(request.map_err(Error::BuildRequest)?).await
    }

    /// Any 2xx is a success, whatever its body.
    pub async fn evict(&self, pod: &impl Resource, params: &EvictParams) -> Result<()> {
        let request = self.within(pod.meta().namespace()).evict(name(pod), params);
        self.client.request_text(request.map_err(Error::BuildRequest)?).await.map(drop)
    }

    fn within(&self, namespace: Option<&str>) -> Request {
        let url = self.resource.as_ref().map(|it| DynamicObject::url_path(it, namespace));
        Request::new(url.unwrap_or_else(|| self.url.clone()))
    }
}

fn name(object: &impl Resource) -> &str {
    object.meta().name().unwrap_or_default()
}
