//! [`Subscription`]: a stream of the changes to a [`Subset`] of an index.

use std::{
    collections::VecDeque,
    fmt, mem,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use educe::Educe;
use event_listener::EventListener;
use futures_core::Stream;
use kube_core::Resource;
use parking_lot::Mutex;

use super::{
    Change, Index,
    locked::LockedTable,
    subscribers::{Mailbox, Pending},
    subset::{Members, Subset},
};
use crate::{
    collections::Id,
    health::{
        FeedState,
        feeds::{Feeds, Progress},
    },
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
    /// The subset's writers are all dropped, or one was aborted, or dropped before its first list.
    Stopped(FeedState),
}

/// The stream of [`Index::subscribe`]. It ends, after [`Event::Stopped`], once no change can come
/// any more: when the index's `Watch` has stopped, or all clones and writers of the index have been
/// dropped.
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
    /// Streams the objects in `subset`, [`Event::Ready`] once the index is ready, then each change.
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
    /// A change is readable by the time that it is yielded, and its `before` is the version that
    /// this stream last yielded. An object that enters or leaves the subset is `Added` or
    /// `Removed`. Changes to different objects come in no particular order.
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
