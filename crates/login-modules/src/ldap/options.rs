//! From the module's table in the configuration to its parts.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::Semaphore;
use wardmq_sasl::{Setup, SetupError};

use super::dn::{Dn, is_attribute, usual_name};
use super::filter::Template;
use super::mapping::Mapping;
use super::membership::{MEMBER_OF, Membership, Subtree};
use super::users::Users;
use super::{Ldap, Reach};
use crate::backend::{MAX_KEPT_CONNECTIONS, MAX_OPEN_REQUESTS, trusting};
use crate::failover::{Servers, Urls};

#[derive(Deserialize)]
struct Options {
    url: Urls,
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
    nested_groups: Option<bool>,
}

impl Ldap {
    pub(crate) fn new(setup: &Setup) -> Result<Self, SetupError> {
        let options: Options = setup.options()?;
        setup.require_realm()?;
        let servers = Servers::new(options.url, ["ldap", "ldaps"], setup.timeout(), |server| {
            let tls = match (server.has_tls(), options.starttls, &options.ca_file) {
                (true, true, _) => {
                    return Err(SetupError::option("starttls", "is for ldap://; ldaps:// has TLS already"));
                }
                (false, false, Some(_)) => return Err(SetupError::option("ca_file", "needs ldaps:// or `starttls`")),
                (false, false, None) => {
                    server.warn_of_clear_passwords();
                    None
                }
                (_, _, file) => Some(Arc::new(trusting(setup, file.as_deref())?)),
            };
            Ok(Reach { tls, kept: Default::default() })
        })?;
        let searcher = match (options.bind_dn, options.bind_password_file) {
            (Some(dn), Some(file)) => Some((dn, setup.read_secret("bind_password_file", file)?)),
            (None, None) => None,
            _ => return Err(SetupError::new("`bind_dn` and `bind_password_file` go together")),
        };
        if searcher.as_ref().is_some_and(|(_, password)| password.expose_str().is_none()) {
            return Err(SetupError::option("bind_password_file", "is not UTF-8 text"));
        }

        let subtree = match (options.group_base, options.group_filter) {
            (Some(base), filter) => {
                let (has_own_filter, filter) = (filter.is_some(), filter.unwrap_or_else(|| "(member={dn})".into()));
                Some(Subtree {
                    base,
                    filter: Template::new("group_filter", filter, &["{dn}", "{user}"])?,
                    has_own_filter,
                })
            }
            (None, Some(_)) => return Err(SetupError::option("group_filter", "needs `group_base`")),
            (None, None) => None,
        };
        let usual = if subtree.is_some() { "cn" } else { MEMBER_OF };
        let group_attribute = attribute("group_attribute", options.group_attribute, usual)?;
        let membership = Membership::new(subtree, group_attribute, options.nested_groups.unwrap_or(true));

        // The empty base is the whole of a global catalog.
        if !options.user_base.is_empty() && Dn::parse(&options.user_base).is_none() {
            return Err(SetupError::option("user_base", "is not a DN, such as ou=people,dc=example,dc=org"));
        }
        let name_attribute = attribute("name_attribute", options.name_attribute, "uid")?;
        let user_filter = options.user_filter.unwrap_or_else(|| format!("({name_attribute}={{user}})"));
        let user_filter = Template::new("user_filter", user_filter, &["{user}"])?;
        Ok(Self {
            servers,
            searcher,
            users: Users::new(options.user_base, user_filter, name_attribute, membership.listing()),
            mapping: Mapping::new(setup.mapped_groups(), &membership)?,
            membership,
            group_memory: setup.recheck_interval().unwrap_or_default() / 2,
            logins: Semaphore::new(MAX_OPEN_REQUESTS),
            rechecks: Semaphore::new(MAX_KEPT_CONNECTIONS),
        })
    }
}

fn attribute(option: &str, given: Option<String>, usual: &str) -> Result<String, SetupError> {
    match given.as_deref().unwrap_or(usual) {
        name if name.split(';').all(is_attribute) => Ok(usual_name(name).into()),
        _ => Err(SetupError::option(option, format!("is not the name of an attribute, such as {usual}"))),
    }
}
