//! Builders and checks that the test binaries share.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::{borrow::Borrow, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt, client::retry::RetryPolicy};
use podindex::{
    Index, ObjectName, Owner, Related, Scope, Selector,
    index::Writer,
    json_patch::{Patch, PatchOperation, TestOperation},
};
use proptest::test_runner::{Config, RngSeed};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// A quick run that tries the same inputs every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// An object as the API server would return it. `path` is `namespace/name`, or just `name`.
pub fn object<K: Resource + Default>(path: &str) -> K {
    let (namespace, name) = path.split_once('/').map_or((None, path), |(a, b)| (Some(a), b));
    let mut object = K::default();
    object.meta_mut().namespace = namespace.map(str::to_owned);
    object.meta_mut().name = Some(name.to_owned());
    object.with_uid(&format!("uid-{path}")).with_version(1)
}

pub fn pod(path: &str) -> Pod {
    object(path)
}

pub fn parse<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}

pub fn selector(text: &str) -> Selector {
    text.parse().unwrap()
}

pub fn owner<O: Resource<DynamicType = ()> + 'static>(object: &O) -> Owner {
    Owner::of(object, &()).unwrap()
}

pub fn reference(api_version: &str, kind: &str, name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: api_version.into(),
        kind: kind.into(),
        name: name.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

pub fn index_of<K: Resource>(objects: impl IntoIterator<Item = K>) -> (Index<K>, Writer<K>) {
    let index = Index::new();
    let mut writer = index.writer(Scope::All).unwrap();
    for object in objects {
        writer.apply(object).unwrap();
    }
    (index, writer)
}

/// The sorted `namespace/name` of each object.
pub fn names<K: Resource>(objects: impl IntoIterator<Item = impl Borrow<Arc<K>>>) -> Vec<String> {
    let name = |object: &Arc<K>| ObjectName::of(&**object).to_string();
    let mut names: Vec<String> = objects.into_iter().map(|object| name(object.borrow())).collect();
    names.sort();
    names
}

pub const NONE: [&str; 0] = [];

pub trait Build: Resource + Sized {
    fn with_uid(mut self, uid: &str) -> Self {
        self.meta_mut().uid = Some(uid.to_owned());
        self
    }

    fn with_version(mut self, version: u64) -> Self {
        self.meta_mut().resource_version = Some(version.to_string());
        self
    }

    fn with_label(mut self, key: &str, value: &str) -> Self {
        self.labels_mut().insert(key.to_owned(), value.to_owned());
        self
    }

    fn with_annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations_mut().insert(key.to_owned(), value.to_owned());
        self
    }

    fn with_reference(mut self, reference: OwnerReference) -> Self {
        self.owner_references_mut().push(reference);
        self
    }

    fn controlled_by(self, owner: &impl Resource<DynamicType = ()>) -> Self {
        self.with_reference(owner.controller_owner_ref(&()).unwrap())
    }

    fn terminating(mut self) -> Self {
        self.meta_mut().deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        self
    }
}

impl<K: Resource> Build for K {}

pub fn on_node(mut pod: Pod, node: &str) -> Pod {
    pod.spec.get_or_insert_default().node_name = Some(node.to_owned());
    pod
}

/// The ready nodes that tests put pods on.
pub fn ready_nodes() -> Related {
    Related::new().with(["n", "n0", "n1", "n2", "n3"].map(object::<Node>))
}

/// Applies a patch as the API server does. The error is the status code that it would answer.
pub fn patched<K>(stored: &K, patch: &Patch) -> Result<K, u16>
where
    K: Resource + Serialize + DeserializeOwned,
{
    let mut json = serde_json::to_value(stored).unwrap();
    for operation in patch.iter() {
        // Unlike RFC 6902, the server takes a member that its parent lacks for `null`.
        if let PatchOperation::Test(TestOperation { path, value: Value::Null }) = operation
            && path.resolve(&json).is_err()
            && path.parent().is_some_and(|parent| parent.resolve(&json).is_ok_and(Value::is_object))
        {
            continue;
        }
        podindex::json_patch::patch(&mut json, std::slice::from_ref(operation))
            .map_err(|_| 422_u16)?;
    }
    let result: K = parse(json);
    if result.resource_version() != stored.resource_version() {
        return Err(409);
    }
    Ok(result)
}

/// kube's retry layer, which starts with a wait of 5 ms. A default client has 1,000 seconds and 15 retries.
pub fn retry_policy(longest: Duration, retries: u32) -> RetryPolicy {
    let first = Duration::from_millis(5);
    #[cfg(kube_3)]
    return RetryPolicy::new(first, longest, retries).unwrap();
    #[cfg(not(kube_3))]
    RetryPolicy::new(first, longest, retries, true).unwrap()
}

pub fn default_retries() -> RetryPolicy {
    retry_policy(Duration::from_secs(1000), 15)
}
