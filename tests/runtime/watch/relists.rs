//! After a relist, the index equals the list.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, core::PartialObjectMeta};
use podindex::{
    SlimPod,
    runtime::{Watch, Watchable},
};

use super::*;

/// As when a CRD gains a default, or etcd is restored and gives a version out again.
#[tokio::test(start_paused = true)]
async fn an_object_that_has_changed_under_its_version_is_replaced_and_no_other() {
    async fn check<K: Watchable<DynamicType = ()>>() {
        let lists = |asked: &Asked| {
            let mut changed = named("p", 1);
            changed["metadata"]["labels"] = json!({"list": asked.number.min(2).to_string()});
            list(1, [changed, named("q", 1)])
        };
        let (client, _) = serve(lists, |asked| if asked.number < 4 { expired() } else { quiet() });
        let changes = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&changes);
        let pods =
            Watch::<K>::new(client).on_change(move |_| _ = counter.fetch_add(1, Relaxed)).spawn();
        pass(60).await;
        assert_eq!(pods.get(Some("a"), "p").unwrap().labels()["list"], "2");
        assert_eq!((pods.health().relists, changes.load(Relaxed)), (5, 2 + 2));
    }
    check::<Pod>().await;
    check::<SlimPod>().await;
    check::<PartialObjectMeta<Pod>>().await;
}

#[tokio::test(start_paused = true)]
async fn a_list_without_end_fails_and_backs_off() {
    for items in [vec![], vec![named("p", 1)]] {
        let pages = move |asked: &Asked| {
            let metadata = json!({"resourceVersion": "1", "continue": asked.number.to_string()});
            let page = json!({"metadata": metadata, "items": items}).to_string();
            Some(Response::new(Body::from_stream(stream::once(async {
                tokio::time::sleep(Duration::from_millis(20)).await;
                io::Result::Ok(page)
            }))))
        };
        let (client, requests) = serve(pages, |_| quiet());
        let pods = Watch::<Pod>::new(client).spawn();
        pass(180).await;
        assert!(reason(&pods).contains("end"), "{}", reason(&pods));
        assert!(requests.lists().len() < 2000, "{}", requests.lists().len());
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_in_a_listener_is_not_taken_for_the_servers() {
    let (client, _) = serve(|_| list(1, [named("p", 1)]), |_| quiet());
    // Only a future can move a paused clock, and that does so in its first poll.
    let slow =
        |_: &_| _ = futures::FutureExt::now_or_never(tokio::time::advance(Duration::from_secs(12)));
    let pods = Watch::<Pod>::new(client).on_change(slow).spawn();
    pass(20).await;
    assert_eq!((pods.len(), feed(&pods).errors), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_came_in_an_event_is_unchanged_in_a_list_with_the_same_contents() {
    const REST: &str = r#""metadata":{"namespace":"a","name":"p","uid":"p","resourceVersion":"2"}"#;
    for (in_event, changes) in [("", 1), (r#""extra":"member","#, 2)] {
        let lists = |asked: &Asked| {
            let items = if asked.number == 0 { String::new() } else { format!("{{{REST}}}") };
            body(
                [format!(r#"{{"metadata":{{"resourceVersion":"2"}},"items":[{items}]}}"#)],
                Then::End,
            )
        };
        let object = format!(r#"{{"kind":"Pod","apiVersion":"v1",{in_event}{REST}}}"#);
        let events = [
            format!("{{\"type\":\"ADDED\",\"object\":{object}}}\n"),
            line("ERROR", json!({"code": 410})),
        ];
        let watches = move |asked: &Asked| {
            if asked.number == 0 { body(events.clone(), Then::End) } else { quiet() }
        };
        let pods = Watch::<Pod>::new(serve(lists, watches).0).spawn();
        pass(10).await;
        assert_eq!((pods.health().relists, pods.health().changes), (2, changes));
    }
}
