//! Taking over the record of an object that was restored from a backup.

use kube_core::ObjectMeta;
use serde::Serialize;

use super::{due::DueObjects, shared::Shared, writer::LoanWriter};
use crate::{
    loan::{intent::Intent, state::copied_record},
    object::{MetaExt, ObjectName, Owner},
    runtime::{
        error::{Error, decode},
        protocol::decode::Watchable,
        requests::{Failure, writes::Writes},
    },
};

impl<O: Watchable, K: Watchable + Serialize> Shared<O, K> {
    pub async fn accept(&self, object: &ObjectMeta) -> Result<(), Error> {
        let name = ObjectName::of_metadata(object);
        let current = self.caches.objects.endpoint.metadata(&name, object.uid()).await;
        let Some(current) = current.map_err(|error| Failure::request("read", &name, error))? else {
            return Ok(());
        };
        let Some(record) = copied_record(&current) else { return Ok(()) };

        let mut due = DueObjects::default();
        due.add(&current);
        let Some(holder) = self.successor_of(record.holder(), current.namespace()).await? else {
            let writer = LoanWriter::new(&self.caches, &Writes::new(|| {}));
            return writer.sync(&Intent::GiveBackCopy, due, &|| true).await.map(drop);
        };

        let terms = (self.terms_of)(&holder)?;
        let unknown = || Error::UnknownOwner(terms.holder().clone());
        if !self.holders.source.would_see(holder.meta()) {
            let kind = self.holders.cache.kind.clone();
            return Err(Error::NotWatched { kind, owner: terms.holder().clone() });
        }
        let writes = self.role.state(terms.holder().uid()).ok_or_else(unknown)?;
        if !self.hold(&holder, &writes).await? {
            return Err(unknown());
        }
        let writer = LoanWriter::new(&self.caches, &writes);
        writer.sync(&Intent::Accept(terms), due, &|| true).await.map(drop)
    }

    /// The live holder that has the name of the `recorded` one. A restore gives it a new UID too,
    /// and may have moved both into the object's present `namespace`.
    async fn successor_of(
        &self,
        recorded: Owner,
        namespace: Option<&str>,
    ) -> Result<Option<O>, Error> {
        if recorded.group() != O::group(&self.dyntype) || recorded.kind() != O::kind(&self.dyntype)
        {
            return Err(Error::NotWatched { kind: recorded.kind().to_owned(), owner: recorded });
        }
        let name = ObjectName::new(recorded.namespace().and(namespace), recorded.name());
        let found = self.holders.endpoint.current(&name).await;
        let Some(found) = found.map_err(|error| Failure::request("read", &name, error))? else {
            return Ok(None);
        };
        let holder: O = decode(&found)?;
        Ok(if holder.meta().is_terminating() { None } else { Some(holder) })
    }
}
