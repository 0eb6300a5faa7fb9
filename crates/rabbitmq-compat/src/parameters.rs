//! The parameters of a definitions file: operator policies, shovels, federation and global ones.

use serde::Deserialize;
use serde_json::{Value, json};
use wardmq_admin::{CLUSTER_NAME, COMPONENTS, Change, Error, PolicyEntry, Problem, Result, SHOVEL, Topology, UPSTREAM};

use crate::definitions::Parameter;
use crate::report::Report;

const OPERATOR_POLICY: &str = "operator_policy";
/// Each broker sets these for itself. Federation takes two brokers of one name for a loop.
pub(crate) const OWN_GLOBALS: [&str; 5] = [
    CLUSTER_NAME,
    wardmq_admin::START_RECEIPT,
    "cluster_tags",
    "internal_cluster_id",
    "imported_definition_hash_value",
];

/// Adds it to a namespace's topology, or reports why not.
pub(crate) fn carry_parameter(
    change: &Change,
    Parameter { component, name, mut value, .. }: Parameter,
    (namespace, topology): (&str, &mut Topology),
    (what, report): (&str, &mut Report),
) -> Result<()> {
    if component == OPERATOR_POLICY {
        value.as_object_mut().map(|keys| keys.insert("name".into(), name.into()));
        topology.operator_policies.push(PolicyEntry::deserialize(value).map_err(Error::invalid)?);
    } else if !COMPONENTS.contains(&component.as_str()) {
        report.omit(what, "WardMQ has no such parameter");
    } else {
        match change.read_parameter((namespace, &component, &name), value) {
            Ok(spec) => {
                if component == SHOVEL && (spec.source.is_none() || spec.destination.is_none()) {
                    report.note(format_args!("The {what} starts at once, and connects to another broker."));
                } else if component == UPSTREAM {
                    report.note(format_args!("The links of the {what} start at once, and connect to another broker."));
                }
                topology.parameters.push(spec);
            }
            // Its messages stay where they are.
            Err(error) if [Problem::BadRequest, Problem::NotFound].contains(&error.problem) => report.omit(what, error),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(crate) fn carry_global_parameters(change: &mut Change, all: &[Parameter], report: &mut Report) -> Result<()> {
    for Parameter { name, value, .. } in all.iter().filter(|it| !OWN_GLOBALS.contains(&it.name.as_str())) {
        let what = format!("global parameter {name:?}");
        report
            .count("global_parameters", change.set_global_parameter(name, value).map_err(|error| error.within(&what))?);
        report.note(format_args!("The {what} is kept, and has no effect here."));
    }
    Ok(())
}

pub(crate) fn from_operator_policy(policy: PolicyEntry) -> Parameter {
    let PolicyEntry { vhost, name, pattern, apply_to, priority, definition } = policy;
    let value: Value =
        json!({"pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": definition});
    Parameter { component: OPERATOR_POLICY.into(), name, vhost, value }
}
