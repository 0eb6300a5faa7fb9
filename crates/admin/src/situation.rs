//! What stands at the top of every page of the console: what the caller can do anywhere, and what is amiss.

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Access, Action, Actor, Kind, Mode, SubjectName};

use crate::error::Result;
use crate::quotas::UsageView;
use crate::service::Admin;
use crate::visibility::Visibility;

#[derive(Serialize, ToSchema)]
pub struct Situation {
    name: String,
    /// The groups that the caller can act for.
    groups: Vec<String>,
    /// The scopes that the caller can use on some name, such as `users:update`, and any of `admin`, `root`,
    /// `cluster:update`, `export`, `import`, `share` and `teams`.
    abilities: Vec<String>,
    /// Those that the caller can open.
    namespaces: Vec<String>,
    clustered: bool,
    /// `memory` or `disk`, while all publishers are held back for it.
    alarms: Vec<&'static str>,
    /// The tenants whose publishers are held back, of those that the caller may see.
    held_back: Vec<UsageView>,
    /// Of those that the caller may see.
    suspended_routes: usize,
    /// The shovels and federation links that move nothing, of those that the caller may see.
    links_down: usize,
    /// Why a cluster serves without its `[start]` file. Only administrators are told.
    start_fault: Option<String>,
}

impl Admin {
    pub fn situation(&self, who: &Actor) -> Result<Situation> {
        let (quiet, policy) = (self.quiet_access(), self.access().policy());
        let all = || policy.namespaces().map(|(name, _)| name);
        let namespaces: Vec<_> =
            all().filter(|name| self.broker().may_open(&quiet, who, name)).map(String::from).collect();
        let suspended = all().flat_map(|name| self.broker().suspended_routes(name));
        let links = Visibility::of(self, who).links(None)?;
        let groups = who.holders(&policy).into_iter().filter(|holder| self.is_member(who, holder));
        Ok(Situation {
            name: who.name().to_owned(),
            groups: groups
                .map(|holder| policy.name_of(&holder))
                .filter(|name| matches!(name, SubjectName::Group(_)))
                .map(|name| name.name().to_owned())
                .collect(),
            abilities: self.abilities(&quiet, who, &namespaces),
            clustered: self.0.seat.get().is_some(),
            alarms: self.alarms(),
            held_back: self.usage(who).into_iter().filter(|usage| !usage.held_back_for.is_empty()).collect(),
            suspended_routes: suspended.filter_map(|route| self.show_route(who, route)).count(),
            links_down: links.iter().filter(|link| link.status.state.reason().is_some()).count(),
            start_fault: self.0.start_fault.get().filter(|_| quiet.is_admin(who)).cloned(),
            namespaces,
        })
    }

    fn abilities(&self, quiet: &Access, who: &Actor, namespaces: &[String]) -> Vec<String> {
        use {Action::*, Kind::*};
        let (authority, directory) = (quiet.authority(who), self.user_store().directory());
        let holders = who.holders(directory.policy());
        let declares_for_owner =
            |kind| directory.pattern_grants().any(|it| it.scope.kind() == kind && holders.contains(&it.subject));
        let is_lax = |name: &String| {
            let modes = directory.policy().namespace(name).map(|settings| settings.modes).unwrap_or_default();
            modes.or(quiet.modes()).write != Some(Mode::Enforce)
        };
        let holds = |&(kind, action): &(Kind, Action)| match kind {
            // A scope on a team's members shows their part elsewhere, and opens no page.
            Audit | Metrics | Loggers => authority.allows(kind, action, ALL_NAMESPACES, ""),
            _ if quiet.holds_somewhere(who, kind, action) => true,
            _ => action == Create && !who.is_bounded() && (declares_for_owner(kind) || namespaces.iter().any(is_lax)),
        };
        let pairs = [Policies, Scopes, Users, Namespaces, Loggers].into_iter().flat_map(|it| [(it, Get), (it, Update)]);
        let making = [Queues, Exchanges].into_iter().flat_map(|it| [(it, Create), (it, Grant)]);
        let singles = [(Connections, Get), (Connections, Close), (Channels, Get), (Audit, Get), (Metrics, Get)];
        let scopes = pairs.chain(making).chain(singles).filter(holds).map(|(kind, action)| format!("{kind}:{action}"));
        let grants = |kind| quiet.holds_somewhere(who, kind, Grant);
        let others = [
            ("admin", quiet.is_admin(who)),
            ("root", who.is_root()),
            ("cluster:update", authority.may_change_cluster().is_ok()),
            ("export", self.has_something_to_export(who)),
            ("import", self.could_import(who)),
            ("share", (!who.is_bounded() && !namespaces.is_empty()) || grants(Queues) || grants(Exchanges)),
            ("teams", self.has_names(who, &directory)),
        ];
        scopes.chain(others.into_iter().filter(|(_, is_held)| *is_held).map(|(name, _)| name.to_owned())).collect()
    }
}
