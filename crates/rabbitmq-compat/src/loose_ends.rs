//! Routes in a definitions file that lead from or to something that is neither in the file nor in the broker.
//!
//! `rabbitmqctl` leaves exclusive queues and internal exchanges out of an export, and keeps what refers to them.

use std::collections::HashSet;

use serde_json::Value;
use wardmq_access::Kind;
use wardmq_admin::{BUILT_IN_EXCHANGES, Change, Topology};

use crate::report::Report;

/// The arguments and policy keys that name an exchange.
const ROUTE_KEYS: [&str; 3] = ["x-dead-letter-exchange", "dead-letter-exchange", "alternate-exchange"];

/// Leaves out such bindings, and notes such dead-letter and alternate exchanges, which may be declared later.
pub(crate) fn drop_loose_ends(topology: &mut Topology, namespace: &str, change: &Change, report: &mut Report) {
    let Topology { exchanges, queues, bindings, policies, .. } = topology;
    let exchange_names = exchanges.iter().map(|entry| entry.name.as_str()).chain(BUILT_IN_EXCHANGES);
    let mut declared: HashSet<_> = exchange_names.map(|name| (Kind::Exchanges, name)).collect();
    declared.extend(queues.iter().map(|entry| (Kind::Queues, entry.name.as_str())));
    let is_missing = |kind, name: &str| !declared.contains(&(kind, name)) && !change.can_bind(kind, namespace, name);

    bindings.retain(|binding| {
        let destination_kind = match binding.destination_type.as_str() {
            "queue" => Kind::Queues,
            "exchange" => Kind::Exchanges,
            // A fault in the file, which the import goes on to name.
            _ => return true,
        };
        let ends = [(Kind::Exchanges, &binding.source), (destination_kind, &binding.destination)];
        let Some((kind, name)) = ends.into_iter().find(|(kind, name)| is_missing(*kind, name)) else { return true };
        let cause = if kind == Kind::Queues { "exclusive queues" } else { "internal exchanges" };
        report.omit(
            format_args!("{} in {namespace:?}", binding.label()),
            format_args!("the file lacks the {} {name:?}; rabbitmqctl does not export {cause}", kind.singular()),
        );
        false
    });

    let settings = exchanges.iter().map(|entry| (entry.label(), &entry.arguments));
    let settings = settings.chain(queues.iter().map(|entry| (entry.label(), &entry.arguments)));
    for (label, settings) in settings.chain(policies.iter().map(|entry| (entry.label(), &entry.definition))) {
        for key in ROUTE_KEYS {
            let target = settings.get(key).and_then(Value::as_str);
            if let Some(target) = target.filter(|target| is_missing(Kind::Exchanges, target)) {
                report.note(format_args!(
                    "The {key} of the {label} in {namespace:?} is {target:?}, which is in neither the file nor the broker."
                ));
            }
        }
    }
}
