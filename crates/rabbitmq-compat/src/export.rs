//! What an actor may see, as a definitions file. It holds no password hashes.

use wardmq_access::Actor;
use wardmq_admin::{Admin, Result};
use wardmq_user_store::Namespace;

use crate::accounts::{accounts, plain, topic};
use crate::definitions::{Definitions, Named, Parameter, UserEntry, VhostEntry};
use crate::limits::limits_to_json;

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
    Ok(file)
}

/// Its entries name no namespace, so it can be imported into another.
pub(crate) fn vhost_definitions(admin: &Admin, who: &Actor, name: &str) -> Result<Definitions> {
    let mut file = Definitions::default();
    add_contents(admin, who, &admin.usable_namespace(who, name)?, None, &mut file);
    Ok(file)
}

fn add_contents(admin: &Admin, who: &Actor, namespace: &Namespace, vhost: Option<String>, file: &mut Definitions) {
    let limits = limits_to_json(namespace.settings.limits);
    if !limits.is_empty() {
        let (component, name) = ("vhost-limits".into(), "limits".into());
        file.parameters.push(Parameter { component, name, vhost: vhost.clone(), value: limits.into() });
    }

    let (topology, left_out) = admin.export_topology(who, namespace.name(), vhost);
    file.queues.extend(topology.queues);
    file.exchanges.extend(topology.exchanges);
    file.bindings.extend(topology.bindings);
    file.policies.extend(topology.policies);
    file.left_out.extend(left_out);
}
