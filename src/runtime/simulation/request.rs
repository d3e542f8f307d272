//! What a request is for.

use bytes::Bytes;
use http::{Method, Request};

use super::delivery::Verb;

pub(super) fn verb(request: &Request<Bytes>) -> Verb {
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    match *request.method() {
        Method::GET if is_watch => Verb::Watch,
        _ if request.uri().path().starts_with("/apis/coordination.k8s.io/") => Verb::Elect,
        Method::GET => Verb::Read,
        _ => Verb::Write,
    }
}

pub(super) fn describe(request: &Request<Bytes>) -> String {
    const TELLING: [&str; 4] = ["watch", "resourceVersion", "fieldSelector", "dryRun"];
    let parameters = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let mut text = format!("{} {}", request.method(), request.uri().path());
    for (name, value) in parameters.filter(|(name, _)| TELLING.contains(&&**name)) {
        text.push_str(&format!(" {name}={value}"));
    }
    text
}
