//! A wiring that keeps only its own, against one that keeps everything.
//!
//! Each has a cluster of its own, and the same things happen to both. Only owners that are woken are
//! reconciled, so a missed wake-up shows as a difference too.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Node, Pod, Secret, Service},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
    runtime::reflector::ObjectRef,
};
use podindex::{
    Selector,
    claim::Rules,
    loan::Terms,
    runtime::{Children, Error, Loans, References, Triggers, Watch, Watchable, Wiring},
};
use serde_json::{Value, json};

use crate::{harness::server::*, support::*};

const OWNERS: [&str; 3] = ["x", "y", "z"];

struct Operator {
    pods: Children<ConfigMap, Pod>,
    services: Children<ConfigMap, Service>,
    secrets: References<ConfigMap, Secret>,
    loans: Loans<ConfigMap, Deployment>,
    triggers: Triggers<ConfigMap>,
}

struct World {
    server: Server,
    keeps_all: bool,
    operator: Operator,
    /// What each owner's last reconcile saw.
    answers: BTreeMap<String, Value>,
}

/// No two owners want the same object, since either could get it.
fn selected(owner: &ConfigMap) -> Selector {
    selector(&format!("app={}{}", owner.name_any(), owner.labels()["variant"]))
}

impl Operator {
    fn start(server: &Server, keeps_all: bool) -> Self {
        fn watch<K: Watchable<DynamicType = ()>>(server: &Server, keeps_all: bool) -> Watch<K> {
            let watch = Watch::new(server.client());
            if keeps_all { watch.shared().watch() } else { watch }
        }
        let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
        Self {
            pods: wiring.claims(watch(server, keeps_all), |owner| {
                let rules = Rules::new(owner, &(), selected(owner))?.ignore_inactive();
                Ok(rules.require(|pod: &Pod| json!(pod.spec)["hostname"] != "unfit"))
            }),
            services: wiring
                .claims(watch(server, keeps_all), |owner| Ok(Rules::named(owner, &())?)),
            secrets: wiring.references(watch(server, keeps_all), |owner| {
                [ObjectRef::new(&owner.labels()["secret"])]
            }),
            loans: wiring.loans(watch(server, keeps_all), "example.com/back", |owner| {
                let terms = Terms::new(owner, &(), selected(owner))?;
                Ok(terms.set_if(["spec", "replicas"], 0, |replicas| *replicas != 1)?)
            }),
            triggers: wiring.start().1,
        }
    }

    async fn reconcile(&self, owner: &ConfigMap) -> Result<Option<Value>, Error> {
        let Some(holdings) = self.loans.sync(owner).await? else { return Ok(None) };
        let Some(pods) = self.pods.sync(owner).await? else { return Ok(None) };
        let Some(services) = self.services.sync(owner).await? else { return Ok(None) };
        let service = match services
            .apply(&parse::<Service>(json!({"metadata": {"name": owner.name_any()}})))
            .await
        {
            Err(Error::NameTaken { .. }) => "taken",
            applied => applied.map(|_| "ours")?,
        };
        let mut secrets = self.secrets.read(owner).await?;
        let pods = BTreeMap::from_iter(pods.iter().map(|it| (it.name_any(), json!(it.spec))));
        let held = Vec::from_iter(holdings.held.iter().map(ToString::to_string));
        Ok(Some(json!([pods, service, secrets.pop().map(|it| it.data.clone()), held])))
    }
}

impl World {
    fn new(keeps_all: bool) -> Self {
        let server = Server::new();
        server.cluster.add(object::<Node>("rival")).unwrap();
        let operator = Operator::start(&server, keeps_all);
        Self { server, keeps_all, operator, answers: BTreeMap::new() }
    }

    fn api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.server.cluster.client(), "a", &ApiResource::erase::<K>(&()))
    }

    /// Deletes the object, or creates or patches it.
    async fn disturb<K: Resource<DynamicType = ()>>(
        &self,
        random: &mut Rng,
        name: &str,
        mut fields: Value,
    ) {
        let api = self.api::<K>();
        let exists = api.get_opt(name).await.unwrap().is_some();
        if exists && random.u8(..4) == 0 {
            api.delete(name, &Default::default()).await.unwrap();
        } else if exists {
            api.patch(name, &Default::default(), &Patch::Merge(&fields)).await.unwrap();
            api.patch_status(name, &Default::default(), &Patch::Merge(&fields)).await.unwrap();
        } else {
            fields["metadata"]["name"] = json!(name);
            api.create(&Default::default(), &parse(fields)).await.unwrap();
        }
    }

    async fn step(&mut self, random: &mut Rng) {
        let owner = random.choice(OWNERS).unwrap();
        let name = format!("n{}", random.u8(..4));
        let variant = random.u8(..2).to_string();
        let existing = self.api::<ConfigMap>().get_opt(owner).await.unwrap();
        let mut metadata = json!({"labels": {"app": format!("{owner}{variant}")}});
        match (random.u8(..6), existing) {
            (0, _) => {
                metadata["ownerReferences"] = json!([reference("v1", "Node", "rival", "uid-rival")])
            }
            (1, Some(it)) => {
                metadata["ownerReferences"] =
                    json!([reference("v1", "ConfigMap", owner, &it.uid().unwrap())])
            }
            (2 | 3, _) => metadata["ownerReferences"] = json!([]),
            _ => {}
        }
        match random.u8(..12) {
            0..3 => {
                let labels = json!({"variant": variant, "secret": name});
                self.disturb::<ConfigMap>(random, owner, json!({"metadata": {"labels": labels}}))
                    .await;
            }
            3..7 => {
                let spec = json!({"hostname": random.choice(["fit", "fit", "unfit"])});
                let status = json!({"phase": random.choice(["Running", "Running", "Failed"])});
                self.disturb::<Pod>(
                    random,
                    &name,
                    json!({"metadata": metadata, "spec": spec, "status": status}),
                )
                .await;
            }
            7 => self.disturb::<Service>(random, owner, json!({"metadata": metadata})).await,
            8 => {
                let data = json!({"password": random.choice(["MQ==", "Mg=="])});
                self.disturb::<Secret>(random, &name, json!({"metadata": metadata, "data": data}))
                    .await;
            }
            9 | 10 => {
                let spec = json!({"replicas": random.u8(1..3)});
                self.disturb::<Deployment>(
                    random,
                    &name,
                    json!({"metadata": metadata, "spec": spec}),
                )
                .await;
            }
            _ => self.operator = Operator::start(&self.server, self.keeps_all),
        }
        self.settle().await;
    }

    async fn settle(&mut self) {
        for _ in 0..20 {
            let due = BTreeSet::from_iter(woken(&mut self.operator.triggers).await);
            let owners = self.server.cluster.list::<ConfigMap>().unwrap();
            self.answers.retain(|name, _| owners.iter().any(|it| it.name_any() == *name));
            if due.is_empty() {
                return;
            }
            for owner in owners.iter().filter(|it| due.contains(&it.name_any())) {
                let answer = self.operator.reconcile(owner).await.unwrap();
                self.answers.insert(owner.name_any(), json!(answer));
            }
        }
        panic!("it does not settle");
    }

    async fn contents(&self) -> Vec<Value> {
        let mut contents = Vec::new();
        for api in [self.api::<Pod>(), self.api::<Service>(), self.api::<Deployment>()] {
            for object in api.list(&Default::default()).await.unwrap() {
                let owners = Vec::from_iter(object.owner_references().iter().map(|it| &it.name));
                contents.push(json!([object.name_any(), owners, object.data["spec"]]));
            }
        }
        contents
    }
}

#[tokio::test(start_paused = true)]
async fn every_answer_is_that_of_a_wiring_that_keeps_everything() {
    let mut reads = [0; 2];
    for seed in 0..12 {
        let mut worlds =
            [false, true].map(|keeps_all| (World::new(keeps_all), Rng::with_seed(seed)));
        for step in 0..120 {
            for (world, random) in &mut worlds {
                world.step(random).await;
            }
            let [(lean, _), (plain, _)] = &worlds;
            assert_eq!(lean.answers, plain.answers, "seed {seed}, step {step}");
            assert_eq!(lean.contents().await, plain.contents().await, "seed {seed}, step {step}");
        }
        for (count, (world, _)) in reads.iter_mut().zip(&worlds) {
            *count += world.server.count("/pods?&fieldSelector=metadata.name");
        }
    }
    assert!(reads[0] > reads[1] + 20, "too few stubs were read to prove anything: {reads:?}");
}
