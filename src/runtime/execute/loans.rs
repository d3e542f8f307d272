use kube_client::Api;
use kube_core::{Resource, params::PatchParams};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Failures,
    endpoint::Endpoint,
    failure::{Ledger, NOT_FOUND},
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
    let (endpoint, mut ledger) = (Endpoint::of(objects), Ledger::default());
    let (for_real, dry_run) = (PatchParams::default(), PatchParams::default().dry_run());

    for Step { object, patch, changed_by_others } in &plan.give_back {
        for field in changed_by_others {
            let object = ObjectName::of(&**object);
            tracing::info!(%object, %field, "not restoring a field that someone else changed");
        }
        let reply = endpoint.patch(&**object, patch, &for_real).await;
        ledger.settle("give back", &**object, &[NOT_FOUND], reply);
    }
    for step in &plan.borrow {
        let (object, patch) = (&*step.object, &step.patch);
        let mut reply = endpoint.patch(object, patch, &dry_run).await;
        if let Ok(preview) = &reply {
            if let Err(altered) = step.verify(preview) {
                ledger.fail(altered);
                continue;
            }
            reply = endpoint.patch(object, patch, &for_real).await;
        }
        ledger.settle("borrow", object, &[NOT_FOUND], reply);
    }
    plan.errors.into_iter().for_each(|error| ledger.fail(error));
    ledger.close()
}
