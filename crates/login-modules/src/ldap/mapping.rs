//! Which keys of the `groups` map a user's groups stand for.

use wardmq_sasl::{Outage, SetupError};

use super::dn::Dn;
use super::filter::Filter;
use super::link::{Link, Scope, Search};
use super::membership::{Group, Groups, MEMBER_OF, Membership};
use crate::text::folded;

pub(super) struct Mapping {
    by_dn: Vec<(String, Dn)>,
    by_name: Vec<String>,
    base: Option<(String, Dn)>,
    attribute: String,
}

impl Mapping {
    pub(super) fn new(keys: &[String], membership: &Membership) -> Result<Self, SetupError> {
        let base = membership.subtree.as_ref().map(|subtree| match Dn::parse(&subtree.base) {
            Some(dn) => Ok((subtree.base.clone(), dn)),
            None => Err(SetupError::option("group_base", "is not a DN, such as ou=groups,dc=example,dc=org")),
        });
        let (base, attribute) = (base.transpose()?, membership.attribute.clone());
        let (mut by_dn, mut by_name) = (Vec::new(), Vec::new());
        for key in keys {
            let fail = |why| Err(SetupError::option("groups", format!("{key:?} {why}")));
            match (Dn::parse(key), &base) {
                (Some(dn), Some((_, base))) if dn.depth_below(base).is_none() => {
                    return fail("is not under `group_base`");
                }
                (Some(dn), _) => by_dn.push((key.clone(), dn)),
                (None, None) if attribute.eq_ignore_ascii_case(MEMBER_OF) => {
                    return fail("is not a DN; write the group's whole DN, or set `group_base`");
                }
                (None, _) => by_name.push(key.clone()),
            }
        }
        Ok(Self { by_dn, by_name, base, attribute })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_dn.is_empty() && self.by_name.is_empty()
    }

    /// In the map's own spelling.
    pub(super) async fn keys(&self, link: &mut Link, groups: &Groups) -> Result<Vec<String>, Outage> {
        let listed: Vec<_> = groups.listed.iter().filter_map(|value| Dn::parse(value)).collect();
        let by_dn = self.by_dn.iter().filter(|(_, dn)| groups.entries.contains_key(dn) || listed.contains(dn));
        let mut keys: Vec<_> = by_dn.map(|(key, _)| key.clone()).collect();
        let Some(base) = self.base.as_ref().filter(|_| !self.by_name.is_empty()) else {
            keys.extend(groups.listed.iter().flat_map(|value| self.spellings(value)).cloned());
            return Ok(keys);
        };
        for group in groups.entries.values().filter(|group| group.dn.depth_below(&base.1).is_some()) {
            if group.names.is_empty() {
                let (dn, attribute) = (&group.spelt, &self.attribute);
                return Err(Outage::new(format_args!("the group {dn:?} shows no {attribute}; see `group_attribute`")));
            }
            for name in &group.names {
                if self.spellings(name).next().is_some() && self.is_meant(link, base, group, name).await? {
                    keys.extend(self.spellings(name).cloned());
                }
            }
        }
        Ok(keys)
    }

    fn spellings(&self, name: &str) -> impl Iterator<Item = &String> + use<'_> {
        let name = folded(name);
        self.by_name.iter().filter(move |key| folded(key) == name)
    }

    /// A plain name means the group directly under `group_base`: whoever runs a branch can make a namesake in it.
    async fn is_meant(&self, link: &mut Link, base: &(String, Dn), group: &Group, name: &str) -> Result<bool, Outage> {
        let is_own_name = |dn: &Dn| dn.is_named(&self.attribute, name);
        match group.dn.depth_below(&base.1) {
            Some(0) => return Ok(true),
            Some(1) if is_own_name(&group.dn) => return Ok(true),
            _ => {}
        }
        let (filter, attributes) = (&Filter::equal(&self.attribute, name), &[self.attribute.as_str()]);
        let found = link.search(Search { base: &base.0, scope: Scope::Children, filter, attributes }).await?;
        let bearers: Vec<_> = found.entries.iter().filter_map(|entry| Dn::parse(&entry.dn)).collect();
        match &bearers[..] {
            [only] => Ok(*only == group.dn),
            several if several.iter().any(is_own_name) => Ok(false),
            // To count it could give rights, and to skip it could lift a deny.
            _ => Err(Outage::new(format_args!(
                "{name:?} in `groups` is not one group directly under `group_base`; if it means {:?}, write that DN",
                group.spelt
            ))),
        }
    }
}
