use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, api::ListParams};
use podindex::{
    Index, Scope, SlimPod,
    restarts::{Planner, Policy, Reason, Report},
    runtime::{self, Failures},
};

#[derive(Clone, Copy)]
pub enum Mode {
    Print,
    Evict,
}

/// What became of each pod, and any evictions that failed unexpectedly.
pub async fn run(
    client: Client,
    policy: &Policy,
    mode: Mode,
) -> Result<(Report<SlimPod>, Result<(), Failures>)> {
    if let Some(problem) = policy.problems().first() {
        bail!("nothing is evicted until this is fixed: {problem}");
    }
    let pods = Index::from_objects(list_pods(&client).await?)?.list(Scope::All);
    let planner = Planner::with_policy(policy);
    let mut plan = runtime::plan_restarts(&client, &planner, &pods, Timestamp::now()).await?;
    for reason in [Reason::TooFewNodes, Reason::UnusablePriorityClass] {
        let applies = plan.report().spared.iter().any(|it| it.reason == reason);
        ensure!(!applies, "the descheduler would not run: {reason}");
    }
    Ok(match mode {
        Mode::Print => (plan.preview(), Ok(())),
        Mode::Evict => {
            let result = runtime::evict(&Api::all(client), &mut plan).await;
            (plan.report().clone(), result)
        }
    })
}

async fn list_pods(client: &Client) -> kube::Result<Vec<SlimPod>> {
    let (mut pods, mut request) = (Vec::new(), ListParams::default().limit(500));
    loop {
        let page = Api::<SlimPod>::all(client.clone()).list(&request).await?;
        pods.extend(page.items);
        request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if request.continue_token.is_none() {
            return Ok(pods);
        }
    }
}
