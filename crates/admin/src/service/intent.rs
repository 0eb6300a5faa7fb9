//! Changes that span the user store and the message log. Each is written to the log before it starts and cleared
//! when it ends, so that one which a crash cuts short is finished, and is still all or nothing.

use serde::{Deserialize, Serialize};
use serde_json::json;
use wardmq_access::{Actor, Rule, SubjectId};
use wardmq_user_store::Directory;

use super::{Admin, Change, Step};
use crate::error::{Error, Problem, Result};

/// The newest format that this build reads, and the one that it writes.
const FORMAT: u32 = 1;
/// Changes run one at a time and each first finishes the one before it, so one key is enough.
const ID: &str = "change";

/// Stored as JSON. The author's rights were checked before it was written, so it is replayed as root.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Intent {
    format: u32,
    author: String,
    steps: Vec<Step>,
    deletions: Deletions,
}

/// What the broker has to let go of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Deletions {
    /// Each deleted user or group, with its heir.
    pub(super) subjects: Vec<(SubjectId, SubjectId)>,
    pub(super) namespaces: Vec<String>,
}

impl Deletions {
    pub(super) fn is_empty(&self) -> bool {
        self.subjects.is_empty() && self.namespaces.is_empty()
    }

    /// The user store takes all steps or none, so this tells whether it has taken them.
    fn are_done_in(&self, directory: &Directory) -> bool {
        self.subjects.iter().all(|(gone, _)| directory.subject_name(gone).is_none())
            && self.namespaces.iter().all(|name| directory.namespace(name).is_err())
    }
}

impl Intent {
    pub(super) fn new(author: &Actor, steps: Vec<Step>, deletions: Deletions) -> Self {
        Self { format: FORMAT, author: author.name().to_owned(), steps, deletions }
    }

    /// Returns its id once it is synced.
    pub(super) async fn store(&self, admin: &Admin) -> Result<String> {
        let stored = serde_json::to_vec(self).map_err(|error| Error::internal("cannot encode the change", error))?;
        admin.broker().put_intent(ID, &stored).await?;
        Ok(ID.to_owned())
    }

    fn decode(stored: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let unreadable = |error| Error::internal("cannot read an unfinished change", error);
        let Versioned { format } = serde_json::from_slice(stored).map_err(unreadable)?;
        if format > FORMAT {
            let reason = format!("an unfinished change is stored in format {format}; run a newer WardMQ to finish it");
            return Err(Error::new(Problem::Internal, reason));
        }
        serde_json::from_slice(stored).map_err(unreadable)
    }
}

impl Admin {
    /// The caller holds the turn, or is alone.
    pub(super) async fn finish_intents(&self) -> Result<()> {
        for (id, stored) in self.broker().intents() {
            if id == super::rabbitmq::unfinished::INTENT_ID {
                self.finish_import(&stored).await?;
                continue;
            }
            let Intent { author, steps, deletions, .. } = Intent::decode(&stored)?;
            tracing::warn!(?author, "finishing a change that was cut short");
            let root = Actor::root();
            let mut change = Change::begin(self, &root, None).await;
            let details = json!({"steps": steps});
            change.note("change.resume", ("user", &author), Rule::Root, details);
            if deletions.are_done_in(change.directory()) {
                change.deletions = deletions;
            } else {
                for step in steps {
                    // Only an edit of the user file since the crash can make a step fail. It must not stop every start.
                    if let Err(error) = change.run(step.clone()) {
                        tracing::warn!(?step, %error, "skipped a step that no longer applies");
                    }
                }
            }
            change.carry_out(Some(&id)).await.map_err(|error| error.within("cannot finish an earlier change"))?;
        }
        Ok(())
    }
}
