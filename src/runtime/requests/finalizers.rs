use kube_core::ObjectMeta;
use serde::de::IgnoredAny;

use super::{
    endpoint::{Endpoint, Run},
    failure::Failure,
    reply::{Refusal, is_refused},
};
use crate::object::{
    ObjectName,
    patch::{guarded, set_metadata},
};

/// Returns `false` if the owner has changed, in which case its newer version is reconciled next.
pub(crate) async fn set_finalizers(
    owners: &Endpoint,
    owner: &ObjectMeta,
    finalizers: &[String],
) -> Result<bool, Failure> {
    let name = ObjectName::of_metadata(owner);
    let patch = guarded(owner, [set_metadata("finalizers", &finalizers)]);
    match owners.patch::<IgnoredAny>(&name, &patch, Run::Real).await {
        Ok(_) => Ok(true),
        Err(error) if is_refused(&error, &[Refusal::Conflict, Refusal::Gone]) => Ok(false),
        Err(error) => Err(Failure::request("set the finalizers of", &name, error)),
    }
}
