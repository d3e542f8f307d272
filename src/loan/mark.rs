//! The label that says whether a loan is running. A rollback replaces annotations but not labels.

use std::fmt;

use kube_core::ObjectMeta;

use crate::object::{digest::stable_digest, syntax::is_label_value};

/// The label that a borrowed object carries for as long as its loan runs.
pub const MARK_KEY: &str = "podindex/loan";

const RETURNED: &str = "returned";

/// The holder's token, a dot, and either the serial of the current record or `returned`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Mark<'a> {
    pub holder: &'a str,
    /// `None` once the fields are restored, and only the mark and the record are left to remove.
    pub serial: Option<&'a str>,
}

impl<'a> Mark<'a> {
    pub fn of(meta: &'a ObjectMeta) -> Option<Self> {
        meta.labels.as_ref()?.get(MARK_KEY).map(|text| Self::parse(text))
    }

    pub fn parse(text: &'a str) -> Self {
        let (holder, serial) = text.rsplit_once('.').unwrap_or((text, ""));
        Self { holder, serial: Some(serial).filter(|&serial| serial != RETURNED) }
    }
}

impl fmt::Display for Mark<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.holder, self.serial.unwrap_or(RETURNED))
    }
}

/// Stands for a UID in a label. That is the UID itself if it fits, as the API server's all do.
pub(crate) fn token(uid: &str) -> String {
    if (1..=36).contains(&uid.len()) && is_label_value(uid) {
        uid.to_owned()
    } else {
        stable_digest(uid)
    }
}
