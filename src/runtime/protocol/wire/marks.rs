//! What a reply says about itself, in either format: where a page ends, and how far a watch has come.

use serde::Deserialize;

use crate::runtime::protocol::{
    decode::Metadata,
    messages::{Frame, PageMeta},
};

/// The annotation of the bookmark that ends a streaming list.
pub(crate) const END_OF_LIST: &str = "k8s.io/initial-events-end";

/// The `metadata` of a list, in either format.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListMeta {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

impl ListMeta {
    pub fn into_frame<T>(self) -> Frame<T> {
        let version = non_empty(self.resource_version);
        Frame::Page(PageMeta { version, next: non_empty(self.r#continue) })
    }
}

pub(super) fn bookmark<T>(Metadata { metadata }: Metadata) -> Frame<T> {
    Frame::Bookmark {
        version: non_empty(metadata.resource_version),
        ends_list: metadata.annotations.is_some_and(|all| all.contains_key(END_OF_LIST)),
    }
}

fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
