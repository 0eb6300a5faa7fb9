//! From the claims of a verified token to a name and groups.

use std::sync::Once;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use wardmq_sasl::{Claims, Setup, SetupError};

use super::options::{Options, Texts};

/// The last second of the year 9999. A later expiry is brought forward to it, so that no clock overflows.
const LATEST_EXPIRY: f64 = 253_402_300_799.0;
/// A longer `jti` is left out of the credential id.
const MAX_ID_BYTES: usize = 64;

/// Where a claim is: a dotted path, or the list of its keys.
struct Path {
    keys: Texts,
    text: String,
}

impl Path {
    fn new(option: &str, given: Option<&Texts>, default: &str) -> Result<Self, SetupError> {
        let keys = given.cloned().unwrap_or_else(|| Texts::One(default.into()));
        if keys.as_slice().is_empty() || keys.as_slice().iter().any(String::is_empty) {
            return Err(SetupError::option(option, "must name a claim"));
        }
        Ok(Self { text: keys.as_slice().join("."), keys })
    }

    /// `None` if the token does not have it, and an error if it cannot be told whether it does.
    fn find<'a>(&self, claims: &'a Value) -> Result<Option<&'a Value>, String> {
        let (mut found, mut is_blocked) = (Vec::new(), false);
        match &self.keys {
            Texts::One(name) if !claims[name].is_null() => found.push(&claims[name]),
            Texts::One(path) => search(claims, path, &mut found, &mut is_blocked),
            Texts::Many(keys) => found.push(keys.iter().fold(claims, |value, key| {
                is_blocked |= !(value.is_object() || value.is_null());
                &value[key]
            })),
        }
        found.retain(|value| !value.is_null());
        match found[..] {
            [] if is_blocked => Err(format!("the path {:?} leads into a claim that is no object", self.text)),
            [] => Ok(None),
            [value] => Ok(Some(value)),
            _ => Err(format!("the path {:?} fits several claims; write it as a list of keys", self.text)),
        }
    }

    /// Whether it is that top-level claim, or within it.
    fn starts_at(&self, claim: &str) -> bool {
        self.text.strip_prefix(claim).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// A dot may part two keys or belong to one, as in `kubernetes.io.namespace`, so each reading is tried.
fn search<'a>(within: &'a Value, path: &str, found: &mut Vec<&'a Value>, is_blocked: &mut bool) {
    *is_blocked |= !within.is_object();
    found.extend(within.get(path));
    for (dot, _) in path.match_indices('.') {
        if let Some(inner) = within.get(&path[..dot]).filter(|inner| !inner.is_null()) {
            search(inner, &path[dot + 1..], found, is_blocked);
        }
    }
}

/// How a token was come by.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// The client presented it.
    Presented,
    /// The ID token of a sign-in, and how long that lasts if not as long as the token.
    SignIn(Option<Duration>),
}

pub(super) struct Reader {
    name: Path,
    /// `None` if no group is mapped, and so none can count.
    groups: Option<Path>,
    require_groups: Option<bool>,
    no_groups_notice: Once,
}

impl Reader {
    pub(super) fn new(setup: &Setup, options: &Options) -> Result<Self, SetupError> {
        let groups = Path::new("groups_claim", options.groups_claim.as_ref(), "groups")?;
        let is_needed = !setup.mapped_groups().is_empty() || options.require_groups_claim == Some(true);
        Ok(Self {
            name: Path::new("name_claim", options.name_claim.as_ref(), "sub")?,
            groups: is_needed.then_some(groups),
            require_groups: options.require_groups_claim,
            no_groups_notice: Once::new(),
        })
    }

    /// Whether the name or the groups are not among `claims`.
    pub(super) fn lacks_any(&self, claims: &Value) -> bool {
        self.groups.iter().chain([&self.name]).any(|path| path.find(claims) == Ok(None))
    }

    /// The error is the reason to refuse.
    pub(super) fn read(&self, claims: &Value, kind: Kind) -> Result<Claims, String> {
        let Some(name) = self.name.find(claims)?.and_then(Value::as_str) else {
            return Err(format!("the token has no text claim {:?}", self.name.text));
        };
        let groups = self.groups.as_ref().map(|path| self.groups_at(path, claims, kind)).transpose()?;
        let exp = Duration::from_secs_f64(claims["exp"].as_f64().unwrap_or_default().clamp(0.0, LATEST_EXPIRY));
        let expiry = match kind {
            Kind::SignIn(Some(lifetime)) => SystemTime::now() + lifetime,
            _ => SystemTime::UNIX_EPOCH + exp,
        };
        let accepted = Claims::user(name).groups(groups.unwrap_or_default()).expires(expiry);
        let printable = |id: &&str| id.len() <= MAX_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_graphic());
        Ok(match claims["jti"].as_str().filter(printable) {
            Some(id) => accepted.credential(format!("jwt:{id}")),
            None => accepted,
        })
    }

    /// All of them or an error, since one that is missed could carry a deny.
    fn groups_at(&self, path: &Path, claims: &Value, kind: Kind) -> Result<Vec<String>, String> {
        let (found, claim) = (path.find(claims)?, &path.text);
        if are_elsewhere(path, claims, found.is_some()) {
            return Err(format!(
                "the issuer left {claim:?} out of the token, as Entra ID does past 200 groups; \
                 have it send only the groups that are assigned to the application, or use roles"
            ));
        }
        let one = |group: &Value| match group {
            Value::String(name) => Ok(name.clone()),
            Value::Number(id) if !id.is_f64() => Ok(id.to_string()),
            _ => Err(format!("the token's {claim:?} is not a group's name or a list of them")),
        };
        match found {
            Some(Value::Array(groups)) => groups.iter().map(one).collect(),
            // Only OAuth's scopes are lists in a string. Splitting "not admins" elsewhere would make an admin.
            Some(Value::String(list)) if matches!(claim.as_str(), "scope" | "scp") => {
                Ok(list.split(' ').map(Into::into).collect())
            }
            Some(group) => Ok(vec![one(group)?]),
            // Providers often put into access tokens what they leave out of ID tokens.
            None if self.require_groups.unwrap_or(matches!(kind, Kind::SignIn(_))) => Err(format!(
                "the token has no claim {claim:?}, so the user's groups are not known; have the issuer send it, for a sign-in by `scopes`, or see `require_groups_claim`"
            )),
            // Most issuers leave the claim out for a user who is in no group.
            None => {
                if self.require_groups.is_none() {
                    self.no_groups_notice.call_once(|| {
                        let advice = "check `groups_claim`, and set `require_groups_claim` to true or false";
                        tracing::warn!(?claim, advice, "a token without the groups claim counts as in no group");
                    });
                }
                Ok(Vec::new())
            }
        }
    }
}

/// Whether the token says that its groups must be fetched (OpenID Connect Core, section 5.6.2, or `hasgroups`).
fn are_elsewhere(path: &Path, claims: &Value, has_claim: bool) -> bool {
    let elsewhere = &claims["_claim_names"];
    let has_too_many =
        !elsewhere["groups"].is_null() || !matches!(claims["hasgroups"], Value::Null | Value::Bool(false));
    // Entra ID can send groups as `roles`, and still calls them `groups` when it leaves them out.
    (has_too_many && (!has_claim || path.starts_at("groups")))
        || elsewhere.as_object().is_some_and(|names| names.keys().any(|name| path.starts_at(name)))
}
