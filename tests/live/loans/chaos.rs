//! Everything at once, and a controller that can be killed at any write.

use std::time::Duration;

use fastrand::Rng;

use super::*;

const NAMES: [&str; 2] = ["a", "b"];

impl Fixture {
    /// Runs the controller until `done`, or until it dies.
    async fn until_killed(&self, fatal: usize, moment: Moment, done: impl Future<Output = ()>) {
        let (client, death) = dying(&self.client, fatal, moment);
        beside(self.controller(&client), async {
            tokio::select! { () = death => {}, () = done => {} }
        })
        .await;
    }

    async fn window(&self) -> Option<MaintenanceWindow> {
        self.cluster.list().await.pop()
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_controller_killed_at_any_write_carries_on_after_a_rollback() {
    let fixture = Fixture::new("killed").await;
    fixture.deploy("web", 3).await;
    fixture.new_revision("web", "second").await;
    for moment in [Moment::BeforeSending, Moment::BeforeTheReply] {
        for fatal in 0..4 {
            fixture.open().await;
            fixture.until_killed(fatal, moment, fixture.reaches(&[0])).await;
            fixture.roll_back("web").await;
            fixture.running(fixture.reaches(&[0])).await;

            fixture.close(DeleteParams::default()).await;
            let is_gone = eventually(async || fixture.window().await.is_none());
            fixture.until_killed(fatal, moment, is_gone).await;
            fixture.roll_back("web").await;
            fixture.running(fixture.assert_restored(&[3])).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn every_deployment_ends_at_the_last_value_that_someone_gave_it() {
    let seeds = std::env::var("SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (fixture, mut random) = (Fixture::new("chaos").await, Rng::with_seed(seed));
        let mut expected = [1, 2];
        for (name, replicas) in NAMES.into_iter().zip(expected) {
            fixture.deploy(name, replicas).await;
        }
        for _ in 0..20 {
            let moment = if random.bool() { Moment::BeforeSending } else { Moment::BeforeTheReply };
            let (fatal, is_running) = (random.usize(..12), random.u8(..4) > 0);
            let controller = async {
                if is_running {
                    fixture
                        .until_killed(fatal, moment, tokio::time::sleep(Duration::from_millis(500)))
                        .await;
                }
            };
            tokio::join!(controller, async {
                for _ in 0..2 {
                    meddle(&fixture, &mut random, &mut expected).await;
                }
            });
        }

        if fixture.window().await.is_some() {
            fixture.close(DeleteParams::default()).await;
        }
        // A window that went before it got its finalizer leaves its loans to the sweep.
        let is_clear = |deployment: &Deployment| !deployment.labels().contains_key(MARK_KEY);
        let settled = eventually(async || {
            fixture.window().await.is_none() && fixture.cluster.list().await.iter().all(is_clear)
        });
        fixture.running(settled).await;
        assert_eq!(fixture.replicas().await, expected, "seed {seed}");
    }
}

/// Nobody else writes 0, since nothing tells that from the override.
async fn meddle(fixture: &Fixture, random: &mut Rng, expected: &mut [i64; 2]) {
    let (which, replicas, action) = (random.usize(..2), random.i64(1..5), random.u8(..10));
    let (name, revision) = (NAMES[which], random.u8(1..8));
    match action {
        0..=2 if fixture.window().await.is_none() => drop(fixture.open().await),
        0..=2 => drop(
            fixture
                .cluster
                .api::<MaintenanceWindow>()
                .delete_collection(&Default::default(), &Default::default())
                .await
                .unwrap(),
        ),
        3..=4 => fixture.new_revision(name, &format!("image-{revision}")).await,
        5..=7 => {
            // kubectl refuses a revision that does not exist, and then the last one will do.
            for flag in [format!("--to-revision={revision}"), "--to-revision=0".to_owned()] {
                if fixture.kubectl(&format!("rollout undo deployment/{name} {flag}")).await {
                    break;
                }
            }
        }
        8 => {
            assert!(
                fixture.kubectl(&format!("scale deployment/{name} --replicas={replicas}")).await
            );
            expected[which] = replicas;
        }
        _ => {
            fixture.apply(name, replicas, PatchParams::apply("deployer").force()).await.unwrap();
            expected[which] = replicas;
        }
    }
}
