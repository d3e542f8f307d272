//! Splits a list or watch reply into frames as its bytes arrive, so that no page is held whole.

mod json;
mod protobuf;

use bytes::BytesMut;
use http::{HeaderMap, header::CONTENT_TYPE};
use kube_core::Status;
use serde::Deserialize;

use super::{
    decode::{Decoded, Decoder, Metadata, Watchable},
    fault::Fault,
    messages::{Frame, PageMeta},
};
use crate::protobuf::table::has_api_version;

/// Buffers the bytes of one reply, and yields its frames.
pub(crate) struct Reader {
    unread: BytesMut,
    has_ended: bool,
    framing: Framing,
}

enum Framing {
    JsonList(json::List),
    JsonWatch(json::Watch),
    ProtobufList(protobuf::List),
    ProtobufWatch,
}

impl Reader {
    pub fn new(format: Format, shape: Shape) -> Self {
        let framing = match (format, shape) {
            (Format::Json, Shape::List) => Framing::JsonList(json::List::default()),
            (Format::Json, Shape::Watch) => Framing::JsonWatch(json::Watch::default()),
            (Format::Protobuf, Shape::List) => Framing::ProtobufList(protobuf::List::default()),
            (Format::Protobuf, Shape::Watch) => Framing::ProtobufWatch,
        };
        Self { unread: BytesMut::new(), has_ended: false, framing }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.unread.extend_from_slice(chunk);
    }

    /// Notes that no more bytes will come.
    pub fn end(&mut self) {
        self.has_ended = true;
        match &mut self.framing {
            Framing::JsonList(list) => list.flush(),
            Framing::JsonWatch(watch) => watch.end(&mut self.unread),
            Framing::ProtobufList(_) | Framing::ProtobufWatch => {}
        }
    }

    /// Makes the next call of `next` parse what has arrived, without waiting for a full batch.
    pub fn flush(&mut self) {
        if let Framing::JsonList(list) = &mut self.framing {
            list.flush();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Returns the next frame if all of it has arrived.
    pub fn next<K: Watchable>(
        &mut self,
        decoder: &Decoder<K>,
    ) -> Result<Option<Frame<Decoded<K>>>, Fault> {
        let unread = &mut self.unread;
        let frame = match &mut self.framing {
            Framing::JsonList(list) => list.next(unread, decoder)?,
            Framing::JsonWatch(watch) => watch.next(unread, decoder)?,
            Framing::ProtobufList(list) => list.next(unread, decoder)?,
            Framing::ProtobufWatch => protobuf::next_event(unread, decoder)?,
        };
        if frame.is_none() && self.has_ended && !self.is_whole() {
            return Err(Fault::Truncated);
        }
        Ok(frame)
    }

    /// Whether a watch has delivered only part of an event.
    pub fn is_amid_event(&self) -> bool {
        matches!(self.framing, Framing::JsonWatch(_) | Framing::ProtobufWatch) && !self.is_whole()
    }

    fn is_whole(&self) -> bool {
        self.unread.is_empty()
            && match &self.framing {
                Framing::JsonList(list) => list.is_complete(),
                Framing::ProtobufList(list) => list.is_complete(),
                Framing::JsonWatch(_) | Framing::ProtobufWatch => true,
            }
    }
}

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The encoding of a request's reply.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Json,
    Protobuf,
}

/// Whether a reply is a list or a stream of events.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    List,
    Watch,
}

impl Format {
    /// Chooses the format to request for the collection at `path`. An aggregated server may refuse
    /// protobuf, so it is requested only for metadata and for the API versions in the field table.
    pub fn best<K: Watchable>(path: &str, decoder: &Decoder<K>) -> Self {
        let is_known = match path.split('/').collect::<Vec<_>>()[..] {
            ["", "api", version, ..] => has_api_version(version),
            ["", "apis", group, version, ..] => has_api_version(&format!("{group}/{version}")),
            _ => false,
        };
        let is_readable = is_known || decoder.wants_only_metadata();
        if is_readable && !decoder.needs_json() { Self::Protobuf } else { Self::Json }
    }

    /// The `Accept` header. It always ends in plain JSON, which any server can give.
    pub fn accept(self, shape: Shape, is_only_metadata: bool) -> String {
        let view = match shape {
            Shape::List => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            Shape::Watch => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        };
        match (self, is_only_metadata) {
            (Self::Json, false) => JSON.to_owned(),
            (Self::Json, true) => format!("{JSON}{view},{JSON}"),
            (Self::Protobuf, false) => format!("{PROTOBUF},{JSON}"),
            (Self::Protobuf, true) => format!("{PROTOBUF}{view},{JSON}{view},{JSON}"),
        }
    }

    /// Returns a reply's format. As in kube, a reply without a content type is JSON.
    pub fn of(headers: &HeaderMap) -> Self {
        match headers.get(CONTENT_TYPE) {
            Some(named) if named.as_bytes().starts_with(PROTOBUF.as_bytes()) => Self::Protobuf,
            _ => Self::Json,
        }
    }

    /// Parses the `Status` in the body of an error reply.
    pub fn status(self, body: &[u8]) -> Option<Status> {
        match self {
            Self::Json => serde_json::from_slice(body).ok(),
            Self::Protobuf => protobuf::status(body).ok(),
        }
    }
}

/// The annotation of the bookmark that ends a streaming list.
pub(crate) const END_OF_LIST: &str = "k8s.io/initial-events-end";

/// The `metadata` of a list, in either format.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

impl ListMeta {
    pub fn into_frame<T>(self) -> Frame<T> {
        let version = non_empty(self.resource_version);
        Frame::Page(PageMeta { version, next: non_empty(self.r#continue) })
    }
}

fn bookmark<T>(Metadata { metadata }: Metadata) -> Frame<T> {
    Frame::Bookmark {
        version: non_empty(metadata.resource_version),
        ends_list: metadata.annotations.is_some_and(|all| all.contains_key(END_OF_LIST)),
    }
}

fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
