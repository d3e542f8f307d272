//! The fake cluster's HTTP layer: routes each request to the store, by method and subresource.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::{Method, Request, Response, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::StreamBody;
use json_patch::{Patch, PatchOperation};
use kube_client::{Client, client::Body};
use kube_core::Status;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    collector::{collect, delete},
    discovery::discover,
    ownership::{Operation, apply},
    schema::Schema,
    store::Store,
    subresources::{evict, read_scale, write_scale},
    target::Target,
    update::{create, update},
    validation::{Answer, bad_request, conflict, invalid, refusal, unsupported},
    watch::watch,
};

const APPLY: &str = "application/apply-patch+yaml";

pub(crate) type Reply = Response<BoxStream<'static, Bytes>>;

/// A client whose requests, with their bodies read, go to `answer`.
pub(crate) fn client<F>(answer: impl Fn(Request<Bytes>) -> F + Clone + Send + 'static) -> Client
where
    F: Future<Output = Result<Reply, std::io::Error>> + Send,
{
    let service = tower::service_fn(move |request: Request<Body>| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            let reply = answer(Request::from_parts(head, body)).await?;
            let frame = |chunk| Ok::<_, Infallible>(Frame::data(chunk));
            Ok::<_, tower::BoxError>(reply.map(|chunks| StreamBody::new(chunks.map(frame))))
        }
    });
    Client::new(service, "default")
}

/// Serves one request, and collects any garbage that it leaves before replying.
pub(crate) fn answer(store: &Arc<Mutex<Store>>, request: &Request<Bytes>) -> Reply {
    if let Some(discovered) = discover(&store.lock(), request.uri().path()) {
        return discovered.map_or_else(|status| refused(&status), |body| with_body(200, &body));
    }
    let target = Target::parse(request.uri().path(), request.uri().query().unwrap_or_default());
    let reply = target.and_then(|target| {
        store.lock().check_installed(&target.collection)?;
        if target.parameter("watch") == Some("true") {
            return watch(store, target).map(Response::new);
        }
        let store = &mut *store.lock();
        let version = store.version;
        let was_absent = store.get(&target.key()).is_err();
        let object = route(store, &target, request)?;
        if store.version != version {
            collect(store)?;
        }
        let is_created =
            request.method() == Method::POST || (request.method() == Method::PATCH && was_absent);
        Ok(with_body(if is_created { 201 } else { 200 }, &object))
    });
    reply.unwrap_or_else(|status| refused(&status))
}

pub(crate) fn refused(status: &Status) -> Reply {
    let mut body = json!(status);
    body["kind"] = json!("Status");
    with_body(status.code, &body)
}

fn with_body(code: u16, body: &Value) -> Reply {
    let mut reply = Response::new(stream::iter([body.to_string().into()]).boxed());
    *reply.status_mut() = code.try_into().unwrap_or_default();
    reply
}

fn route(store: &mut Store, target: &Target, request: &Request<Bytes>) -> Answer {
    let body = match &request.body()[..] {
        b"" => json!({}),
        text => serde_json::from_slice(text).map_err(bad_request)?,
    };
    let content_type = request
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    match (request.method(), &target.name, target.subresource.as_deref()) {
        (&Method::GET, None, _) => store.list(target),
        (&Method::POST, None, _) => create(store, target, body, &Operation::Update),
        (&Method::DELETE, None, _) => {
            let selected = store.selected(target);
            let deleted = selected.iter().map(|(key, _)| delete(store, key, &body));
            Ok(json!({"metadata": {}, "items": deleted.collect::<Answer<Vec<_>>>()?}))
        }
        (&Method::GET, _, None | Some("status")) => {
            store.get(&target.key()).map(Arc::unwrap_or_clone)
        }
        (&Method::PUT, _, None | Some("status")) => replace(store, target, body),
        (&Method::PATCH, _, None | Some("status")) if content_type == APPLY => {
            server_side_apply(store, target, &body)
        }
        (&Method::PATCH, _, None | Some("status")) => {
            let object = Arc::unwrap_or_clone(store.get(&target.key())?);
            update(store, target, patched(object, target, content_type, &body)?, &Operation::Update)
        }
        (&Method::GET, _, Some("scale")) => read_scale(store, target),
        (&Method::PUT, _, Some("scale")) => write_scale(store, target, &body),
        (&Method::PATCH, _, Some("scale")) if content_type != APPLY => {
            let scale = patched(read_scale(store, target)?, target, content_type, &body)?;
            write_scale(store, target, &scale)
        }
        (&Method::DELETE, _, None) => {
            let deleted = delete(store, &target.key(), &body)?;
            let is_gone = store.get(&target.key()).is_err();
            // The API server returns a deleted pod itself, and a `Status` for most other kinds.
            Ok(if is_gone && !target.collection.is_pods() {
                json!({"kind": "Status", "apiVersion": "v1", "status": "Success"})
            } else {
                deleted
            })
        }
        (&Method::POST, _, Some("eviction")) if target.collection.is_pods() => {
            evict(store, target, &body)
        }
        (method, ..) => Err(unsupported(format_args!("{method} {}", request.uri()))),
    }
}

fn replace(store: &mut Store, target: &Target, object: Value) -> Answer {
    let old = store.get(&target.key())?;
    let meta = &object["metadata"];
    if meta.get("uid").is_some_and(|uid| *uid != old["metadata"]["uid"]) {
        return Err(conflict("the precondition on uid"));
    }
    if target.collection.is_custom() && meta["resourceVersion"].is_null() {
        return Err(invalid("a custom resource without its resourceVersion"));
    }
    update(store, target, object, &Operation::Update)
}

fn patched(mut object: Value, target: &Target, content_type: &str, patch: &Value) -> Answer {
    match content_type {
        "application/json-patch+json" => json_patch(&mut object, patch)?,
        "application/strategic-merge-patch+json" => {
            if target.collection.is_custom() {
                return Err(refusal(
                    415,
                    "UnsupportedMediaType",
                    "a custom resource's strategic merge",
                ));
            }
            if has_directive(patch) {
                return Err(unsupported("the directives of a strategic merge"));
            }
            object = Schema(&target.collection).merged(&[], &object, patch);
        }
        _ => json_patch::merge(&mut object, patch),
    }
    Ok(object)
}

fn server_side_apply(store: &mut Store, target: &Target, desired: &Value) -> Answer {
    if target.parameter("fieldManager").is_none() {
        return Err(invalid("an apply without a field manager"));
    }
    if !desired["apiVersion"].is_string() || !desired["kind"].is_string() {
        return Err(bad_request("an apply without an apiVersion and a kind"));
    }
    match store.get(&target.key()) {
        Ok(old) => {
            let (new, operation) = apply(&old, desired, target);
            update(store, target, new, &operation)
        }
        Err(absent) if target.is_status() => Err(absent),
        Err(_) if desired["metadata"]["uid"].is_string() => {
            Err(conflict("a uid for an absent object"))
        }
        Err(_) => {
            let (mut new, operation) =
                apply(&json!({"metadata": {"name": target.name}}), desired, target);
            new["metadata"]["resourceVersion"] = Value::Null;
            create(store, target, new, &operation)
        }
    }
}

fn json_patch(object: &mut Value, patch: &Value) -> Answer<()> {
    for operation in Patch::deserialize(patch).map_err(invalid)?.0 {
        // In a JSON Patch `test`, the API server treats a missing key of an existing map as `null`.
        if let PatchOperation::Test(test) = &operation
            && test.value.is_null()
            && test.path.resolve(object).is_err()
            && test.path.parent().is_some_and(|map| map.resolve(object).is_ok_and(Value::is_object))
        {
            continue;
        }
        json_patch::patch(object, &[operation]).map_err(invalid)?;
    }
    Ok(())
}

fn has_directive(patch: &Value) -> bool {
    match patch {
        Value::Object(members) => {
            members.iter().any(|(key, member)| key.starts_with('$') || has_directive(member))
        }
        Value::Array(items) => items.iter().any(has_directive),
        _ => false,
    }
}
