use std::{fmt::Write, time::UNIX_EPOCH};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use podindex::health::{FeedState, Health};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Snapshots = Vec<(String, Health)>;
type Labels = Vec<(&'static str, String)>;

pub fn router(snapshots: impl Fn() -> Snapshots + Clone + Send + Sync + 'static) -> Router {
    let for_metrics = snapshots.clone();
    Router::new()
        .route(
            "/metrics",
            get(async move || ([(CONTENT_TYPE, OPEN_METRICS)], metrics(for_metrics()))),
        )
        .route("/readyz", get(async move || readiness(snapshots())))
}

fn readiness(snapshots: Snapshots) -> (StatusCode, String) {
    let mut text = String::new();
    for (cache, health) in &snapshots {
        for feed in &health.feeds {
            let kind = feed.kind.as_ref().unwrap_or(cache);
            let namespace = feed.namespace.as_deref().unwrap_or("all namespaces");
            writeln!(text, "{kind} in {namespace}: {}", feed.state).expect("a string has room");
        }
    }
    let is_healthy = snapshots.iter().all(|(_, health)| health.is_healthy());
    (if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, text)
}

/// A registry for each scrape, so that the series of a feed go when the feed does.
fn metrics(snapshots: Snapshots) -> String {
    let registry = &mut Registry::with_prefix("podindex");
    let objects = family::<Gauge>(registry, "objects", "Live objects");
    let changes = family::<Counter>(registry, "changes", "Changes made");
    let relists = family::<Counter>(registry, "relists", "Lists committed");
    let state = family::<Gauge>(registry, "feed_state", "1 for the state that a feed is in");
    let since = family::<Gauge>(registry, "feed_failing_since_seconds", "When an outage began");
    let errors = family::<Counter>(registry, "feed_errors", "Watch errors");
    let undecodable = family::<Gauge>(registry, "feed_undecodable", "Objects that do not decode");

    for (cache, health) in snapshots {
        let labels = vec![("cache", cache)];
        objects.get_or_create(&labels).set(health.objects as i64);
        changes.get_or_create(&labels).inc_by(health.changes);
        relists.get_or_create(&labels).inc_by(health.relists);
        for feed in health.feeds {
            let mut labels = labels.clone();
            labels.extend(feed.kind.map(|kind| ("kind", kind)));
            labels.extend(feed.namespace.map(|namespace| ("namespace", namespace)));
            errors.get_or_create(&labels).inc_by(feed.errors);
            undecodable.get_or_create(&labels).set(feed.undecodable as i64);
            if let FeedState::Failing { since: start, .. } = feed.state {
                let seconds = start.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
                since.get_or_create(&labels).set(seconds as i64);
            }
            labels.push(("state", feed.state.name().to_owned()));
            state.get_or_create(&labels).set(1);
        }
    }
    let mut text = String::new();
    encode(&mut text, registry).expect("a string has room");
    text
}

fn family<M: Default>(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, M>
where
    Family<Labels, M>: Metric,
{
    let family = Family::default();
    registry.register(name, help, family.clone());
    family
}
