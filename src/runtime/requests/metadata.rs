use kube_core::ObjectMeta;
use serde::{Serialize, de::IgnoredAny};

use super::{
    endpoint::{Endpoint, Run},
    failure::Failure,
    reply::{Refusal, is_refused},
};
use crate::object::{
    MetaExt, ObjectName,
    patch::{guarded, set_metadata},
};

/// Replaces a `field` of the metadata, such as the finalizers. Returns `false` if the object is gone or has
/// changed, in which case its watch has an event to come.
pub(crate) async fn replace_metadata(
    endpoint: &Endpoint,
    object: &ObjectMeta,
    field: &str,
    value: impl Serialize,
) -> Result<bool, Failure> {
    let name = ObjectName::of_metadata(object);
    let fail = |error| Failure::request("patch the metadata of", &name, error);
    let patch = guarded(object, [set_metadata(field, &value)]);
    match endpoint.patch::<IgnoredAny>(&name, &patch, Run::Real).await {
        Ok(_) => Ok(true),
        Err(error) if is_refused(&error, &[Refusal::Conflict]) => Ok(false),
        // The 404 may be about the object's namespace or its kind.
        Err(error) if is_refused(&error, &[Refusal::Gone]) => {
            match endpoint.metadata(&name, object.uid()).await.map_err(fail)? {
                Some(_) => Err(fail(error)),
                None => Ok(false),
            }
        }
        Err(error) => Err(fail(error)),
    }
}
