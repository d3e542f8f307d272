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
    let mut visits = Vec::new();
    let mut edited = Vec::new();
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

    for outcome in concurrently(visits).await {
        log.check(outcome);
    }
    for outcome in concurrently(edited).await {
        log.check(outcome);
    }
    for error in errors {
        if !plan.unconfirmed.contains_key(&error.object) {
            log.fail(error);
        }
    }
    log.close()
}

async fn send_as_it_is<K: Resource + Serialize + DeserializeOwned>(
    endpoint: &Endpoint,
    step: &Step<K>,
) -> Result<(), Failure> {
    let name = ObjectName::of(&*step.object);
    let fail = |error| Failure::request("patch", &name, error);
    let preview = unless_gone(endpoint.patch(&name, &step.patch, Run::Dry).await).map_err(fail)?;
    if let Some(preview) = preview {
        step.verify(&preview)?;
    }
    unless_gone(endpoint.patch::<K>(&name, &step.patch, Run::Real).await).map(drop).map_err(fail)
}
