//! From a selector to its pods, and from a pod to its selectors.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use podindex::{Index, Scope, Selector, SelectorIndex};

use super::{
    contest::{Contest, Side, on_random},
    reads::read_names,
    scaled,
    workload::*,
};

pub fn each_contest(mut judge: impl FnMut(Contest<'_>)) {
    let standard = Shape::standard(Orphans::Spread);
    let workload =
        Workload::new(Shape { owned: scaled(30_000), orphans: 0, namespaces: 1, ..standard });
    let mut builder = Index::builder();
    builder.index_labels();
    let index = builder.build_from(workload.order.iter().map(|&it| workload.pod(it, 1))).unwrap();
    let (pods, clients, name) =
        (Vec::from_iter(index.list(Scope::All).iter().cloned()), workload.clients(), namespace(0));
    let select = |it: &Client| read_names(&index.select(Scope::Namespace(&name), &it.selector));
    let scan = |it: &Client| read_names(pods.iter().filter(|pod| it.selector.matches(&***pod)));
    assert_eq!(select(&clients[0]), scan(&clients[0]));
    let scan = ("scan", on_random(&clients, scan));
    judge(Contest::new(
        21,
        "Select 30 of 30,000, reading each name",
        on_random(&clients, select),
        scan,
    ));

    let [few, many] = [1_000, 100_000].map(|size| Selectors::new(&workload, &pods, scaled(size)));
    judge(Contest::new(22, "A pod's selectors among 1,000", few.ours(), ("scan", few.scan())));
    judge(Contest::new(23, "A pod's selectors among 100,000", many.ours(), ("scan", many.scan())));
    judge(Contest::new(24, "The same, as they grow", many.ours(), ("among 1,000", few.ours())));
}

/// One for each app, in one namespace. Each pod matches one.
struct Selectors<'a> {
    pods: Vec<&'a Pod>,
    list: Vec<Selector>,
    index: SelectorIndex<usize>,
}

impl<'a> Selectors<'a> {
    fn new(workload: &Workload, pods: &'a [Arc<Pod>], size: usize) -> Self {
        let list: Vec<_> = (0..size).map(|app| workload.client(app).selector).collect();
        let mut index = SelectorIndex::new();
        for (app, selector) in list.iter().enumerate() {
            index.insert(app, Scope::Namespace(&namespace(0)), selector.clone());
        }
        let pods: Vec<&Pod> = pods.iter().map(|pod| &**pod).collect();
        assert!(pods.iter().all(|pod| index.matching(*pod).len() == 1));
        Self { pods, list, index }
    }

    fn ours(&self) -> Side<'_> {
        on_random(&self.pods, |pod| self.index.matching(*pod))
    }

    fn scan(&self) -> Side<'_> {
        on_random(&self.pods, |pod| {
            self.list.iter().filter(|it| it.matches(*pod)).collect::<Vec<_>>()
        })
    }
}
