//! Restoring the cluster from a backup.

use std::time::Duration;

use tokio::time::sleep;

use super::network::Network;

/// The backup is made within this long of the start, and restored within this long of that.
const SPAN: Duration = Duration::from_secs(60);

const DOWNTIME: Duration = Duration::from_secs(120);

pub(super) async fn back_up_and_restore(network: &Network) {
    let pause = || sleep(network.state.lock().faults.up_to(SPAN));
    pause().await;
    let (version, objects) = {
        let store = network.store.lock();
        (store.version, store.objects.clone())
    };
    pause().await;

    network.note(format_args!("the server stops, and is restored to version {version}"));
    network.state.lock().is_down = true;
    network.went_down.notify(usize::MAX);
    network.store.lock().rewind(version, objects);
    network.state.lock().transcript.version = version;
    sleep(DOWNTIME).await;
    network.state.lock().is_down = false;
    network.note("the server is back");
}
