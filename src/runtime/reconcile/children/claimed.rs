//! Creating and deleting children.

use std::{any::TypeId, fmt, ops::Deref, sync::Arc};

use kube_core::{ClusterResourceScope, NamespaceResourceScope, ObjectMeta, Resource};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::creates::{Creates, GeneratedName};
use crate::{
    data::meta::{MetaExt, ObjectName},
    rules::claim::{Decision, Rules},
    runtime::{
        error::{ChildProblem, Error},
        reconcile::{kind::Kind, owners::Owners},
        track::{tracker::Effect, writes::Writes},
        watch::decode::Watchable,
        write::{
            claims::send_let_go,
            endpoint::{Endpoint, Run},
            failure::Failure,
            reply::{Refusal, is_refused},
        },
    },
};

pub(super) struct Family<K> {
    pub owners: Arc<dyn Owners>,
    pub children: Arc<Kind<K>>,
}

/// What lasts from one reconcile of an owner to the next.
pub(super) struct Parent {
    pub writes: Arc<Writes>,
    pub creates: Mutex<Creates>,
}

impl Parent {
    pub fn new(writes: Arc<Writes>) -> Arc<Self> {
        Arc::new(Self { writes, creates: Mutex::default() })
    }
}

/// An owner's children, oldest first, and the way to make more or fewer. Dereferences to a slice.
///
/// Only [`Children::sync`](super::Children::sync) makes one, so the count is one that it is safe to
/// act on. The slice stays as it is when you create or delete.
pub struct Claimed<'a, K> {
    family: &'a Family<K>,
    rules: Rules<K>,
    parent: Arc<Parent>,
    endpoint: Endpoint,
    children: Vec<Arc<K>>,
}

impl<'a, K: Watchable> Claimed<'a, K> {
    pub(super) fn new(
        family: &'a Family<K>,
        rules: Rules<K>,
        parent: Arc<Parent>,
        endpoint: Endpoint,
        mut children: Vec<Arc<K>>,
    ) -> Self {
        fn age(meta: &ObjectMeta) -> impl Ord {
            (&meta.creation_timestamp, &meta.namespace, &meta.name)
        }
        children.sort_unstable_by(|one, other| age(one.meta()).cmp(&age(other.meta())));
        Self { family, rules, parent, endpoint, children }
    }

    /// Creates `template` as a child, and returns it as the server stored it.
    ///
    /// The child gets the owner as its controller, the rules' finalizers and, unless it has one,
    /// the owner's namespace. Unless it has a name, one is chosen here from its `generateName` or
    /// the owner's name. That is what makes a lost reply harmless: the request is sent again under
    /// the same name, so it can be stored only once.
    ///
    /// # Errors
    /// If the request fails. Nothing is sent if the watch shows the owner gone or terminating, or if
    /// the owner would not count the child or the watch would not see it. If a webhook makes it such
    /// a child, it is deleted again, and later creates stop at a dry run for as long as that lasts.
    pub async fn create(&self, template: &(impl Resource + Serialize)) -> Result<K, Error> {
        let owner = self.rules.owner();
        if !self.family.owners.is_live(owner)? {
            return Err(Error::UnknownOwner(owner.clone()));
        }
        let mut meta = template.meta().clone();
        meta.namespace = meta.namespace().or(owner.namespace()).map(str::to_owned);
        let mut generated = None;
        if meta.name().is_none() {
            meta.generate_name.get_or_insert_with(|| format!("{}-", owner.name()));
            let name = GeneratedName::new(&self.parent.creates, ObjectName::of_metadata(&meta));
            meta.name = Some(name.name.name().to_owned());
            generated = Some(name);
        }
        let child = ObjectName::of_metadata(&meta);
        let fail = |error| Failure::request("create", &child, error);
        let body = self.body(template, meta).map_err(|it| self.not_a_child(&child, it))?;

        if self.parent.creates.lock().was_rewritten {
            match self.endpoint.create(&child, &body, Run::Dry).await {
                Ok(preview) => self.check_stored(&preview)?,
                // The real request finds out whose the name is.
                Err(error) if is_refused(&error, &[Refusal::Conflict]) => {}
                Err(error) => return Err(fail(error).into()),
            }
        }
        let stored = self.post(&child, &body).await;
        // A name that is someone else's is of no more use than one that is ours.
        if let Some(name) = generated
            && stored.as_ref().err().is_none_or(|error| is_refused(error, &[Refusal::Conflict]))
        {
            name.settle();
        }
        let stored = stored.map_err(fail)?;
        if let Err(rewritten) = self.check_stored(&stored) {
            self.take_back(stored).await?;
            return Err(rewritten);
        }
        tracing::info!(action = "create", object = %child, "done");
        Ok(stored)
    }

    /// Deletes `child`, and in the background whatever it owns. A child that is already gone is no
    /// failure, and a successor of the same name is safe.
    ///
    /// # Errors
    /// If the owner does not control `child` or does not decode, or the request fails.
    pub async fn delete(&self, child: &K) -> Result<(), Error> {
        if !self.rules.owner().controls(child) {
            return Err(self.not_a_child(&ObjectName::of(child), ChildProblem::NotControlled));
        }
        self.family.owners.is_live(self.rules.owner())?;
        self.send_delete(child).await
    }

    async fn send_delete(&self, child: &K) -> Result<(), Error> {
        let name = ObjectName::of(child);
        let deleted = self.endpoint.delete(&name, child.meta().uid()).await;
        deleted.map_err(|error| Failure::request("delete", &name, error))?;
        tracing::info!(action = "delete", object = %name, "done");
        Ok(())
    }

    fn body(&self, template: &impl Serialize, mut meta: ObjectMeta) -> Result<Value, ChildProblem> {
        let owner = self.rules.owner();
        if meta.controller().is_some_and(|it| it.uid != owner.uid())
            || !owner.scope().covers(meta.namespace())
        {
            return Err(ChildProblem::NotControlled);
        }
        let wrong_scope = match meta.namespace() {
            Some(_) => TypeId::of::<ClusterResourceScope>(),
            None => TypeId::of::<NamespaceResourceScope>(),
        };
        if TypeId::of::<K::Scope>() == wrong_scope {
            return Err(ChildProblem::WrongScope);
        }
        self.rules.take_control(&mut meta);

        let malformed = |error: serde_json::Error| ChildProblem::Malformed(error.to_string());
        let mut members: serde_json::Map<_, _> =
            serde_json::to_value(template).and_then(serde_json::from_value).map_err(malformed)?;
        members.insert("metadata".to_owned(), json!(meta));
        members.entry("apiVersion").or_insert(json!(self.family.children.api_version));
        members.entry("kind").or_insert(json!(self.family.children.cache.kind));

        let body = Value::Object(members);
        self.check(&K::deserialize(&body).map_err(malformed)?).map(|()| body)
    }

    fn check(&self, child: &K) -> Result<(), ChildProblem> {
        if self.rules.decide(child) != Decision::Keep {
            Err(ChildProblem::NotMatching)
        } else if !self.family.children.source.would_see(child) {
            Err(ChildProblem::NotWatched)
        } else {
            Ok(())
        }
    }

    fn check_stored(&self, stored: &K) -> Result<(), Error> {
        let is_rewritten = self.check(stored).is_err();
        self.parent.creates.lock().was_rewritten = is_rewritten;
        if is_rewritten {
            return Err(self.not_a_child(&ObjectName::of(stored), ChildProblem::Rewritten));
        }
        Ok(())
    }

    /// Left alone, it would be released and outlive the owner.
    async fn take_back(&self, stored: K) -> Result<(), Error> {
        self.send_delete(&stored).await?;
        if stored.meta().finalizers.is_some() {
            send_let_go(&self.endpoint, self.rules.let_go([&Arc::new(stored)])).await?;
        }
        Ok(())
    }

    async fn post(&self, child: &ObjectName, body: &Value) -> kube_client::Result<K> {
        let exists = match self.endpoint.create(child, body, Run::Real).await {
            Err(error) if is_refused(&error, &[Refusal::Conflict]) => error,
            reply => return reply,
        };
        // kube's client resends after a 504, and so can run into its own first attempt.
        let is_new_child = |stored: &K| {
            self.rules.decide(stored) == Decision::Keep
                && self.children.iter().all(|it| it.meta().uid != stored.meta().uid)
        };
        let stored = self.endpoint.current(child).await?.and_then(|it| K::deserialize(it).ok());
        let stored = stored.filter(is_new_child).ok_or(exists)?;
        self.endpoint.note_stored(Effect::Appears, stored.meta());
        Ok(stored)
    }

    fn not_a_child(&self, object: &ObjectName, problem: ChildProblem) -> Error {
        Error::NotAChild { object: object.clone(), owner: self.rules.owner().clone(), problem }
    }
}

impl<K> Deref for Claimed<'_, K> {
    type Target = [Arc<K>];

    fn deref(&self) -> &[Arc<K>] {
        &self.children
    }
}

impl<K: Resource> fmt::Debug for Claimed<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} children of {}", self.len(), self.rules.owner())
    }
}
