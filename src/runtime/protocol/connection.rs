//! Sends list and watch requests, and turns each reply into input for the `Protocol` state machine.

use std::{
    convert::Infallible,
    error::Error,
    pin::{Pin, pin},
};

use futures::future::{BoxFuture, Either, MaybeDone, maybe_done, select};
use http::{
    HeaderValue, Response,
    header::{ACCEPT, ACCEPT_ENCODING, RETRY_AFTER},
};
use http_body_util::{BodyExt, Limited};
use kube_client::{Client, client::Body};
use kube_core::{Status, response::StatusDetails};
use tokio::time::{Instant, timeout_at};

use super::{
    Fault, Input, Request,
    decode::{Decoded, Decoder, Watchable},
    redaction::is_secrets,
    reply::with_root_cause,
    wire::{Format, Reader, Shape},
};

/// The most bytes that are read of an error reply, and that are quoted if it is not a `Status`.
const MAX_REFUSAL: usize = 64 << 10;
const MAX_QUOTED: usize = 200;

type Reply = Result<(Body, Reader), Fault>;

/// The list and watch requests for one collection. One reply is read at a time.
pub(crate) struct Connection {
    client: Client,
    path: String,
    state: State,
    /// The request for the next page, if it has been sent while this page is still being read.
    ahead: Option<(Request, MaybeDone<BoxFuture<'static, Reply>>)>,
}

enum State {
    Closed,
    Sent(MaybeDone<BoxFuture<'static, Reply>>),
    Reading(Body, Reader),
}

impl Connection {
    pub fn new(client: Client, path: String) -> Self {
        Self { client, path, state: State::Closed, ahead: None }
    }

    /// Starts reading the reply to `request`, which is sent now unless it was sent ahead.
    pub fn open<K: Watchable>(&mut self, request: &Request, decoder: &Decoder<K>) {
        self.state = State::Sent(match self.ahead.take() {
            Some((sent, reply)) if sent == *request => reply,
            _ => maybe_done(self.send(request, decoder)),
        });
    }

    pub fn send_ahead<K: Watchable>(&mut self, request: Request, decoder: &Decoder<K>) {
        let reply = maybe_done(self.send(&request, decoder));
        self.ahead = Some((request, reply));
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
        self.ahead = None;
    }

    /// Waits for the next input, until `deadline` at the latest.
    pub async fn next<K: Watchable>(
        &mut self,
        decoder: &Decoder<K>,
        deadline: Instant,
    ) -> Input<Decoded<K>> {
        match self.read(decoder, deadline).await {
            Input::Failed(fault) if is_secrets(&self.path) => Input::Failed(fault.redacted()),
            input => input,
        }
    }

    async fn read<K: Watchable>(
        &mut self,
        decoder: &Decoder<K>,
        deadline: Instant,
    ) -> Input<Decoded<K>> {
        loop {
            if let Some(input) = self.state.buffered(decoder) {
                return input;
            }
            match timeout_at(deadline, self.receive()).await {
                Ok(Some(input)) => return input,
                Ok(None) => {}
                Err(_) => break,
            }
        }
        // Decode the list items that have arrived, so that a slow list does not count as stalled.
        if let State::Reading(_, reader) = &mut self.state {
            reader.flush();
        }
        self.state.buffered(decoder).unwrap_or(Input::Deadline)
    }

    async fn receive<T>(&mut self) -> Option<Input<T>> {
        let mut current = pin!(self.state.receive());
        // The request that was sent ahead makes progress only while it is polled.
        if let Some((_, ahead)) = &mut self.ahead
            && let Either::Right((input, _)) = select(ahead, &mut current).await
        {
            return input;
        }
        current.await
    }

    fn send<K: Watchable>(
        &self,
        request: &Request,
        decoder: &Decoder<K>,
    ) -> BoxFuture<'static, Reply> {
        let collection = kube_core::Request::new(&self.path);
        let (built, shape, verb) = match request {
            Request::List(params) => (collection.list(params), Shape::List, "list"),
            Request::Watch(params, version) => {
                (collection.watch(params, version), Shape::Watch, "watch")
            }
        };
        let best = Format::best(&self.path, decoder);
        let accept = best.accept(shape, decoder.wants_only_metadata());
        let client = self.client.clone();
        Box::pin(async move {
            let request = built.map_err(|error| broken(&error))?;
            // kube's retries would hide an outage from the state machine and from health reports.
            let mut request = without_retries(request).await.map_err(|error| broken(&error))?;
            // kube's tracing layer names its spans from this extension.
            request.extensions_mut().insert(verb);
            request.headers_mut().insert(ACCEPT, accept.parse().map_err(|error| broken(&error))?);
            if let Shape::Watch = shape {
                // kube's decompression stops after the first event of a compressed watch.
                request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            }
            let reply = client.send(request).await.map_err(|error| broken(&error))?;
            if !reply.status().is_success() {
                return Err(Fault::Refused(status_of(reply).await.boxed()));
            }
            match (best, Format::of(reply.headers())) {
                (Format::Json, Format::Protobuf) => {
                    Err(Fault::malformed("it is protobuf, which was not asked for"))
                }
                (_, format) => Ok((reply.into_body(), Reader::new(format, shape))),
            }
        })
    }
}

impl State {
    /// Returns the next input if its bytes have all arrived.
    fn buffered<K: Watchable>(&mut self, decoder: &Decoder<K>) -> Option<Input<Decoded<K>>> {
        let Self::Reading(_, reader) = self else { return None };
        match reader.next(decoder) {
            Ok(Some(frame)) => Some(Input::Frame(frame)),
            Ok(None) if reader.has_ended() => Some(Input::Ended),
            Ok(None) => None,
            Err(fault) => Some(Input::Failed(fault)),
        }
    }

    /// Waits for headers or body bytes. `None` means to try `buffered` again. This is cancel safe.
    async fn receive<T>(&mut self) -> Option<Input<T>> {
        match self {
            Self::Closed => std::future::pending().await,
            Self::Sent(reply) => {
                (&mut *reply).await;
                Some(match Pin::new(reply).take_output()? {
                    Ok((body, reader)) => {
                        *self = Self::Reading(body, reader);
                        Input::Accepted
                    }
                    Err(fault) => Input::Failed(fault),
                })
            }
            Self::Reading(body, reader) => {
                match body.frame().await {
                    Some(Ok(frame)) => reader.push(&frame.into_data().unwrap_or_default()),
                    Some(Err(_)) if reader.is_amid_event() => {
                        return Some(Input::Failed(Fault::Truncated));
                    }
                    Some(Err(error)) => return Some(Input::Failed(broken(&error))),
                    None => reader.end(),
                }
                None
            }
        }
    }
}

/// Reads an error reply as a `Status`, even a proxy's plain text, with any `Retry-After` header.
pub(crate) async fn status_of(reply: Response<Body>) -> Status {
    let (head, body) = reply.into_parts();
    let mut status = match Limited::new(body, MAX_REFUSAL).collect().await {
        Ok(body) => {
            let body = body.to_bytes();
            let quoted = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED)]);
            let status = Format::of(&head.headers).status(&body);
            status.unwrap_or_else(|| Status::failure(quoted.trim(), ""))
        }
        Err(error) => Status::failure(&error.to_string(), ""),
    };
    status.code = head.status.as_u16();
    let asked = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    if let Some(seconds) = asked {
        let details = status.details.get_or_insert_with(|| StatusDetails {
            name: String::new(),
            group: String::new(),
            kind: String::new(),
            uid: String::new(),
            causes: Vec::new(),
            retry_after_seconds: 0,
        });
        details.retry_after_seconds = seconds;
    }
    status
}

fn broken(error: &(dyn Error + 'static)) -> Fault {
    Fault::Connection(with_root_cause(error))
}

/// Gives `request` a body that can be read only once, which kube's retry layer cannot resend.
///
/// This is a workaround. kube makes such a body only for a reply, so a throwaway client echoes the
/// bytes. It can go once kube lets a request opt out of retries, or can build a streaming `Body`.
pub(crate) async fn without_retries(
    request: http::Request<Vec<u8>>,
) -> kube_client::Result<http::Request<Body>> {
    let echo = async |request: http::Request<Body>| {
        Ok::<_, Infallible>(Response::new(request.into_body()))
    };
    let (head, bytes) = request.into_parts();
    let echoed =
        Client::new(tower::service_fn(echo), "").send(http::Request::new(bytes.into())).await?;
    Ok(http::Request::from_parts(head, echoed.into_body()))
}
