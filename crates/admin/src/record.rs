//! A change goes to the audit log before it is made, so that no crash can leave it in force without its record.

use serde_json::json;
use wardmq_access::Actor;
use wardmq_audit::{Audit, Event};

use crate::error::{Error, Result};

/// The records of a large change go to the audit log this many at a time, which its queue has room for.
const AUDIT_BATCH: usize = 4096;

/// The records of a change that is about to be made.
#[must_use]
pub(crate) struct Recorded<'a> {
    audit: &'a Audit,
    who: &'a Actor,
    count: usize,
    fault: Option<wardmq_audit::Error>,
}

impl<'a> Recorded<'a> {
    /// A log that cannot be written does not stop the change, which may be an urgent revocation.
    pub(crate) async fn write(audit: &'a Audit, who: &'a Actor, events: Vec<Event>) -> Self {
        let mut fault = None;
        for batch in events.chunks(AUDIT_BATCH) {
            let writes: Vec<_> = batch.iter().map(|event| audit.commit(event.clone())).collect();
            for write in writes {
                fault = fault.or(write.await.err());
            }
        }
        Self { audit, who, count: events.len(), fault }
    }

    /// Passes on the result of making the change, and tells the log if that failed.
    pub(crate) async fn retract_on_failure<T>(&self, made: Result<T>) -> Result<T> {
        if let Some(reason) = made.as_ref().err().filter(|_| self.count > 0).map(Error::to_string) {
            let details = json!({"records": self.count, "reason": reason});
            // The log's writer reports its own faults, and the caller is told of the graver one.
            _ = self.audit.commit(Event::change(self.who, "change.failed").with_details(details)).await;
        }
        made
    }

    /// What the caller is told once the change is made.
    pub(crate) fn outcome(self) -> Result<()> {
        self.fault.map(unrecorded).map_or(Ok(()), Err)
    }
}

pub(crate) fn unrecorded(fault: wardmq_audit::Error) -> Error {
    Error::internal("the change is made, but the audit log cannot be written", fault)
}
