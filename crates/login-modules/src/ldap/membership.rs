//! Finding all the groups that a user is in. Finding only some is an outage, as a missing group could carry a deny.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use wardmq_sasl::Outage;

use super::answer::{Entry, INSUFFICIENT_ACCESS, UNDEFINED_ATTRIBUTE, texts};
use super::dn::Dn;
use super::filter::{Filter, Template};
use super::link::{Link, Scope, Search};
use super::memory::Memory;
use super::windows;

/// The most groups that a user may be in.
const MAX_GROUPS: usize = 10_000;
/// How many members one search asks about.
const MEMBERS_AT_ONCE: usize = 100;
pub(super) const MEMBER_OF: &str = "memberOf";

pub(super) struct Group {
    pub(super) dn: Dn,
    /// The DN as the server spells it.
    pub(super) spelt: String,
    /// Its values of `group_attribute`, under `group_base`.
    pub(super) names: Vec<String>,
    parents: Vec<String>,
}

/// The options `group_base` and `group_filter`.
pub(super) struct Subtree {
    pub(super) base: String,
    pub(super) filter: Template,
    pub(super) has_own_filter: bool,
}

pub(super) struct Membership {
    pub(super) subtree: Option<Subtree>,
    /// With a subtree, what names a group. Otherwise, what lists an entry's groups.
    pub(super) attribute: String,
    is_nested: bool,
    /// Users share groups, so re-checks need not read each group for each user. Logins always read afresh.
    entries: Memory<String, Arc<Group>>,
    /// The same for searches that go from groups to groups.
    searches: Memory<Filter, Vec<Arc<Group>>>,
}

/// What is known of a user's groups.
#[derive(Default)]
pub(super) struct Groups {
    pub(super) entries: HashMap<Dn, Arc<Group>>,
    /// The values of the user's own attribute, which need not be DNs.
    pub(super) listed: Vec<String>,
}

impl Groups {
    /// Returns whether it is new.
    fn add(&mut self, group: &Arc<Group>) -> Result<bool, Outage> {
        let is_new = self.entries.insert(group.dn.clone(), Arc::clone(group)).is_none();
        if self.entries.len() > MAX_GROUPS { Err(too_many()) } else { Ok(is_new) }
    }
}

impl Membership {
    pub(super) fn new(subtree: Option<Subtree>, attribute: String, is_nested: bool) -> Self {
        Self { subtree, attribute, is_nested, entries: Memory::new(), searches: Memory::new() }
    }

    /// The attribute that lists an entry's groups.
    pub(super) fn listing(&self) -> &str {
        if self.subtree.is_some() { MEMBER_OF } else { &self.attribute }
    }

    /// What was read of a group within `max_age` is not read again.
    pub(super) async fn of(
        &self,
        link: &mut Link,
        user: &Entry,
        name: &str,
        max_age: Duration,
    ) -> Result<Groups, Outage> {
        let (mut groups, primary) = (Groups::default(), windows::primary_group(user)?);
        match &self.subtree {
            // Active Directory's memberOf also leads through groups outside the subtree.
            Some(subtree) if subtree.has_own_filter || primary.is_none() => {
                let mut members = vec![user.dn.clone()];
                for group in self.read(link, primary.as_slice(), max_age).await? {
                    groups.add(&group)?;
                    members.extend(self.is_nested.then(|| group.spelt.clone()));
                }
                self.search(link, subtree, name, members, max_age, &mut groups).await?;
            }
            _ => {
                let listed = all_values(link, user, self.listing()).await?;
                if listed.is_empty() && primary.is_none() {
                    self.confirm_none(link, user).await?;
                }
                let needs_entries = self.is_nested || self.subtree.is_some();
                let dns = listed.iter().filter(|value| needs_entries && Dn::parse(value).is_some());
                self.climb(link, dns.cloned().chain(primary).collect(), max_age, &mut groups).await?;
                groups.listed = if self.subtree.is_some() { Vec::new() } else { listed };
            }
        }
        Ok(groups)
    }

    /// From members, of which the user is one, to the groups that name them, a level at a time.
    async fn search(
        &self,
        link: &mut Link,
        subtree: &Subtree,
        user: &str,
        mut members: Vec<String>,
        max_age: Duration,
        groups: &mut Groups,
    ) -> Result<(), Outage> {
        let mut is_about_user = true;
        while !members.is_empty() {
            let some = members.split_off(members.len().saturating_sub(MEMBERS_AT_ONCE));
            let filters = some.iter().map(|dn| subtree.filter.fill(user, dn)).collect::<Result<Vec<_>, _>>()?;
            let filter = Filter::any_of(&filters);
            let found = match self.searches.get(&filter, max_age) {
                Some(found) => found,
                None => {
                    let (asked, found) = (Instant::now(), self.matching(link, subtree, &filter).await?);
                    if !is_about_user {
                        self.searches.put(filter, found.clone(), asked, some.len() + found.len());
                    }
                    found
                }
            };
            is_about_user = false;
            for group in found {
                if groups.add(&group)? && self.is_nested && subtree.filter.has_dn() {
                    members.push(group.spelt.clone());
                }
            }
        }
        Ok(())
    }

    async fn matching(&self, link: &mut Link, subtree: &Subtree, filter: &Filter) -> Result<Vec<Arc<Group>>, Outage> {
        let attributes = &[self.attribute.as_str()];
        let found =
            link.search_in_pages(Search { base: &subtree.base, scope: Scope::Subtree, filter, attributes }).await?;
        if let Some(url) = found.references.iter().find(|url| !windows::is_own_partition(url)) {
            let advice = "references are not followed, so choose a `group_base` without one";
            return Err(Outage::new(format_args!("some groups may be at {url:?}; {advice}")));
        }
        found.entries.into_iter().map(|entry| self.group(entry, Vec::new())).collect()
    }

    /// From groups to those that they list, a level at a time.
    async fn climb(
        &self,
        link: &mut Link,
        mut level: Vec<String>,
        max_age: Duration,
        groups: &mut Groups,
    ) -> Result<(), Outage> {
        let mut seen: HashSet<_> = level.iter().cloned().collect();
        while !level.is_empty() {
            for group in self.read(link, &std::mem::take(&mut level), max_age).await? {
                if groups.add(&group)? && self.is_nested {
                    level.extend(group.parents.iter().filter(|dn| seen.insert((*dn).clone())).cloned());
                }
            }
        }
        Ok(())
    }

    async fn read(&self, link: &mut Link, dns: &[String], max_age: Duration) -> Result<Vec<Arc<Group>>, Outage> {
        let (mut groups, mut unknown, now) = (Vec::new(), Vec::new(), Instant::now());
        for dn in dns {
            match self.entries.get(dn, max_age) {
                Some(group) => groups.push(group),
                None => unknown.push(dn.as_str()),
            }
        }
        let attributes = [self.listing(), &self.attribute];
        let attributes = &attributes[..if self.subtree.is_some() { 2 } else { 1 }];
        let entries = link.read(&unknown, attributes).await.map_err(|outage| outage.context("a group of the user"))?;
        for (dn, entry) in unknown.into_iter().zip(entries) {
            let parents = all_values(link, &entry, self.listing()).await?;
            let group = self.group(entry, parents)?;
            self.entries.put(dn.into(), Arc::clone(&group), now, 1 + group.parents.len());
            groups.push(group);
        }
        Ok(groups)
    }

    fn group(&self, entry: Entry, parents: Vec<String>) -> Result<Arc<Group>, Outage> {
        let dn = Dn::parse(&entry.dn).ok_or_else(|| Outage::new(format_args!("{:?} is not a DN", entry.dn)))?;
        let attribute = match entry.values(&self.attribute) {
            [] => entry.unasked(&[MEMBER_OF]).unwrap_or(&self.attribute),
            _ => &self.attribute,
        };
        let names = if self.subtree.is_some() { texts(entry.values(attribute), attribute)? } else { Vec::new() };
        Ok(Arc::new(Group { dn, names, spelt: entry.dn, parents }))
    }

    /// A search is silent about an attribute that is misspelt or hidden. A comparison is not.
    async fn confirm_none(&self, link: &mut Link, user: &Entry) -> Result<(), Outage> {
        let compared = link.compare(&user.dn, self.listing(), &user.dn).await?;
        if [UNDEFINED_ATTRIBUTE, INSUFFICIENT_ACCESS].contains(&compared.code) {
            return Err(Outage::new(format_args!("the user's {} cannot be read: {compared}", self.listing())));
        }
        Ok(())
    }
}

fn too_many() -> Outage {
    Outage::new(format_args!("the user has over {MAX_GROUPS} groups"))
}

/// Active Directory sends 1,500 values at a time, under names such as `memberOf;range=0-1499` and `...;range=1500-*`.
async fn all_values(link: &mut Link, entry: &Entry, attribute: &str) -> Result<Vec<String>, Outage> {
    let prefix = format!("{attribute};range=").to_ascii_lowercase();
    let range_in = |entry: &Entry| {
        entry.attributes.iter().find_map(|(name, values)| {
            Some((name.to_ascii_lowercase().strip_prefix(&prefix)?.to_owned(), texts(values, attribute)))
        })
    };
    let Some(mut part) = range_in(entry) else { return texts(entry.values(attribute), attribute) };
    let (mut all, broken) = (Vec::new(), || Outage::new(format_args!("it sent only a range of {attribute}")));
    loop {
        let (range, values) = (part.0, part.1?);
        let (first, last) = range.split_once('-').ok_or_else(broken)?;
        if first.parse() != Ok(all.len()) || (values.is_empty() && last != "*") {
            return Err(broken());
        }
        all.extend(values);
        if all.len() > MAX_GROUPS {
            return Err(too_many());
        }
        if last == "*" {
            return Ok(all);
        }
        let rest = link.read(&[&entry.dn], &[&format!("{attribute};range={}-*", all.len())]).await?;
        part = range_in(&rest[0]).ok_or_else(broken)?;
    }
}
