//! Importing a definitions file, all or nothing.
//!
//! What is wrong in the file, or at odds with the broker, is an error. What is right for RabbitMQ and has no
//! counterpart here is left out and reported, and never so that anybody gains a right by it.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use wardmq_access::{DEFAULT_NAMESPACE, Limits};
use wardmq_admin::table::Object;
use wardmq_admin::{AccountSettings, Change, Error, Problem, Result, RunMode, Step, Topology};
use wardmq_http_api::{Call, Secret};
use wardmq_user_store::{Password, Permission, TopicPermission};

use crate::accounts::set_tags;
use crate::definitions::{Definitions, Held, Named, UserEntry, VhostEntry};
use crate::differences::note_differences;
use crate::expression::{Matcher, Untranslatable};
use crate::limits::Limited;
use crate::loose_ends::drop_loose_ends;
use crate::parameters::{carry_global_parameters, carry_parameter};
use crate::report::Report;
use crate::rights::{is_known_tag, scopes_of};
use crate::unsupported::drop_unsupported;

/// RabbitMQ lets this user in from loopback only, and everybody knows its password.
const GUEST: &str = "guest";

/// `None` leaves a password as it is, and `Some(None)` removes it.
type NewPassword = Option<Option<Password>>;
type Translate = fn(&str) -> Result<Matcher, Untranslatable>;

/// `namespace` is where the export of one virtual host goes.
pub(crate) async fn import(call: &Call, text: &str, namespace: Option<String>, dry_run: bool) -> Result<Report> {
    let (mut file, mut passwords) = (Definitions::parse(text)?, Vec::new());
    for Named { name, entry } in &file.users {
        let password = if entry.has_foreign_hash() { Ok(None) } else { new_password(call, name, entry).await };
        passwords.push(password.map_err(|error| error.within(format_args!("user {name:?}")))?);
    }
    let home = place_single_vhost(&mut file, namespace)?;
    let Importer { change, mut report, .. } = Importer::plan(call.change().await?, file, passwords, home)?;
    report.dry_run = dry_run;
    change.finish(RunMode { dry_run }).await.map(|()| report)
}

/// Hashes a clear password, which is slow, and so comes before the change.
pub(crate) async fn new_password(call: &Call, user: &str, entry: &UserEntry) -> Result<NewPassword> {
    match (entry.password.as_ref().map(Secret::expose).filter(|password| !password.is_empty()), entry.hash()?) {
        (Some(_), Some(_)) => Err(Error::invalid("give a password or a password_hash, not both")),
        (Some(password), None) => Ok(Some(Some(call.admin.hash_password(&call.who, user, password).await?))),
        (None, Some(hash)) => Ok(Some(Some(hash.into()))),
        (None, None) => {
            Ok((entry.password.is_some() || entry.password_hash.clone().flatten().is_some()).then_some(None))
        }
    }
}

/// Returns the namespace of the entries that name none, and adds it to the file's if there are any.
fn place_single_vhost(file: &mut Definitions, chosen: Option<String>) -> Result<String> {
    if chosen.is_some() && file.vhosts.iter().any(|vhost| Some(&vhost.name) != chosen.as_ref()) {
        return Err(Error::invalid("this file names its own virtual hosts, so it cannot be put into one namespace")
            .hint("import it without a namespace, or export the one virtual host from RabbitMQ"));
    }
    let places = file.queues.iter_mut().map(|entry| &mut entry.vhost);
    let places = places.chain(file.exchanges.iter_mut().map(|entry| &mut entry.vhost));
    let places = places.chain(file.bindings.iter_mut().map(|entry| &mut entry.vhost));
    let places = places.chain(file.policies.iter_mut().map(|entry| &mut entry.vhost));
    let mut places: Vec<_> = places.chain(file.parameters.iter_mut().map(|entry| &mut entry.vhost)).collect();
    let named: HashSet<_> = places.iter().map(|place| place.as_deref()).collect();
    if named.len() > 1 && (chosen.is_some() || named.contains(&None)) {
        return Err(Error::invalid(
            "its entries differ in `vhost`: either each names its own, or all go into one namespace",
        ));
    }
    let is_single = chosen.is_some() || named.contains(&None) || file.original_vhost_name.is_some();
    let home = chosen.or(file.original_vhost_name.take()).unwrap_or_else(|| DEFAULT_NAMESPACE.into());
    if is_single {
        places.iter_mut().for_each(|place| **place = None);
        if file.vhosts.is_empty() {
            let (metadata, limits) = (file.metadata.take(), std::mem::take(&mut file.limits));
            file.vhosts
                .push(Named { name: home.clone(), entry: VhostEntry { metadata, limits, ..VhostEntry::default() } });
        }
    }
    Ok(home)
}

struct Importer<'a> {
    change: Change<'a>,
    report: Report,
    /// Users who could not be carried over.
    left_out: HashSet<String>,
    /// The permissions read so far, by user.
    given: BTreeMap<String, AccountSettings>,
}

impl<'a> Importer<'a> {
    /// Puts the whole file into the change.
    fn plan(change: Change<'a>, mut file: Definitions, passwords: Vec<NewPassword>, home: String) -> Result<Self> {
        let mut this = Self { change, report: Report::default(), left_out: HashSet::new(), given: BTreeMap::new() };
        for Named { name, entry } in file.vhosts {
            let what = format!("vhost {name:?}");
            this.vhost(&name, &entry, &what).map_err(|error| error.within(what))?;
        }
        for (Named { name, entry }, password) in file.users.into_iter().zip(passwords) {
            let what = format!("user {name:?}");
            this.user(&name, &entry, password, &what).map_err(|error| error.within(what))?;
        }
        file.permissions.retain(|held| !this.left_out.contains(&held.user));
        file.topic_permissions.retain(|held| !this.left_out.contains(&held.user));
        for Held { user, vhost, entry } in file.permissions {
            let what = format!("permission of {user:?} in {vhost:?}");
            this.permission(&user, entry.within(&vhost), &what).map_err(|error| error.within(what))?;
        }
        for Held { user, vhost, entry } in file.topic_permissions {
            let what = format!("topic permission of {user:?} on {:?} in {vhost:?}", entry.exchange);
            this.topic_permission(&user, entry.within(&vhost), &what).map_err(|error| error.within(what))?;
        }
        for (user, given) in std::mem::take(&mut this.given) {
            let set = this.change.set_permissions(&user, given.permissions, given.topic_permissions, scopes_of);
            let (plain, topic) = set.map_err(|error| error.within(format_args!("permissions of {user:?}")))?;
            plain.into_iter().for_each(|is_new| this.report.count("permissions", is_new));
            topic.into_iter().for_each(|is_new| this.report.count("topic_permissions", is_new));
        }
        let mut namespaces = BTreeMap::<String, Topology>::new();
        for parameter in file.parameters {
            let namespace = parameter.vhost.clone().unwrap_or_else(|| home.clone());
            let what = format!("{} {:?} in {namespace:?}", parameter.component, parameter.name);
            match (parameter.component.as_str(), &parameter.value) {
                ("vhost-limits", Value::Object(limits)) => this.namespace_limits(&namespace, limits, &what),
                _ => {
                    let topology = namespaces.entry(namespace.clone()).or_default();
                    carry_parameter(&this.change, parameter, (&namespace, topology), (&what, &mut this.report))
                }
            }
            .map_err(|error| error.within(what))?;
        }
        carry_global_parameters(&mut this.change, &file.global_parameters, &mut this.report)?;
        for route in &file.left_out {
            let reason = "the export left it out, since it is suspended, or acts with narrower rights than an import would give it";
            this.report.omit(route.escape_debug(), reason);
        }
        for key in &file.unknown_keys {
            this.report.omit(format_args!("{key:?}"), "WardMQ does not know this key");
        }

        let place = |vhost: &mut Option<String>| vhost.take().unwrap_or_else(|| home.clone());
        for mut entry in file.exchanges {
            namespaces.entry(place(&mut entry.vhost)).or_default().exchanges.push(entry);
        }
        for mut entry in file.queues {
            namespaces.entry(place(&mut entry.vhost)).or_default().queues.push(entry);
        }
        for mut entry in file.bindings {
            namespaces.entry(place(&mut entry.vhost)).or_default().bindings.push(entry);
        }
        for mut entry in file.policies {
            namespaces.entry(place(&mut entry.vhost)).or_default().policies.push(entry);
        }

        for (namespace, mut topology) in namespaces {
            drop_unsupported(&mut topology, &namespace, &mut this.report);
            drop_loose_ends(&mut topology, &namespace, &this.change, &mut this.report);
            note_differences(&topology, &namespace, &mut this.report);
            this.change
                .declare_all(&namespace, topology, &mut |list, is_new| this.report.count(list, is_new))
                .map_err(|error| error.within(format_args!("in {namespace:?}")))?;
        }
        Ok(this)
    }

    fn vhost(&mut self, name: &str, entry: &VhostEntry, what: &str) -> Result<()> {
        self.report.count("vhosts", entry.put(&mut self.change, name)?);
        match entry.describe(&mut self.change, name) {
            Err(error) if error.problem == Problem::BadRequest => {
                self.report.omit(format_args!("description and tags of {what}"), error);
            }
            other => other?,
        }
        for (setting, reason) in entry.unsupported() {
            self.report.omit(format_args!("{setting:?} of {what}"), reason);
        }
        self.namespace_limits(name, &entry.limits, what)
    }

    fn user(&mut self, name: &str, entry: &UserEntry, password: NewPassword, what: &str) -> Result<()> {
        let is_new = match self.change.ensure_user(name) {
            Err(error) if error.problem == Problem::BadRequest && !name.is_empty() => {
                self.report.omit(what, error);
                self.left_out.insert(name.into());
                return Ok(());
            }
            other => other?,
        };
        self.report.count("users", is_new);
        if entry.has_foreign_hash() {
            self.report.omit(format_args!("password of {what}"), "its hashing algorithm is not known; set a new one");
        }
        let has_new_password = password.map_or(Ok(false), |password| self.change.set_password(name, password, None))?;
        if has_new_password && !is_new {
            self.report.note(format_args!("The password of the existing {what} is replaced."));
        }
        if name == GUEST && (is_new || has_new_password) {
            self.change.run(Step::SetEnabled { user: name.into(), enabled: false })?;
            self.report.note("The user \"guest\" is disabled. To use it, give it a new password and enable it.");
        }
        if let Some(tags) = entry.tags() {
            for tag in tags.iter().filter(|tag| !is_known_tag(tag)) {
                self.report.note(format_args!("The tag {tag:?} of {what} is kept, and carries no rights."));
            }
            if tags.iter().any(|tag| tag == "administrator") && name != GUEST {
                self.report.note(format_args!(
                    "The {what} is in the group admins, which may do everything in every namespace."
                ));
            }
            set_tags(&mut self.change, name, tags)?;
        }
        let before = self.change.directory().user(name)?.limits;
        let limits = self.limits(Limited::User, before, entry.limits.as_ref().unwrap_or(&Object::new()), what)?;
        if limits == before { Ok(()) } else { self.change.run(Step::SetLimits { user: name.into(), limits }) }
    }

    fn permission(&mut self, user: &str, mut permission: Permission, what: &str) -> Result<()> {
        let Permission { configure, write, read, .. } = &mut permission;
        for (field, expression) in [("configure", configure), ("write", write), ("read", read)] {
            self.close_if_unsupported(Matcher::of_names, expression, &format!("{field} {what}"))?;
        }
        self.change.may_edit_permissions(user, &permission.namespace)?;
        self.given.entry(user.into()).or_default().permissions.push(permission);
        Ok(())
    }

    fn topic_permission(&mut self, user: &str, mut permission: TopicPermission, what: &str) -> Result<()> {
        for (field, expression) in [("write", &mut permission.write), ("read", &mut permission.read)] {
            self.close_if_unsupported(Matcher::of_keys, expression, &format!("{field} {what}"))?;
        }
        self.change.may_edit_permissions(user, &permission.namespace)?;
        self.given.entry(user.into()).or_default().topic_permissions.push(permission);
        Ok(())
    }

    fn close_if_unsupported(&mut self, translate: Translate, expression: &mut String, what: &str) -> Result<()> {
        match translate(expression) {
            Ok(_) => {}
            Err(error @ Untranslatable::Unsupported(..)) => {
                self.report.omit(what, format_args!("{error}; it is replaced with ^$, which allows nothing"));
                *expression = "^$".into();
            }
            Err(error) => return Err(Error::invalid(error)),
        }
        Ok(())
    }

    fn namespace_limits(&mut self, namespace: &str, given: &Object, what: &str) -> Result<()> {
        let mut settings = self.change.directory().namespace(namespace)?.settings;
        let limits = self.limits(Limited::Vhost, settings.limits, given, what)?;
        if std::mem::replace(&mut settings.limits, limits) == limits {
            return Ok(());
        }
        self.change.run(Step::SetNamespace { name: namespace.into(), settings })
    }

    fn limits(&mut self, whose: Limited, mut limits: Limits, given: &Object, what: &str) -> Result<Limits> {
        for (name, value) in given {
            if !whose.set(&mut limits, name, value)? {
                self.report.omit(format_args!("{name:?} of {what}"), "WardMQ has no such limit");
            }
        }
        Ok(limits)
    }
}
