//! Helpers for reading `ObjectMeta`, and for implementing kube's `Resource` trait.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::ObjectMeta;
use serde::{Deserialize, Deserializer};

/// The annotation in which `kubectl apply` keeps a copy of the whole object.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The annotation of a mirror pod. Its value is the UID that the kubelet gives the static pod.
pub(crate) const MIRROR: &str = "kubernetes.io/config.mirror";

/// Borrowing accessors. An empty name, namespace, UID or resource version counts as absent.
pub(crate) trait MetaExt {
    fn name(&self) -> Option<&str>;
    fn namespace(&self) -> Option<&str>;
    fn uid(&self) -> Option<&str>;
    fn resource_version(&self) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn owners(&self) -> &[OwnerReference];
    fn finalizers(&self) -> &[String];
    fn is_terminating(&self) -> bool;

    /// The first owner reference with `controller: true`.
    fn controller(&self) -> Option<&OwnerReference> {
        self.owners().iter().find(|owner| owner.controller == Some(true))
    }
}

impl MetaExt for ObjectMeta {
    #[inline]
    fn name(&self) -> Option<&str> {
        non_empty(self.name.as_deref())
    }

    #[inline]
    fn namespace(&self) -> Option<&str> {
        non_empty(self.namespace.as_deref())
    }

    #[inline]
    fn uid(&self) -> Option<&str> {
        non_empty(self.uid.as_deref())
    }

    #[inline]
    fn resource_version(&self) -> Option<&str> {
        non_empty(self.resource_version.as_deref())
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    #[inline]
    fn owners(&self) -> &[OwnerReference] {
        self.owner_references.as_deref().unwrap_or_default()
    }

    fn finalizers(&self) -> &[String] {
        self.finalizers.as_deref().unwrap_or_default()
    }

    fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

#[inline]
pub(crate) fn non_empty(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

/// Reads a field that k8s-openapi makes optional in some Kubernetes versions, required in others.
pub(crate) fn optional<'a, T>(field: impl Into<Option<&'a T>>) -> Option<&'a T> {
    field.into()
}

/// Deserializes `null` as the default value, as Go does. Use it with `#[serde(deserialize_with)]`.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Implements `Resource` with the kind and scope of `$kind`. The last argument is the field that
/// holds the `ObjectMeta`.
macro_rules! inherit_resource {
    ($type:ident$(<$parameter:ident$(: $bound:path)?>)?, $kind:ty, $($field:ident).+) => {
        impl$(<$parameter$(: $bound)?>)? kube_core::Resource for $type$(<$parameter>)? {
            type DynamicType = <$kind as kube_core::Resource>::DynamicType;
            type Scope = <$kind as kube_core::Resource>::Scope;

            fn kind(dyntype: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                <$kind>::kind(dyntype)
            }

            fn group(dyntype: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                <$kind>::group(dyntype)
            }

            fn version(dyntype: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                <$kind>::version(dyntype)
            }

            fn api_version(dyntype: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                <$kind>::api_version(dyntype)
            }

            fn url_path(dyntype: &Self::DynamicType, namespace: Option<&str>) -> String {
                <$kind>::url_path(dyntype, namespace)
            }

            fn plural(dyntype: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
                <$kind>::plural(dyntype)
            }

            #[inline]
            fn meta(&self) -> &kube_core::ObjectMeta {
                &self.$($field).+
            }

            fn meta_mut(&mut self) -> &mut kube_core::ObjectMeta {
                &mut self.$($field).+
            }
        }
    };
}

pub(crate) use inherit_resource;
