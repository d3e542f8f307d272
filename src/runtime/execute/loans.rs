use kube_client::Api;
use kube_core::Resource;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Executor, Failure, Failures,
    endpoint::Run,
    failure::{FailureLog, NOT_FOUND},
};
use crate::{
    data::meta::ObjectName,
    rules::loan::{Plan, Step},
};

/// Gives back and borrows what a loan plan says to. Needs `patch` on the objects.
///
/// Each loan is tried as a dry run first, and is not made if the API server would
/// [alter an override](Step::verify). Each request goes to the object's own namespace. On success
/// for a terminating holder, none of the plan's objects is borrowed any more.
///
/// # Errors
/// The plan's own errors, and any patch that fails, except on an object that is gone.
pub async fn loan<K: Resource + Clone + Serialize + DeserializeOwned>(
    objects: &Api<K>,
    plan: Plan<K>,
) -> Result<(), Failures> {
    Executor::default().loan(objects, plan).await
}

impl Executor {
    /// [`loan`], under this field manager.
    ///
    /// # Errors
    /// As for that function.
    pub async fn loan<K: Resource + Clone + Serialize + DeserializeOwned>(
        &self,
        objects: &Api<K>,
        plan: Plan<K>,
    ) -> Result<(), Failures> {
        let (endpoint, mut log) = (self.endpoint(objects), FailureLog::default());
        for Step { object, patch, changed_by_others } in &plan.give_back {
            let name = ObjectName::of(&**object);
            for field in changed_by_others {
                tracing::info!(object = %name, %field, "not restoring a field that someone else changed");
            }
            let reply = endpoint.patch::<K>(&name, patch, Run::Real).await;
            let reply = reply.map_err(|error| Failure::request("give back", &name, error));
            log.settle("give back", &**object, &[NOT_FOUND], reply);
        }
        for step in &plan.borrow {
            let name = ObjectName::of(&*step.object);
            let mut reply = endpoint.patch(&name, &step.patch, Run::Dry).await;
            if let Ok(preview) = &reply {
                if let Err(altered) = step.verify(preview) {
                    log.fail(altered);
                    continue;
                }
                reply = endpoint.patch(&name, &step.patch, Run::Real).await;
            }
            let reply = reply.map_err(|error| Failure::request("borrow", &name, error));
            log.settle("borrow", &*step.object, &[NOT_FOUND], reply);
        }
        plan.errors.into_iter().for_each(|error| log.fail(error));
        log.close()
    }
}
