//! What an actor may see, as a definitions file. It holds no passwords and no hashes.

use wardmq_access::Actor;
use wardmq_admin::{Admin, Result, ShownParameter, Visibility};
use wardmq_user_store::Namespace;

use crate::accounts::{accounts, plain, topic};
use crate::definitions::{Definitions, Metadata, Named, Parameter, UserEntry, VhostEntry};
use crate::limits::limits_to_json;
use crate::parameters::{OWN_GLOBALS, from_operator_policy};

pub(crate) fn definitions(admin: &Admin, who: &Actor) -> Result<Definitions> {
    admin.may_export(who)?;
    let mut file = Definitions::default();
    for account in accounts(admin, who).into_iter().filter(|account| !account.is_dev_guest) {
        file.permissions.extend(plain(&account));
        file.topic_permissions.extend(topic(&account));
        let (tags, limits) = (Some(account.tags), Some(limits_to_json(account.limits)));
        file.users.push(Named { name: account.name, entry: UserEntry { tags, limits, ..UserEntry::default() } });
    }
    for namespace in admin.usable_namespaces(who) {
        add_contents(admin, who, &namespace, Some(namespace.name().into()), &mut file);
        let name = namespace.name().into();
        let (description, tags) = (Some(namespace.description), Some(namespace.tags));
        let default_queue_type = Some(namespace.settings.queue_type.to_string());
        file.vhosts
            .push(Named { name, entry: VhostEntry { description, tags, default_queue_type, ..VhostEntry::default() } });
    }
    let globals = admin.global_parameters(who).into_iter().filter(|(name, _)| !OWN_GLOBALS.contains(&name.as_str()));
    file.global_parameters.extend(globals.map(|(name, value)| Parameter {
        component: String::new(),
        name,
        vhost: None,
        value,
    }));
    Ok(file)
}

/// Its entries name no namespace, so it can be imported into another.
pub(crate) fn vhost_definitions(admin: &Admin, who: &Actor, name: &str) -> Result<Definitions> {
    let (mut file, namespace) = (Definitions::default(), admin.usable_namespace(who, name)?);
    add_contents(admin, who, &namespace, None, &mut file);
    let default_queue_type = Some(namespace.settings.queue_type.to_string());
    let (description, tags) = (Some(namespace.description), Some(namespace.tags));
    file.metadata = Some(Metadata { description, tags, default_queue_type, ..Metadata::default() });
    Ok(file)
}

fn add_contents(admin: &Admin, who: &Actor, namespace: &Namespace, vhost: Option<String>, file: &mut Definitions) {
    let limits = limits_to_json(namespace.settings.limits);
    if !limits.is_empty() {
        let (component, name) = ("vhost-limits".into(), "limits".into());
        file.parameters.push(Parameter { component, name, vhost: vhost.clone(), value: limits.into() });
    }

    let (links, left_out) = Visibility::of(admin, who).parameters_to_export(namespace.name());
    let entry =
        |ShownParameter { component, name, value, .. }| Parameter { component, name, vhost: vhost.clone(), value };
    file.parameters.extend(links.into_iter().map(entry));
    file.left_out.extend(left_out);

    let (topology, left_out) = admin.export_topology(who, namespace.name(), vhost);
    file.queues.extend(topology.queues);
    file.exchanges.extend(topology.exchanges);
    file.bindings.extend(topology.bindings);
    file.policies.extend(topology.policies);
    file.parameters.extend(topology.operator_policies.into_iter().map(from_operator_policy));
    file.left_out.extend(left_out);
}
