//! Finding a user's entry.

use wardmq_sasl::Outage;

use super::answer::Entry;
use super::filter::{Filter, Template};
use super::link::{Link, Scope, Search};
use super::{account, windows};

pub(super) struct Users {
    base: String,
    filter: Template,
    /// What `filter` demands besides the name.
    conditions: Filter,
    name_attribute: String,
    group_attribute: String,
}

impl Users {
    pub(super) fn new(base: String, filter: Template, name_attribute: String, group_attribute: &str) -> Self {
        let conditions = filter.conditions(&Filter::present(&name_attribute));
        Self { base, filter, conditions, name_attribute, group_attribute: group_attribute.into() }
    }

    /// The entries for a name as a client has typed it.
    pub(super) async fn typed(&self, link: &mut Link, name: &str) -> Result<Vec<Entry>, Outage> {
        let mut entries = self.find(link, &self.filter.fill(name, "")?).await?;
        if entries.is_empty()
            && self.name_attribute.eq_ignore_ascii_case(windows::ACCOUNT_NAME)
            && let Some(account) = windows::account(link, &self.base, name).await?
            && let Some(name) = account.text(windows::ACCOUNT_NAME)
        {
            entries = self.find(link, &self.filter.fill(name, "")?).await?;
            entries.retain(|entry| entry.dn == account.dn);
        }
        Ok(entries)
    }

    /// The entries for a name as this module has given it, and whether `user_filter` still admits them.
    pub(super) async fn named(&self, link: &mut Link, name: &str) -> Result<(Vec<Entry>, bool), Outage> {
        let named = Filter::equal(&self.name_attribute, name);
        match self.find(link, &named.and(&self.conditions)).await? {
            admitted if admitted.is_empty() => Ok((self.find(link, &named).await?, false)),
            admitted => Ok((admitted, true)),
        }
    }

    /// Whether another entry would be the same user. The filter may have found this one by its mail address, say.
    pub(super) async fn has_namesake(&self, link: &mut Link, entry: &Entry, typed: &str) -> Result<bool, Outage> {
        let name = entry.text(&self.name_attribute).unwrap_or_default();
        if typed.eq_ignore_ascii_case(name) && self.filter.fill(name, "")? == Filter::equal(&self.name_attribute, name)
        {
            return Ok(false);
        }
        Ok(self.named(link, name).await?.0.iter().any(|other| other.dn != entry.dn))
    }

    /// Directories match loosely. The entry's own spelling keeps `Alice` and `alice` one user, with one set of rules.
    pub(super) fn name<'a>(&self, entry: &'a Entry) -> Result<&'a str, String> {
        let name = entry.text(&self.name_attribute).filter(|_| entry.values(&self.name_attribute).len() == 1);
        name.ok_or_else(|| format!("the entry does not have exactly one {}", self.name_attribute))
    }

    async fn find(&self, link: &mut Link, filter: &Filter) -> Result<Vec<Entry>, Outage> {
        let configured = [self.name_attribute.as_str(), &self.group_attribute];
        let attributes = &[&configured[..], &account::IDS, &account::STATE, &windows::PRIMARY_GROUP].concat();
        let found = link.search(Search { base: &self.base, scope: Scope::Subtree, filter, attributes }).await?;
        for entry in &found.entries {
            // A bind without a name is anonymous, whatever its password.
            if entry.dn.trim().is_empty() {
                return Err(Outage::new("the entry has no DN"));
            }
            if let Some(other) = entry.unasked(attributes)
                && let Some(missing) = configured.iter().find(|attribute| entry.values(attribute).is_empty())
            {
                return Err(Outage::new(format_args!(
                    "it sends {other} and no {missing}; use its name in the options"
                )));
            }
        }
        Ok(found.entries)
    }
}
