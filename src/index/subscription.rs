//! [`Subscription`]: a stream of the changes to a [`Subset`] of an index. Writers route each change
//! through [`Subscribers`] to the [`Mailbox`] of every subscription that it concerns.

use std::{
    collections::VecDeque,
    fmt, mem,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use educe::Educe;
use event_listener::EventListener;
use futures_core::Stream;
use indexmap::{
    IndexMap,
    map::{RawEntryApiV1, raw_entry_v1::RawEntryMut},
};
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    Change, Index,
    locked::LockedTable,
    table::{name_fingerprint, uid_fingerprint},
};
use crate::{
    collections::{Catalog, Fingerprint, Fingerprints, Id},
    health::{
        FeedState,
        feeds::{Feeds, Progress},
    },
    object::{MetaExt, ObjectName, Owner, Scope, meta::non_empty},
    selector::{Selector, SelectorIndex},
};

/// The capacity that a subscription's buffers shrink back to after a burst of events.
const SPARE_ROOM: usize = 256;

/// What a [`Subscription`] yields.
#[derive(Educe)]
#[educe(Clone, Debug(bound(K: Resource)))]
#[non_exhaustive]
pub enum Event<K> {
    /// An object has entered the subset, changed within it, or left it.
    Changed(Change<K>),
    /// The events so far add up to a complete list. `Ready` is sent again if a new writer takes
    /// over from a stopped one, and if an optional kind is installed or removed.
    Ready,
    /// All writers for the subset have been dropped, or one has been aborted or dropped before its first list.
    Stopped(FeedState),
}

/// The stream of [`Index::subscribe`]. It ends, after [`Event::Stopped`], once no change can come any more:
/// when the index's `Watch` has stopped, or all clones and writers of the index have been dropped.
#[must_use = "a subscription yields nothing unless it is polled"]
pub struct Subscription<K> {
    subset: Subset,
    id: Id,
    table: Weak<LockedTable<K>>,
    feeds: Arc<Feeds>,
    mailbox: Arc<Mutex<Mailbox<K>>>,
    /// An empty map to swap with the mailbox's, so that a steady stream does not allocate.
    spare: Pending<K>,
    events: VecDeque<Event<K>>,
    /// The state of the index's writers as of the last event in `events`.
    progress: Progress,
    progressed: EventListener,
}

impl<K: Resource> Index<K> {
    /// Streams the objects in `subset`, then [`Event::Ready`] once the index is ready, then each
    /// change.
    ///
    /// ```
    /// # use futures::StreamExt;
    /// # use k8s_openapi::api::core::v1::Pod;
    /// use podindex::{Index, Scope, index::{Event, Subset}};
    ///
    /// async fn log(pods: &Index<Pod>) {
    ///     let mut events = pods.subscribe(Subset::all(Scope::Namespace("shop")));
    ///     while let Some(event) = events.next().await {
    ///         if let Event::Changed(change) = event {
    ///             println!("{change:?}");
    ///         }
    ///     }
    /// }
    /// ```
    ///
    /// A change is readable by the time that it is yielded, and its `before` is the version that this stream
    /// last yielded. An object that enters or leaves the subset is `Added` or `Removed`. Changes to different
    /// objects come in no particular order.
    ///
    /// A slow subscriber never blocks a writer. Its pending changes are merged for each object, so
    /// it may skip versions, or a whole object that came and went. It keeps at most four versions
    /// of each object alive. Works on any async runtime.
    pub fn subscribe(&self, subset: Subset) -> Subscription<K> {
        self.subscribe_with(subset, false)
    }

    /// Like `subscribe`. With `is_unmerged`, every change is delivered and none are merged.
    pub(crate) fn subscribe_with(&self, subset: Subset, is_unmerged: bool) -> Subscription<K> {
        // Readiness is read before the objects, so that `Ready` never follows an incomplete list.
        let progressed = self.feeds.listen(subset.scope());
        let progress = self.feeds.progress(subset.scope());
        let mailbox = Arc::new(Mutex::new(Mailbox { is_unmerged, ..Mailbox::default() }));

        let mut subscribers = self.table.pause_writers();
        let id = subscribers.add(subset.clone(), Arc::clone(&mailbox));
        let objects = self.table.collect(|table, found| match &subset.0 {
            Members::All { .. } => table.list(subset.scope(), found),
            Members::Named(name) => table.maybe_named(name, found),
            Members::Selected { selector, .. } => {
                table.maybe_matching(subset.scope(), selector, found);
            }
            Members::Children(owner, selector) => {
                table.owned_by(owner, found);
                if let Some(selector) = selector {
                    table.maybe_matching_orphans(owner.scope(), selector, found);
                }
            }
        });
        drop(subscribers);

        let current = objects.filtered(|object| subset.contains(object.meta())).into_iter();
        let mut subscription = Subscription {
            events: current.map(|object| Event::Changed(Change::Added(object))).collect(),
            subset,
            id,
            table: Arc::downgrade(&self.table),
            feeds: Arc::clone(&self.feeds),
            mailbox,
            spare: Pending::default(),
            progress: Progress::default(),
            progressed,
        };
        subscription.report(progress);
        subscription
    }
}

impl<K: Resource> Subscription<K> {
    /// Moves the mailbox's changes into `events`. The caller reads `progress` first, so that
    /// `Ready` is never queued ahead of the changes of its list.
    fn refill(&mut self, mut progress: Option<Progress>, context: &Context<'_>) {
        let mut waker = Some(context.waker().clone());
        let mut mailbox = self.mailbox.lock();
        mem::swap(&mut mailbox.pending, &mut self.spare);
        mem::swap(&mut mailbox.waker, &mut waker);
        let is_closed = mailbox.is_closed;
        drop(mailbox);

        for ([before, after], ()) in self.spare.drain(..) {
            Change::each_between(before, after, |change| {
                self.events.push_back(Event::Changed(change))
            });
        }
        self.spare.shrink_to(SPARE_ROOM);
        if is_closed {
            let last = self.feeds.progress(self.subset.scope());
            let stopped = Some(last.stopped.clone().unwrap_or(FeedState::Ended));
            progress = Some(Progress { stopped, is_over: true, ..last });
        }
        if let Some(progress) = progress {
            self.report(progress);
        }
    }

    /// Queues `Ready` or `Stopped` if the step from the last progress to `new` calls for one.
    fn report(&mut self, new: Progress) {
        let old = mem::replace(&mut self.progress, new.clone());
        let has_resumed = old.stopped.is_some() && new.stopped.is_none();
        if new.is_ready && (!old.is_ready || has_resumed || old.is_absent != new.is_absent) {
            self.events.push_back(Event::Ready);
        }
        if old.stopped.is_none() {
            self.events.extend(new.stopped.map(Event::Stopped));
        }
    }
}

impl<K: Resource> Stream for Subscription<K> {
    type Item = Event<K>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event<K>>> {
        let this = self.get_mut();
        if this.events.is_empty() && !this.progress.is_over {
            let mut progress = None;
            while Pin::new(&mut this.progressed).poll(context).is_ready() {
                this.progressed = this.feeds.listen(this.subset.scope());
                progress = Some(this.feeds.progress(this.subset.scope()));
            }
            this.events.shrink_to(SPARE_ROOM);
            this.refill(progress, context);
        }
        match this.events.pop_front() {
            None if !this.progress.is_over => Poll::Pending,
            event => Poll::Ready(event),
        }
    }
}

impl<K> Drop for Subscription<K> {
    fn drop(&mut self) {
        if let Some(table) = self.table.upgrade() {
            table.pause_writers().remove(self.id);
        }
    }
}

impl<K> fmt::Debug for Subscription<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("subset", &self.subset).finish_non_exhaustive()
    }
}

/// The objects that a [subscription](super::Index::subscribe) covers.
#[derive(Clone, Debug)]
pub struct Subset(Members);

/// The definition of a [`Subset`].
#[derive(Clone, Debug)]
enum Members {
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

    /// The objects that [`Index::select`] returns.
    pub fn selected(scope: Scope<'_>, selector: Selector) -> Self {
        Self(Members::Selected { namespace: scope.namespace().map(str::to_owned), selector })
    }

    /// The objects that [`Index::owned_by`] returns.
    pub fn owned_by(owner: Owner) -> Self {
        Self(Members::Children(owner, None))
    }

    /// The objects that [`Index::candidates`] returns: the owner's children, and matching orphans.
    pub fn candidates(owner: Owner, selector: Selector) -> Self {
        Self(Members::Children(owner, Some(selector)))
    }

    fn scope(&self) -> Scope<'_> {
        match &self.0 {
            Members::Named(name) => Scope::of(name.namespace()),
            Members::All { namespace } | Members::Selected { namespace, .. } => {
                Scope::of(namespace.as_deref())
            }
            Members::Children(owner, _) => owner.scope(),
        }
    }

    #[inline]
    fn contains(&self, object: &ObjectMeta) -> bool {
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

/// The changes that a subscriber has not taken yet, as `[before, after]` with at least one `Some`.
/// An entry is hashed by its object's name, so that merging a change into it copies no name.
type Pending<K> = IndexMap<[Option<Arc<K>>; 2], (), ahash::RandomState>;

/// The queue between the writers and one `Subscription`.
#[derive(Educe)]
#[educe(Default)]
pub(super) struct Mailbox<K> {
    pub pending: Pending<K>,
    /// Whether each change gets its own entry, and is not merged with others to the same object.
    pub is_unmerged: bool,
    pub waker: Option<Waker>,
    /// Whether the index has been dropped.
    pub is_closed: bool,
}

struct Subscriber<K> {
    subset: Subset,
    mailbox: Arc<Mutex<Mailbox<K>>>,
}

/// All subscriptions of one index, indexed so that a write visits only those it may concern.
#[derive(Educe)]
#[educe(Default)]
pub(super) struct Subscribers<K> {
    /// Each subscriber is listed under the scope, name or controller UID that it subscribed to.
    catalog: Catalog<Subscriber<K>>,
    selectors: SelectorIndex<Id>,
}

impl<K> Subscribers<K> {
    pub fn add(&mut self, subset: Subset, mailbox: Arc<Mutex<Mailbox<K>>>) -> Id {
        let (key, selector) = match &subset.0 {
            Members::All { .. } => (Some(Fingerprint::of(subset.scope())), None),
            Members::Named(name) => (Some(name_fingerprint(name.namespace(), name.name())), None),
            Members::Selected { selector, .. } => (None, Some(selector)),
            Members::Children(owner, selector) => {
                (Some(uid_fingerprint(owner.uid())), selector.as_ref())
            }
        };
        if let Some(selector) = selector {
            self.selectors.insert(self.catalog.next_id(), subset.scope(), selector.clone());
        }
        self.catalog.insert(Subscriber { subset, mailbox }, &mut Fingerprints::from_iter(key))
    }

    pub fn remove(&mut self, id: Id) {
        self.selectors.remove(&id);
        self.catalog.remove(id);
    }
}

impl<K: Resource> Subscribers<K> {
    /// Queues `changes`, and returns the wakers to call once the writer's lock is released. No
    /// object is freed here, because `changes` still holds each version that a merge drops.
    #[inline]
    pub fn publish(&self, changes: &[Change<K>]) -> Vec<Waker> {
        let mut wakers = Vec::new();
        if self.catalog.len() > 0 {
            changes.iter().for_each(|change| self.publish_one(change, &mut wakers));
        }
        wakers
    }

    fn publish_one(&self, change: &Change<K>, wakers: &mut Vec<Waker>) {
        let (Change::Added(object) | Change::Updated { new: object, .. } | Change::Removed(object)) =
            change;
        let (namespace, name) = (object.meta().namespace(), object.meta().name());
        let fingerprint = name_fingerprint(namespace, name.unwrap_or_default());
        let versions = [change.before(), change.after()];

        // Gather every subscriber that might match. `contains` checks each one below.
        let mut ids = SmallVec::<[Id; 8]>::new();
        for key in [fingerprint, Fingerprint::of(Scope::All), Fingerprint::of(Scope::of(namespace))]
        {
            ids.extend(self.catalog.listed(key));
        }
        for version in versions.into_iter().flatten().map(|version| version.meta()) {
            if let Some(controller) = version.controller() {
                ids.extend(self.catalog.listed(uid_fingerprint(&controller.uid)));
            }
            if !self.selectors.is_empty() {
                ids.extend(self.selectors.matching_metadata(version).copied());
            }
        }
        ids.sort_unstable();
        ids.dedup();

        let has_this_name = |entry: &[Option<Arc<K>>; 2]| {
            let mut metadata = entry.iter().flatten().map(|version| version.meta());
            metadata.any(|meta| meta.name() == name && meta.namespace() == namespace)
        };
        for id in ids {
            let Subscriber { subset, mailbox } = &self.catalog[id];
            let before = versions[0].filter(|version| subset.contains(version.meta()));
            let after = versions[1].filter(|version| subset.contains(version.meta()));
            if before.is_none() && after.is_none() {
                continue;
            }
            let mut mailbox = mailbox.lock();
            let Mailbox { pending, is_unmerged, .. } = &mut *mailbox;
            // Unmerged versions of one object would all collide under the hash of its name.
            let key = if *is_unmerged { Fingerprint::of(pending.len()) } else { fingerprint };
            let hash = key.table_hash();
            let is_merged_with = |entry: &_| !*is_unmerged && has_this_name(entry);
            match pending.raw_entry_mut_v1().from_hash(hash, is_merged_with) {
                RawEntryMut::Vacant(entry) => {
                    entry.insert_hashed_nocheck(hash, [before.cloned(), after.cloned()], ());
                }
                // The object came and went before the subscriber saw it.
                RawEntryMut::Occupied(entry) if entry.key()[0].is_none() && after.is_none() => {
                    entry.swap_remove();
                }
                RawEntryMut::Occupied(mut entry) => entry.key_mut()[1] = after.cloned(),
            }
            if let Some(waker) = mailbox.waker.take() {
                wakers.push(waker);
            }
        }
    }
}

impl<K> Drop for Subscribers<K> {
    fn drop(&mut self) {
        for subscriber in mem::take(&mut self.catalog).into_values() {
            let mut mailbox = subscriber.mailbox.lock();
            mailbox.is_closed = true;
            let waker = mailbox.waker.take();
            drop(mailbox);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}
