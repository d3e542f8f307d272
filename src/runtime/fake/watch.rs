//! Watch requests to the fake cluster.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    store::Store,
    target::Target,
    validation::{Answer, bad_request, refusal},
};
use crate::runtime::protocol::END_OF_LIST;

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

/// The state of one open watch request.
struct Watcher {
    store: Arc<Mutex<Store>>,
    target: Target,
    /// Every change up to this resource version has been sent, or is in `unsent`.
    version: u64,
    unsent: VecDeque<Bytes>,
    end: Instant,
}

/// Opens a watch. Each item of the stream is one event, as a line of JSON.
pub(super) fn watch(
    store: &Arc<Mutex<Store>>,
    target: Target,
) -> Answer<BoxStream<'static, Bytes>> {
    let number =
        |name| target.parameter(name).map_or(Ok(0), str::parse::<u64>).map_err(bad_request);
    let version = number("resourceVersion")?;
    let seconds = Some(number("timeoutSeconds")?).filter(|&seconds| seconds > 0).unwrap_or(1800);
    let end = Instant::now() + Duration::from_secs(seconds.min(u32::MAX.into()));
    let is_streaming_list = target.parameter("sendInitialEvents") == Some("true");
    let mut watcher =
        Watcher { store: Arc::clone(store), target, version, unsent: VecDeque::new(), end };

    if is_streaming_list || version == 0 {
        let store = store.lock();
        watcher.version = store.version;
        let objects = store.selected(&watcher.target);
        watcher.unsent.extend(objects.iter().map(|(_, object)| line("ADDED", object)));
    }
    if is_streaming_list {
        watcher.bookmark(json!({END_OF_LIST: "true"}));
    }
    Ok(stream::unfold(watcher, async |mut watcher| Some((watcher.next().await?, watcher))).boxed())
}

impl Watcher {
    async fn next(&mut self) -> Option<Bytes> {
        while self.unsent.is_empty() && Instant::now() < self.end {
            // Listen first, or a change between the check and the wait would be missed.
            let changed = self.store.lock().changed.listen();
            self.catch_up();
            let deadline = self.end.min(Instant::now() + BOOKMARK_INTERVAL);
            if self.unsent.is_empty()
                && timeout_at(deadline, changed).await.is_err()
                && self.target.parameter("allowWatchBookmarks") == Some("true")
            {
                self.bookmark(json!({}));
            }
        }
        self.unsent.pop_front()
    }

    fn catch_up(&mut self) {
        let store = self.store.lock();
        let Some(changes) = store.changes_after(self.version) else {
            self.unsent.push_back(line("ERROR", &json!(refusal(410, "Expired", self.version))));
            self.end = Instant::now();
            return;
        };
        let events = changes.filter_map(|change| change.seen_by(&self.target));
        self.unsent.extend(events.map(|(kind, object)| line(kind, &object)));
        self.version = self.version.max(store.version);
        if store.check_installed(&self.target.collection).is_err() {
            self.end = Instant::now();
        }
    }

    fn bookmark(&mut self, annotations: Value) {
        let metadata =
            json!({"resourceVersion": self.version.to_string(), "annotations": annotations});
        let bookmark = json!({"apiVersion": "", "kind": "", "metadata": metadata});
        self.unsent.push_back(line("BOOKMARK", &bookmark));
    }
}

fn line(kind: &str, object: &Value) -> Bytes {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n").into()
}
