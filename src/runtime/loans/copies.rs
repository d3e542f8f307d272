//! The holder's own copy of each record, in a ControllerRevision beside the object.
//!
//! That kind is made for a controller's snapshots, and unlike a ConfigMap it cannot be forged by
//! everyone who may edit a namespace.
//!
//! A DaemonSet or StatefulSet adopts any revision that its selector matches, unless it has a
//! controller. That cannot be the holder, whose deletion would take the copy before the return that
//! needs it. So it is of a kind that no server has, and the garbage collector leaves such objects be.

use std::sync::Arc;

use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use kube_client::Result;
use kube_core::ObjectMeta;
use kube_runtime::watcher::Config;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    loan::{
        ErrorKind,
        record::LoanRecord,
        state::{Mark, token},
    },
    object::{MetaExt, ObjectName, meta::optional},
    runtime::{
        protocol::{
            decode::{Decoded, Decoder, Undecodable},
            reply::{Refusal, is_refused},
        },
        requests::endpoint::{Endpoint, Run},
    },
};

/// On each copy, with the holder's token as its value.
pub(crate) const HOLDER_LABEL: &str = "podindex/holder";

/// With the object's token. Copies from 0.2.0 lack it.
const OBJECT_LABEL: &str = "podindex/object";

type Parsed = Result<LoanRecord, ErrorKind>;

/// A copy's `data`. This is a stored format, which `docs/loan-record.md` describes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    pub object: Subject,
    /// The text of the annotation.
    pub record: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Subject {
    pub group: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
}

/// The copies for the objects of one kind.
#[derive(Clone)]
pub(crate) struct Copies {
    pub endpoint: Endpoint,
    pub group: String,
    pub kind: String,
    /// Where the copies for cluster-scoped objects go.
    pub home: String,
}

impl Copies {
    pub fn name(&self, object: &ObjectMeta, mark: &str) -> ObjectName {
        let uid = token(object.uid().unwrap_or_default());
        let serial = Mark::parse(mark).serial.unwrap_or_default();
        let namespace = object.namespace().unwrap_or(&self.home);
        ObjectName::new(Some(namespace), &format!("podindex-loan-{uid}-{serial}"))
    }

    /// The contents of `copy`, if it is for an object of this kind.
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
        // One owner for each namespace. The garbage collector keeps asking after each such owner, and after each
        // object that cites a UID which it knows from another namespace.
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
            // The name comes from the contents, so what exists is this very copy.
            Err(error) if !is_refused(&error, &[Refusal::Conflict]) => Err(error),
            _ => Ok(()),
        }
    }

    /// From the server, since a cache may show a copy whose loan has ended.
    pub async fn read(&self, copy: &ObjectName, object: &ObjectMeta) -> Result<Option<Parsed>> {
        let stored = self.endpoint.current(copy).await?.map(decode).transpose()?;
        Ok(stored.and_then(|stored| self.record_in(&stored, object)))
    }

    /// All copies for `object`, whoever their holder.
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

    /// The copies that have `uid` under this `label`.
    pub async fn list(
        &self,
        namespace: Option<&str>,
        label: &str,
        uid: &str,
    ) -> Result<Vec<Arc<ControllerRevision>>> {
        let selectors = Config::default().labels(&format!("{label}={}", token(uid)));
        let mut found = Vec::new();
        let add = |copy: Decoded<_>| found.extend(copy.into_result());
        self.endpoint.list(namespace, selectors, &Decoder::of_everything(), add).await?;
        let unfit = |bad: Arc<Undecodable>| kube_client::Error::Service(bad.reason.clone().into());
        found.into_iter().map(|copy| copy.map_err(unfit)).collect()
    }

    fn record_in(&self, copy: &ControllerRevision, object: &ObjectMeta) -> Option<Parsed> {
        match LoanRecord::parse(&self.open(copy)?.record) {
            Ok(record) if record.check_belongs_to(object).is_err() => None,
            parsed => Some(parsed),
        }
    }
}

fn decode(copy: Value) -> Result<ControllerRevision> {
    serde_json::from_value(copy).map_err(kube_client::Error::SerdeError)
}
