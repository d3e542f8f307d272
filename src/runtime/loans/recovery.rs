//! Recovers a loan record (the annotation with a borrowed object's original values) from its backup
//! copies, which are ControllerRevisions. It fails if going on could lose an original value.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::DynamicObject;

use super::copies::Copies;
use crate::{
    loan::{
        ErrorKind,
        originals::{Backing, CopyStatus},
        record::LoanRecord,
        state::{LoanState, Mark, mentions},
    },
    object::{ObjectName, Owner},
    runtime::{
        error::Error,
        protocol::{Refusal, conflict, unless_refused, unreadable},
        requests::Endpoint,
    },
};

/// Checks an object's own loan record against the holder's copies, and recovers a lost record.
pub(super) struct Recovery<'a> {
    pub objects: &'a Endpoint,
    pub copies: &'a Copies,
    pub holder: &'a Owner,
    pub object: &'a DynamicObject,
    /// The holder's copies for the object that may exist.
    pub known: &'a BTreeSet<ObjectName>,
    /// Set to the copy of the object's record, if the server has been seen to have it.
    pub confirmed: &'a mut Option<ObjectName>,
}

/// The records in some of an object's copies, by the name of the copy.
type LoanRecords = BTreeMap<ObjectName, LoanRecord>;

impl Recovery<'_> {
    /// Returns the loan's state: `stated`, which the object's own metadata shows, unless a copy has
    /// a record that the object has lost. Fails if going on could lose an original value.
    pub async fn state(&mut self, stated: LoanState) -> Result<LoanState, Error> {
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
            // The object does not name this holder, but may still have its overrides.
            (LoanState::Returned(_) | LoanState::Unusable(_), _) if !is_ours => {
                self.check_each(self.read(self.known).await?, |record, object| {
                    Ok(record.status(object))
                })
                .await?;
                None
            }
            _ => None,
        };
        let Some(record) = recovered else { return Ok(stated) };
        tracing::warn!(object = %ObjectName::of(self.object), "using the holder's copy of a lost loan record");
        Ok(LoanState::Held(record))
    }

    /// Looks for the copy of a loan that is still running, though the object has lost its mark.
    async fn running_copy(&self) -> Result<Option<LoanRecord>, Error> {
        let manager = self.copies.endpoint.field_manager();
        let records = self.read(self.known).await?;
        for record in records.values() {
            if let CopyStatus::Running =
                record.status_on_free(&self.object_at_version_of(record).await?, manager)
            {
                self.check_beside(record, Backing::Uncopied, records.clone()).await?;
                return Ok(Some(record.clone()));
            }
        }
        self.check_each(records, |record, object| Ok(record.status_on_free(object, manager)))
            .await?;
        Ok(None)
    }

    async fn check_held(&mut self, current: &LoanRecord) -> Result<(), Error> {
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

    /// Fails if another copy may have an original value that `current` lacks.
    async fn check_beside(
        &self,
        current: &LoanRecord,
        backing: Backing,
        mut others: LoanRecords,
    ) -> Result<(), Error> {
        // No copy backs `current`, so the real loan may even be another holder's.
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

    /// Fails if the `status` of any of `records` leaves an original value in doubt.
    async fn check_each(
        &self,
        records: LoanRecords,
        status: impl Fn(&LoanRecord, &DynamicObject) -> Result<CopyStatus, ErrorKind>,
    ) -> Result<(), Error> {
        for (copy, record) in records {
            let status = status(&record, &self.object_at_version_of(&record).await?);
            if let CopyStatus::InDoubt(fields) = status.map_err(|kind| kind.on(self.object))? {
                return Err(ErrorKind::OriginalInDoubt { copy, fields }.on(self.object).into());
            }
        }
        Ok(())
    }

    async fn object_at_version_of(&self, record: &LoanRecord) -> Result<DynamicObject, Error> {
        Ok(at_recorded_version(self.objects, self.object, record).await?.1)
    }

    /// Reads those of `copies` that the server has.
    async fn read(
        &self,
        copies: impl IntoIterator<Item = &ObjectName>,
    ) -> Result<LoanRecords, Error> {
        let mut records = LoanRecords::new();
        for copy in copies {
            let record = self.copies.read(copy, &self.object.metadata).await;
            if let Some(record) = record.map_err(|error| self.failed(error))? {
                // A copy that does not parse may still be needed, so fail instead of deleting it.
                records.insert(copy.clone(), record.map_err(|kind| kind.on(self.object))?);
            }
        }
        Ok(records)
    }

    fn failed(&self, error: kube_client::Error) -> Error {
        Error::request("read the copy for", &ObjectName::of(self.object), error)
    }
}

/// Returns `object` and its endpoint at the API version that `record` was written at, since the
/// record's paths may mean something else at another. It reads only if the versions differ.
pub(super) async fn at_recorded_version(
    objects: &Endpoint,
    object: &DynamicObject,
    record: &LoanRecord,
) -> Result<(Endpoint, DynamicObject), Error> {
    let Some(version) = record.other_api_version(object) else {
        return Ok((objects.clone(), object.clone()));
    };
    let name = ObjectName::of(object);
    let fail = |error| Error::request("read", &name, error);
    let not_served = || ErrorKind::VersionNotServed(version.to_owned()).on(object);
    let endpoint = objects.at_version(version).ok_or_else(not_served)?;
    let found = unless_refused(read_dynamic(&endpoint, &name).await, Refusal::NotFound);
    match found.map_err(fail)?.ok_or_else(not_served)? {
        Some(found) if found.metadata.resource_version == object.metadata.resource_version => {
            Ok((endpoint, found))
        }
        _ => Err(fail(conflict("it has changed between two reads"))),
    }
}

pub(super) async fn read_dynamic(
    objects: &Endpoint,
    name: &ObjectName,
) -> kube_client::Result<Option<DynamicObject>> {
    objects.api.latest_json(name).await?.map(serde_json::from_value).transpose().map_err(unreadable)
}
