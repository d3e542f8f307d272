use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use podindex::runtime::Leadership;

use super::controller;

/// Runs the controller, which writes only while this replica holds the lease.
pub async fn run_as_replica(client: Client, namespaces: &[String]) -> anyhow::Result<()> {
    let (mut wiring, context) = controller::wire(client.clone(), namespaces);
    let leadership = wiring.stand_by();
    tokio::select! {
        () = controller::run(wiring, context) => Ok(()),
        ended = follow_lease(client, leadership) => ended,
    }
}

/// It ends on an error, and the process with it: a replica that cannot renew must not go on writing.
async fn follow_lease(client: Client, leadership: Leadership) -> anyhow::Result<()> {
    let namespace = client.default_namespace().to_owned();
    let lease = LeaseManagerBuilder::new(client, "database-operator").with_namespace(namespace);
    let lease = lease.with_duration(15).with_grace(5).build().await?;
    loop {
        if lease.changed().await? { leadership.lead() } else { leadership.stand_by() }
    }
}
