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
    resource: ApiResource,
}

impl Endpoint {
    pub fn of<K: Resource + Clone>(api: &Api<K>) -> Self {
        // An `Api` keeps its group, version and plural only in its URL.
        let segments: Vec<&str> = api.resource_url().split('/').collect();
        let (group, version, plural) = match segments[..] {
            ["", "apis", group, version, .., plural] => (group, version, plural),
            ["", "api", version, .., plural] => ("", version, plural),
            // No such URL exists, so requests fail.
            _ => ("", "", ""),
        };
        let kind = GroupVersionKind::gvk(group, version, "");
        Self {
            client: api.clone().into_client(),
            resource: ApiResource::from_gvk_with_plural(&kind, plural),
        }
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
        Request::new(DynamicObject::url_path(&self.resource, namespace))
    }
}

fn name(object: &impl Resource) -> &str {
    object.meta().name().unwrap_or_default()
}
