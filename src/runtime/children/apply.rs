//! Keeping a child as it should be.

use std::sync::Arc;

use kube_core::{ObjectMeta, Resource};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    claimed::Claimed,
    create::{Method, Occupant, whole_metadata},
    last_applied::{digest, entry_of},
};
use crate::{
    object::{
        MetaExt, ObjectName,
        patch::{guarded, set_metadata},
    },
    runtime::{
        error::{ChildProblem, Error, decode},
        protocol::decode::{Metadata, Watchable},
        requests::{Failure, endpoint::Run, reply::Refusal},
    },
};

/// How often a child is read again because it changed between the read and the apply.
const REREADS: usize = 5;

impl<K: Watchable> Claimed<'_, K> {
    /// Makes the child that `desired` names as it says, with a forced server-side apply, and returns it.
    ///
    /// ```
    /// # use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::ConfigMap};
    /// # use podindex::runtime::{Children, Error};
    /// # async fn reconcile(set: &StatefulSet, maps: &Children<StatefulSet, ConfigMap>, settings: &ConfigMap) -> Result<(), Error> {
    /// let Some(mine) = maps.sync(set).await? else { return Ok(()) };
    /// mine.apply(settings).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// It creates a missing child, mends an edit by hand, and removes what an earlier apply or
    /// [`create`](Self::create) set and this one does not. As with `create`, the child gets
    /// the owner as its controller.
    ///
    /// **Call it on every reconcile.** After its first call in this process, it writes nothing until
    /// `desired` changes, or someone edits a field that it sets. If the cache has been trimmed of
    /// `managedFields`, it may have to read a changed child to tell.
    ///
    /// `None` means that the name is still held by a child of this owner that is terminating, or that
    /// [has finished](crate::claim::Rules::ignore_inactive) and has now been deleted. The owner is
    /// woken when that is gone.
    ///
    /// # Errors
    /// As for `create`, and if `desired` has no name. [`Error::NameTaken`] if the name is someone
    /// else's, whose object is left alone.
    pub async fn apply(
        &self,
        desired: &(impl Resource + Serialize),
    ) -> Result<Option<Arc<K>>, Error> {
        let meta = self.placed(desired.meta());
        let name = ObjectName::of_metadata(&meta);
        if meta.name().is_none() {
            return Err(self.not_a_child(&name, ChildProblem::Nameless));
        }
        let body = self.body(desired, meta).map_err(|it| self.not_a_child(&name, it))?;
        let desired_digest = digest(&body);

        let cached = self.kinds.children.cache.index.get(name.namespace(), name.name());
        if let Some(cached) = &cached {
            match self.occupant(cached)? {
                Occupant::Leaving => return Ok(None),
                Occupant::Child if self.still_holds(desired_digest, cached.meta()) => {
                    return Ok(Some(Arc::clone(cached)));
                }
                Occupant::Child | Occupant::Finished => {}
            }
        }
        let mut may_exist = cached.is_some();
        let mut rereads = 0;
        loop {
            match self.attempt(&name, &body, desired_digest, may_exist).await {
                Err(error) if error.is_refused(Refusal::Conflict) && rereads < REREADS => {
                    rereads += 1
                }
                outcome => return outcome.map(|child| child.map(Arc::new)),
            }
            may_exist = true;
        }
    }

    async fn attempt(
        &self,
        name: &ObjectName,
        body: &Value,
        desired_digest: u64,
        may_exist: bool,
    ) -> Result<Option<K>, Error> {
        let fail = |error| Error::from(Failure::request("apply", name, error));
        let current =
            if may_exist { self.endpoint.current(name).await.map_err(fail)? } else { None };
        let Some(current) = current else {
            let created = self.make(name, body, Method::Apply).await?;
            return self.note_applied(desired_digest, created).map(Some);
        };
        let child = decode(&current)?;
        match self.occupant(&child)? {
            Occupant::Child => {}
            Occupant::Leaving => return Ok(None),
            Occupant::Finished => {
                self.send_delete(&child).await?;
                return Ok(None);
            }
        }
        // The Rust type may lack `managedFields`.
        let mut meta = whole_metadata(&current).map_err(fail)?;
        if self.still_holds(desired_digest, &meta) {
            return self.note_applied(desired_digest, current).map(Some);
        }

        self.check_live()?;
        if let Some(upgraded) = self.as_if_applied(&meta) {
            let patch = guarded(&meta, [set_metadata("managedFields", &upgraded)]);
            meta = self.endpoint.patch::<Metadata>(name, &patch, Run::Real).await.map_err(fail)?.0;
        }
        // Without the version, this could take back a child that has just been orphaned.
        let mut body = body.clone();
        body["metadata"]["uid"] = json!(meta.uid);
        body["metadata"]["resourceVersion"] = json!(meta.resource_version);
        let applied = self.endpoint.apply(name, &body, Run::Real).await.map_err(fail)?;
        tracing::info!(action = "apply", object = %name, "done");
        self.note_applied(desired_digest, applied).map(Some)
    }

    /// The `managedFields` that the child would have if we had applied it and not created it. The server
    /// counts our create as another manager's, and would keep each field of it that an apply leaves out.
    fn as_if_applied(&self, meta: &ObjectMeta) -> Option<impl Serialize + use<K>> {
        let manager = self.endpoint.field_manager();
        if entry_of(meta, manager, "Apply").is_some() {
            return None;
        }
        let created = entry_of(meta, manager, "Update")?;
        let mut entries = meta.managed_fields.clone()?;
        entries[created].operation = Some("Apply".to_owned());
        Some(entries)
    }

    fn still_holds(&self, desired_digest: u64, child: &ObjectMeta) -> bool {
        self.parent.last_applied.lock().still_holds(
            desired_digest,
            child,
            self.endpoint.field_manager(),
        )
    }

    fn note_applied(&self, desired_digest: u64, child: Value) -> Result<K, Error> {
        let meta = whole_metadata(&child)?;
        self.parent.last_applied.lock().note_applied(
            desired_digest,
            &meta,
            self.endpoint.field_manager(),
        );
        decode(&child)
    }
}
