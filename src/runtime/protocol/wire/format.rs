//! Which format a request asks for, and which its reply has.

use http::{HeaderMap, header::CONTENT_TYPE};
use kube_core::Status;

use super::protobuf;
use crate::{
    protobuf::table::has_api_version,
    runtime::protocol::decode::{Decoder, Watchable},
};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The encoding of a request's reply.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Json,
    Protobuf,
}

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
