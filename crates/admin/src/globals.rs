//! Global parameters. Their values can be anything, so only administrators see them, and the audit log does not.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wardmq_access::{Actor, Rule};
use wardmq_audit::Event;
use wardmq_broker::CLUSTER_NAME;

use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::record::unrecorded;
use crate::service::{Admin, refuse_dot_names};

/// It says which `[start]` file this broker applied last. With any other value, a start applies the file again.
pub const START_RECEIPT: &str = "wardmq_start_file";

const TARGET: &str = "global-parameter";

impl Admin {
    /// Every AMQP client is told it before it logs in.
    pub fn cluster_name(&self) -> String {
        self.broker().cluster_name()
    }

    pub fn global_parameters(&self, who: &Actor) -> BTreeMap<String, Value> {
        let (all, is_admin) = (self.broker().global_parameters().into_iter(), self.access().is_admin(who));
        let seen = all.filter(|(name, _)| is_admin || name == CLUSTER_NAME);
        seen.map(|(name, value)| (name, serde_json::from_str(&value).unwrap_or_default())).collect()
    }

    /// With `None` it deletes. Returns whether it was there.
    pub async fn set_global_parameter(&self, who: &Actor, name: &str, value: Option<&Value>) -> Result<bool> {
        self.require_admin(who, "change a global parameter")?;
        refuse_dot_names(name)?;
        let was_there = self.broker().set_global_parameter(name, value.map(Value::to_string).as_deref()).await?;
        if was_there || value.is_some() {
            let action = if value.is_some() { "parameter.set" } else { "parameter.delete" };
            let event = Event::change(who, action).on(TARGET, name).with_details(json!({}));
            self.audit().commit(event).await.map_err(unrecorded)?;
        }
        Ok(was_there)
    }

    pub(crate) fn require_admin(&self, who: &Actor, to: &str) -> Result<()> {
        let refused = || Error::new(Problem::Forbidden, format_args!("only admins may {to}"));
        self.access().is_admin(who).then_some(()).ok_or_else(refused)
    }
}

impl Change<'_> {
    /// Returns whether it is new.
    pub fn set_global_parameter(&mut self, name: &str, value: &Value) -> Result<bool> {
        self.admin.require_admin(self.who, "change a global parameter")?;
        let (broker, value) = (self.admin.broker(), value.to_string());
        broker.check_global_parameter(name, &value, self.globals.len())?;
        let current = broker.global_parameters().remove(name);
        if current.as_ref() != Some(&value) {
            self.note("parameter.set", (TARGET, name), Rule::Nothing, json!({})).rule = None;
            self.globals.insert(name.into(), value);
        }
        Ok(current.is_none())
    }
}
