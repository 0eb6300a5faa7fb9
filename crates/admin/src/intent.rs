//! What makes a change all or nothing although it spans the user store and the message log.
//!
//! Its intent is written to the log first. Then the user store takes its part in one batch, the broker does its part,
//! and the intent is cleared. An intent that is found later is finished: whole if the user store is as its author saw
//! it, and otherwise only in what it takes away. Steps hold no secret, so no user's enters the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wardmq_access::{Actor, SubjectId, SubjectName};
use wardmq_broker::{Broker, Departure};
use wardmq_user_store::{Directory, Group, Password, Token};

use crate::error::{Error, Problem, Result};
use crate::step::Step;
use crate::table::Object;
use crate::topology::Topology;
use crate::topology_edit::TopologyEdit;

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
    /// Whom the steps take from, since an edit of the user file can give a name to someone else.
    #[serde(default)]
    ids: BTreeMap<SubjectName, SubjectId>,
    /// Of the user store before the change, if the steps do more than take away.
    fingerprint: Option<String>,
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
    /// The same, of the parts that only `apply` changes.
    #[serde(default)]
    rights_before: Option<String>,
    pub(crate) namespaces: BTreeMap<String, Topology>,
    #[serde(default)]
    pub(crate) edits: BTreeMap<String, TopologyEdit>,
    #[serde(default)]
    pub(crate) globals: BTreeMap<String, String>,
}

impl Declarations {
    pub(crate) fn new(
        who: &Actor,
        (namespaces, edits): (BTreeMap<String, Topology>, BTreeMap<String, TopologyEdit>),
        globals: BTreeMap<String, String>,
        before: &Directory,
        after: &Directory,
    ) -> Self {
        let users_before = Some(digest(before)).filter(|before| *before != digest(after));
        let rights_before = Some(fingerprint(before)).filter(|before| *before != fingerprint(after));
        Self { author: who.as_author(), users_before, rights_before, namespaces, edits, globals }
    }

    /// Whether the user store has taken its part.
    pub(crate) fn are_due_in(&self, directory: &Directory) -> bool {
        self.users_before != Some(digest(directory)) && self.rights_before != Some(fingerprint(directory))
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
            let of_policies = broker.policies(namespace, None).into_iter().flat_map(|policy| policy.authors);
            let of_parameters = broker.parameters(namespace).into_iter().flat_map(|parameter| parameter.authors);
            of_routes.chain(of_policies).chain(of_parameters).any(|author| author.subject() == Some(user))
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
        before: &Directory,
        steps: Vec<Step>,
        deletions: Deletions,
        declarations: Option<Declarations>,
    ) -> Self {
        let mut ids = BTreeMap::new();
        let mut note_id = |name: &SubjectName| {
            ids.insert(name.clone(), before.subject(&name.to_string()).ok()?);
            Some(name.clone())
        };
        let revocations: Vec<_> = steps.iter().filter_map(|step| step.revocation(before, &mut note_id)).collect();
        let fingerprint = (revocations != steps).then(|| fingerprint(before));
        Self { format: FORMAT, author: author.name().to_owned(), steps, ids, fingerprint, deletions, declarations }
    }

    /// What a replay does to the user store. Any change there may have taken the author's rights.
    pub(crate) fn steps_due_in(&self, directory: &Directory) -> Vec<Step> {
        let is_kept =
            |(name, id): (&SubjectName, _)| directory.subject(&name.to_string()).ok().is_none_or(|now| &now == id);
        let is_unchanged = match self.format {
            // It has only its deletions to tell by.
            1 => !self.deletions.clone().keep_those_made_in(directory) && self.ids.iter().all(is_kept),
            _ => self.fingerprint.as_ref().is_some_and(|before| *before == fingerprint(directory)),
        };
        if is_unchanged {
            return self.steps.clone();
        }
        let follow = |name: &SubjectName| directory.subject_name(self.ids.get(name)?);
        self.steps.iter().filter_map(|step| step.revocation(directory, follow)).collect()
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
            let mut intent: Self = serde_json::from_value(fields.into()).map_err(unreadable)?;
            // Format 1 has ids only in its deletions, which are in the order of their steps.
            let mut deleted = intent.deletions.subjects.iter().cloned();
            for step in &intent.steps {
                if let Step::DeleteSubject { subject, heir } = step
                    && let Some((subject_id, heir_id)) = deleted.next()
                {
                    intent.ids.extend([(subject.clone(), subject_id), (heir.clone(), heir_id)]);
                }
            }
            return Ok(intent);
        }
        fields.remove("format");
        let import: Declarations = serde_json::from_value(fields.into()).map_err(unreadable)?;
        Ok(Self { author: import.author.name().to_owned(), declarations: Some(import), ..Self::default() })
    }
}

/// Each entry of the user store, without its secrets.
pub(crate) fn describe(directory: &Directory) -> serde_json::Map<String, Value> {
    let users = directory.users().map(|user| {
        let groups: Vec<_> = user.groups.iter().filter_map(|id| directory.group_by_id(*id)).map(Group::name).collect();
        let passwords: Vec<_> = user.password().into_iter().chain(user.old_password()).map(|each| each.id()).collect();
        let expires = |token: &Token| token.expires.map(|at| humantime::format_rfc3339(at).to_string());
        let token = |token: &Token| json!({ "id": token.id(), "expires": expires(token), "only": token.only });
        let tokens: Vec<_> = user.tokens.iter().map(token).collect();
        let entry = json!({
            "id": user.id(), "enabled": user.enabled, "groups": groups, "scopes": user.scopes,
            "passwords": passwords, "tokens": tokens, "addresses": user.addresses, "limits": user.limits,
        });
        (format!("user:{}", user.name()), entry)
    });
    let groups = directory.groups().map(|group| (format!("group:{}", group.name()), json!(group)));
    let outsiders = directory.outsiders().map(|user| (format!("user:{}", user.name), json!(user)));
    let namespaces =
        directory.namespaces().map(|namespace| (format!("namespace:{}", namespace.name()), json!(namespace)));
    let reservations = directory.reservations().map(|reserved| {
        let name = format!("reservation:{} in {}", reserved.pattern, reserved.namespace);
        (name, json!({ "owner": directory.subject_name(&reserved.owner) }))
    });
    let grants = directory.pattern_grants().map(|grant| {
        let [owner, subject] = [&grant.owner, &grant.subject].map(|id| directory.policy().name_of(id));
        (format!("grant:{} to {subject} as {owner}", grant.scope), json!(true))
    });
    users.chain(groups).chain(outsiders).chain(namespaces).chain(reservations).chain(grants).collect()
}

fn fingerprint(directory: &Directory) -> String {
    hex::encode(Sha256::digest(json!(describe(directory)).to_string()))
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
