//! What must hold when a holder gives back an object, whatever text its loan record has.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::Api;
use kube_core::{ApiResource, DynamicObject, GroupVersionKind, ResourceExt};
use podindex::{
    loan::{self, MARK_KEY, RECORD_KEY, Terms},
    runtime::{FakeCluster, Watch, Wiring},
};
use serde_json::{Value, from_value, json};

const FINALIZER: &str = "example.com/give-back";
const MARK: &str = "8fdd7618de156da8.0123456789abcdef";

/// The record's holder restores the object and leaves the rest of it, or the object is left as it
/// is. Returns the restored spec, if there is one.
pub fn loan_restore(text: &str) -> Option<Value> {
    let record: Value = serde_json::from_str(text).unwrap_or_default();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let (before, is_closed, after) =
        runtime.unwrap().block_on(give_back(text, record["version"] != 1))?;

    assert_eq!(after.uid(), before.uid());
    assert_eq!(after.owner_references(), before.owner_references());
    if !record.to_string().contains("/bystander") {
        assert_eq!(after.data["bystander"], before.data["bystander"]);
    }
    let holder = loan::holder(&before).ok().flatten();
    // As in an owner reference, the API version is no part of the holder's identity.
    let identity = holder.as_ref().map(|holder| [holder.kind(), holder.name(), holder.uid()]);
    if identity != Some(["ConfigMap", "window", "uid-a/window"]) {
        assert_eq!(after.data, before.data, "restored for another holder: {text}");
        return None;
    }
    if !is_closed {
        assert!(after.annotations().contains_key(RECORD_KEY), "a failed return lost {text}");
        return None;
    }
    assert!(!after.annotations().contains_key(RECORD_KEY), "{text}");
    assert!(!after.labels().contains_key(MARK_KEY));
    Some(after.data["spec"].clone())
}

/// An object with the overrides that the seeds' records describe.
fn overridden() -> DynamicObject {
    let list = json!([{"key": "b", "n": 0}, {"key": "a", "n": 0}]);
    let object = json!({
        "apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "web"},
        "spec": {"list": list, "new": {"a/b": 1}, "was": {"x": 1}},
        "bystander": 1,
    });
    from_value(object).unwrap()
}

/// Puts `record` on an object, deletes the holder and syncs it. Returns the object before, whether
/// the sync succeeded, and the object after; or `None` if the cluster refuses such an annotation.
async fn give_back(record: &str, has_mark: bool) -> Option<(DynamicObject, bool, DynamicObject)> {
    let cluster = FakeCluster::strict();
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"));
    let objects = Api::<DynamicObject>::namespaced_with(cluster.client(), "a", &kind);
    let holders = Api::<ConfigMap>::namespaced(cluster.client(), "a");
    let metadata = json!({"namespace": "a", "name": "window", "uid": "uid-a/window", "finalizers": [FINALIZER]});
    cluster.add(from_value::<ConfigMap>(json!({"metadata": metadata})).unwrap()).unwrap();
    let mut object = objects.create(&Default::default(), &overridden()).await.unwrap();
    // The cluster chooses the object's UID, so the seeds have a placeholder.
    let record = record.replace("uid-a/web", &object.uid().unwrap());
    object.annotations_mut().insert(RECORD_KEY.to_owned(), record);
    object.labels_mut().extend(has_mark.then(|| (MARK_KEY.to_owned(), MARK.to_owned())));
    let before = objects.replace("web", &Default::default(), &object).await.ok()?;

    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
    let watch = Watch::<DynamicObject>::new_with(cluster.client(), kind);
    let loans =
        wiring.loans(watch, FINALIZER, |holder| Ok(Terms::new(holder, &(), "app".parse()?)?));
    cluster.start(wiring);
    holders.delete("window", &Default::default()).await.unwrap();
    let is_closed = loans.sync(&holders.get("window").await.unwrap()).await.is_ok();
    Some((before, is_closed, objects.get("web").await.unwrap()))
}
