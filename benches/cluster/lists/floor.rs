//! The least that a list can cost: receiving its protobuf pages and discarding them.

use axum::http::header::ACCEPT;
use http_body_util::BodyExt;
use kube::{Client, api::ListParams, client::Body, core::Request};
use prost::{Message, decode_length_delimiter};

#[derive(Message)]
struct ListMeta {
    #[prost(string, tag = 3)]
    next: String,
}

pub async fn discard_list(client: &Client) {
    let mut params = ListParams::default().limit(500);
    loop {
        let mut request = Request::new("/api/v1/pods").list(&params).unwrap().map(Body::from);
        request
            .headers_mut()
            .insert(ACCEPT, "application/vnd.kubernetes.protobuf".parse().unwrap());
        let (mut body, mut start) = (client.send(request).await.unwrap().into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            let chunk = frame.unwrap().into_data().unwrap();
            start.extend_from_slice(&chunk[..chunk.len().min(1024 - start.len())]);
        }
        let next = continue_token(&start);
        if next.is_empty() {
            return;
        }
        params = params.continue_token(&next);
    }
}

/// After four magic bytes come the type, the list's header, and the list's metadata.
fn continue_token(page: &[u8]) -> String {
    let mut rest = &page[5..];
    let type_length = decode_length_delimiter(&mut rest).unwrap();
    rest = &rest[type_length + 1..];
    decode_length_delimiter(&mut rest).unwrap();
    ListMeta::decode_length_delimited(&rest[1..]).unwrap().next
}
