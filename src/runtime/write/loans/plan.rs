//! Carrying out a pure loan plan, with no holder to keep copies.

use kube_core::Resource;
use serde::{Serialize, de::DeserializeOwned};

use super::visit::Visit;
use crate::{
    data::meta::ObjectName,
    rules::loan::{Plan, Step},
    runtime::write::{
        concurrently::concurrently,
        endpoint::{Endpoint, Run},
        failure::{Failure, FailureLog, Failures},
        reply::unless_gone,
    },
};

pub(crate) async fn send_loan<K: Resource + Serialize + DeserializeOwned>(
    endpoint: &Endpoint,
    mut plan: Plan<K>,
) -> Result<(), Failures> {
    let mut log = FailureLog::default();
    let visit = |intent, object: &K| {
        Visit::new(endpoint, intent, ObjectName::of(object), object.meta().uid.clone()).run()
    };
    let (mut visits, mut edited) = (Vec::new(), Vec::new());
    for step in plan.give_back.iter().chain(&plan.borrow) {
        if step.patch == step.basis.patch {
            visits.push(visit(&step.basis.intent, &step.object));
        } else {
            edited.push(send_as_it_is(endpoint, step));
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
