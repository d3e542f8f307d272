//! Calling the caller's listeners in order, on a thread where a slow one blocks no task.

use std::{panic, sync::Arc};

use futures::{StreamExt, channel::mpsc};

use super::directory::Change;
use crate::runtime::watch::backlog::Backlog;

const BATCH: usize = 256;

pub(super) type Listener = Box<dyn FnMut(&Change) + Send>;

/// What queues a change, and the task that delivers it.
pub(super) fn queue(
    mut listeners: Vec<Listener>,
    backlog: &Arc<Backlog>,
) -> (impl FnMut(Change) + Send + use<>, impl Future<Output = ()> + Send + use<>) {
    let (sender, receiver) = mpsc::unbounded::<Change>();
    let counted = Arc::clone(backlog);
    let push = move |change| {
        counted.note_queued();
        // It fails only after a listener's panic, which health reports.
        _ = sender.unbounded_send(change);
    };

    let backlog = Arc::clone(backlog);
    let deliver = async move {
        let mut batches = receiver.ready_chunks(BATCH);
        while let Some(batch) = batches.next().await {
            let count = batch.len();
            let call = tokio::task::spawn_blocking(move || {
                for change in &batch {
                    listeners.iter_mut().for_each(|listener| listener(change));
                }
                listeners
            });
            listeners = match call.await.map_err(|error| error.try_into_panic()) {
                Ok(listeners) => listeners,
                Err(Ok(payload)) => panic::resume_unwind(payload),
                // The runtime is shutting down.
                Err(Err(_)) => return,
            };
            backlog.note_heard(count);
        }
    };
    (push, deliver)
}
