//! Namespaces and their settings.

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Mode, NamespaceSettings, op};
use wardmq_broker::{ResourceRef, Tenant, Totals};
use wardmq_user_store::Namespace;

use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::quotas::QuotaView;
use crate::service::{Admin, refuse_dot_names};
use crate::step::Step;

/// The mode of a namespace that sets none.
const INHERIT: &str = "inherit";

pub(crate) fn mode_name(mode: Option<Mode>) -> String {
    mode.map_or_else(|| INHERIT.to_owned(), |mode| mode.to_string())
}

pub fn parse_mode(name: &str) -> Result<Option<Mode>> {
    Ok(if name.eq_ignore_ascii_case(INHERIT) { None } else { Some(name.parse()?) })
}

#[derive(Serialize, ToSchema)]
pub struct NamespaceView {
    name: String,
    /// `enforce`, `audit`, `off`, or `inherit` for the broker's mode.
    read_mode: String,
    /// `enforce`, `audit`, `off`, or `inherit` for the broker's mode.
    write_mode: String,
    /// Whether messages get the `x-ward-user` and `x-ward-credential` headers.
    stamp: bool,
    /// The type of a durable queue that is declared without one.
    default_queue_type: &'static str,
    max_connections: Option<u32>,
    max_queues: Option<u32>,
    #[serde(flatten)]
    quota: QuotaView,
}

impl NamespaceView {
    fn of(admin: &Admin, namespace: &Namespace) -> Self {
        let NamespaceSettings { stamp, modes, limits, queue_type, .. } = namespace.settings;
        Self {
            name: namespace.name().to_owned(),
            read_mode: mode_name(modes.read),
            write_mode: mode_name(modes.write),
            stamp,
            default_queue_type: queue_type.word(),
            max_connections: limits.connections,
            max_queues: limits.queues,
            quota: admin.quota_view(&Tenant::Namespace(namespace.name().into()), limits.quota()),
        }
    }
}

impl Admin {
    pub fn namespaces(&self, who: &Actor) -> Vec<NamespaceView> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let is_visible =
            |found: &&Namespace| authority.allows(Kind::Namespaces, Action::Get, ALL_NAMESPACES, found.name());
        directory.namespaces().filter(is_visible).map(|namespace| NamespaceView::of(self, namespace)).collect()
    }

    /// The namespaces that `who` may inspect, or holds any right to a resource in.
    pub fn usable_namespaces(&self, who: &Actor) -> Vec<Namespace> {
        self.user_store()
            .directory()
            .namespaces()
            .filter(|namespace| self.may_use(who, namespace.name()))
            .cloned()
            .collect()
    }

    /// One that may not be seen is missing.
    pub fn usable_namespace(&self, who: &Actor, name: &str) -> Result<Namespace> {
        let found = self.user_store().directory().namespace(name).ok().filter(|_| self.may_use(who, name)).cloned();
        found.ok_or_else(|| Error::new(Problem::NotFound, format_args!("there is no namespace {name:?}")))
    }

    fn may_use(&self, who: &Actor, name: &str) -> bool {
        let holds_any = |resource: &ResourceRef| self.access().check_quietly::<op::Touch, _>(who, resource).is_ok();
        self.access().authority(who).allows(Kind::Namespaces, Action::Get, ALL_NAMESPACES, name)
            || self.broker().resources(name).iter().any(holds_any)
    }

    /// Only for someone who may see every queue that goes into them.
    pub fn namespace_totals(&self, who: &Actor, name: &str) -> Option<Totals> {
        let mut permits = self.access().permit_each(who, self.broker().each_of_kind(Kind::Queues, name));
        permits.all(|permit| permit.is_some()).then(|| self.broker().totals(name))
    }

    /// Tells those who may know that a namespace does not exist. To others it looks like one where they hold nothing.
    pub fn point_out_missing(&self, who: &Actor, namespace: &str) -> Result<()> {
        if self.access().authority(who).allows(Kind::Namespaces, Action::Get, ALL_NAMESPACES, namespace) {
            self.user_store().directory().namespace(namespace)?;
        }
        Ok(())
    }
}

impl Change<'_> {
    /// A namespace that this change has edited.
    pub fn namespace(&self, name: &str) -> Result<NamespaceView> {
        Ok(NamespaceView::of(self.admin, self.draft.namespace(name)?))
    }

    /// Edits some of a namespace's settings.
    pub fn edit_namespace(
        &mut self,
        name: &str,
        edit: impl FnOnce(&mut NamespaceSettings) -> Result<()>,
    ) -> Result<()> {
        let mut settings = self.draft.namespace(name).map(|namespace| namespace.settings).unwrap_or_default();
        edit(&mut settings)?;
        self.run(Step::SetNamespace { name: name.to_owned(), settings })
    }

    pub(crate) fn add_namespace(&mut self, name: &str, settings: NamespaceSettings) -> Result<()> {
        let rule = self.authority.may_set_namespace(name, settings.modes)?;
        refuse_dot_names(name)?;
        self.draft.add_namespace(name)?;
        self.draft.update_namespace(name, |namespace| namespace.settings = settings)?;
        self.note("namespace.add", ("namespace", name), rule, json!({"settings": settings}));
        Ok(())
    }

    pub(crate) fn set_namespace(&mut self, name: &str, settings: NamespaceSettings) -> Result<()> {
        let rule = self.authority.may_set_namespace(name, settings.modes)?;
        let before =
            self.draft.update_namespace(name, |namespace| std::mem::replace(&mut namespace.settings, settings))?;
        if before != settings {
            self.note("namespace.set", ("namespace", name), rule, json!({"settings": settings, "was": before}));
        }
        Ok(())
    }

    pub(crate) fn delete_namespace(&mut self, name: &str) -> Result<()> {
        let rule = self.authority.may_delete_namespace(name)?;
        self.draft.delete_namespace(name)?;
        self.deletions.namespaces.push(name.to_owned());
        self.note("namespace.delete", ("namespace", name), rule, Value::Null);
        Ok(())
    }
}
