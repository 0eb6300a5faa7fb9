//! From the user file to records, with the line of whatever is wrong.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;
use wardmq_access::{DEFAULT_NAMESPACE, NamespaceSettings, PatternGrant, SubjectId, SubjectName};

use super::document::{Document, FORMAT, GrantTable, NamespaceTable, ReservationTable, UserTable};
use crate::record::{BUILT_IN_GROUPS, Item};
use crate::toml_text::{self, Fault};
use crate::{Directory, Error, Group, Namespace, Outsider, Password, Record, Reservation, Token, User, random};

/// Also returns whether ids were given to users or groups that had none.
/// `began_open` is true of a store whose `apps` began with rights on the `amq.*` exchanges.
pub(super) fn read(path: &Path, bytes: &[u8], began_open: bool) -> Result<(Directory, bool), Error> {
    #[derive(Deserialize)]
    struct Header {
        format: Option<u32>,
    }

    let damaged = |fault: Fault| Error::damaged(path, fault.line, fault.message);
    let text = &toml_text::decode(bytes).map_err(damaged)?;
    if let Some(found) = toml_text::parse::<Header>(text).map_err(damaged)?.format.filter(|&found| found != FORMAT) {
        return Err(Error::newer(path, found, FORMAT));
    }
    let mut reader =
        Reader { text, ids: HashMap::new(), holders: HashMap::new(), places: HashMap::new(), lacks_ids: false };
    let directory =
        toml_text::parse(text).and_then(|document| reader.directory(document, began_open)).map_err(damaged)?;
    Ok((directory, reader.lacks_ids))
}

struct Reader<'a> {
    text: &'a str,
    ids: HashMap<SubjectName, u64>,
    holders: HashMap<u64, SubjectName>,
    /// The position of each reservation and pattern grant, by its record's key.
    places: HashMap<String, usize>,
    lacks_ids: bool,
}

impl Reader<'_> {
    fn directory(&mut self, mut document: Document, began_open: bool) -> Result<Directory, Fault> {
        for (id, name) in BUILT_IN_GROUPS {
            let table = document.groups.entry(name.into()).or_default();
            if *table.id.get_or_insert(id) != id {
                return Err(self.fault(&["groups", name, "id"], format!("the id of the group {name} is always {id}")));
            }
            table.scopes.get_or_insert_with(|| {
                let open = ["exchanges:publish on amq.*", "exchanges:bind on amq.*"].into_iter();
                let open = open.filter(|_| began_open && id == SubjectId::APPS_ID).flat_map(str::parse);
                Group::built_in(id, name).scopes.iter().cloned().chain(open).collect()
            });
        }
        for (name, table) in &document.groups {
            self.assign_id("groups", SubjectName::group(name), table.id)?;
        }
        for (name, table) in &document.users {
            self.assign_id("users", SubjectName::user(name), table.id)?;
        }

        let just_the_default = || BTreeMap::from([(DEFAULT_NAMESPACE.into(), NamespaceTable::default())]);
        let mut records: Vec<Record> = Vec::new();
        for (name, table) in document.namespaces.unwrap_or_else(just_the_default) {
            let settings = NamespaceSettings::new(table.stamp, table.modes, table.limits)
                .with_queue_type(table.default_queue_type);
            records.push(Namespace { name, settings, description: table.description, tags: table.tags }.into());
        }
        for (name, table) in document.groups {
            let scopes = table.scopes.into_iter().flatten().collect();
            records.push(
                Group { id: self.id(&SubjectName::group(&name), &[])?, name, scopes, limits: table.limits }.into(),
            );
        }
        for (name, table) in document.users {
            records.push(self.user(&name, table)?.into());
        }
        for (name, table) in document.outside_users {
            records.push(Outsider { name, scopes: table.scopes.into_iter().collect() }.into());
        }
        for (position, table) in document.reservations.into_iter().enumerate() {
            records.push(self.reservation(position, table)?);
        }
        for (position, table) in document.pattern_grants.into_iter().enumerate() {
            records.push(self.pattern_grant(position, table)?);
        }

        Directory::from_records(&records).map_err(|fault| {
            let (record, flaw) = *fault;
            let place = || self.places.get(&record.key()).map(usize::to_string).unwrap_or_default();
            let (section, entry) = match &record.0 {
                Item::Namespace(namespace) => ("namespaces", namespace.name.clone()),
                Item::Group(group) => ("groups", group.name.clone()),
                Item::User(user) => ("users", user.name.clone()),
                Item::Outsider(outsider) => ("outside_users", outsider.name.clone()),
                Item::PatternGrant(_) => ("pattern_grants", place()),
                _ => ("reservations", place()),
            };
            self.fault(&[section, &entry, flaw.field, &flaw.position.to_string()], flaw.error)
        })
    }

    fn assign_id(&mut self, section: &str, name: SubjectName, id: Option<u64>) -> Result<(), Fault> {
        self.lacks_ids |= id.is_none();
        let id = id.unwrap_or_else(random::id);
        if let Some(other) = self.holders.insert(id, name.clone()) {
            let (name, other) = (name.to_string(), other.to_string());
            let message = format!("{name:?} and {other:?} have the same id; remove it from the one that was added");
            return Err(self.fault(&[section, name.split_once(':').map_or("", |(_, bare)| bare), "id"], message));
        }
        self.ids.insert(name, id);
        Ok(())
    }

    /// The id of `name`, which is referred to at `path`.
    fn id(&self, name: &SubjectName, path: &[&str]) -> Result<u64, Fault> {
        let what = if matches!(name, SubjectName::Group(_)) { "group" } else { "user" };
        self.ids.get(name).copied().ok_or_else(|| self.fault(path, Error::not_found(what, name.name())))
    }

    fn user(&self, name: &str, mut table: UserTable) -> Result<User, Fault> {
        let group = |(position, group): (usize, &String)| {
            self.id(&SubjectName::group(group), &["users", name, "groups", &position.to_string()])
        };
        let token = |(position, token): (usize, Token<String>)| {
            let path = ["users", name, "tokens", &position.to_string(), "via"];
            let via = token.via.as_ref().map(|proxy| self.id(&SubjectName::user(proxy), &path)).transpose()?;
            Ok(token.with_via(via))
        };
        let password = table.password_hash.map(|hash| {
            table.scram.retain(|verifier| verifier.password == hash.id());
            Password { hash, expires: None, scram: table.scram }
        });
        Ok(User {
            id: self.id(&SubjectName::user(name), &[])?,
            name: name.into(),
            enabled: table.enabled.unwrap_or(true),
            password,
            old_password: table.old_password,
            groups: table.groups.iter().enumerate().map(group).collect::<Result<_, _>>()?,
            scopes: table.scopes.into_iter().collect(),
            tokens: table.tokens.into_iter().enumerate().map(token).collect::<Result<_, Fault>>()?,
            addresses: table.addresses,
            limits: table.limits,
            tags: table.tags,
            permissions: table.permissions,
            topic_permissions: table.topic_permissions,
        })
    }

    fn reservation(&mut self, position: usize, table: ReservationTable) -> Result<Record, Fault> {
        let path = ["reservations", &position.to_string(), "owner"];
        let owner = self.subject(&table.owner, &path)?;
        let record = Record::from(Reservation { namespace: table.namespace, pattern: table.pattern, owner });
        match self.places.insert(record.key(), position) {
            Some(_) => Err(self.fault(&path[..2], "this pattern is reserved twice")),
            None => Ok(record),
        }
    }

    fn pattern_grant(&mut self, position: usize, table: GrantTable) -> Result<Record, Fault> {
        let subject = |name, field| self.subject(name, &["pattern_grants", &position.to_string(), field]);
        let (owner, subject) = (subject(&table.owner, "owner")?, subject(&table.subject, "subject")?);
        let record = Record::from(PatternGrant { owner, subject, scope: table.scope, giver: table.giver });
        self.places.insert(record.key(), position);
        Ok(record)
    }

    fn subject(&self, name: &SubjectName, path: &[&str]) -> Result<SubjectId, Fault> {
        Ok(match name {
            SubjectName::User(name) if name.contains('/') => SubjectId::Outside(name.clone()),
            SubjectName::User(_) => SubjectId::User(self.id(name, path)?),
            SubjectName::Group(_) => SubjectId::Group(self.id(name, path)?),
        })
    }

    fn fault(&self, path: &[&str], message: impl std::fmt::Display) -> Fault {
        Fault::at(self.text, toml_text::locate(self.text, path), message)
    }
}
