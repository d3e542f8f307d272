//! A watch through refusals, throttling and silence.

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Config;
use podindex::{Scope, runtime::Watch};
use tower::retry::RetryLayer;

use super::*;
use crate::support::names;

#[tokio::test(start_paused = true)]
async fn a_relist_that_is_never_answered_fails_and_is_retried() {
    let stalls: [fn() -> Reply; 2] = [|| None, || body([r#"{"items":["#], Then::Hang)];
    for stall in stalls {
        let (client, _) = serve(
            move |asked| match asked.number {
                0 => list(1, [named("old", 1)]),
                1 => stall(),
                _ => list(2, [named("new", 2)]),
            },
            |asked| if asked.number == 0 { expired() } else { quiet() },
        );
        let pods = Watch::<Pod>::new(client).spawn();
        pass(20).await;
        assert!(pods.health().is_healthy(), "a relist is routine");
        pass(20).await;
        assert_eq!(reason(&pods), "nothing has arrived for 30s");
        assert_eq!(names(pods.list(Scope::All)), ["a/old"]);
        pass(40).await;
        assert!(pods.health().is_healthy());
        assert_eq!(names(pods.list(Scope::All)), ["a/new"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_list_is_waited_for() {
    let pods = Vec::from_iter((0..20).map(|number| named(&number.to_string(), 1)));
    let trickle = move |_: &Asked| {
        let chunks = Vec::from_iter(list_text(1, &pods).as_bytes().chunks(50).map(<[u8]>::to_vec));
        let chunks = stream::iter(chunks).then(async |chunk| {
            pass(5).await;
            io::Result::Ok(chunk)
        });
        Some(Response::new(Body::from_stream(chunks)))
    };
    let pods = Watch::<Pod>::new(serve(trickle, |_| quiet()).0).spawn();
    pass(200).await;
    assert_eq!((pods.len(), feed(&pods).errors), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn kubes_retry_layer_hides_no_throttling() {
    let (inner, requests) = serve(|_| with_header(refusal(429), "retry-after", "10"), |_| quiet());
    let sending = tower::service_fn(move |request| {
        let inner = inner.clone();
        async move { inner.send(request).await.map_err(tower::BoxError::from) }
    });
    let resending =
        tower::Layer::layer(&RetryLayer::new(crate::support::default_retries()), sending);
    let pods = Watch::<Pod>::new(Client::new(resending, "unused")).spawn();
    pass(59).await;
    assert!(requests.lists().len() > 3);
    assert_eq!(reason(&pods), "the server answered 429: refused");
}

#[tokio::test(start_paused = true)]
async fn a_refused_list_or_watch_backs_off() {
    let hint =
        "; check that the kind is installed with the version, scope and plural in /api/v1/pods";
    for (code, hint) in [(403, ""), (404, hint)] {
        let (client, requests) = serve(move |_| refusal(code), |_| quiet());
        let unlisted = Watch::<Pod>::new(client).spawn();
        let (client, watched) = serve(|_| list(1, [(); 0]), move |_| refusal(code));
        let unwatched = Watch::<Pod>::new(client).spawn();
        pass(600).await;
        for (pods, count) in
            [(unlisted, requests.lists().len()), (unwatched, watched.watches().len())]
        {
            assert_eq!(reason(&pods), format!("the server answered {code}: refused{hint}"));
            assert!((15..=25).contains(&count), "{count} requests");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_and_a_proxys_text_is_quoted() {
    let busy = || with_status(body(["too busy\n"], Then::End), 429);
    let (client, requests) = serve(move |_| with_header(busy(), "retry-after", "100"), |_| quiet());
    let pods = Watch::<Pod>::new(client).spawn();
    pass(99).await;
    assert_eq!(reason(&pods), "the server answered 429: too busy");
    assert_eq!(requests.lists().len(), 1);
    pass(3).await;
    assert_eq!(requests.lists().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_from_the_version_that_the_feed_has_reached() {
    let bookmark = line("BOOKMARK", json!({"metadata": {"resourceVersion": "9"}}));
    let (client, requests) = serve(
        |_| list(5, [named("p", 1)]),
        move |asked| match asked.number {
            0 => None,
            1 => body([line("DELETED", named("p", 7))], Then::Cut),
            2 => body([bookmark.clone()], Then::End),
            _ => quiet(),
        },
    );
    let pods = Watch::<Pod>::new(client).spawn();
    assert_eq!(feed(&pods).resource_version, None);
    pods.wait_until_ready().await.unwrap();
    assert_eq!(feed(&pods).resource_version.unwrap(), "5");
    pass(100).await;

    let from = |asked: Asked| asked.query.rsplit('=').next().unwrap().to_owned();
    assert_eq!(Vec::from_iter(requests.watches().into_iter().map(from)), ["5", "5", "7", "9"]);
    assert_eq!(feed(&pods).resource_version.unwrap(), "9");
    assert!(pods.is_empty() && pods.health().is_healthy() && pods.health().relists == 1);
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_holds_events_back_shows_as_failing() {
    let (client, requests) = serve(|_| list(1, [(); 0]), |_| quiet());
    let pods = Watch::<Pod>::new(client).config(Config::default().timeout(60)).spawn();
    pass(60).await;
    assert!(pods.health().is_healthy());
    pass(100).await;
    assert_eq!(
        (reason(&pods), requests.watches().len()),
        ("nothing has arrived for 65s".into(), 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_bad_list_changes_nothing_and_is_read_again() {
    let whole = list_text(2, [named("q", 2), named("r", 2)]);
    let huge = json!([{"metadata": {"name": "x".repeat(16 << 20)}}]);
    let cases = [
        (whole[..whole.len() - 1].to_owned(), Then::End, "broke off"),
        (whole[..100].to_owned(), Then::Cut, "connection reset"),
        (String::new(), Then::End, "broke off"),
        (format!("{whole}{whole}"), Then::End, "not a JSON list"),
        ("<html>Sign in</html>".to_owned(), Then::End, "not a JSON list"),
        (r#"{"metadata":{"resourceVersion":"2"}}"#.to_owned(), Then::End, "not a JSON list"),
        (r#"{"metadata":{},"items":[]}"#.to_owned(), Then::End, "no resource version"),
        (list_text(2, json!([named("q", 2), 7])), Then::End, "not a JSON list"),
        (list_text(2, json!([{"metadata": 7}])), Then::End, "malformed"),
        (list_text(2, &huge), Then::End, "larger than 16 MiB"),
        (
            format!(r#"{{"items":[{{"a":"{}"#, "x".repeat(17 << 20)),
            Then::Hang,
            "larger than 16 MiB",
        ),
    ];
    for (text, then, expected) in cases {
        let (client, _) = serve(
            move |asked| match asked.number {
                0 => list(1, [named("p", 1)]),
                1 => body(text.as_bytes().chunks(1 << 20), then),
                2 => None,
                _ => list(2, [named("q", 2)]),
            },
            |asked| if asked.number == 0 { expired() } else { quiet() },
        );
        let pods = Watch::<Pod>::new(client).spawn();
        pass(10).await;
        assert!(reason(&pods).contains(expected), "{} is not {expected}", reason(&pods));
        assert_eq!(names(pods.list(Scope::All)), ["a/p"]);
        pass(90).await;
        assert_eq!(names(pods.list(Scope::All)), ["a/q"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_is_always_bad_is_stepped_over_by_a_list() {
    let cases = [
        ("{oops}\n".to_owned(), Then::Hang, "malformed"),
        (line("RENAMED", named("p", 2)), Then::Hang, "malformed"),
        (line("ADDED", json!({"metadata": {"name": "p"}})), Then::Hang, "no resource version"),
        (line("ADDED", named("p", 2))[..30].to_owned(), Then::End, "broke off"),
        (line("ADDED", named("p", 2))[..30].to_owned(), Then::Cut, "broke off"),
        ("x".repeat(17 << 20), Then::Hang, "larger than 16 MiB"),
    ];
    for (text, then, expected) in cases {
        let (client, _) = serve(
            |asked| if asked.number == 0 { list(1, [(); 0]) } else { list(3, [named("q", 3)]) },
            move |asked| if asked.query.ends_with("=1") { body([&*text], then) } else { quiet() },
        );
        let pods = Watch::<Pod>::new(client).spawn();
        pass(2).await;
        assert!(reason(&pods).contains(expected), "{} is not {expected}", reason(&pods));
        pass(20).await;
        assert_eq!(names(pods.list(Scope::All)), ["a/q"]);
        assert!(pods.health().is_healthy());
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_page_is_asked_for_before_this_one_has_ended() {
    let head = r#"{"metadata":{"resourceVersion":"1","continue":"t"},"items":["#;
    let (client, requests) = serve(move |_| body([head], Then::Hang), |_| quiet());
    let _pods = Watch::<Pod>::new(client).spawn();
    pass(1).await;
    let queries = Vec::from_iter(requests.lists().into_iter().map(|asked| asked.query));
    assert_eq!(queries, ["&limit=500", "&limit=500&continue=t"]);
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_is_read_and_pages_stand_in_for_one_that_never_ends() {
    let end = json!({"resourceVersion": "4", "annotations": {"k8s.io/initial-events-end": "true"}});
    for (ending, expected) in
        [(line("BOOKMARK", json!({"metadata": end})), "a/streamed"), (String::new(), "a/paged")]
    {
        let (client, _) = serve(
            |_| list(4, [named("paged", 1)]),
            move |asked| match asked.query.contains("sendInitialEvents") {
                true => body([line("ADDED", named("streamed", 1)), ending.clone()], Then::Hang),
                false => quiet(),
            },
        );
        let pods = Watch::<Pod>::new(client).config(Config::default().streaming_lists()).spawn();
        pods.wait_until_ready().await.unwrap();
        assert_eq!(names(pods.list(Scope::All)), [expected]);
        assert_eq!(feed(&pods).resource_version.unwrap(), "4");
    }
}
