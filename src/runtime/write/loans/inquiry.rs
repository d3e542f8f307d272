//! The state of an object's loan, from what it says of itself and from the copies.

use std::collections::BTreeSet;

use kube_core::DynamicObject;

use super::copies::Copies;
use crate::{
    data::{meta::ObjectName, owner::Owner},
    rules::loan::{
        ErrorKind,
        evidence::{Backing, Finding},
        mark::Mark,
        record::Record,
        state::{LoanState, mentions},
    },
    runtime::write::failure::Failure,
};

pub(super) struct Inquiry<'a> {
    pub copies: &'a Copies,
    pub holder: &'a Owner,
    pub object: &'a DynamicObject,
    /// The holder's copies for the object that may exist. The visit ends by deleting them.
    pub known: &'a BTreeSet<ObjectName>,
    /// Set to the copy of the object's record, if the server has been seen to have it.
    pub confirmed: &'a mut Option<ObjectName>,
}

impl Inquiry<'_> {
    /// `stated`, unless a copy knows better. It fails where going on could lose an original.
    pub async fn state(&mut self, stated: LoanState) -> Result<LoanState, Failure> {
        let meta = &self.object.metadata;
        let mark = Mark::of(meta).filter(|it| it.serial.is_some() && mentions(meta, self.holder));
        let recovered = match (&stated, mark) {
            (
                LoanState::Unusable(ErrorKind::OriginalLost | ErrorKind::DamagedRecord(_)),
                Some(mark),
            ) => self.read(&self.copies.name(meta, &mark.to_string())).await?,
            (LoanState::Free, _) => self.running_copy().await?,
            (LoanState::Held(record), _) if mark.is_some() || !self.known.is_empty() => {
                return self.check_other_copies(record).await.map(|()| stated);
            }
            (LoanState::Returned(_) | LoanState::Unusable(_), _)
                if !mentions(meta, self.holder) =>
            {
                return self.check_known_copies().await.map(|()| stated);
            }
            _ => None,
        };
        let Some(record) = recovered else { return Ok(stated) };
        tracing::warn!(object = %ObjectName::of(self.object), "using the holder's copy of a lost loan record");
        Ok(LoanState::Held(record))
    }

    async fn running_copy(&self) -> Result<Option<Record>, Failure> {
        let mut in_doubt = Ok(());
        for copy in self.known {
            let Some(record) = self.read(copy).await? else { continue };
            match record.weigh_on_free(self.object, self.copies.endpoint.field_manager()) {
                Finding::Running => return self.check_rivals(&record).await.map(|()| Some(record)),
                finding => in_doubt = in_doubt.and(self.check(copy, Ok(finding))),
            }
        }
        in_doubt.map(|()| None)
    }

    /// A copy whose patch was never stored, even another holder's, looks like the one whose patch was.
    async fn check_rivals(&self, running: &Record) -> Result<(), Failure> {
        let copies = self.copies.read_all(&self.object.metadata).await;
        for (copy, record) in copies.map_err(|error| self.failed(error))? {
            if record != *running {
                self.check(&copy, record.weigh_beside(running, Backing::Uncopied, self.object))?;
            }
        }
        Ok(())
    }

    async fn check_other_copies(&mut self, current: &Record) -> Result<(), Failure> {
        let meta = &self.object.metadata;
        let own = self.copies.name(meta, current.mark.as_deref().unwrap_or_default());
        let (mut others, mut backing) = (Vec::new(), Backing::Copied);
        if self.read(&own).await?.is_some() {
            *self.confirmed = Some(own.clone());
        } else {
            backing = Backing::Uncopied;
            others = self.copies.read_all(meta).await.map_err(|error| self.failed(error))?;
        }
        for copy in self.known.iter().filter(|&copy| *copy != own) {
            others.extend(self.read(copy).await?.map(|record| (copy.clone(), record)));
        }
        for (copy, record) in others {
            self.check(&copy, record.weigh_beside(current, backing, self.object))?;
        }
        Ok(())
    }

    /// While another holder's mark hides whose overrides the object has.
    async fn check_known_copies(&self) -> Result<(), Failure> {
        for copy in self.known {
            if let Some(record) = self.read(copy).await? {
                self.check(copy, Ok(record.weigh(self.object)))?;
            }
        }
        Ok(())
    }

    fn check(&self, copy: &ObjectName, finding: Result<Finding, ErrorKind>) -> Result<(), Failure> {
        let kind = match finding {
            Ok(Finding::InDoubt(fields)) => {
                ErrorKind::OriginalInDoubt { copy: copy.clone(), fields }
            }
            Ok(_) => return Ok(()),
            Err(kind) => kind,
        };
        Err(kind.on(self.object).into())
    }

    async fn read(&self, copy: &ObjectName) -> Result<Option<Record>, Failure> {
        self.copies.read(copy, &self.object.metadata).await.map_err(|error| self.failed(error))
    }

    fn failed(&self, error: kube_client::Error) -> Failure {
        Failure::request("read the copy for", &ObjectName::of(self.object), error)
    }
}
