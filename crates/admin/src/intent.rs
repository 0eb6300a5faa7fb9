//! What makes a change all or nothing although it spans the user store and the message log.
//!
//! Its intent is written to the log first. Then the user store takes its part in one batch, the broker does its part,
//! and the intent is cleared. An intent that is found later is finished if the user store has taken its part, or if its
//! steps can give it that part again. Otherwise it is dropped. Steps hold no secret, so none enters the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use wardmq_access::{Actor, SubjectId};
use wardmq_broker::{Broker, Departure};
use wardmq_user_store::{Directory, Password};

use crate::error::{Error, Problem, Result};
use crate::step::Step;
use crate::table::Object;
use crate::topology::Topology;

/// The newest format that this build reads, and the one that it writes.
const FORMAT: u32 = 2;
/// Changes run one at a time and each first finishes the one before it, so one key is enough for them.
pub(crate) const CHANGE_KEY: &str = "change";
/// A reload cannot wait for that, since an edit of the user file may be what holds the other change up.
pub(crate) const RELOAD_KEY: &str = "reload";
/// In format 1 an import stored its [`Declarations`] alone, under this key.
const IMPORT_KEY: &str = "import";

/// Stored as JSON. The author's rights were checked before it was written, so it is replayed as root.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Intent {
    format: u32,
    pub(crate) author: String,
    /// The user store's part. Empty if steps cannot say all of it, as with an import or an edited user file.
    pub(crate) steps: Vec<Step>,
    pub(crate) deletions: Deletions,
    pub(crate) declarations: Option<Declarations>,
}

/// What the broker has to declare, by namespace.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Declarations {
    pub(crate) author: Actor,
    /// A digest of the user store before the change, unless the change leaves that as it is.
    users_before: Option<String>,
    pub(crate) namespaces: BTreeMap<String, Topology>,
}

impl Declarations {
    pub(crate) fn new(
        who: &Actor,
        namespaces: BTreeMap<String, Topology>,
        before: &Directory,
        after: &Directory,
    ) -> Self {
        let users_before = Some(digest(before)).filter(|before| *before != digest(after));
        Self { author: who.as_author(), users_before, namespaces }
    }

    /// Whether the user store has taken its part.
    pub(crate) fn are_due_in(&self, directory: &Directory) -> bool {
        self.users_before != Some(digest(directory))
    }
}

/// What the broker has to let go of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Deletions {
    /// Each deleted user or group, with its heir.
    pub(crate) subjects: Vec<(SubjectId, SubjectId)>,
    pub(crate) namespaces: Vec<String>,
    /// Users who lose their whole permission in a namespace, and so hand over their routes there.
    #[serde(default)]
    pub(crate) permissions: Vec<(SubjectId, String)>,
}

impl Deletions {
    /// A user without routes has nothing to hand over, and a full disk must not hold up such a revocation.
    pub(crate) fn concern(&self, broker: &Broker) -> bool {
        let has_routes = |(user, namespace): &(SubjectId, String)| {
            let of_routes = broker.routes(namespace).into_iter().flat_map(|route| route.authors);
            let of_policies = broker.policies(namespace).into_iter().flat_map(|policy| policy.authors);
            of_routes.chain(of_policies).any(|author| author.subject() == Some(user))
        };
        !self.subjects.is_empty() || !self.namespaces.is_empty() || self.permissions.iter().any(has_routes)
    }

    pub(crate) fn departures(&self) -> Vec<Departure> {
        let deleted = self.subjects.iter().cloned().map(|(subject, heir)| (subject, heir, None));
        let leavers =
            self.permissions.iter().cloned().map(|(user, namespace)| (user, SubjectId::ADMINS, Some(namespace)));
        deleted.chain(leavers).map(|(subject, heir, namespace)| Departure { subject, heir, namespace }).collect()
    }

    /// Forgets those that the user store has not made, and returns whether it has made them all.
    pub(crate) fn keep_those_made_in(&mut self, directory: &Directory) -> bool {
        let all = self.clone();
        self.subjects.retain(|(gone, _)| directory.subject_name(gone).is_none());
        self.namespaces.retain(|name| directory.namespace(name).is_err());
        self.permissions.retain(|(subject, namespace)| {
            let mut theirs =
                directory.users().filter(|user| user.subject() == *subject).flat_map(|user| &user.permissions);
            !theirs.any(|given| given.namespace == *namespace)
        });
        *self == all
    }
}

impl Intent {
    pub(crate) fn new(
        author: &Actor,
        steps: Vec<Step>,
        deletions: Deletions,
        declarations: Option<Declarations>,
    ) -> Self {
        Self { format: FORMAT, author: author.name().to_owned(), steps, deletions, declarations }
    }

    /// Returns once it is synced.
    pub(crate) async fn store(&self, broker: &Broker, key: &str) -> Result<()> {
        let stored = serde_json::to_vec(self).map_err(|error| Error::internal("cannot encode the change", error))?;
        Ok(broker.put_intent(key, &stored).await?)
    }

    pub(crate) fn decode(key: &str, stored: &[u8]) -> Result<Self> {
        let unreadable = |error| Error::internal("cannot read an unfinished change", error);
        let mut fields: Object = serde_json::from_slice(stored).map_err(unreadable)?;
        if let Some(format) = fields.get("format").and_then(|number| number.as_u64()).filter(|n| *n > FORMAT.into()) {
            let reason = format!("an unfinished change is stored in format {format}; run a newer WardMQ to finish it");
            return Err(Error::new(Problem::Internal, reason));
        }
        if key != IMPORT_KEY {
            return serde_json::from_value(fields.into()).map_err(unreadable);
        }
        fields.remove("format");
        let import: Declarations = serde_json::from_value(fields.into()).map_err(unreadable)?;
        Ok(Self { author: import.author.name().to_owned(), declarations: Some(import), ..Self::default() })
    }
}

/// Of all that an import can change. It has passwords by their ids, which a login's rehashing does not alter.
fn digest(directory: &Directory) -> String {
    let users = directory.users().map(|user| {
        let (password, rights) =
            (user.password().map(Password::id), (user.enabled, &user.groups, &user.scopes, user.limits));
        json!([user.id(), password, rights, user.tags, user.permissions, user.topic_permissions])
    });
    let mut digest = Sha256::new();
    let namespaces = directory.namespaces().map(|namespace| json!(namespace));
    users.chain(namespaces).for_each(|part| digest.update(part.to_string()));
    hex::encode(digest.finalize())
}
