pub(crate) mod copies;
pub(crate) mod visit;

use kube_client::Api;
use kube_core::Resource;
use serde::{Serialize, de::DeserializeOwned};

use self::visit::Visit;
use super::{
    Executor, Failure, Failures, concurrently,
    endpoint::{Endpoint, Run, unless_gone},
    failure::FailureLog,
};
use crate::{
    data::meta::ObjectName,
    rules::loan::{Plan, Step},
};

/// Gives back and borrows what a loan plan says to. Needs `patch` on the objects.
/// [`Loans::sync`](crate::runtime::Loans::sync) does this and the steps around it, and also
/// survives a record being wiped, which here is an error.
///
/// Up to 16 objects are handled at a time. Each is read from the server and decided on again, so
/// nothing that the cache or the Rust type left out is lost. A dry run shows what else the server
/// would change, which is saved and restored too. A return also hands the fields back to their
/// earlier managers. On success for a terminating holder, none of the plan's objects is borrowed any
/// more.
///
/// A step whose patch you have edited is sent as it is, after a dry run that
/// [verifies](Step::verify) it.
///
/// # Errors
/// The plan's own errors, and any request that fails, except on an object that is gone.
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
        mut plan: Plan<K>,
    ) -> Result<(), Failures> {
        let (endpoint, mut log) = (self.endpoint(objects), FailureLog::default());
        let visit = |intent, object: &K| {
            Visit::new(&endpoint, intent, ObjectName::of(object), object.meta().uid.clone()).run()
        };
        let (mut visits, mut edited) = (Vec::new(), Vec::new());
        for step in plan.give_back.iter().chain(&plan.borrow) {
            if step.patch == step.basis.patch {
                visits.push(visit(&step.basis.intent, &step.object));
            } else {
                edited.push(send_as_it_is(&endpoint, step));
            }
        }
        let errors = std::mem::take(&mut plan.errors);
        let unconfirmed = errors.iter().filter_map(|error| plan.unconfirmed.get(&error.object));
        for (object, intent) in unconfirmed {
            visits.push(visit(intent, object));
        }

        concurrently(visits).await.into_iter().for_each(|outcome| _ = log.check(outcome));
        concurrently(edited).await.into_iter().for_each(|outcome| _ = log.check(outcome));
        let confirmed = errors.into_iter().filter(|it| !plan.unconfirmed.contains_key(&it.object));
        confirmed.for_each(|error| log.fail(error));
        log.close()
    }
}

async fn send_as_it_is<K: Resource + Serialize + DeserializeOwned>(
    endpoint: &Endpoint,
    step: &Step<K>,
) -> Result<(), Failure> {
    let name = ObjectName::of(&*step.object);
    let fail = |error| Failure::request("patch", &name, error);
    let preview = unless_gone(endpoint.patch(&name, &step.patch, Run::Dry).await).map_err(fail)?;
    preview.map_or(Ok(()), |preview| step.verify(&preview))?;
    unless_gone(endpoint.patch::<K>(&name, &step.patch, Run::Real).await).map(drop).map_err(fail)
}
