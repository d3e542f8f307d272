//! Keeping a set of children that have names.

use std::sync::Arc;

use ahash::AHashSet;
use kube_core::Resource;
use serde::Serialize;

use super::{
    applier::{Applier, Existing},
    claimed::Claimed,
    siblings::RoleMatch,
};
use crate::{
    object::{MetaExt, ObjectName},
    runtime::{
        error::{ChildProblem, Error},
        protocol::decode::Watchable,
    },
};

impl<K: Watchable> Claimed<'_, K> {
    /// [Applies](Self::apply) each of `wanted`, and then deletes the other children that `sync` returned.
    /// Returns the wanted children, without any for which `apply` gives `None`.
    ///
    /// It spares a child with a `generateName`, such as a pod of [`scale_to`](Self::scale_to), and one that
    /// another call of `claims` for this kind could count too. So if two roles use `Rules::named`, give them
    /// [`require`](crate::claim::Rules::require) filters that exclude each other. To move a child from one role
    /// to another, apply it in the new one first. It stops deleting once the owner's spec has changed.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use podindex::runtime::{Claimed, Error};
    /// # async fn keep(mine: Claimed<'_, ConfigMap>, names: &[String], map: fn(&String) -> Result<ConfigMap, Error>) -> Result<(), Error> {
    /// let wanted: Vec<ConfigMap> = names.iter().map(map).collect::<Result<_, _>>()?;
    /// mine.apply_all(&wanted).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for `apply` and [`delete`](Self::delete), with [`Error::Several`] for more than one. A child that the
    /// server refuses stops neither the other applies nor the deletes. If one of `wanted`
    /// [cannot be a child](Error::NotAChild) or repeats a name, nothing is deleted. Nothing is deleted after a
    /// transient error either, since the child that failed may be meant to replace one of the others.
    pub async fn apply_all<D>(&self, wanted: &[D]) -> Result<Vec<Arc<K>>, Error>
    where
        D: Resource + Serialize + 'static,
    {
        let mut errors = Vec::new();
        let mut appliers = Vec::new();
        let mut names = AHashSet::new();
        for desired in wanted {
            match Applier::new(self, desired, Existing::Update) {
                Ok(applier) if names.insert(applier.name.clone()) => appliers.push(applier),
                Ok(applier) => errors.push(self.not_a_child(&applier.name, ChildProblem::Repeated)),
                Err(error) => errors.push(error),
            }
        }
        let is_whole = errors.is_empty();

        let mut applied = Vec::new();
        for applier in appliers {
            match applier.run().await {
                Ok(child) => applied.extend(child),
                Err(error) => errors.push(error),
            }
        }
        if is_whole && !errors.iter().any(Error::is_transient) {
            for child in self.iter().filter(|child| !names.contains(&ObjectName::of(&***child))) {
                errors.extend(self.prune(child).await.err());
            }
        }
        if errors.len() > 1 {
            return Err(Error::Several(errors));
        }
        errors.pop().map_or(Ok(applied), Err)
    }

    /// At its version, or it could delete a child that has just been orphaned or given to another role.
    async fn prune(&self, child: &K) -> Result<(), Error> {
        let (meta, (siblings, role)) = (child.meta(), self.siblings);
        let is_shared = siblings.strength(*role, self.rules.owner(), meta) != RoleMatch::None;
        if is_shared
            || meta.generate_name.is_some()
            || meta.is_terminating()
            || !self.is_still_wanted()?
        {
            return Ok(());
        }
        self.check_live().await?;
        self.delete_if_unchanged(child).await.map(drop)
    }
}
