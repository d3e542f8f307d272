//! Borrows or gives back one object, starting from a fresh read of it from the server.
//!
//! A borrowed object carries a record of its original values (an annotation) and a mark (a label).
//! The holder, which borrows it, keeps a copy of the record in a ControllerRevision. The order of
//! the writes makes a crash at any point safe:
//!
//! | To | First | Then | Last |
//! |---|---|---|---|
//! | borrow | save the copy | patch the fields, record and mark | delete older copies |
//! | give back | patch the fields, and mark them returned | delete the copies | clear the record and mark |

use std::collections::BTreeSet;

use json_patch::Patch;
use kube_core::{DynamicObject, ObjectMeta, params::DeleteParams};

use super::{
    copies::Copies,
    recovery::{Recovery, at_recorded_version, read_dynamic},
};
use crate::{
    loan::{
        self, ErrorKind,
        draft::{Draft, clear_patch, have_same_preconditions},
        intent::{Intent, Verdict},
        record::LoanRecord,
        state::{LoanState, Mark, ServerReading},
    },
    object::{ObjectName, Owner},
    runtime::{
        error::Error,
        protocol::{Refusal, describe, is_refused},
        requests::{DeleteReason, Endpoint, Run},
    },
};

/// The most times that an object is read again because it changed between a read and a patch.
const REREADS: usize = 10;

/// Who holds the object after a sync: this holder, another one, or nobody. The reading is the
/// object's final state, or `None` if the object is gone or the intent has no terms.
pub(crate) enum Holding {
    Held(Option<ServerReading>),
    Taken(Owner),
    Free(Option<ServerReading>),
}

/// The requests that bring one object to the state that an `Intent` asks for.
pub(crate) struct ObjectSync<'a> {
    objects: &'a Endpoint,
    intent: &'a Intent,
    name: ObjectName,
    uid: String,
    copies: &'a Copies,
    /// The holder's copies for this object that may exist. The sync deletes the obsolete ones.
    known: BTreeSet<ObjectName>,
    /// The copy of the object's own record, if this attempt has seen it on the server.
    confirmed: Option<ObjectName>,
    /// The last patch that got a 422, which means either a failed precondition or an invalid patch.
    refused: Option<Patch>,
}

enum Stop {
    /// The object may have changed or gone since it was read, so the sync reads it again.
    Outdated(Error),
    Failed(Error),
}

impl From<loan::Error> for Error {
    fn from(error: loan::Error) -> Self {
        Self::Loan(error.into())
    }
}

impl<'a> ObjectSync<'a> {
    pub fn new(
        objects: &'a Endpoint,
        copies: &'a Copies,
        intent: &'a Intent,
        (name, uid): (ObjectName, String),
        known: BTreeSet<ObjectName>,
    ) -> Self {
        Self { objects, intent, name, uid, copies, known, confirmed: None, refused: None }
    }

    pub async fn run(mut self) -> Result<Holding, Error> {
        let mut rereads = 0;
        loop {
            match self.attempt().await {
                Ok(holding) => return Ok(holding),
                Err(Stop::Outdated(_)) if rereads < REREADS => rereads += 1,
                Err(Stop::Outdated(error) | Stop::Failed(error)) => return Err(error),
            }
        }
    }

    async fn attempt(&mut self) -> Result<Holding, Stop> {
        let Some(object) = self.read().await? else {
            self.delete_copies(None).await?;
            return Ok(Holding::Free(None));
        };

        let state = self.state(&object).await?;
        let object =
            match self.intent.decide(&object, state).map_err(|kind| self.loan_error(kind))? {
                Verdict::GiveBack(record) => self.give_back(&object, record).await?,
                Verdict::Clear(record) => {
                    Some(self.clear(self.objects, &object, record.as_ref()).await?)
                }
                verdict => return self.hold(&object, verdict).await,
            };
        let Some(object) = object else { return Ok(Holding::Free(None)) };
        // A holder that had to finish giving the object back may want to borrow it again.
        let verdict =
            self.intent.decide(&object, LoanState::Free).map_err(|kind| self.loan_error(kind))?;
        self.hold(&object, verdict).await
    }

    /// Reads the object, or returns `None` if it is gone.
    async fn read(&self) -> Result<Option<DynamicObject>, Stop> {
        let current = read_dynamic(self.objects, &self.name).await;
        let current = current.map_err(|error| self.failed("read", error))?;
        Ok(current.filter(|object| object.metadata.uid.as_ref() == Some(&self.uid)))
    }

    async fn state(&mut self, object: &DynamicObject) -> Result<LoanState, Stop> {
        let stated = self.intent.state_of(&object.metadata);
        let Some(holder) = self.intent.holder() else {
            return Ok(stated);
        };
        self.confirmed = None;
        let Self { objects, copies, known, confirmed, .. } = self;
        let mut recovery = Recovery { objects, copies, holder, object, known, confirmed };
        recovery.state(stated).await.map_err(Stop::Failed)
    }

    /// Borrows, keeps or leaves the object, and then deletes the copies that are obsolete.
    async fn hold(&mut self, object: &DynamicObject, verdict: Verdict) -> Result<Holding, Stop> {
        let terms = self.intent.terms();
        let reading = |object: &DynamicObject| terms.map(|terms| ServerReading::of(object, terms));
        let (outcome, copy) = match verdict {
            Verdict::Borrow(draft) => {
                let (borrowed, copy) = self.borrow(object, *draft).await?;
                (Holding::Held(reading(&borrowed)), Some(copy))
            }
            Verdict::Keep(record) => {
                (Holding::Held(reading(object)), Some(self.save_copy(object, &record).await?))
            }
            Verdict::Taken(holder) => (Holding::Taken(holder), None),
            _ => (Holding::Free(reading(object)), None),
        };
        // A borrowing patch that is stored late needs its copy, even if the holder is gone by then.
        if copy.is_none()
            && !self.known.is_empty()
            && self.objects.may_yet_store(|name| *name == self.name)
        {
            let unknown = kube_client::Error::Service("an earlier patch may yet be stored".into());
            return Err(self.failed("give back", unknown));
        }
        self.delete_copies(copy.as_ref()).await?;
        Ok(outcome)
    }

    /// Returns the borrowed object, and the name of the copy.
    async fn borrow(
        &mut self,
        object: &DynamicObject,
        mut draft: Draft,
    ) -> Result<(DynamicObject, ObjectName), Stop> {
        let (trial, _) = draft.patch(object).map_err(|kind| self.loan_error(kind))?;
        let preview = self.send(self.objects, "borrow", trial, Run::Dry).await?;
        let learned = draft.learn(object, &preview, self.objects.field_manager());
        let (patch, record) =
            learned.and_then(|()| draft.patch(object)).map_err(|kind| self.loan_error(kind))?;

        self.note_current_copy(&object.metadata);
        let copy = self.save_copy(object, &record).await?;
        let borrowed = self.send(self.objects, "borrow", patch, Run::Real).await?;
        tracing::info!(action = "borrow", object = %self.name, "done");
        Ok((borrowed, copy))
    }

    async fn give_back(
        &mut self,
        object: &DynamicObject,
        record: LoanRecord,
    ) -> Result<Option<DynamicObject>, Stop> {
        let is_at_another_version = record.other_api_version(object).is_some();
        let (endpoint, object) =
            at_recorded_version(self.objects, object, &record).await.map_err(Stop::Failed)?;
        let (patch, changed_by_others) =
            record.restore_patch(&object).map_err(|kind| self.loan_error(kind))?;
        self.note_current_copy(&object.metadata);
        // The patch marks the originals as restored, so a dry run has to show first that they are.
        let preview = self.restore(&endpoint, &record, patch.clone(), Run::Dry).await?;
        let fields = record.not_restored(&object, &preview);
        if !fields.is_empty() {
            let cause = "a webhook or a default keeps the original from coming back".to_owned();
            return Err(self.loan_error(ErrorKind::ReturnRefused { cause, fields }));
        }
        let restored = self.restore(&endpoint, &record, patch, Run::Real).await?;
        for field in changed_by_others {
            tracing::info!(object = %self.name, %field, "not restoring a field that someone else changed");
        }
        // Clear at the recorded API version. At another, annotations can carry converted fields.
        let cleared = self.clear(&endpoint, &restored, Some(&record)).await?;
        if is_at_another_version { self.read().await } else { Ok(Some(cleared)) }
    }

    /// Sends the patch that restores the originals. A lasting refusal becomes `ReturnRefused`.
    async fn restore(
        &mut self,
        objects: &Endpoint,
        record: &LoanRecord,
        patch: Patch,
        run: Run,
    ) -> Result<DynamicObject, Stop> {
        const LASTING: [Refusal; 4] =
            [Refusal::Denied, Refusal::Forbidden, Refusal::Invalid, Refusal::Other];
        match self.send(objects, "give back", patch, run).await {
            Err(Stop::Failed(Error::Failed(failed))) if is_refused(&failed.error, &LASTING) => {
                let cause = describe(&failed.error);
                Err(self.loan_error(ErrorKind::ReturnRefused { cause, fields: record.paths() }))
            }
            reply => reply,
        }
    }

    /// Deletes the copies, and then removes the record and the mark from the object.
    async fn clear(
        &mut self,
        objects: &Endpoint,
        object: &DynamicObject,
        record: Option<&LoanRecord>,
    ) -> Result<DynamicObject, Stop> {
        if let Some(LoanRecord { mark: Some(mark), .. }) = record {
            self.known.insert(self.copies.name(&object.metadata, mark));
        }
        self.delete_copies(None).await?;
        let patch = clear_patch(object, record, self.objects.field_manager());
        let patch = patch.map_err(|kind| self.loan_error(kind))?;
        let cleared = self.send(objects, "give back", patch, Run::Real).await?;
        tracing::info!(action = "give back", object = %self.name, "done");
        Ok(cleared)
    }

    async fn send(
        &mut self,
        objects: &Endpoint,
        action: &'static str,
        patch: Patch,
        run: Run,
    ) -> Result<DynamicObject, Stop> {
        let error = match objects.patch(&self.name, &patch, run).await {
            Ok(object) => return Ok(object),
            Err(error) => error,
        };
        // If a fresh read gives the same preconditions, they did not fail: the patch is invalid.
        let is_outdated = if is_refused(&error, &[Refusal::Invalid]) {
            let earlier = self.refused.replace(patch.clone());
            earlier.is_none_or(|earlier| !have_same_preconditions(&earlier, &patch))
        } else {
            is_refused(&error, &[Refusal::Conflict, Refusal::NotFound])
        };
        let failure = Error::request(action, &self.name, error);
        Err(if is_outdated { Stop::Outdated(failure) } else { Stop::Failed(failure) })
    }

    /// Adds the copy that the object's mark names, since the cache of copies may not show it yet.
    fn note_current_copy(&mut self, meta: &ObjectMeta) {
        if let Some(mark) = Mark::of(meta) {
            self.known.insert(self.copies.name(meta, &mark.to_string()));
        }
    }

    async fn save_copy(
        &mut self,
        object: &DynamicObject,
        record: &LoanRecord,
    ) -> Result<ObjectName, Stop> {
        let copy = self.copies.name(&object.metadata, record.mark.as_deref().unwrap_or_default());
        if self.confirmed.as_ref() != Some(&copy) {
            let saved = self.copies.save(&copy, &object.metadata, record).await;
            saved.map_err(|error| self.failed("save a copy of the loan record of", error))?;
        }
        self.known.insert(copy.clone());
        Ok(copy)
    }

    async fn delete_copies(&mut self, except: Option<&ObjectName>) -> Result<(), Stop> {
        for copy in self.known.iter().filter(|&copy| Some(copy) != except) {
            let params = DeleteParams::background();
            let deleted = self.copies.endpoint.delete(copy, &params, DeleteReason::Named).await;
            deleted.map_err(|error| self.failed("delete a copy of the loan record of", error))?;
        }
        self.known.clear();
        Ok(())
    }

    fn failed(&self, action: &'static str, error: kube_client::Error) -> Stop {
        Stop::Failed(Error::request(action, &self.name, error))
    }

    fn loan_error(&self, kind: ErrorKind) -> Stop {
        Stop::Failed(loan::Error { object: self.name.clone(), kind }.into())
    }
}
