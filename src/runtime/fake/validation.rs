//! The fake cluster's error statuses, and its checks of names, labels and immutable fields.

use std::fmt::Display;

use kube_core::{
    ObjectMeta, Status,
    response::{StatusCause, StatusDetails},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{store::set, target::Collection};
use crate::object::syntax::{is_dns_label, is_label_value, is_qualified_name, is_subdomain};

pub(super) fn check_name(collection: &Collection, name: &str) -> Answer<()> {
    let is_valid = match (&*collection.group, &*collection.plural) {
        ("", "namespaces" | "services") | ("apps", "statefulsets") => is_dns_label(name),
        ("batch", "jobs") => is_subdomain(name) && name.len() <= 63,
        ("batch", "cronjobs") => is_subdomain(name) && name.len() <= 52,
        ("rbac.authorization.k8s.io" | "certificates.k8s.io", _)
        | ("" | "events.k8s.io", "events")
        | ("networking.k8s.io", "ipaddresses")
        | ("policy", _) => !name.contains(['/', '%']) && !matches!(name, "." | ".."),
        _ => is_subdomain(name),
    };
    if is_valid {
        Ok(())
    } else {
        Err(invalid_field("metadata.name", &format!("the value {name:?}")))
    }
}

pub(super) fn check_labels(path: &str, meta: &ObjectMeta) -> Answer<()> {
    for (key, value) in meta.labels.iter().flatten() {
        if !is_qualified_name(key) || !is_label_value(value) {
            return Err(invalid_field(
                &format!("{path}.labels"),
                &format!("the label {key}={value}"),
            ));
        }
    }
    let mut keys = meta.annotations.iter().flatten().map(|(key, _)| key);
    match keys.find(|key| !is_qualified_name(&key.to_lowercase())) {
        Some(key) => Err(invalid_field(&format!("{path}.annotations"), &format!("the key {key}"))),
        None => Ok(()),
    }
}

pub(super) fn check_template(collection: &Collection, object: &Value) -> Answer<()> {
    let template = &object["spec"]["template"]["metadata"];
    if collection.is_custom() || template.is_null() {
        return Ok(());
    }
    check_labels("spec.template", &ObjectMeta::deserialize(template).map_err(bad_request)?)
}

/// Refuses a change to an immutable field.
pub(super) fn check_change(collection: &Collection, old: &Value, new: &Value) -> Answer<()> {
    let has_cluster_ip =
        |object: &Value| object["spec"]["clusterIP"].as_str().is_some_and(|ip| !ip.is_empty());
    let immutable: &[&str] = match (&*collection.group, &*collection.plural) {
        ("apps", "deployments" | "replicasets" | "daemonsets") => {
            &["spec.selector.matchLabels", "spec.selector.matchExpressions"]
        }
        ("apps", "statefulsets") => &[
            "spec.selector.matchLabels",
            "spec.selector.matchExpressions",
            "spec.serviceName",
            "spec.volumeClaimTemplates",
        ],
        ("batch", "jobs") if old["spec"]["suspend"] != true => &["spec.template"],
        ("", "services") if has_cluster_ip(old) && has_cluster_ip(new) => &["spec.clusterIP"],
        ("", "persistentvolumeclaims") => &["spec.accessModes"],
        ("", "configmaps" | "secrets") if old["immutable"] == true => {
            &["immutable", "data", "binaryData"]
        }
        ("", "pods") => &["spec.volumes", "spec.containers"],
        ("rbac.authorization.k8s.io", "rolebindings" | "clusterrolebindings") => &["roleRef"],
        _ => &[],
    };
    match immutable.iter().find(|field| immutable_part(old, field) != immutable_part(new, field)) {
        Some(field) => Err(invalid_field(field, "a change")),
        None => Ok(()),
    }
}

fn immutable_part(object: &Value, field: &str) -> Value {
    let mut part = field.split('.').fold(object, |parent, member| &parent[member]).clone();
    // A container's image is the one part of it that an update may change.
    if let ("spec.containers", Some(containers)) = (field, part.as_array_mut()) {
        containers.iter_mut().for_each(|container| set(container, "image", Value::Null));
    }
    // The server keeps no empty lists or maps.
    if part == json!([]) || part == json!({}) { Value::Null } else { part }
}

fn invalid_field(field: &str, what: &str) -> Box<Status> {
    with_cause(*invalid(format_args!("{what} in {field}")), "FieldValueInvalid", field)
}

pub(crate) type Answer<T = Value> = Result<T, Box<Status>>;

pub(crate) const UNSUPPORTED: u16 = 405;

pub(crate) fn refusal(code: u16, reason: &str, about: impl Display) -> Box<Status> {
    let message = format!("the fake cluster refuses {about}: {reason}");
    Status::failure(&message, reason).with_code(code).boxed()
}

pub(super) fn with_cause(status: Status, reason: &str, field: &str) -> Box<Status> {
    let cause =
        StatusCause { reason: reason.into(), message: status.message.clone(), field: field.into() };
    let details = StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: vec![cause],
        retry_after_seconds: 0,
    };
    status.with_details(details).boxed()
}

pub(super) fn invalid(about: impl Display) -> Box<Status> {
    refusal(422, "Invalid", about)
}

pub(super) fn bad_request(about: impl Display) -> Box<Status> {
    refusal(400, "BadRequest", about)
}

pub(super) fn conflict(about: impl Display) -> Box<Status> {
    refusal(409, "Conflict", about)
}

/// A 405 for a feature that the fake lacks. It is logged too, as a controller may swallow it.
pub(super) fn unsupported(what: impl Display) -> Box<Status> {
    tracing::error!("the fake cluster does not implement {what}");
    refusal(UNSUPPORTED, "MethodNotAllowed", format_args!("{what}, which it does not implement"))
}
