//! From a selector to its pods, and from a pod to its selectors.

use k8s_openapi::api::core::v1::Pod;
use podindex::{Index, Scope, Selector, SelectorIndex};

use crate::common::{
    contest::{Contest, Side, on_fresh, on_random},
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
        "select",
        "Select 30 of 30,000, reading each name",
        on_random(&clients, select),
        scan,
    ));

    let [few, many] = [1_000, 100_000].map(|size| Selectors::new(scaled(size)));
    judge(Contest::new(
        "selectors-few",
        "A pod's selectors among 1,000",
        few.ours(),
        ("scan", few.scan()),
    ));
    judge(Contest::new(
        "selectors-many",
        "A pod's selectors among 100,000",
        many.ours(),
        ("scan", many.scan()),
    ));
}

/// One for each app, in one namespace. Each pod matches one.
struct Selectors {
    workload: Workload,
    list: Vec<Selector>,
    index: SelectorIndex<usize>,
}

impl Selectors {
    fn new(size: usize) -> Self {
        let standard = Shape::standard(Orphans::Spread);
        let orphans = size * ORPHANS_PER_OWNER;
        let workload =
            Workload::new(Shape { owned: 0, orphans, namespaces: 1, body: Body::Bare, ..standard });
        let list: Vec<_> = (0..size).map(|app| workload.client(app).selector).collect();
        let mut index = SelectorIndex::new();
        for (app, selector) in list.iter().enumerate() {
            index.insert(app, Scope::Namespace(&namespace(0)), selector.clone());
        }
        Self { workload, list, index }
    }

    fn ours(&self) -> Side<'_> {
        self.on_events(|pod| self.index.matching(pod).len())
    }

    fn scan(&self) -> Side<'_> {
        self.on_events(|pod| self.list.iter().filter(|it| it.matches(pod)).count())
    }

    /// As a watch delivers them: the pod of a random app, decoded a moment ago.
    fn on_events<'a>(&'a self, matches: impl Fn(&Pod) -> usize + 'a) -> Side<'a> {
        let mut random = fastrand::Rng::with_seed(6);
        let event =
            move || Box::new(self.workload.pod(random.usize(..self.workload.shape.len()), 1));
        on_fresh(32, event, move |pod| {
            assert_eq!(matches(&pod), 1);
            pod
        })
    }
}
