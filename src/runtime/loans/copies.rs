//! Keeps a backup copy of each loan record, in a ControllerRevision beside the borrowed object, so
//! that the original values survive the loss of the object's annotation.
//!
//! ControllerRevision is meant for a controller's snapshots, and unlike a ConfigMap it cannot be
//! forged by everyone who may edit a namespace.
//!
//! A DaemonSet or StatefulSet adopts any revision that its selector matches, unless the revision
//! has a controller. The holder cannot be that controller, since its deletion would remove the copy
//! too early. So the controller is of a kind that no server has, which the garbage collector leaves
//! alone.

use std::sync::Arc;

use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use kube_client::Result;
use kube_core::ObjectMeta;
use kube_runtime::watcher::Config;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use crate::{
    loan::{
        ErrorKind,
        record::LoanRecord,
        state::{Mark, token},
    },
    object::{MetaExt, ObjectName, meta::optional},
    runtime::{
        protocol::{Decoded, Decoder, Refusal, Undecodable, is_refused},
        requests::{Endpoint, Run},
    },
};

/// A label on each copy. Its value is the holder's token: the UID, or a digest if that won't fit.
pub(crate) const HOLDER_LABEL: &str = "podindex/holder";

/// The label whose value is the borrowed object's token. Copies written by 0.2.0 lack it.
const OBJECT_LABEL: &str = "podindex/object";

type Parsed = Result<LoanRecord, ErrorKind>;

/// A copy's `data`. This is a stored format, which `docs/loan-record.md` describes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    pub object: Subject,
    /// The text of the loan record's annotation.
    pub record: String,
}

/// The borrowed object that a copy is for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Subject {
    pub group: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
}

/// Reads and writes the copies for the objects of one kind.
#[derive(Clone)]
pub(crate) struct Copies {
    pub endpoint: Endpoint,
    pub group: String,
    pub kind: String,
    /// The namespace of the copies for cluster-scoped objects.
    pub home: String,
}

impl Copies {
    /// Returns the name of the copy for the loan that has this `mark`, a label's value.
    pub fn name(&self, object: &ObjectMeta, mark: &str) -> ObjectName {
        let uid = token(object.uid().unwrap_or_default());
        let serial = Mark::parse(mark).serial.unwrap_or_default();
        let namespace = object.namespace().unwrap_or(&self.home);
        ObjectName::new(Some(namespace), &format!("podindex-loan-{uid}-{serial}"))
    }

    /// Returns the contents of `copy`, if it is for an object of this kind.
    pub fn open(&self, copy: &ControllerRevision) -> Option<Contents> {
        let data = optional::<RawExtension>(&copy.data);
        let contents = Contents::deserialize(&data?.0).ok()?;
        let Subject { group, kind, namespace, .. } = &contents.object;
        // Whoever may write a copy in one namespace has no say over objects in another.
        let is_in_place =
            copy.metadata.namespace() == Some(namespace.as_ref().unwrap_or(&self.home));
        (is_in_place && (group, kind) == (&self.group, &self.kind)).then_some(contents)
    }

    pub async fn save(
        &self,
        name: &ObjectName,
        object: &ObjectMeta,
        record: &LoanRecord,
    ) -> Result<()> {
        let subject = Subject {
            group: self.group.clone(),
            kind: self.kind.clone(),
            namespace: object.namespace().map(str::to_owned),
            name: object.name().unwrap_or_default().to_owned(),
            uid: object.uid().unwrap_or_default().to_owned(),
        };
        // One fake owner per namespace keeps the garbage collector's retries few: it retries each
        // such owner, and each object whose owner's UID it knows from another namespace.
        let controller = json!({
            "apiVersion": "podindex.invalid/v1",
            "kind": "Loan",
            "name": "podindex-loan",
            "uid": format!("podindex-loan-{}", name.namespace().unwrap_or_default()),
            "controller": true,
        });
        let copy = json!({
            "apiVersion": "apps/v1",
            "kind": "ControllerRevision",
            "metadata": {
                "name": name.name(),
                "labels": {HOLDER_LABEL: token(record.holder().uid()), OBJECT_LABEL: token(&subject.uid)},
                "ownerReferences": [controller],
            },
            "revision": 1,
            "data": Contents { object: subject, record: record.text() },
        });
        match self.endpoint.create::<IgnoredAny>(name, &copy, Run::Real).await {
            // The name is derived from the contents, so a conflict means that this copy exists.
            Err(error) if !is_refused(&error, &[Refusal::Conflict]) => Err(error),
            _ => Ok(()),
        }
    }

    /// Reads a copy from the server, since the cache may still show one whose loan has ended.
    pub async fn read(&self, copy: &ObjectName, object: &ObjectMeta) -> Result<Option<Parsed>> {
        let Some(stored) = self.endpoint.api.latest_json(copy).await? else { return Ok(None) };
        let stored = serde_json::from_value(stored).map_err(kube_client::Error::SerdeError)?;
        Ok(self.record_in(&stored, object))
    }

    /// Reads any holder's copies for `object`, except those that are damaged or lack its label.
    pub async fn read_all(&self, object: &ObjectMeta) -> Result<Vec<(ObjectName, LoanRecord)>> {
        let namespace = object.namespace().unwrap_or(&self.home);
        let mut found = Vec::new();
        for copy in
            self.list(Some(namespace), OBJECT_LABEL, object.uid().unwrap_or_default()).await?
        {
            if let Some(Ok(record)) = self.record_in(&copy, object) {
                found.push((ObjectName::of(&*copy), record));
            }
        }
        Ok(found)
    }

    /// Lists the copies whose `label` has the token of `uid`.
    pub async fn list(
        &self,
        namespace: Option<&str>,
        label: &str,
        uid: &str,
    ) -> Result<Vec<Arc<ControllerRevision>>> {
        let selectors = Config::default().labels(&format!("{label}={}", token(uid)));
        let mut found = Vec::new();
        let add = |copy: Decoded<_>| found.extend(copy.into_result());
        self.endpoint.api.list(namespace, selectors, &Decoder::lossless(), add).await?;
        let undecodable =
            |bad: Arc<Undecodable>| kube_client::Error::Service(bad.reason.clone().into());
        found.into_iter().map(|copy| copy.map_err(undecodable)).collect()
    }

    fn record_in(&self, copy: &ControllerRevision, object: &ObjectMeta) -> Option<Parsed> {
        match LoanRecord::parse(&self.open(copy)?.record) {
            Ok(record) if record.check_belongs_to(object).is_err() => None,
            parsed => Some(parsed),
        }
    }
}
