//! `ldap`: finds the user's entry, binds as it, and reads its groups.

mod ber;
mod link;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ldap3::{Scope, SearchEntry, ldap_escape};
use rustls::ClientConfig;
use serde::Deserialize;
use tokio::sync::Semaphore;
use wardmq_sasl::{Attempt, Claims, LoginModule, Outage, Secret, Setup, SetupError, Verdict, async_trait};

use crate::backend::{MAX_OPEN_REQUESTS, Server, call, outside_password, trusting};

/// The most entries that a group search may find. More is an outage, as a missing group could carry a deny.
const MAX_GROUPS: usize = 10_000;

/// Result codes of RFC 4511.
const SUCCESS: u32 = 0;
const INVALID_CREDENTIALS: u32 = 49;
/// How servers refuse a locked, expired or passwordless account: constraintViolation, inappropriateAuthentication,
/// insufficientAccessRights and unwillingToPerform.
const ACCOUNT_REFUSED: [u32; 4] = [19, 48, 50, 53];

#[derive(Deserialize)]
struct Options {
    url: String,
    #[serde(default)]
    starttls: bool,
    ca_file: Option<PathBuf>,
    bind_dn: Option<String>,
    bind_password_file: Option<PathBuf>,
    user_base: String,
    user_filter: Option<String>,
    name_attribute: Option<String>,
    group_base: Option<String>,
    group_filter: Option<String>,
    group_attribute: Option<String>,
}

pub(crate) struct Ldap {
    server: Server,
    tls: Option<Arc<ClientConfig>>,
    /// Who searches. Nobody means an anonymous bind.
    searcher: Option<(String, Secret)>,
    users: Search,
    name_attribute: String,
    /// Where groups are entries of their own. Otherwise `group_attribute` is read from the user's entry.
    groups: Option<Search>,
    group_attribute: String,
    timeout: Duration,
    connections: Semaphore,
}

struct Search {
    base: String,
    filter: String,
}

impl Ldap {
    pub(crate) fn new(setup: &Setup) -> Result<Self, SetupError> {
        let options: Options = setup.options()?;
        setup.require_realm()?;
        let server = Server::parse("url", &options.url, ["ldap", "ldaps"])?;
        let tls = match (server.has_tls(), options.starttls, &options.ca_file) {
            (true, true, _) => return Err(SetupError::option("starttls", "is for ldap://; ldaps:// has TLS already")),
            (false, false, Some(_)) => return Err(SetupError::option("ca_file", "needs ldaps:// or `starttls`")),
            (false, false, None) => {
                server.warn_of_clear_passwords();
                None
            }
            (_, _, file) => Some(Arc::new(trusting(setup, file.as_deref())?)),
        };
        let searcher = match (options.bind_dn, options.bind_password_file) {
            (Some(dn), Some(file)) => Some((dn, setup.read_secret("bind_password_file", file)?)),
            (None, None) => None,
            _ => return Err(SetupError::new("`bind_dn` and `bind_password_file` go together")),
        };
        if searcher.as_ref().is_some_and(|(_, password)| password.expose_str().is_none()) {
            return Err(SetupError::option("bind_password_file", "is not UTF-8 text"));
        }
        let name_attribute = options.name_attribute.unwrap_or_else(|| "uid".into());
        let user_filter = options.user_filter.unwrap_or_else(|| format!("({name_attribute}={{user}})"));
        let users = Search::new("user_filter", options.user_base, user_filter, &["{user}"])?;
        let groups = match (options.group_base, options.group_filter) {
            (Some(base), filter) => {
                let filter = filter.unwrap_or_else(|| "(member={dn})".into());
                Some(Search::new("group_filter", base, filter, &["{dn}", "{user}"])?)
            }
            (None, Some(_)) => return Err(SetupError::option("group_filter", "needs `group_base`")),
            (None, None) => None,
        };
        let usual_attribute = if groups.is_some() { "cn" } else { "memberOf" };
        let group_attribute = options.group_attribute.unwrap_or_else(|| usual_attribute.into());
        let (timeout, connections) = (setup.timeout(), Semaphore::new(MAX_OPEN_REQUESTS));
        Ok(Self { server, tls, searcher, users, name_attribute, groups, group_attribute, timeout, connections })
    }

    /// Each login has a connection of its own, so that one user's bind is never another's.
    async fn ask(&self, name: &str, password: &str) -> Result<Verdict, Outage> {
        let _slot = self.connections.acquire().await?;
        let talk = |mut ldap| async move { self.judge(&mut ldap, name, password).await };
        link::converse(&self.server, self.tls.as_ref(), talk).await
    }

    async fn judge(&self, ldap: &mut ldap3::Ldap, name: &str, password: &str) -> Result<Verdict, Outage> {
        self.bind_as_searcher(ldap).await?;
        let attributes = [self.name_attribute.as_str(), &self.group_attribute];
        let entry = match self.users.run(ldap, name, "", &attributes, 1).await?.map(|mut entries| entries.pop()) {
            // A bind without a name is anonymous, whatever its password.
            Some(Some(entry)) if entry.dn.trim().is_empty() => return Err(Outage::new("the entry has no DN")),
            Some(Some(entry)) => entry,
            Some(None) => return Ok(Verdict::reject("no such user")),
            None => return Ok(Verdict::reject("more than one entry matches the name")),
        };
        match ldap.simple_bind(&entry.dn, password).await?.rc {
            SUCCESS => {}
            INVALID_CREDENTIALS => return Ok(Verdict::reject("wrong password")),
            code if ACCOUNT_REFUSED.contains(&code) => {
                return Ok(Verdict::reject(format!("the server refuses the account, with result code {code}")));
            }
            code => return Err(Outage::new(format_args!("the user's bind ended with result code {code}"))),
        }
        // Directories match loosely. The entry's own spelling keeps `Alice` and `alice` one user, with one set of rules.
        let [name] = values(&entry, &self.name_attribute)? else {
            return Ok(Verdict::reject(format!("the entry does not have exactly one {}", self.name_attribute)));
        };
        let groups = match &self.groups {
            None => values(&entry, &self.group_attribute)?.to_vec(),
            Some(search) => {
                self.bind_as_searcher(ldap).await?;
                let found = search.run(ldap, name, &entry.dn, &[&self.group_attribute], MAX_GROUPS).await?;
                let found = found.ok_or_else(|| Outage::new(format_args!("the user has over {MAX_GROUPS} groups")))?;
                let names = found.iter().map(|group| values(group, &self.group_attribute));
                names.collect::<Result<Vec<_>, _>>()?.concat()
            }
        };
        Ok(Verdict::Accept(Claims::user(name).groups(groups)))
    }

    async fn bind_as_searcher(&self, ldap: &mut ldap3::Ldap) -> Result<(), Outage> {
        let (dn, password) = match &self.searcher {
            Some((dn, password)) => (dn.as_str(), password.expose_str().unwrap_or_default()),
            None => ("", ""),
        };
        let bound = ldap.simple_bind(dn, password).await?.success();
        bound.map(drop).map_err(|error| Outage::from(error).context(format_args!("the bind as bind_dn {dn:?}")))
    }
}

impl Search {
    fn new(option: &str, base: String, filter: String, placeholders: &[&str]) -> Result<Self, SetupError> {
        if !placeholders.iter().any(|placeholder| filter.contains(placeholder)) {
            return Err(SetupError::option(option, format!("must hold {}", placeholders.join(" or "))));
        }
        match ldap3::parse_filter(&filter) {
            Ok(_) => Ok(Self { base, filter }),
            Err(()) => Err(SetupError::option(option, "is not an LDAP filter, such as (uid={user})")),
        }
    }

    /// The entries found, or `None` if there are more than `limit`.
    async fn run(
        &self,
        ldap: &mut ldap3::Ldap,
        user: &str,
        dn: &str,
        attributes: &[&str],
        limit: usize,
    ) -> Result<Option<Vec<SearchEntry>>, Outage> {
        let filter = fill(&self.filter, user, dn);
        let mut stream = ldap.streaming_search(&self.base, Scope::Subtree, &filter, attributes).await?;
        let mut entries = Vec::new();
        while let Some(entry) = stream.next().await? {
            // Active Directory adds referrals to most answers. They are not followed.
            if entry.is_ref() || entry.is_intermediate() {
                continue;
            }
            if entries.len() == limit {
                return Ok(None);
            }
            entries.push(SearchEntry::construct(entry));
        }
        let finished = stream.finish().await.success();
        finished.map_err(|error| Outage::from(error).context(format_args!("the search under {:?}", self.base)))?;
        Ok(Some(entries))
    }
}

/// Fills in the placeholders, escaped. One inside a value stays as it is.
fn fill(filter: &str, user: &str, dn: &str) -> String {
    let pieces: Vec<_> = filter.split("{user}").map(|piece| piece.replace("{dn}", &ldap_escape(dn))).collect();
    pieces.join(&ldap_escape(user))
}

/// All values of `attribute`. Getting only some is an outage, as a missing group could carry a deny.
fn values<'a>(entry: &'a SearchEntry, attribute: &str) -> Result<&'a [String], Outage> {
    // Active Directory renames an attribute of over 1,500 values to `memberOf;range=0-1499`.
    let ranged = format!("{attribute};range=").to_ascii_lowercase();
    if entry.attrs.keys().any(|name| name.to_ascii_lowercase().starts_with(&ranged)) {
        return Err(Outage::new(format_args!("it sent only a range of {attribute}; find groups with `group_base`")));
    }
    // One value that is not text takes all the others with it.
    if entry.bin_attrs.keys().any(|name| name.eq_ignore_ascii_case(attribute)) {
        return Err(Outage::new(format_args!("a value of {attribute} is not UTF-8 text")));
    }
    Ok(entry.attrs.iter().find(|(name, _)| name.eq_ignore_ascii_case(attribute)).map_or(&[], |(_, values)| values))
}

#[async_trait]
impl LoginModule for Ldap {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        match outside_password(attempt) {
            Some(password) => call(&self.server, self.timeout, self.ask(attempt.name(), password)).await,
            None => Ok(attempt.missing("password")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn values_stay_text_in_a_filter() {
        assert_eq!(fill("(uid={user})", "*)(uid=\\\0", ""), r"(uid=\2a\29\28uid=\5c\00)");
        assert_eq!(fill("(|(a={user})(b={dn}))", "{dn}", "cn={user}(x)"), r"(|(a={dn})(b=cn={user}\28x\29))");
    }
}
