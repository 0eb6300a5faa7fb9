//! What only Active Directory has.

use wardmq_sasl::Outage;

use super::answer::Entry;
use super::dn::Dn;
use super::filter::Filter;
use super::link::{Link, Scope, Search};

pub(super) const ACCOUNT_NAME: &str = "sAMAccountName";
/// What [`primary_group`] reads.
pub(super) const PRIMARY_GROUP: [&str; 2] = ["objectSid", "primaryGroupID"];

pub(super) fn is_account(entry: &Entry) -> bool {
    PRIMARY_GROUP.iter().any(|attribute| !entry.values(attribute).is_empty())
}

/// A name to read the user's primary group by. Neither `memberOf` nor the group's `member` has that membership.
pub(super) fn primary_group(user: &Entry) -> Result<Option<String>, Outage> {
    if !is_account(user) {
        return Ok(None);
    }
    let unknown = || Outage::new("the user's objectSid or primaryGroupID cannot be read");
    let group = user.number("primaryGroupID").ok_or_else(unknown)?;
    // A revision, a count, six bytes of authority, the domain's numbers, and the account's own.
    let Some([1, _, 0, 0, 0, 0, 0, authority, domain @ .., _, _, _, _]) =
        user.values("objectSid").first().map(Vec::as_slice)
    else {
        return Err(unknown());
    };
    let domain: String = domain.as_chunks().0.iter().map(|part| format!("-{}", u32::from_le_bytes(*part))).collect();
    Ok(Some(format!("<SID=S-1-{authority}{domain}-{group}>")))
}

/// Every search from a domain's root refers to these partitions, which hold no users and no groups.
pub(super) fn is_own_partition(reference: &str) -> bool {
    let dn = reference.splitn(4, '/').nth(3).unwrap_or_default().to_ascii_lowercase();
    ["dc=domaindnszones,dc=", "dc=forestdnszones,dc=", "cn=configuration,dc="].iter().any(|start| dn.starts_with(start))
}

/// The one account under `base` that `user@domain` or `DOMAIN\user` stands for, with its [`ACCOUNT_NAME`].
pub(super) async fn account(link: &mut Link, base: &str, name: &str) -> Result<Option<Entry>, Outage> {
    let (user, domain) = match (name.split_once('\\'), name.rsplit_once('@')) {
        (Some((domain, user)), _) => (user, domain),
        (None, Some(parts)) => {
            // An explicit principal name comes before the one that every account has.
            let mut entries = find(link, base, "userPrincipalName", name).await?;
            if !entries.is_empty() {
                return Ok(entries.pop().filter(|_| entries.is_empty()));
            }
            parts
        }
        (None, None) => return Ok(None),
    };
    if user.is_empty() || domain.is_empty() {
        return Ok(None);
    }
    for entry in find(link, base, ACCOUNT_NAME, user).await? {
        let home = Dn::parse(&entry.dn).map(|dn| dn.domain()).unwrap_or_default();
        if home.eq_ignore_ascii_case(domain) || (name.contains('\\') && has_short_name(link, &home, domain).await?) {
            return Ok(Some(entry));
        }
    }
    Ok(None)
}

async fn find(link: &mut Link, base: &str, attribute: &str, value: &str) -> Result<Vec<Entry>, Outage> {
    let filter = &Filter::equal(attribute, value);
    Ok(link.search(Search { base, scope: Scope::Subtree, filter, attributes: &[ACCOUNT_NAME] }).await?.entries)
}

async fn has_short_name(link: &mut Link, domain: &str, short: &str) -> Result<bool, Outage> {
    const CONFIGURATION: &str = "configurationNamingContext";
    let root = link.read(&[""], &[CONFIGURATION]).await?.remove(0);
    let Some(configuration) = root.text(CONFIGURATION) else { return Ok(false) };
    let base = &format!("CN=Partitions,{configuration}");
    let filter = &Filter::equal("nETBIOSName", short).and(&Filter::equal("dnsRoot", domain));
    Ok(!link.search(Search { base, scope: Scope::Children, filter, attributes: &["cn"] }).await?.entries.is_empty())
}
