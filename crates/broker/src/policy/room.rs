//! How much the policies of one namespace may cost. What is stored is loaded whatever it costs, and can shrink.

use std::collections::HashMap;
use std::sync::Arc;

use wardmq_protocol::Refusal;

use super::ResourcePolicy;
use crate::refuse;

/// Every declare and every change of rights goes through all of a namespace's policies.
const MAX_POLICIES: usize = 1024;
/// A declare tries them on a thread that other namespaces share, and each can take milliseconds.
const MAX_BACKTRACKING: usize = 8;
const MAX_COMPILED_MIB: usize = 64;

/// The weight of each policy's pattern, and whether it backtracks, by the policy's name.
pub(crate) struct PolicyRoom(HashMap<String, (usize, bool)>);

impl PolicyRoom {
    pub(crate) fn beside(policies: &[Arc<ResourcePolicy>]) -> Self {
        Self(policies.iter().map(|policy| (policy.spec.name.clone(), cost(policy))).collect())
    }

    /// Makes room for a policy, in place of any of its name.
    pub(crate) fn take(&mut self, policy: &ResourcePolicy) -> Result<(), Refusal> {
        let ((weight, backtracks), old) = (cost(policy), self.0.get(&policy.spec.name).copied());
        let (old_weight, backtracked) = old.unwrap_or_default();
        let total: usize = self.0.values().map(|(weight, _)| weight).sum();
        let backtracking = self.0.values().filter(|(_, backtracks)| *backtracks).count();
        let limit = if old.is_none() && self.0.len() >= MAX_POLICIES {
            format!("{MAX_POLICIES} policies")
        } else if backtracks && !backtracked && backtracking >= MAX_BACKTRACKING {
            format!("{MAX_BACKTRACKING} policies whose pattern has look-around, a back-reference or an atomic group")
        } else if weight > old_weight && total - old_weight + weight > MAX_COMPILED_MIB << 20 {
            format!("{MAX_COMPILED_MIB} MiB of compiled policy patterns; delete some, or use smaller ones")
        } else {
            self.0.insert(policy.spec.name.clone(), (weight, backtracks));
            return Ok(());
        };
        Err(refuse::precondition(format_args!("a namespace has at most {limit}")))
    }
}

fn cost(policy: &ResourcePolicy) -> (usize, bool) {
    (policy.pattern.weight(), policy.pattern.backtracks())
}
