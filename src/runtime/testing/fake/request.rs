//! From HTTP to the store.

use http::{Method, Request, Response, header::CONTENT_TYPE};
use json_patch::{Patch, PatchOperation};
use kube_client::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::store::{Reply, Store, refusal};
use crate::{
    data::selector::Selector,
    runtime::{watch::decode::Metadata, write::endpoint::Run},
};

/// What a URL refers to.
pub(super) struct Target {
    /// The group, version and plural.
    pub collection: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<String>,
    pub run: Run,
    is_list: bool,
    is_supported: bool,
}

impl Target {
    pub fn parse(path: &str, query: &str) -> Self {
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let api_length = if segments.first() == Some(&"api") { 2 } else { 3 };
        let (api, rest) = segments.split_at(api_length.min(segments.len()));
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let mut target = Self {
            collection: [api, &rest[..rest.len().min(1)]].concat().join("/"),
            namespace: namespace.map(str::to_owned),
            name: rest.get(1).map(|&name| name.to_owned()),
            labels: None,
            run: Run::Real,
            is_list: rest.len() == 1,
            is_supported: matches!(rest, [_] | [_, _] | [_, _, "status"]),
        };
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match (&*key, value.strip_prefix("metadata.name=")) {
                ("labelSelector", _) => target.labels = Some(value.into_owned()),
                ("fieldSelector", Some(name)) => target.name = Some(name.to_owned()),
                ("fieldSelector" | "watch", _) => target.is_supported = false,
                ("dryRun", _) => target.run = Run::Dry,
                _ => {}
            }
        }
        target
    }

    pub fn selects(&self, collection: &str, object: &Value) -> bool {
        let is = |field: &str, wanted: &Option<String>| {
            wanted.as_deref().is_none_or(|wanted| object["metadata"][field] == wanted)
        };
        let has_labels = |text: &str| {
            let (selector, object) = (text.parse::<Selector>(), Metadata::of_reply(object.clone()));
            selector.is_ok_and(|selector| object.is_ok_and(|object| selector.matches(&object)))
        };
        self.collection == collection
            && is("namespace", &self.namespace)
            && is("name", &self.name)
            && self.labels.as_deref().is_none_or(has_labels)
    }
}

pub(super) async fn answer(store: &Mutex<Store>, request: Request<Body>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await.ok().and_then(|it| serde_json::from_slice(&it).ok());
    let target = Target::parse(head.uri.path(), head.uri.query().unwrap_or_default());
    let is_json_patch =
        head.headers.get(CONTENT_TYPE).is_some_and(|it| it == "application/json-patch+json");

    let (store, body): (_, Value) = (&mut *store.lock(), body.unwrap_or_default());
    let reply = match (&head.method, target.is_list) {
        _ if !target.is_supported => None,
        (&Method::GET, true) => Some(Ok(json!({"metadata": {}, "items": store.list(&target)}))),
        (&Method::GET, false) => Some(store.get(&target)),
        (&Method::POST, true) => Some(store.create(&target, body)),
        (&Method::PUT, false) => Some(store.update(&target, |_| Ok(body))),
        (&Method::PATCH, false) if is_json_patch => {
            Some(store.update(&target, |it| patch(it, body)))
        }
        (&Method::PATCH, false) => Some(store.update(&target, |mut object| {
            json_patch::merge(&mut object, &body);
            Ok(object)
        })),
        (&Method::DELETE, false) => Some(store.delete(&target, &body["preconditions"]["uid"])),
        _ => None,
    };
    let unsupported =
        || Err(refusal(405, "MethodNotAllowed", &format!("{} {}", head.method, head.uri)));
    let (code, body) = match reply.unwrap_or_else(unsupported) {
        Ok(object) => (200, object),
        Err(status) => (status.code, json!(status)),
    };
    let mut response = Response::new(Body::from(body.to_string().into_bytes()));
    *response.status_mut() = code.try_into().unwrap_or_default();
    response
}

fn patch(mut object: Value, patch: Value) -> Reply {
    let invalid = |error: &dyn std::fmt::Display| refusal(422, "Invalid", &error.to_string());
    for operation in serde_json::from_value::<Patch>(patch).map_err(|it| invalid(&it))?.0 {
        // To the API server, an absent member is `null`.
        if let PatchOperation::Test(test) = &operation
            && test.value.is_null()
            && test.path.resolve(&object).is_err()
        {
            continue;
        }
        json_patch::patch(&mut object, &[operation]).map_err(|it| invalid(&it))?;
    }
    Ok(object)
}
