use std::{fmt, ops::Deref, sync::Arc};

use kube_core::{ObjectMeta, Resource};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Shared,
    writes::{Effect, Writes},
};
use crate::{
    data::meta::{MetaExt, ObjectName},
    rules::claim::{Decision, Rules},
    runtime::{
        ChildProblem, Error, Failure, Watchable,
        execute::failure::{CONFLICT, NOT_FOUND, has_status},
        watch::decode::Metadata,
    },
};

/// An owner's children, oldest first, and the way to make more or fewer. Dereferences to a slice.
///
/// Only [`Children::sync`](super::Children::sync) makes one, so the count is one that it is safe to
/// act on. The slice stays as it is when you create or delete.
pub struct Claimed<'a, K> {
    shared: &'a Shared<K>,
    rules: Rules<K>,
    writes: Arc<Writes>,
    children: Vec<Arc<K>>,
}

impl<'a, K: Watchable> Claimed<'a, K> {
    pub(super) fn new(
        shared: &'a Shared<K>,
        rules: Rules<K>,
        writes: Arc<Writes>,
        mut children: Vec<Arc<K>>,
    ) -> Self {
        fn age(meta: &ObjectMeta) -> impl Ord {
            (&meta.creation_timestamp, &meta.namespace, &meta.name)
        }
        children.sort_unstable_by(|one, other| age(one.meta()).cmp(&age(other.meta())));
        Self { shared, rules, writes, children }
    }

    /// Creates `template` as a child, and returns it as the server stored it.
    ///
    /// The child gets the owner as its controller, the rules' finalizers and, unless it has one,
    /// the owner's namespace. Unless it has a name, one is chosen here from its `generateName` or
    /// the owner's name. That is what makes a lost reply harmless: the request is sent again under
    /// the same name, so it can be stored only once.
    ///
    /// # Errors
    /// If the owner would not count the child or the watch would not see it, in which case nothing
    /// is sent, or if the request fails.
    pub async fn create(&self, template: &(impl Resource + Serialize)) -> Result<K, Error> {
        let owner = self.rules.owner();
        let mut meta = template.meta().clone();
        meta.namespace = meta.namespace().or(owner.namespace()).map(str::to_owned);
        let prefix = meta.name().is_none().then(|| {
            let prefix = meta.generate_name.get_or_insert_with(|| format!("{}-", owner.name()));
            ObjectName::new(meta.namespace.as_deref(), prefix)
        });
        let name = prefix.map(|prefix| GeneratedName::new(&self.writes, prefix));
        meta.name = name.as_ref().map_or(meta.name, |name| name.text.clone());

        let child = ObjectName::of_metadata(&meta);
        let body = self.body(template, meta).map_err(|it| self.not_a_child(child.clone(), it))?;
        let stored = self.post(&child, &body).await;
        // A name that is someone else's is of no more use than one that is ours.
        if stored.as_ref().err().is_none_or(|error| has_status(error, &[CONFLICT])) {
            name.into_iter().for_each(GeneratedName::settle);
        }
        let decoded =
            stored.and_then(|it| K::deserialize(it).map_err(kube_client::Error::SerdeError));
        let stored = decoded.map_err(|error| Failure::request("create", &child, error))?;
        self.writes.confirmed(&child, stored.meta().uid());
        tracing::info!(action = "create", object = %child, "done");
        Ok(stored)
    }

    /// Deletes `child`, and in the background whatever it owns. A child that is already gone is no
    /// failure, and a successor of the same name is safe.
    ///
    /// # Errors
    /// If the owner does not control `child`, or the request fails.
    pub async fn delete(&self, child: &K) -> Result<(), Error> {
        let (name, uid) = (ObjectName::of(child), child.meta().uid());
        if !self.rules.owner().controls(child) {
            return Err(self.not_a_child(name, ChildProblem::NotControlled));
        }
        self.announce(&name, uid, Effect::Deleted);
        match self.shared.children.delete(&name, uid).await {
            Err(error) if !has_status(&error, &[NOT_FOUND, CONFLICT]) => {
                Err(Failure::request("delete", &name, error).into())
            }
            _ => {
                self.writes.confirmed(&name, uid);
                tracing::info!(action = "delete", object = %name, "done");
                Ok(())
            }
        }
    }

    fn body(&self, template: &impl Serialize, mut meta: ObjectMeta) -> Result<Value, ChildProblem> {
        let owner = self.rules.owner();
        if meta.controller().is_some_and(|it| it.uid != owner.uid())
            || !owner.scope().covers(meta.namespace())
        {
            return Err(ChildProblem::NotControlled);
        }
        self.rules.take_control(&mut meta);

        let malformed = |error: serde_json::Error| ChildProblem::Malformed(error.to_string());
        let mut members: serde_json::Map<_, _> =
            serde_json::to_value(template).and_then(serde_json::from_value).map_err(malformed)?;
        members.insert("metadata".to_owned(), json!(meta));
        members.entry("apiVersion").or_insert(json!(self.shared.api_version));
        members.entry("kind").or_insert(json!(self.shared.cache.kind));

        let body = Value::Object(members);
        let child = K::deserialize(&body).map_err(malformed)?;
        if self.rules.decide(&child) != Decision::Keep {
            Err(ChildProblem::NotMatching)
        } else if !self.shared.source.would_see(&child) {
            Err(ChildProblem::NotWatched)
        } else {
            Ok(body)
        }
    }

    async fn post(&self, child: &ObjectName, body: &Value) -> kube_client::Result<Value> {
        let (server, owner) = (&self.shared.children, self.rules.owner());
        let is_counted =
            |meta: &ObjectMeta| self.children.iter().any(|it| it.meta().uid == meta.uid);
        self.announce(child, None, Effect::Joined);
        let exists = match server.create(child.namespace(), body).await {
            Err(error) if has_status(&error, &[CONFLICT]) => error,
            reply => return reply,
        };
        // kube's client resends after a 504, and so can run into its own first attempt.
        let Some(stored) = server.current(child).await? else { return Err(exists) };
        let metadata = Metadata::of_reply(stored.clone())?;
        let is_new_child = owner.controls(&metadata)
            && !is_counted(&metadata.0)
            && K::deserialize(&stored).is_ok_and(|it| self.rules.decide(&it) == Decision::Keep);
        if is_new_child { Ok(stored) } else { Err(exists) }
    }

    fn announce(&self, child: &ObjectName, uid: Option<&str>, effect: Effect) {
        self.writes.sending(child.clone(), uid, effect);
        self.writes.wake_later(self.rules.owner(), &self.shared.registry.queue);
    }

    fn not_a_child(&self, object: ObjectName, problem: ChildProblem) -> Error {
        Error::NotAChild { object, owner: self.rules.owner().clone(), problem }
    }
}

/// A name that goes to the next create with this prefix, unless this one's outcome becomes known.
struct GeneratedName<'a> {
    writes: &'a Writes,
    prefix: ObjectName,
    text: Option<String>,
}

impl<'a> GeneratedName<'a> {
    /// As the API server would make it: at most 63 bytes, and with no vowels to spell words.
    fn new(writes: &'a Writes, prefix: ObjectName) -> Self {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let text = writes.take_unconfirmed_name(&prefix).unwrap_or_else(|| {
            let stem = prefix.name()[..prefix.name().floor_char_boundary(58)].chars();
            let letter = || char::from(LETTERS[fastrand::usize(..LETTERS.len())]);
            stem.chain(std::iter::repeat_with(letter).take(5)).collect()
        });
        Self { writes, prefix, text: Some(text) }
    }

    fn settle(mut self) {
        self.text = None;
    }
}

impl Drop for GeneratedName<'_> {
    fn drop(&mut self) {
        if let Some(text) = self.text.take() {
            self.writes.keep_unconfirmed_name(self.prefix.clone(), text);
        }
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
