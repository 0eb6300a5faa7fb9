//! What the file of someone outside `admins` may cost. It is judged while all other changes to rights wait.

use toml::Value;
use wardmq_access::{Pattern, Scope};
use wardmq_user_store::toml_text;

use super::file::Manifest;
use crate::error::{Error, Result};

const MAX_ENTRIES: usize = 20_000;
const MAX_EXPRESSION_MIB: usize = 16;

/// Before the file is read as a manifest, which compiles all its regular expressions and keeps them.
pub(super) fn check_expressions(text: &str) -> Result<()> {
    let table = toml_text::parse(&toml_text::decode(text.as_bytes()).unwrap_or_default()).ok();
    let (mut unread, mut weight) = (Vec::from_iter(table.map(Value::Table)), 0);
    while let Some(value) = unread.pop() {
        match value {
            Value::Table(table) => unread.extend(table.into_iter().map(|(_, value)| value)),
            Value::Array(items) => unread.extend(items),
            Value::String(text) if text.contains("re:") => {
                let as_scope = || text.parse().map(|scope: Scope| scope.weight());
                weight += as_scope().or_else(|_| text.parse().map(|it: Pattern| it.weight())).unwrap_or(0);
            }
            _ => {}
        }
        if weight > MAX_EXPRESSION_MIB << 20 {
            let why = format_args!("the file's regular expressions take over {MAX_EXPRESSION_MIB} MiB when compiled");
            return Err(Error::invalid(why).hint("use globs such as orders.*, or split the file"));
        }
    }
    Ok(())
}

pub(super) fn check_entries(file: &Manifest) -> Result<()> {
    let lists = [file.queues.len(), file.exchanges.len(), file.bindings.len(), file.policies.len(), file.grants.len()];
    if lists.iter().sum::<usize>() > MAX_ENTRIES {
        let why = format_args!("the file has over {MAX_ENTRIES} queues, exchanges, bindings, policies and grants");
        return Err(Error::invalid(why).hint("split it, or have a member of admins apply it"));
    }
    Ok(())
}
