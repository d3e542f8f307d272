//! The owner graph against a plain map.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use podindex::{
    OwnerGraph, Retention, Scope,
    owners::{Chain, End},
};
use proptest::{collection::vec, option, prelude::*};

use crate::support::*;

const OWNERS: usize = 8;
const REMEMBERED: usize = 2;

fn set(number: usize, controller: Option<usize>) -> ReplicaSet {
    let plain = |number| object::<ReplicaSet>(&format!("a/s{number}"));
    controller.into_iter().fold(plain(number), |set, above| set.controlled_by(&plain(above)))
}

#[derive(Clone, Debug)]
enum Step {
    Apply(usize, Option<usize>),
    Delete(usize, Option<usize>),
}

/// Each known owner's controller, and which of them are deleted, oldest first.
#[derive(Default)]
struct Model(BTreeMap<usize, Option<usize>>, Vec<usize>);

impl Model {
    fn run(&mut self, step: &Step) {
        let (Step::Apply(number, controller) | Step::Delete(number, controller)) = *step;
        self.0.insert(number, controller);
        match step {
            Step::Apply(..) => self.1.retain(|&deleted| deleted != number),
            Step::Delete(..) if self.1.contains(&number) => {}
            Step::Delete(..) => self.1.push(number),
        }
        if self.1.len() > REMEMBERED {
            self.0.remove(&self.1.remove(0));
        }
    }

    fn chain(&self, start: usize) -> (Vec<usize>, End) {
        let mut seen = vec![start];
        loop {
            match self.0.get(seen.last().unwrap()) {
                None => return (seen, End::Unseen),
                Some(None) => return (seen, End::Root),
                Some(Some(next)) if seen.contains(next) => return (seen, End::Loop),
                Some(Some(next)) => seen.push(*next),
            }
        }
    }
}

fn any_step() -> impl Strategy<Value = Step> {
    let link = || (0..OWNERS, option::weighted(0.8, 0..OWNERS));
    prop_oneof![
        2 => link().prop_map(|(number, controller)| Step::Apply(number, controller)),
        1 => link().prop_map(|(number, controller)| Step::Delete(number, controller)),
    ]
}

/// One pod under each owner.
fn pods() -> Vec<Arc<Pod>> {
    (0..OWNERS).map(|n| Arc::new(pod(&format!("a/p{n}")).controlled_by(&set(n, None)))).collect()
}

fn chains(graph: &OwnerGraph) -> Vec<Chain> {
    pods().iter().map(|pod| graph.chain(&**pod)).collect()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn chains_descendants_and_reported_changes_agree_with_a_plain_map(steps in vec(any_step(), 1..30)) {
        let graph = OwnerGraph::new(Retention::new(REMEMBERED, Duration::MAX));
        let mut writer = graph.writer(Scope::All, ()).unwrap();
        let (pods, mut model) = (pods(), Model::default());
        let (index, _) = index_of(pods.iter().map(|pod| Pod::clone(pod)));
        let named = |wanted: &dyn Fn(usize) -> bool| names((0..OWNERS).filter(|&n| wanted(n)).map(|n| &pods[n]));

        for step in steps {
            let before = chains(&graph);
            model.run(&step);
            let changed = match step {
                Step::Apply(number, controller) => writer.apply(&set(number, controller)),
                Step::Delete(number, controller) => writer.delete(&set(number, controller)),
            };
            let after = chains(&graph);

            let reported = names(graph.descendants(&changed.unwrap(), &index));
            let different = named(&|n| before[n] != after[n]);
            prop_assert!(different.iter().all(|pod| reported.contains(pod)));
            // A chain that loops back to another point is the same list, so it may be reported too.
            let may_differ = named(&|n| before[n] != after[n] || after[n].end() == End::Loop);
            prop_assert!(reported.iter().all(|pod| may_differ.contains(pod)));

            for (n, chain) in after.iter().enumerate() {
                let (numbers, end) = model.chain(n);
                let owners: Vec<_> = numbers.into_iter().map(|it| owner(&set(it, None))).collect();
                prop_assert_eq!((chain.owners(), chain.end()), (&owners[..], end));
                let below = graph.descendants([&owner(&set(n, None))], &index);
                prop_assert_eq!(names(below), named(&|pod| model.chain(pod).0.contains(&n)));
            }
        }
    }

    #[test]
    fn the_order_of_arrival_does_not_matter(
        controllers in vec(option::of(0..OWNERS), OWNERS),
        order in Just(Vec::from_iter(0..OWNERS)).prop_shuffle(),
    ) {
        let [listed, shuffled] = [OwnerGraph::default(), OwnerGraph::default()];
        let [mut lister, mut shuffler] = [&listed, &shuffled].map(|it| it.writer(Scope::All, ()).unwrap());
        let mut relist = lister.relist();
        for (n, shuffled) in order.into_iter().enumerate() {
            relist.apply(&set(n, controllers[n])).unwrap();
            shuffler.apply(&set(shuffled, controllers[shuffled])).unwrap();
        }
        prop_assert_eq!(relist.commit().len(), OWNERS);
        prop_assert_eq!(chains(&listed), chains(&shuffled));
    }
}
