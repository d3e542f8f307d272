//! The state of an object's loan, from what it says of itself and from the copies.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::{DynamicObject, Status};

use super::copies::Copies;
use crate::{
    loan::{
        ErrorKind,
        record::{Backing, CopyStatus, LoanRecord},
        state::{LoanState, Mark, mentions},
    },
    object::{ObjectName, Owner},
    runtime::{
        protocol::redaction::unreadable,
        requests::{Failure, endpoint::Endpoint, reply::unless_gone},
    },
};

pub(super) struct Recovery<'a> {
    pub objects: &'a Endpoint,
    pub copies: &'a Copies,
    pub holder: &'a Owner,
    pub object: &'a DynamicObject,
    /// The holder's copies for the object that may exist. The sync ends by deleting them.
    pub known: &'a BTreeSet<ObjectName>,
    /// Set to the copy of the object's record, if the server has been seen to have it.
    pub confirmed: &'a mut Option<ObjectName>,
}

/// The records in some of an object's copies, by the name of the copy.
type LoanRecords = BTreeMap<ObjectName, LoanRecord>;

impl Recovery<'_> {
    /// `stated`, unless a copy knows better. It fails where going on could lose an original.
    pub async fn state(&mut self, stated: LoanState) -> Result<LoanState, Failure> {
        let meta = &self.object.metadata;
        let is_ours = mentions(meta, self.holder);
        let our_mark = Mark::of(meta).filter(|mark| is_ours && mark.serial.is_some());
        let recovered = match (&stated, our_mark) {
            (
                LoanState::Unusable(ErrorKind::OriginalLost | ErrorKind::DamagedRecord(_)),
                Some(mark),
            ) => {
                self.read([&self.copies.name(meta, &mark.to_string())]).await?.into_values().next()
            }
            (LoanState::Free, _) => self.running_copy().await?,
            (LoanState::Held(record), _) if our_mark.is_some() || !self.known.is_empty() => {
                self.check_held(record).await?;
                None
            }
            // Another holder's mark hides whose overrides the object has.
            (LoanState::Returned(_) | LoanState::Unusable(_), _) if !is_ours => {
                self.check_each(self.read(self.known).await?, |it, object| Ok(it.status(object)))
                    .await?;
                None
            }
            _ => None,
        };
        let Some(record) = recovered else { return Ok(stated) };
        tracing::warn!(object = %ObjectName::of(self.object), "using the holder's copy of a lost loan record");
        Ok(LoanState::Held(record))
    }

    /// The record of a loan that is running, though the object has lost its mark.
    async fn running_copy(&self) -> Result<Option<LoanRecord>, Failure> {
        let manager = self.copies.endpoint.field_manager();
        let records = self.read(self.known).await?;
        for record in records.values() {
            if let CopyStatus::Running =
                record.status_on_free(&self.seen_by(record).await?, manager)
            {
                self.check_beside(record, Backing::Uncopied, records.clone()).await?;
                return Ok(Some(record.clone()));
            }
        }
        self.check_each(records, |record, object| Ok(record.status_on_free(object, manager)))
            .await?;
        Ok(None)
    }

    async fn check_held(&mut self, current: &LoanRecord) -> Result<(), Failure> {
        let mark = current.mark.as_deref().unwrap_or_default();
        let own = self.copies.name(&self.object.metadata, mark);
        let mut copies = self.known.clone();
        copies.insert(own.clone());
        let mut records = self.read(&copies).await?;
        if records.remove(&own).is_none() {
            return self.check_beside(current, Backing::Uncopied, records).await;
        }
        *self.confirmed = Some(own);
        self.check_beside(current, Backing::Copied, records).await
    }

    /// Fails if another copy may have an original that `current` lacks.
    async fn check_beside(
        &self,
        current: &LoanRecord,
        backing: Backing,
        mut others: LoanRecords,
    ) -> Result<(), Failure> {
        // Nothing vouches for `current`, so the real loan may even be another holder's.
        if backing == Backing::Uncopied {
            let all = self.copies.read_all(&self.object.metadata).await;
            others.extend(all.map_err(|error| self.failed(error))?);
        }
        others.retain(|_, record| record != current);
        let status =
            |record: &LoanRecord, object: &DynamicObject| match current.other_api_version(object) {
                None => record.status_beside(current, backing, object),
                Some(_) => Ok(record.status(object)),
            };
        self.check_each(others, status).await
    }

    async fn check_each(
        &self,
        records: LoanRecords,
        status: impl Fn(&LoanRecord, &DynamicObject) -> Result<CopyStatus, ErrorKind>,
    ) -> Result<(), Failure> {
        for (copy, record) in records {
            let status = status(&record, &self.seen_by(&record).await?);
            if let CopyStatus::InDoubt(fields) = status.map_err(|it| it.on(self.object))? {
                return Err(ErrorKind::OriginalInDoubt { copy, fields }.on(self.object).into());
            }
        }
        Ok(())
    }

    async fn seen_by(&self, record: &LoanRecord) -> Result<DynamicObject, Failure> {
        Ok(AsRecorded::read(self.objects, self.object, record).await?.object)
    }

    /// Those of `copies` that the server has.
    async fn read(
        &self,
        copies: impl IntoIterator<Item = &ObjectName>,
    ) -> Result<LoanRecords, Failure> {
        let mut records = LoanRecords::new();
        for copy in copies {
            let record = self.copies.read(copy, &self.object.metadata).await;
            if let Some(record) = record.map_err(|error| self.failed(error))? {
                // What cannot be read is not known to be obsolete, and so must not be deleted.
                records.insert(copy.clone(), record.map_err(|kind| kind.on(self.object))?);
            }
        }
        Ok(records)
    }

    fn failed(&self, error: kube_client::Error) -> Failure {
        Failure::request("read the copy for", &ObjectName::of(self.object), error)
    }
}

/// An object at the API version that its record was written at, where alone the paths mean the same.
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
