//! The fake cluster's HTTP layer: routes each request to the store, by method and subresource.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::{Method, Request, Response, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::StreamBody;
use json_patch::{Patch, PatchOperation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_client::{Client, client::Body};
use kube_core::Status;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    collector::{collect, delete},
    discovery::discover,
    ownership::{Writer, apply},
    schema::Schema,
    store::{Store, is_terminating},
    target::{Key, Target, has_labels},
    update::{create, update},
    validation::{Answer, bad_request, conflict, invalid, refusal, unsupported},
};
use crate::{runtime::protocol::END_OF_LIST, selector::Selector};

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
    let content_type =
        request.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    match (request.method(), &target.name, target.subresource.as_deref()) {
        (&Method::GET, None, _) => store.list(target),
        (&Method::POST, None, _) => create(store, target, body, &Writer::Update),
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
            update(store, target, patched(object, target, content_type, &body)?, &Writer::Update)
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
            // Of the common kinds, only a pod is returned once it is gone.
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
    update(store, target, object, &Writer::Update)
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
            let (new, writer) = apply(&old, desired, target);
            update(store, target, new, &writer)
        }
        Err(absent) if target.is_status() => Err(absent),
        Err(_) if desired["metadata"]["uid"].is_string() => {
            Err(conflict("a uid for an absent object"))
        }
        Err(_) => {
            let (mut new, writer) =
                apply(&json!({"metadata": {"name": target.name}}), desired, target);
            new["metadata"]["resourceVersion"] = Value::Null;
            create(store, target, new, &writer)
        }
    }
}

fn json_patch(object: &mut Value, patch: &Value) -> Answer<()> {
    for operation in Patch::deserialize(patch).map_err(invalid)?.0 {
        // In a JSON Patch `test`, the API server treats an absent member as `null`.
        if let PatchOperation::Test(test) = &operation
            && test.value.is_null()
            && test.path.resolve(object).is_err()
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
            members.iter().any(|(key, it)| key.starts_with('$') || has_directive(it))
        }
        Value::Array(items) => items.iter().any(has_directive),
        _ => false,
    }
}

pub(super) fn read_scale(store: &Store, target: &Target) -> Answer {
    match (&*target.collection.group, &*target.collection.plural) {
        ("apps", "deployments" | "replicasets" | "statefulsets")
        | ("", "replicationcontrollers") => {}
        _ if target.collection.is_custom() => {
            return Err(unsupported("the scale of a custom resource"));
        }
        _ => return Err(refusal(404, "NotFound", "the scale of this kind")),
    }
    let object = store.get(&target.key())?;
    let mut scale = json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "spec": {},
        "status": {"replicas": object["status"]["replicas"].as_i64().unwrap_or(0)},
    });
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale["metadata"][field] = object["metadata"][field].clone();
    }
    // The server defaults `replicas` to 1, and omits it from a `Scale` if it is 0.
    let replicas = object["spec"]["replicas"].as_i64().unwrap_or(1);
    if replicas != 0 {
        scale["spec"]["replicas"] = json!(replicas);
    }
    Ok(scale)
}

pub(super) fn write_scale(store: &mut Store, target: &Target, scale: &Value) -> Answer {
    read_scale(store, target)?;
    let replicas = scale["spec"]["replicas"].as_i64().unwrap_or(0);
    if replicas < 0 {
        return Err(invalid("a negative number of replicas"));
    }
    let mut object = Arc::unwrap_or_clone(store.get(&target.key())?);
    json_patch::merge(&mut object, &json!({"spec": {"replicas": replicas}}));
    if let Some(version) = scale["metadata"].get("resourceVersion") {
        object["metadata"]["resourceVersion"] = version.clone();
    }
    update(store, target, object, &Writer::Update)?;
    read_scale(store, target)
}

/// Deletes the pod if its PodDisruptionBudget allows. No controller keeps a budget's status up to
/// date, so a test sets that itself.
fn evict(store: &mut Store, target: &Target, eviction: &Value) -> Answer {
    let key = target.key();
    let pod = store.get(&key)?;
    let mut options = eviction["deleteOptions"].as_object().cloned().unwrap_or_default();
    let is_dry_run = target.is_dry_run() || options.contains_key("dryRun");
    if is_dry_run {
        options.insert("dryRun".to_owned(), json!(["All"]));
    }
    let charged = budget_to_charge(store, &key, &pod)?;
    delete(store, &key, &Value::Object(options))?;
    if !is_dry_run && let Some((key, budget)) = charged {
        store.commit(key, Some(budget));
    }
    Ok(json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "code": 201}))
}

/// The pod's budget with one disruption fewer, or `None` if no budget applies to this eviction.
fn budget_to_charge(store: &Store, key: &Key, pod: &Value) -> Answer<Option<(Key, Value)>> {
    let phase = pod["status"]["phase"].as_str();
    if is_terminating(pod) || matches!(phase, Some("Pending" | "Succeeded" | "Failed")) {
        return Ok(None);
    }
    let mut budgets = store.objects.iter().filter(|(other, budget)| {
        let selector = LabelSelector::deserialize(&budget["spec"]["selector"]).ok();
        let selector = selector.and_then(|selector| Selector::try_from(&selector).ok());
        other.collection.plural == "poddisruptionbudgets"
            && other.namespace == key.namespace
            && selector.is_some_and(|selector| has_labels(pod, &selector))
    });
    let Some((key, budget)) = budgets.next() else { return Ok(None) };
    if budgets.next().is_some() {
        return Err(Status::failure("This pod has more than one PodDisruptionBudget", "")
            .with_code(500)
            .boxed());
    }

    let count = |field| budget["status"][field].as_i64().unwrap_or_default();
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
    let is_met = (1..=count("currentHealthy")).contains(&count("desiredHealthy"));
    if !is_ready && (is_met || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow") {
        return Ok(None);
    }
    if count("disruptionsAllowed") <= 0 {
        let mut refusal = refusal(429, "TooManyRequests", "an eviction that a budget forbids");
        refusal.details =
            Deserialize::deserialize(json!({"causes": [{"reason": "DisruptionBudget"}]})).ok();
        return Err(refusal);
    }
    let mut charged = Value::clone(budget);
    charged["status"]["disruptionsAllowed"] = json!(count("disruptionsAllowed") - 1);
    Ok(Some((key.clone(), charged)))
}

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

/// The state of one open watch request.
struct Watcher {
    store: Arc<Mutex<Store>>,
    target: Target,
    /// Every change up to this resource version has been sent, or is in `unsent`.
    version: u64,
    unsent: VecDeque<Bytes>,
    end: Instant,
}

/// Opens a watch. Each item of the stream is one event, as a line of JSON.
pub(super) fn watch(
    store: &Arc<Mutex<Store>>,
    target: Target,
) -> Answer<BoxStream<'static, Bytes>> {
    let number =
        |name| target.parameter(name).map_or(Ok(0), str::parse::<u64>).map_err(bad_request);
    let version = number("resourceVersion")?;
    let seconds = Some(number("timeoutSeconds")?).filter(|&it| it > 0).unwrap_or(1800);
    let end = Instant::now() + Duration::from_secs(seconds.min(u32::MAX.into()));
    let is_list = target.parameter("sendInitialEvents") == Some("true");
    let mut watcher =
        Watcher { store: Arc::clone(store), target, version, unsent: VecDeque::new(), end };

    if is_list || version == 0 {
        let store = store.lock();
        watcher.version = store.version;
        let objects = store.selected(&watcher.target);
        watcher.unsent.extend(objects.iter().map(|(_, object)| line("ADDED", object)));
    }
    if is_list {
        watcher.bookmark(json!({END_OF_LIST: "true"}));
    }
    Ok(stream::unfold(watcher, async |mut watcher| Some((watcher.next().await?, watcher))).boxed())
}

impl Watcher {
    async fn next(&mut self) -> Option<Bytes> {
        while self.unsent.is_empty() && Instant::now() < self.end {
            // Listen first, or a change between the check and the wait would be missed.
            let changed = self.store.lock().changed.listen();
            self.catch_up();
            let deadline = self.end.min(Instant::now() + BOOKMARK_INTERVAL);
            if self.unsent.is_empty()
                && timeout_at(deadline, changed).await.is_err()
                && self.target.parameter("allowWatchBookmarks") == Some("true")
            {
                self.bookmark(json!({}));
            }
        }
        self.unsent.pop_front()
    }

    fn catch_up(&mut self) {
        let store = self.store.lock();
        let Some(changes) = store.changes_after(self.version) else {
            self.unsent.push_back(line("ERROR", &json!(refusal(410, "Expired", self.version))));
            self.end = Instant::now();
            return;
        };
        let events = changes.filter_map(|change| change.seen_by(&self.target));
        self.unsent.extend(events.map(|(kind, object)| line(kind, &object)));
        self.version = self.version.max(store.version);
        if store.check_installed(&self.target.collection).is_err() {
            self.end = Instant::now();
        }
    }

    fn bookmark(&mut self, annotations: Value) {
        let metadata =
            json!({"resourceVersion": self.version.to_string(), "annotations": annotations});
        let bookmark = json!({"apiVersion": "", "kind": "", "metadata": metadata});
        self.unsent.push_back(line("BOOKMARK", &bookmark));
    }
}

fn line(kind: &str, object: &Value) -> Bytes {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n").into()
}
