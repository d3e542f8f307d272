//! What the library logs on this thread.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::{filter::filter_fn, layer::SubscriberExt};

pub struct Log {
    output: Arc<Output>,
    _guard: DefaultGuard,
}

#[derive(Default)]
struct Output(Mutex<Vec<u8>>);

impl Log {
    pub fn capture() -> Self {
        let output = Arc::<Output>::default();
        let logger = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_writer(Arc::clone(&output))
            .finish();
        // What kube's own watcher logs, under `feed_index`, is not ours to change.
        let is_ours = filter_fn(|it| it.is_span() || !it.target().starts_with("kube_"));
        Self { output, _guard: tracing::subscriber::set_default(logger.with(is_ours)) }
    }

    /// What has been logged since the last call.
    pub fn take(&self) -> String {
        String::from_utf8(self.output.0.lock().split_off(0)).unwrap()
    }
}

impl io::Write for &Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
