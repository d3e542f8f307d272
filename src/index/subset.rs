//! [`Subset`]: the objects of an index that one subscription covers.

use kube_core::ObjectMeta;

use crate::{
    object::{MetaExt, ObjectName, Owner, Scope, meta::non_empty},
    selector::Selector,
};

/// The objects that a [subscription](super::Index::subscribe) covers.
#[derive(Clone, Debug)]
pub struct Subset(pub(super) Members);

#[derive(Clone, Debug)]
pub(super) enum Members {
    All {
        namespace: Option<String>,
    },
    Named(ObjectName),
    Selected {
        namespace: Option<String>,
        selector: Selector,
    },
    /// An owner's children and, if there is a selector, the orphans that match it.
    Children(Owner, Option<Selector>),
}

impl Subset {
    /// Every object in `scope`, as [`list`](super::Index::list) gives them.
    pub fn all(scope: Scope<'_>) -> Self {
        Self(Members::All { namespace: scope.namespace().map(str::to_owned) })
    }

    /// The object with this name, as [`get`](super::Index::get) gives it.
    pub fn named(namespace: Option<&str>, name: &str) -> Self {
        Self(Members::Named(ObjectName::new(non_empty(namespace), name)))
    }

    /// The objects that [`select`](super::Index::select) returns.
    pub fn selected(scope: Scope<'_>, selector: Selector) -> Self {
        Self(Members::Selected { namespace: scope.namespace().map(str::to_owned), selector })
    }

    /// The objects that [`owned_by`](super::Index::owned_by) returns.
    pub fn owned_by(owner: Owner) -> Self {
        Self(Members::Children(owner, None))
    }

    /// The objects that [`candidates`](super::Index::candidates) returns: the owner's children, and
    /// matching orphans.
    pub fn candidates(owner: Owner, selector: Selector) -> Self {
        Self(Members::Children(owner, Some(selector)))
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        match &self.0 {
            Members::Named(name) => Scope::of(name.namespace()),
            Members::All { namespace } | Members::Selected { namespace, .. } => {
                Scope::of(namespace.as_deref())
            }
            Members::Children(owner, _) => owner.scope(),
        }
    }

    #[inline]
    pub(super) fn contains(&self, object: &ObjectMeta) -> bool {
        let selects = |selector: &Selector| {
            self.scope().covers(object.namespace()) && selector.passes(object.labels.as_ref())
        };
        match &self.0 {
            Members::All { .. } => self.scope().covers(object.namespace()),
            Members::Named(name) => {
                object.name() == Some(name.name()) && object.namespace() == name.namespace()
            }
            Members::Selected { selector, .. } => selects(selector),
            Members::Children(owner, selector) => {
                owner.controls_metadata(object)
                    || (object.controller().is_none() && selector.as_ref().is_some_and(selects))
            }
        }
    }
}
