//! Creates a child: builds its body, sends it, and checks that it is still a child after admission.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use kube_core::{ObjectMeta, Resource, params::PropagationPolicy};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    adoption::send_releases,
    claimed::Claimed,
    record::{RECORD_KEY, Record},
    state::GeneratedName,
};
use crate::{
    claim::{Decision, ReleaseReason, tie::TIE_KEY},
    object::{
        MetaExt, ObjectName, Owner, Scope,
        secret::{fold_string_data, is_secret},
    },
    runtime::{
        error::{ChildProblem, Error, decode},
        protocol::{Refusal, Watchable, redact_json, unreadable},
        requests::{DeleteReason, Effect, Run, now},
        watch::{is_cluster_scoped, is_namespaced},
        wiring::check_live,
    },
};

/// How soon a taken name is tried again if the watch may not report that it is free.
const UNWATCHED_HOLDER_INTERVAL: Duration = Duration::from_secs(10);

/// The kind of request that creates a child.
#[derive(Clone, Copy)]
pub(super) enum Method {
    Post,
    Apply,
}

/// The state of the owner's existing child that holds a wanted name.
pub(super) enum ExistingChild {
    Live,
    /// The rules no longer count the child, so it may be deleted.
    Finished,
    Terminating,
}

impl<K: Watchable> Claimed<'_, K> {
    /// Creates `template` as a child, and returns it as the server stored it.
    ///
    /// The child gets the owner as its controller or a tie to it, the rules' finalizers and, unless
    /// it has one, the owner's namespace. Unless it has a name, one is chosen here from its
    /// `generateName` or the owner's name. That makes a lost reply harmless: the next create reuses
    /// the name, so only one of the two can be stored.
    ///
    /// If this owner's child of that name [has finished](crate::claim::Rules::ignore_inactive), it
    /// is deleted first. For fixed names, prefer [`apply`](Self::apply), which also waits for a
    /// terminating child without an error.
    ///
    /// # Errors
    /// If the request fails. If the name is someone else's, the error is [`Error::NameTaken`], and
    /// the owner is woken when that name is free.
    ///
    /// Nothing is sent if the watch shows the owner gone or terminating, or if the owner would not
    /// count the child or the watch would not see it. If a webhook causes either of the last two,
    /// the child is deleted, and later creates stop at a dry run until the webhook no longer does.
    pub async fn create(&self, template: &(impl Resource + Serialize)) -> Result<K, Error> {
        self.check_installed()?;
        let mut meta = self.child_metadata(template.meta());
        let mut generated = None;
        if meta.name().is_none() {
            meta.generate_name.get_or_insert_with(|| format!("{}-", self.rules.owner().name()));
            let name = GeneratedName::new(&self.state.names, ObjectName::of_metadata(&meta));
            meta.name = Some(name.name.name().to_owned());
            generated = Some(name);
        }
        let name = ObjectName::of_metadata(&meta);
        let mut body =
            self.body(template, meta).map_err(|problem| self.not_a_child(&name, problem))?;
        Record::write_role(&name, self.author(), &mut body);

        let created = match self.send_create(&name, &body, Method::Post).await {
            Ok(stored) => decode(&stored),
            Err(exists) if exists.is_refused(Refusal::Conflict) => {
                let current = self.endpoint.api.latest_json(&name).await;
                match current.map_err(|error| Error::request("read", &name, error))? {
                    Some(current) => self.handle_taken_name(decode(&current)?, &body, exists).await,
                    None => Err(exists),
                }
            }
            Err(error) => return Err(error),
        };
        // The name is now known to be taken, by us or someone else, so no later create reuses it.
        if let Some(generated) = generated {
            generated.settle();
        }
        created
    }

    /// Handles a create that found the name held by `current`. `exists` is the server's error.
    async fn handle_taken_name(&self, current: K, body: &Value, exists: Error) -> Result<K, Error> {
        let name = current.meta().name().unwrap_or_default();
        let is_counted = self.all_named(name).any(|child| child.meta().uid == current.meta().uid);
        match self.classify_existing(&current)? {
            // kube's client resends after a 504, and so can run into its own first attempt.
            ExistingChild::Live if !is_counted && self.rules.decide(&current) == Decision::Keep => {
                self.endpoint.note_stored(Effect::Create, current.meta());
                Ok(current)
            }
            ExistingChild::Finished => {
                self.delete(&current).await?;
                decode(&self.send_create(&ObjectName::of(&current), body, Method::Post).await?)
            }
            ExistingChild::Live | ExistingChild::Terminating => Err(exists),
        }
    }

    /// Classifies the object that holds a wanted name. Fails if it is not this owner's child.
    pub(super) fn classify_existing(&self, object: &K) -> Result<ExistingChild, Error> {
        if !self.rules.is_child(object.meta()) {
            self.wake_when_gone(object);
            Err(Error::NameTaken {
                object: ObjectName::of(object),
                holder: Owner::controller_of(object),
            })
        } else if object.meta().is_terminating() {
            Ok(ExistingChild::Terminating)
        } else if self.rules.has_finished(object) {
            Ok(ExistingChild::Finished)
        } else {
            Ok(ExistingChild::Live)
        }
    }

    fn wake_when_gone(&self, holder: &K) {
        let is_new = self.shared.waiting.add(ObjectName::of(holder), &self.state.expectations);
        // Use a timer too: the holder may be gone already, or be hidden from the watch.
        if is_new || self.shared.children.source.is_selective() {
            self.state.expectations.wake_at(now() + UNWATCHED_HOLDER_INTERVAL);
        }
    }

    /// Sends the request that creates a child, and returns the server's reply.
    pub(super) async fn send_create(
        &self,
        name: &ObjectName,
        body: &Value,
        method: Method,
    ) -> Result<Value, Error> {
        self.check_live().await?;
        let send = async |run| {
            let reply = match method {
                Method::Post => self.endpoint.create(name, body, run).await,
                Method::Apply => self.endpoint.apply(name, body, run).await,
            };
            reply.map_err(|error| Error::request("create", name, error))
        };
        if self.state.was_rewritten.load(Ordering::Relaxed) {
            self.check_stored(&decode(&send(Run::Dry).await?)?)?;
        }
        let stored = send(Run::Real).await?;
        let child: K = decode(&stored)?;
        self.state.recent.lock().note_created(child.meta().uid().unwrap_or_default(), now());
        if let Err(rewritten) = self.check_stored(&child) {
            self.delete_rewritten(child).await?;
            return Err(rewritten);
        }
        tracing::info!(action = "create", object = %name, "done");
        Ok(stored)
    }

    pub(super) async fn check_live(&self) -> Result<(), Error> {
        let is_doubted = self.doubts_owner.load(Ordering::Relaxed);
        check_live(&*self.shared.owners, self.rules.owner(), is_doubted).await?;
        self.doubts_owner.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Copies the metadata that a client may set, and defaults the namespace to the owner's. Any
    /// other field would be left over from the object that the template was cloned from.
    pub(super) fn child_metadata(&self, meta: &ObjectMeta) -> ObjectMeta {
        let needs_namespace = self.rules.scope() != Scope::All || is_namespaced::<K>();
        let home = self.rules.owner().namespace().filter(|_| needs_namespace);
        let mut annotations = meta.annotations.clone();
        let mut labels = meta.labels.clone();
        for map in [&mut annotations, &mut labels].into_iter().flatten() {
            map.retain(|key, _| key != RECORD_KEY && key != TIE_KEY);
        }
        ObjectMeta {
            namespace: meta.namespace().or(home).map(str::to_owned),
            name: meta.name.clone(),
            generate_name: meta.generate_name.clone(),
            labels,
            annotations,
            owner_references: meta.owner_references.clone(),
            finalizers: meta.finalizers.clone(),
            ..ObjectMeta::default()
        }
    }

    /// Builds a child's JSON from `template` and `meta`, and checks that the owner would count it.
    pub(super) fn body(
        &self,
        template: &impl Serialize,
        mut meta: ObjectMeta,
    ) -> Result<Value, ChildProblem> {
        let owner = self.rules.owner();
        if meta.controller().is_some_and(|controller| controller.uid != owner.uid()) {
            return Err(ChildProblem::NotControlled);
        }
        if !self.rules.scope().covers(meta.namespace()) {
            return Err(ChildProblem::OtherNamespace);
        }
        let has_namespace = meta.namespace().is_some();
        if (has_namespace && is_cluster_scoped::<K>()) || (!has_namespace && is_namespaced::<K>()) {
            return Err(ChildProblem::WrongScope);
        }
        self.rules.take_control(&mut meta);

        let malformed = |error: serde_json::Error| {
            let is_secret = self.shared.children.cache.kind == "Secret";
            ChildProblem::Malformed(if is_secret { redact_json(&error) } else { error }.to_string())
        };
        let mut members: serde_json::Map<_, _> =
            serde_json::to_value(template).and_then(serde_json::from_value).map_err(malformed)?;
        members.insert("metadata".to_owned(), json!(meta));
        members.entry("apiVersion").or_insert(json!(self.shared.children.api_version));
        members.entry("kind").or_insert(json!(self.shared.children.cache.kind));

        let mut body = Value::Object(members);
        if is_secret(&body) {
            // Send `stringData` as `data`, so that our field manager owns those keys.
            fold_string_data(&mut body);
        }
        self.check(&K::deserialize(&body).map_err(malformed)?)?;
        Ok(body)
    }

    fn check(&self, child: &K) -> Result<(), ChildProblem> {
        if self.rules.decide(child) != Decision::Keep {
            Err(ChildProblem::NotMatching)
        } else if !self.shared.children.source.would_see(child.meta()) {
            Err(ChildProblem::NotWatched)
        } else {
            Ok(())
        }
    }

    /// Fails if admission has changed a child so that the owner would not count it.
    fn check_stored(&self, stored: &K) -> Result<(), Error> {
        let is_rewritten = self.check(stored).is_err();
        self.state.was_rewritten.store(is_rewritten, Ordering::Relaxed);
        if is_rewritten {
            return Err(self.not_a_child(&ObjectName::of(stored), ChildProblem::Rewritten));
        }
        Ok(())
    }

    /// Deletes a child that admission has changed, or it would be released and outlive the owner.
    async fn delete_rewritten(&self, stored: K) -> Result<(), Error> {
        self.send_delete(stored.meta(), None, PropagationPolicy::Background, DeleteReason::Named)
            .await?;
        if stored.meta().finalizers.is_some() {
            let release = self.rules.release(&Arc::new(stored), ReleaseReason::LetGo);
            send_releases(&self.endpoint, &[release]).await.close()?;
        }
        Ok(())
    }
}

pub(super) fn whole_metadata(object: &Value) -> kube_client::Result<ObjectMeta> {
    ObjectMeta::deserialize(&object["metadata"]).map_err(unreadable)
}
