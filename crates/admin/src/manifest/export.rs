//! The state in force, as a manifest.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Authority, Kind, Scope, SubjectName};
use wardmq_user_store::{Directory, Scopes};

use super::file::{FORMAT, GroupEntry, Manifest, NamespaceEntry, ReservationEntry, TeamEntry, UserEntry};
use super::holdings::Purpose;
use crate::error::{Error, Result};
use crate::service::Admin;
use crate::{scopes, users};

const HEADER: &str =
    "# WardMQ's users, rights and topology, for `wardmq apply`. Passwords and tokens are not in here.\n";
const PARTIAL: &str = "# This is only the part that its author may see.\n";

#[derive(Serialize, ToSchema)]
pub struct Export {
    /// The file.
    toml: String,
    /// The same content as JSON.
    #[schema(value_type = Object)]
    manifest: Manifest,
    /// What it leaves out, because a route of it is suspended or limited, or because TOML cannot hold its arguments.
    left_out: Vec<String>,
}

/// What one actor may see of the directory. `apply` compares a file with this, so it leaves the rest alone.
pub(super) struct VisiblePart {
    pub(super) manifest: Manifest,
    is_partial: bool,
}

impl VisiblePart {
    pub(super) fn of(directory: &Directory, authority: &Authority<'_>) -> Self {
        let mut visible =
            Self { manifest: Manifest { format: Some(FORMAT), ..Manifest::default() }, is_partial: false };
        for namespace in directory.namespaces() {
            if visible.admit(authority.allows(Kind::Namespaces, Action::Get, ALL_NAMESPACES, namespace.name())) {
                visible.manifest.namespaces.insert(namespace.name().to_owned(), NamespaceEntry::of(namespace.settings));
            }
        }
        for group in directory.groups() {
            if let Some(scopes) = visible.scopes(&SubjectName::group(group.name()), &group.scopes, authority) {
                let entry = GroupEntry { max_bytes: group.limits.bytes, max_rate: group.limits.rate, scopes };
                visible.manifest.groups.insert(group.name().to_owned(), entry);
            }
        }
        for user in directory.users() {
            if let Some(scopes) = visible.scopes(&SubjectName::user(user.name()), &user.scopes, authority) {
                let entry = UserEntry {
                    enabled: Some(user.enabled),
                    groups: users::group_names(user, directory),
                    addresses: user.addresses.clone(),
                    max_connections: user.limits.connections,
                    max_channels: user.limits.channels,
                    max_queues: user.limits.queues,
                    max_bytes: user.limits.bytes,
                    max_rate: user.limits.rate,
                    scopes,
                    ..UserEntry::default()
                };
                visible.manifest.users.insert(user.name().to_owned(), entry);
            }
        }
        for outsider in directory.outsiders() {
            if let Some(scopes) = visible.scopes(&SubjectName::user(&outsider.name), &outsider.scopes, authority) {
                visible.manifest.users.insert(outsider.name.clone(), UserEntry { scopes, ..UserEntry::default() });
            }
        }
        for found in directory.reservations() {
            let owner = directory.policy().name_of(&found.owner);
            if visible.admit(scopes::is_visible(&found.namespace, &owner, authority)) {
                let (namespace, pattern) = (found.namespace.clone(), found.pattern.clone());
                visible.manifest.reservations.push(ReservationEntry { namespace, pattern, owner });
            }
        }
        visible
    }

    /// The scopes that may be seen, in a fixed order so that files compare well; `None` if their holder may not be.
    fn scopes(&mut self, holder: &SubjectName, held: &Scopes, authority: &Authority<'_>) -> Option<Vec<Scope>> {
        self.admit(users::is_visible(holder, authority)).then(|| {
            let is_visible = |scope: &&Scope| self.admit(scopes::is_visible(scope.namespace(), holder, authority));
            let mut scopes: Vec<_> = held.iter().filter(is_visible).cloned().collect();
            scopes.sort();
            scopes
        })
    }

    fn admit(&mut self, is_visible: bool) -> bool {
        self.is_partial |= !is_visible;
        is_visible
    }
}

impl Admin {
    /// Takes `users:get` or names of one's own, or an empty export could pass for the truth.
    pub fn may_export(&self, who: &Actor) -> Result<()> {
        if !self.has_something_to_export(who) {
            self.access().authority(who).may(Kind::Users, Action::Get, ALL_NAMESPACES, "")?;
        }
        Ok(())
    }

    pub(crate) fn has_something_to_export(&self, who: &Actor) -> bool {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let groups = directory.groups().map(|group| SubjectName::group(group.name()));
        let mut subjects = groups.chain(directory.users().map(|user| SubjectName::user(user.name())));
        self.has_names(who, &directory) || subjects.any(|subject| users::is_visible(&subject, &authority))
    }

    pub fn export(&self, who: &Actor) -> Result<Export> {
        self.may_export(who)?;
        let directory = self.user_store().directory();
        let VisiblePart { mut manifest, is_partial } = VisiblePart::of(&directory, &self.access().authority(who));
        manifest.gather_teams();
        let holdings =
            directory.namespaces().flat_map(|it| self.holdings(who, it.name(), Purpose::Export, &mut manifest));
        let left_out: Vec<_> = holdings.collect();
        manifest.grants.extend(self.export_pattern_grants(who));
        let body =
            toml::to_string_pretty(&manifest).map_err(|error| Error::internal("cannot write the export", error))?;
        let remarks: String = left_out.iter().map(|what| format!("# Left out: {what}\n")).collect();
        Ok(Export {
            toml: [HEADER, if is_partial { PARTIAL } else { "" }, &remarks, &body].concat(),
            manifest,
            left_out,
        })
    }

    /// The teams that the caller is in.
    pub(super) fn teams_of(&self, who: &Actor, directory: &Directory) -> BTreeMap<String, TeamEntry> {
        let mut whole = VisiblePart::of(directory, &self.access().authority(&Actor::root())).manifest;
        whole.groups.retain(|name, _| directory.group(name).is_ok_and(|group| self.is_member(who, &group.subject())));
        whole.gather_teams();
        whole.teams
    }
}
