//! Reading the audit log. All of it takes `audit:get`.

use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind};
use wardmq_audit::{Filter, Reader, Record, Suggestions, Verification};

use crate::error::{Error, Result};
use crate::service::Admin;

impl Admin {
    pub async fn search_audit(&self, who: &Actor, filter: Filter, limit: usize) -> Result<Vec<Record>> {
        self.read_audit(who, move |_, reader| reader.search(&filter, limit)).await
    }

    pub async fn verify_audit(&self, who: &Actor) -> Result<Verification> {
        self.read_audit(who, |_, reader| reader.verify()).await
    }

    pub async fn suggest_rights(&self, who: &Actor, filter: Filter) -> Result<Suggestions> {
        self.read_audit(who, move |admin, reader| {
            let resources = admin.all_resources();
            let resources: Vec<_> = resources.iter().map(|resource| (resource, resource.is_lasting())).collect();
            wardmq_audit::suggest(reader, &filter, admin.access(), &resources)
        })
        .await
    }

    async fn read_audit<T: Send + 'static>(
        &self,
        who: &Actor,
        read: impl FnOnce(&Self, &Reader) -> Result<T, wardmq_audit::Error> + Send + 'static,
    ) -> Result<T> {
        self.access().authority(who).may(Kind::Audit, Action::Get, ALL_NAMESPACES, "")?;
        // A log that cannot be written is worth reading all the more, and its writer has reported the failure.
        let _ = self.audit().flush().await;
        let (admin, reader) = (self.clone(), self.audit().reader());
        let reading = tokio::task::spawn_blocking(move || read(&admin, &reader));
        let outcome = reading.await.map_err(|failure| Error::internal("reading the audit log failed", failure))?;
        outcome.map_err(|failure| Error::internal("cannot read the audit log", failure))
    }
}
