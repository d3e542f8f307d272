//! An object at the API version that a record was written at. Only there do its paths mean the same.

use kube_core::{DynamicObject, Status};

use crate::{
    loan::{ErrorKind, record::LoanRecord},
    object::ObjectName,
    runtime::{
        protocol::redaction::unreadable,
        requests::{Failure, endpoint::Endpoint, reply::unless_gone},
    },
};

pub(super) struct AsRecorded {
    pub endpoint: Endpoint,
    pub object: DynamicObject,
}

impl AsRecorded {
    /// `object` is from `objects`. It is read again only if that is at another version.
    pub async fn read(
        objects: &Endpoint,
        object: &DynamicObject,
        record: &LoanRecord,
    ) -> Result<Self, Failure> {
        let Some(version) = record.other_api_version(object) else {
            return Ok(Self { endpoint: objects.clone(), object: object.clone() });
        };
        let name = ObjectName::of(object);
        let fail = |error| Failure::request("read", &name, error);
        let not_served = || ErrorKind::VersionNotServed(version.to_owned()).on(object);
        let endpoint = objects.at_version(version).ok_or_else(not_served)?;
        let found =
            unless_gone(endpoint.current(&name).await).map_err(fail)?.ok_or_else(not_served)?;
        let found = serde_json::from_value::<Option<DynamicObject>>(found.unwrap_or_default());
        match found.map_err(|error| fail(unreadable(error)))? {
            Some(found) if found.metadata.resource_version == object.metadata.resource_version => {
                Ok(Self { endpoint, object: found })
            }
            _ => {
                let changed = Status::failure("it has changed between two reads", "Conflict");
                Err(fail(kube_client::Error::Api(changed.with_code(409).boxed())))
            }
        }
    }
}
